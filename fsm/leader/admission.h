/* Limits the work of the requests that are logged and not yet applied. A small request can make
 * many copies or try many selectors, on every node, so the size of entries alone bounds nothing.
 * Requests that fan out wait their turn; all others pass them. */
#ifndef FSM_LEADER_ADMISSION_H
#define FSM_LEADER_ADMISSION_H

#include "fsm/leader/records.h"

/* The work that a valid request will cause beyond its own record, as selector_work counts it. */
uint64_t admission_estimate(const struct planner *planner, const struct request *request);
/* Whether a request with such work may be logged now. */
bool admission_is_open(struct planner *planner);
/* Call it once the request has been logged. */
void admission_charge(struct planner *planner, uint64_t work);

#endif
