/* Takes from a user's open sessions what the user has lost. */
#ifndef FSM_AUTH_REVOCATION_H
#define FSM_AUTH_REVOCATION_H

#include "fsm/auth/user.h"
#include "fsm/view.h"

/* Ends the consumers and temporary queues that the user's rights no longer allow. */
void rights_revoked(struct fsm *fsm, const struct user *user);
/* Ends the user's sessions, but for the one whose request this is. */
void rights_end_logins(struct fsm *fsm, const struct user *user, const struct session *spared);

#endif
