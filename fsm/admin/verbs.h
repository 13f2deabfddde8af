/* Where the state machine and the planner call the verbs of docs/verbs.md. planner_query,
 * planner_forget and fsm_local_query are here too, and declared in fsm/leader/planner.h. */
#ifndef FSM_ADMIN_VERBS_H
#define FSM_ADMIN_VERBS_H

#include "fsm/leader/plan.h"

/* What verbs keep between calls, in planner->verbs. */
struct verbs *verbs_new(void);
void verbs_free(struct planner *planner);
void verbs_forget(struct planner *planner, uint64_t connection);
/* Drops backups that their clients have left alone, and returns when to call it again. */
uint64_t verbs_step(struct planner *planner, uint64_t now_ms);

/* Plans a FRAME_ADMIN whose call is well-formed, ending in planner_log_admin or planner_refuse. */
enum plan verbs_plan(struct planner *planner, const struct caller *caller,
                     const struct request *request, const struct call *call);

/* What planner_log_admin logged. */
struct admin {
    struct slice payload;
    const struct slice *records; /* Its messages, for record_message. */
    size_t count;
    uint64_t first_ref; /* That of records[0]; the others follow on. */
};

/* Appends a report, which is dropped if the result is a refusal with a problem. */
enum refusal verbs_apply(struct fsm *fsm, struct session *session, const struct admin *admin,
                         struct buffer *report, struct problem *problem);
/* The session in fsm->restoring is ending, or has been away for a minute. Undoes its restore and
 * sets fsm->restoring to 0. */
void verbs_abandon_restore(struct fsm *fsm);

#endif
