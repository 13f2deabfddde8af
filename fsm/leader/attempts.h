/* Moves failed attempts from memory to the log, once they take more memory than the host allows.
 * A pass over the queues logs, for each copy with attempts in memory, one record with those and the
 * ones that it had in the log already. So a history takes one read, and pins one record. */
#ifndef FSM_LEADER_ATTEMPTS_H
#define FSM_LEADER_ATTEMPTS_H

#include "fsm/leader/records.h"

/* Does a bounded slice of a pass, and returns whether more can be done at once. */
bool attempts_step(struct planner *planner);
/* Whether attempts come faster than they are moved, so that requests which add more should wait. */
bool attempts_are_backed_up(const struct planner *planner);

#endif
