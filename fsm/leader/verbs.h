/* Runs verbs on the leader: answers queries, and plans and logs changes. */
#ifndef FSM_LEADER_VERBS_H
#define FSM_LEADER_VERBS_H

#include "fsm/leader/records.h"

/* Plans a FRAME_ADMIN whose call is well-formed, ending in planner_log_admin or planner_refuse. */
enum plan verbs_plan(struct planner *planner, const struct caller *caller,
                     const struct request *request, const struct call *call);

#endif
