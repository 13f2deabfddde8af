/* Delivery of copies that are suspected of being poison. Such a copy goes to a consumer that holds
 * nothing else, and a session holds one at a time. The session's other consumers go on receiving,
 * since the work on the copy may wait for them. If the copy then fails together with a message of
 * theirs, they are paused around its next delivery, so that the next failure has one cause. */
#ifndef FSM_QUEUE_ISOLATION_H
#define FSM_QUEUE_ISOLATION_H

#include "fsm/view.h"

/* Call it before the consumer is given `copy`. False means that the session has been paused, and
 * that the copy is to wait until the session holds nothing. */
bool isolation_admit(struct fsm *fsm, struct consumer *consumer, const struct copy *copy);
/* Call it when a consumer holds nothing: the session's next isolated copy may come. */
void isolation_consumer_emptied(struct fsm *fsm, struct consumer *consumer);
/* Ends the pause that this consumer has caused, if any. */
void isolation_end_pause(struct fsm *fsm, struct consumer *consumer);

#endif
