/* Warnings about conditions that last, each logged at most twice a minute. */
#ifndef RAFT_THROTTLED_LOG_H
#define RAFT_THROTTLED_LOG_H

#include "raft/io.h"

enum { THROTTLED_LINES_MAX = 16 };

/* The owner sets `io`, and zeroes the rest. */
struct throttled_log {
    struct io *io;
    struct {
        uint64_t digest, quiet_until_ms;
    } recent[THROTTLED_LINES_MAX];
};

/* Drops the line while THROTTLED_LINES_MAX others are recent, so that no peer can flood the log. */
__attribute__((format(printf, 2, 3))) void log_throttled(struct throttled_log *warnings,
                                                         const char *format, ...);

#endif
