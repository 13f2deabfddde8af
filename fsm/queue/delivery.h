/* Which consumer gets which copy. */
#ifndef FSM_QUEUE_DELIVERY_H
#define FSM_QUEUE_DELIVERY_H

#include "fsm/state.h"

/* After a change: notes whether the queue has anything to deliver or to search. */
void delivery_review(struct fsm *fsm, struct queue *queue);
void delivery_set_dispatchable(struct fsm *fsm, struct queue *queue, bool dispatchable);
/* Serves the hungry queues in turn, for a bounded number of deliveries. */
void delivery_dispatch(struct fsm *fsm);
/* Makes those of the leader's choices that still hold: a queue, then consumers and places. */
void delivery_apply_proposed(struct fsm *fsm, struct slice operation);

/* The first place from `from` on whose copy could go to this consumer; NEVER if there is none. */
uint64_t delivery_next_sort_key(const struct consumer *consumer, uint64_t from,
                                enum state_index *index);

#endif
