/* Checks a call against its verb's row of wire/verb.h: on the leader, and again in apply. */
#ifndef FSM_ADMIN_ARGUMENTS_H
#define FSM_ADMIN_ARGUMENTS_H

#include "fsm/admin/task.h"

/* Whether all arguments are known and well-formed, and none is missing. */
bool arguments_check(struct task *task, const struct verb *verb);
/* Whether the caller has the right that the verb needs, and no restore is in the way. */
bool arguments_permit(struct task *task, const struct verb *verb);

#endif
