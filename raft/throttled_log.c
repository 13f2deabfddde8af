#include "raft/throttled_log.h"

#include <stdarg.h>
#include <stdio.h>
#include <xxhash.h>

enum { QUIET_MS = 30000 };

void notice(struct notices *notices, const char *format, ...)
{
    char line[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);

    uint64_t now_ms = io_monotonic_ms(notices->io), digest = XXH3_64bits(line, strlen(line));
    size_t free_slot = NOTICES_MAX;
    for (size_t i = 0; i < NOTICES_MAX; i++) {
        if (notices->recent[i].quiet_until_ms <= now_ms)
            free_slot = i;
        else if (notices->recent[i].digest == digest)
            return;
    }
    if (free_slot == NOTICES_MAX)
        return;
    notices->recent[free_slot].digest = digest;
    notices->recent[free_slot].quiet_until_ms = now_ms + QUIET_MS;
    io_log(notices->io, IO_WARNING, "%s", line);
}
