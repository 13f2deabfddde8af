/* Who may do what. docs/security.md has the table. */
#ifndef FSM_AUTH_RIGHTS_H
#define FSM_AUTH_RIGHTS_H

#include "fsm/auth/user.h"
#include "fsm/view.h"

#define EVERY_NAME slice_of(">")

/* "send", "receive" or "admin". */
const char *right_name(enum right right);

static inline struct caller session_caller(const struct session *session)
{
    return (struct caller){session->connection, session->id, session->user};
}

/* These return REFUSAL_DENIED, with a problem unless that is NULL, or REFUSAL_NONE. */

/* For a topic, or for all that a pattern matches, which one grant must cover. */
enum refusal rights_check(const struct fsm *fsm, const struct caller *caller, enum right right,
                          struct slice pattern, struct problem *problem);
/* For a queue, which need not exist. */
enum refusal rights_check_queue(const struct fsm *fsm, const struct caller *caller,
                                enum right right, struct slice name, struct problem *problem);
/* To make a temporary queue of that name. */
enum refusal rights_check_temporary(const struct fsm *fsm, const struct caller *caller,
                                    struct slice name, struct problem *problem);
/* To have the dead or expired messages of the queues of a pattern sent there. */
enum refusal rights_check_target(const struct fsm *fsm, const struct caller *caller,
                                 struct slice pattern, struct target target,
                                 struct problem *problem);
/* For a session that has a user. A repeat costs one comparison of names. */
enum refusal rights_check_send(const struct fsm *fsm, struct session *session, struct slice name,
                               bool is_topic, struct problem *problem);

#endif
