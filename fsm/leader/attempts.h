/* Moves failed attempts from memory to the log, once they take more memory than the host allows.
 * A pass over the queues logs, for each copy with attempts in memory, one record with those and the
 * ones that it had in the log already. So a history takes one read, and pins one record. */
#ifndef FSM_LEADER_ATTEMPTS_H
#define FSM_LEADER_ATTEMPTS_H

#include "fsm/admin/attempts.h"

struct planner;

/* Zero is a pass that has not begun. */
struct attempts_pass {
    uint64_t queue_id, sort_key; /* Where it goes on. */
    uint64_t records; /* What the state's count of such records will be once none is in flight. */
    struct attempts_cache cache;
    struct buffer attempts, frame; /* Scratch. */
};

/* Does a bounded slice of a pass, and returns whether more can be done at once. */
bool attempts_step(struct planner *planner);
/* Whether attempts come faster than they are moved, so that requests which add more should wait. */
bool attempts_are_backed_up(const struct planner *planner);

#endif
