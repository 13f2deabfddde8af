/* Applies a verb that the leader has logged. The record holds the call and the leader's plan, and
 * apply decides from those alone. */
#ifndef FSM_ADMIN_DISPATCH_H
#define FSM_ADMIN_DISPATCH_H

#include "fsm/admin/task.h"

/* Whether this code has the verb in the payload of a COMMAND_ADMIN. */
bool admin_is_known(struct slice payload);
/* Appends a report, which is dropped if the result is a refusal with a problem. */
enum refusal admin_apply(struct fsm *fsm, struct session *session, const struct admin *admin,
                         struct buffer *report, struct problem *problem);

#endif
