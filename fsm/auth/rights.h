/* Who may do what. docs/security.md has the table. */
#ifndef FSM_AUTH_RIGHTS_H
#define FSM_AUTH_RIGHTS_H

#include "fsm/auth/user.h"
#include "fsm/leader/planner.h"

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

/* Ends what the user's sessions have open and may have no more. */
void rights_revoked(struct fsm *fsm, const struct user *user);
/* Ends the user's sessions, but for the one whose request this is. */
void rights_end_logins(struct fsm *fsm, const struct user *user, const struct session *spared);

#endif
