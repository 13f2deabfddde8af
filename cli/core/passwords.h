/* Passwords, which never come from the command line. */
#ifndef CLI_CORE_PASSWORDS_H
#define CLI_CORE_PASSWORDS_H

#include "cli/core/call.h"

/* The longest password, one byte more by which the library knows a longer one, and a NUL. */
enum { PASSWORD_SIZE = 1024 + 2 };

/* Adds --user, if it was given, and its password to the call's login. Returns an exit code. */
int password_log_in(struct qctl_call *call);
/* Reads a new password from stdin, or asks twice on a terminal. Returns an exit code. */
int password_read_new(char password[PASSWORD_SIZE]);

#endif
