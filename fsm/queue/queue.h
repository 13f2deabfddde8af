/* Queues, and the ways in which copies enter and leave them. */
#ifndef FSM_QUEUE_QUEUE_H
#define FSM_QUEUE_QUEUE_H

#include "fsm/view.h"

/* Checks the name and LIMIT_QUEUES, and with `implicit` the policy's auto-create. */
enum refusal queue_check_new(const struct fsm *fsm, struct slice name, bool implicit,
                             struct problem *problem);
/* Creates a queue under a valid name that is not in use. It is temporary if `session` is not NULL.
 * A virtual topic's queue is subscribed to that topic. */
struct queue *queue_create(struct fsm *fsm, struct slice name, struct session *session);
/* Whether a name that no queue has was that of a temporary queue, so that a send to it is a reply
 * that has come too late. */
bool queue_has_ended(const struct fsm *fsm, struct slice name);
/* Call it for a queue that is being deleted, so that queue_has_ended knows. */
void queue_remember_end(struct fsm *fsm, const struct queue *queue);
/* Makes a queue with a given id and no subscription, for a snapshot. */
struct queue *queue_open(struct fsm *fsm, struct slice name, uint64_t id, struct session *session);
/* The queue of that name, created if this is a first use that is allowed. */
enum refusal queue_use(struct fsm *fsm, struct slice name, struct queue **queue,
                       struct problem *problem);
void queue_set_paused(struct fsm *fsm, struct queue *queue, bool paused);
/* Drops every copy that is not held, without looking at them, and returns how many. */
uint64_t queue_purge(struct fsm *fsm, struct queue *queue);

/* Adds a copy at the end of its priority class, and takes over the reference to its history. Its
 * state is COPY_READY, COPY_DELAYED or COPY_PARKED. No limit is checked and no counter changes. */
void queue_enqueue_in_place(struct fsm *fsm, struct queue *queue, struct copy *copy);

/* As queue_enqueue_in_place, but the caller's copy stays as it is. */
static inline void queue_enqueue(struct fsm *fsm, struct queue *queue, struct copy copy)
{
    queue_enqueue_in_place(fsm, queue, &copy);
}

/* Removes a copy that is not held; the caller releases its history. False if there is none. */
bool queue_remove(struct fsm *fsm, struct queue *queue, uint64_t sort_key, struct copy *copy);
/* Moves a copy that is not held to the end of `to`, alive again, with a fresh count and its
 * history. `ttl_ms` is the message's own, or POLICY_NONE for that of the policy. */
bool queue_redrive(struct fsm *fsm, struct queue *from, uint64_t sort_key, struct queue *to,
                   uint64_t ttl_ms);

#endif
