/* Which consumer gets which copy. */
#ifndef FSM_QUEUE_DELIVERY_H
#define FSM_QUEUE_DELIVERY_H

#include "fsm/state.h"

/* After a change: notes whether the queue has anything to deliver or to search. */
void deliver_review(struct fsm *fsm, struct queue *queue);
void deliver_set_hungry(struct fsm *fsm, struct queue *queue, bool hungry);
/* Serves the hungry queues in turn, for a bounded number of deliveries. */
void deliver_hungry(struct fsm *fsm);
/* Makes those of the leader's choices that still hold: a queue, then consumers and places. */
void deliver_named(struct fsm *fsm, struct slice operation);

/* The first place from `from` on whose copy could go to this consumer; NEVER if there is none. */
uint64_t deliver_next_place(const struct consumer *consumer, uint64_t from, enum shelf *shelf);

#endif
