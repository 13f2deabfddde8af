/* A lease starts when its delivery is logged, but the consumer gets the message only when the
 * leader sends it. Time that the leader loses in between, or in a stall of its own, is not the
 * consumer's: the leader has the leases restarted before a tick can end them. */
#ifndef FSM_LEADER_LATE_DELIVERIES_H
#define FSM_LEADER_LATE_DELIVERIES_H

#include "fsm/leader/records.h"

/* Logs what must precede a tick at this time. False while the log has no room. */
bool late_deliveries_log(struct planner *planner, uint64_t now_ms);
/* A renewal names a connection, so it cannot follow the DETACH. Logs the one that is owed, and
 * leaves room for the DETACH in the same entry. False, having done nothing, without room. */
bool late_deliveries_log_last(struct planner *planner, uint64_t connection, size_t detach_bytes);

#endif
