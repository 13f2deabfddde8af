/* Warnings about conditions that last, each logged at most twice a minute. */
#ifndef RAFT_THROTTLED_LOG_H
#define RAFT_THROTTLED_LOG_H

#include "raft/io.h"

enum { NOTICES_MAX = 16 };

/* Zero but for `io` at first. */
struct notices {
    struct io *io;
    struct {
        uint64_t digest, quiet_until_ms;
    } recent[NOTICES_MAX];
};

/* Logs nothing while NOTICES_MAX other lines are recent, so that no peer can flood the log. */
__attribute__((format(printf, 2, 3))) void notice(struct notices *notices, const char *format, ...);

#endif
