/* Limits how fast one source can guess passwords. Only different guesses count, so a program that
 * keeps trying an outdated password does not shut out the other programs on its host. */
#ifndef NODE_SERVER_LOGIN_LIMIT_H
#define NODE_SERVER_LOGIN_LIMIT_H

#include "wire/base/bytes.h"
#include "wire/base/problem.h"

enum { LOGIN_FAILURES_MAX = 10, LOGIN_FAILURE_WINDOW_MS = 60000, LOGIN_SOURCES_MAX = 1024 };

/* Starts zeroed. */
struct login_limit {
    struct buffer sources;
};

/* Whether a password from `source` may be checked now; if not, `problem` says how long to wait. The
 * empty source always may. */
bool login_limit_allows(const struct login_limit *limit, const char *source, uint64_t now_ms,
                        struct problem *problem);
/* `guess` is a hash of the user and the password. */
void login_limit_count_failure(struct login_limit *limit, const char *source, uint64_t guess,
                               uint64_t now_ms);
void login_limit_release(struct login_limit *limit);

#endif
