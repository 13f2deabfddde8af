/* Copies whose body the leader cannot read, until it has logged that they are to be set aside. */
#ifndef FSM_LEADER_DAMAGED_H
#define FSM_LEADER_DAMAGED_H

#include "fsm/leader/records.h"

/* As planner_set_aside, for a waiting copy that this consumer's selector cannot judge. */
bool damaged_note_waiting(struct planner *planner, const struct consumer *consumer,
                          uint64_t sort_key, enum record_state state);
/* Logs what has been noted, as far as the log has room. */
void damaged_log(struct planner *planner);

#endif
