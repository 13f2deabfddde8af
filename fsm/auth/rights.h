/* Who may do what. docs/security.md has the table. */
#ifndef FSM_AUTH_RIGHTS_H
#define FSM_AUTH_RIGHTS_H

#include "fsm/auth/user.h"
#include "fsm/view.h"

#define EVERY_NAME slice_of(">")

/* For RIGHTS_ANY, the least of them. */
const char *right_name(enum right right);
/* 0 for a word that names none. */
unsigned right_parse(struct slice word);
/* Whether the caller has the right on any pattern at all. */
bool rights_has_anywhere(const struct fsm *fsm, const struct caller *caller, enum right right);

static inline struct caller session_caller(const struct session *session)
{
    return (struct caller){session->connection, session->id, session->user};
}

/* These checks return REFUSAL_NONE, or REFUSAL_DENIED with a problem unless that is NULL. */

/* Checks a right on a topic, or on all that a pattern matches, which one grant must cover. */
enum refusal rights_check(const struct fsm *fsm, const struct caller *caller, enum right right,
                          struct slice pattern, struct problem *problem);
/* Checks a right on a queue, which need not exist. */
enum refusal rights_check_queue(const struct fsm *fsm, const struct caller *caller,
                                enum right right, struct slice name, struct problem *problem);
/* Checks the right to make a temporary queue of that name. */
enum refusal rights_check_temporary(const struct fsm *fsm, const struct caller *caller,
                                    struct slice name, struct problem *problem);
/* Checks the right to have the dead or expired messages of a pattern's queues sent to a target. */
enum refusal rights_check_target(const struct fsm *fsm, const struct caller *caller,
                                 struct slice pattern, struct target target,
                                 struct problem *problem);
/* Checks the right to send, for a session that has a user. A repeat costs one comparison of names.
 */
enum refusal rights_check_send(const struct fsm *fsm, struct session *session, struct slice name,
                               bool is_topic, struct problem *problem);

#endif
