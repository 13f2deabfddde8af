/* Subscriptions, and the dedupe ids of topics. */
#ifndef FSM_QUEUE_TOPIC_H
#define FSM_QUEUE_TOPIC_H

#include "fsm/state.h"

/* Checks the limits; replacing a subscription always passes. `topic` is a valid pattern, and
 * `queue` need not exist yet. */
enum refusal subscription_check(const struct fsm *fsm, struct slice topic, struct slice queue,
                                struct problem *problem);
/* Adds it or replaces its selector. Takes over `selector`, which may be NULL. */
void subscription_set(struct fsm *fsm, struct slice topic, struct queue *queue,
                      struct selector *selector);
/* NULL if there is none. */
struct subscription *subscription_find(const struct fsm *fsm, struct slice topic,
                                       struct slice queue);
void subscription_remove(struct fsm *fsm, struct subscription *subscription);
/* VirtualTopic.<rest> for the queue Consumer.<name>.VirtualTopic.<rest>; empty for any other. */
struct slice virtual_topic_of(struct slice queue);
/* Subscribes it to that topic, if it has one. */
void subscription_add_virtual(struct fsm *fsm, struct queue *queue);

/* Appends a `struct queue *` for each subscribed queue, once. Without a message, selectors do not
 * count. */
void topic_route(struct fsm *fsm, struct slice topic, const struct message *message,
                 const struct envelope *envelope, struct buffer *queues);

/* The topic, made if need be. It goes when the entry ends unless it then remembers ids. */
struct destination *topic_use(struct fsm *fsm, struct slice name);
/* The bare topic, for a snapshot. */
struct destination *topic_open(struct fsm *fsm, struct slice name, uint64_t id);
void topic_changed(struct fsm *fsm, struct destination *topic);
void topic_delete(struct fsm *fsm, struct destination *topic);

#endif
