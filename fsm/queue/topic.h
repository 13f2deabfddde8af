/* Subscriptions, and the routing of publications through them. */
#ifndef FSM_QUEUE_TOPIC_H
#define FSM_QUEUE_TOPIC_H

#include "fsm/view.h"

/* Checks the limits; replacing a subscription always passes. `topic` is a valid pattern, and
 * `queue` need not exist yet. */
enum refusal subscription_check(const struct fsm *fsm, struct slice topic, struct slice queue,
                                struct problem *problem);
/* Adds a subscription or replaces its selector. Takes over `selector`, which may be NULL. */
struct subscription *subscription_set(struct fsm *fsm, struct slice topic, struct queue *queue,
                                      struct selector *selector);
/* NULL if there is none. */
struct subscription *subscription_find(const struct fsm *fsm, struct slice topic,
                                       struct slice queue);
void subscription_remove(struct fsm *fsm, struct subscription *subscription);
/* Subscribes a virtual topic's queue to that topic; does nothing for any other queue. */
void subscription_add_virtual(struct fsm *fsm, struct queue *queue);

/* Appends a `struct queue *` for each subscribed queue, once. `publisher` is a session's id, or 0.
 * Without a message, selectors do not count. Returns the work on selectors; past
 * LIMIT_SELECTOR_WORK the queues are incomplete. */
size_t topic_route(struct fsm *fsm, struct slice topic, uint64_t publisher,
                   const struct message *message, const struct envelope *envelope,
                   struct buffer *queues);

#endif
