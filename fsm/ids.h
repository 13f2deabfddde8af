/* Keeps message ids unique across a recovery or a restore. */
#ifndef FSM_IDS_H
#define FSM_IDS_H

#include "fsm/state.h"

/* Moves ids past `last_id`, past any that lost entries could have given out after it, and past
 * those of any cluster that has run until `wall_ms`. */
void fsm_jump_ids(struct fsm *fsm, uint64_t last_id, uint64_t wall_ms);

#endif
