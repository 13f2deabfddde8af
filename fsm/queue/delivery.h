/* Which consumer gets which copy. */
#ifndef FSM_QUEUE_DELIVERY_H
#define FSM_QUEUE_DELIVERY_H

#include "fsm/view.h"

/* Serves the dispatchable queues in turn, for a bounded number of deliveries. */
void delivery_dispatch(struct fsm *fsm);
/* Makes those of the leader's proposed deliveries that still hold. The operation is a queue's id,
 * then a consumer's id and a sort key for each. */
void delivery_apply_proposed(struct fsm *fsm, struct slice operation);

#endif
