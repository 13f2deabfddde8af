/* Queues, and the ways in which copies enter and leave them. */
#ifndef FSM_QUEUE_QUEUE_H
#define FSM_QUEUE_QUEUE_H

#include "fsm/state.h"

/* Resolved afresh if policies have changed. */
const struct policy *destination_policy(const struct fsm *fsm, struct destination *destination);
struct dedupe_rule destination_dedupe_rule(const struct fsm *fsm, struct destination *destination);
/* Its cache of ids, made on first use. Afterwards call queue_changed or topic_changed. */
struct dedupe *destination_dedupe(const struct fsm *fsm, struct destination *destination);

/* Enters it in `roll`, and takes it out again. */
void destination_open(struct destination *destination, struct sorted_array *array,
                      struct slice name, uint64_t id);
void destination_close(struct destination *destination, struct sorted_array *array);

/* NULL if there is none. */
struct queue *queue_find(const struct fsm *fsm, struct slice name);
struct queue *queue_by_id(const struct fsm *fsm, uint64_t id);

/* Checks the name and LIMIT_QUEUES, and with `implicit` the policy's auto-create. */
enum refusal queue_check_new(const struct fsm *fsm, struct slice name, bool implicit,
                             struct problem *problem);
/* For a valid name that is not in use. It is temporary if `session` is not NULL. A virtual topic's
 * queue is subscribed. */
struct queue *queue_create(struct fsm *fsm, struct slice name, struct session *session);
/* Whether a name that no queue has was that of a temporary queue, so that a send to it is a reply
 * that has come too late. */
bool queue_has_ended(const struct fsm *fsm, struct slice name);
/* The bare queue, for a snapshot. */
struct queue *queue_open(struct fsm *fsm, struct slice name, uint64_t id, struct session *session);
/* The queue of that name, created if this is a first use that is allowed. */
enum refusal queue_use(struct fsm *fsm, struct slice name, struct queue **queue,
                       struct problem *problem);
/* Ends its consumers and subscriptions, and drops held copies too. */
void queue_delete(struct fsm *fsm, struct queue *queue);
void queue_set_paused(struct fsm *fsm, struct queue *queue, bool paused);
/* Drops every copy that is not held, without looking at them, and returns how many. */
uint64_t queue_purge(struct fsm *fsm, struct queue *queue);
/* Whether max-length and max-bytes allow that many more. */
bool queue_has_room(const struct fsm *fsm, struct queue *queue, uint64_t count, uint64_t bytes);
/* Has its timer and its consumers looked at again. The functions here do so by themselves. */
void queue_changed(struct fsm *fsm, struct queue *queue);

/* Adds a copy at the end of its rank, and takes over the reference to its past. Its state is
 * COPY_READY, COPY_DELAYED or COPY_PARKED. No limit is checked and no counter changes. */
void queue_enqueue(struct fsm *fsm, struct queue *queue, struct copy copy);
/* Removes a copy that is not held; the caller releases its past. False if there is none. */
bool queue_remove(struct fsm *fsm, struct queue *queue, uint64_t sort_key, struct copy *copy);
/* When a copy that arrives now expires; 0 for never. `message` may be NULL. */
uint64_t queue_expiry_ms(const struct fsm *fsm, struct queue *queue, const struct message *message,
                         bool dead);
/* Moves a copy that is not held to the end of `to`, alive again, with a fresh count and its
 * history. `ttl_ms` is the message's own, or POLICY_NONE for that of the policy. */
bool queue_redrive(struct fsm *fsm, struct queue *from, uint64_t sort_key, struct queue *to,
                   uint64_t ttl_ms);

/* Who holds a COPY_HELD, and until when. */
struct slice lease_holder(const struct fsm *fsm, const struct copy *copy, uint64_t *until_ms);

#endif
