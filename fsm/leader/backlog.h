/* Ends a temporary subscription whose subscriber does not keep up, before its backlog fills the
 * disk and stops every sender. A queue whose policy sets max-bytes has its own bound, and is left
 * alone. */
#ifndef FSM_LEADER_BACKLOG_H
#define FSM_LEADER_BACKLOG_H

#include "fsm/leader/records.h"

/* Call it for each queue that has changed. */
void backlog_review(struct planner *planner, const struct queue *queue);
/* Logs the end of the subscriptions that have passed their bound. */
void backlog_log(struct planner *planner);

#endif
