/* Has retained messages give way, oldest first, so that they never cost a send.
 *
 * The disk that an eviction frees comes back only with each node's next snapshot. So evicting
 * begins well before the reserve, at twice the rate at which free space falls. Should a voter run
 * short all the same, sends wait while ever more is evicted, and are refused only once all has
 * gone. */
#ifndef FSM_LEADER_EVICTION_H
#define FSM_LEADER_EVICTION_H

#include "fsm/leader/records.h"

/* Logs an eviction if one is due. Returns when to call it again, or NEVER. */
uint64_t eviction_step(struct planner *planner);
/* For a send that check_room has refused: whether it is to wait for the room that evictions free.
 */
bool eviction_holds_sends(struct planner *planner);

#endif
