/* Which consumer gets which copy. */
#ifndef FSM_QUEUE_DELIVERY_H
#define FSM_QUEUE_DELIVERY_H

#include "fsm/view.h"

/* Serves the hungry queues in turn, for a bounded number of deliveries. */
void delivery_dispatch(struct fsm *fsm);
/* Makes those of the leader's choices that still hold: a queue, then consumers and places. */
void delivery_apply_proposed(struct fsm *fsm, struct slice operation);

#endif
