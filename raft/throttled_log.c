#include "raft/throttled_log.h"

#include <stdarg.h>
#include <stdio.h>
#include <xxhash.h>

enum { QUIET_MS = 30000 };

void log_throttled(struct throttled_log *warnings, const char *format, ...)
{
    char line[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);

    uint64_t now_ms = io_monotonic_ms(warnings->io), digest = XXH3_64bits(line, strlen(line));
    size_t free_slot = THROTTLED_LINES_MAX;
    for (size_t i = 0; i < THROTTLED_LINES_MAX; i++) {
        if (warnings->recent[i].quiet_until_ms <= now_ms)
            free_slot = i;
        else if (warnings->recent[i].digest == digest)
            return;
    }
    if (free_slot == THROTTLED_LINES_MAX)
        return;
    warnings->recent[free_slot].digest = digest;
    warnings->recent[free_slot].quiet_until_ms = now_ms + QUIET_MS;
    io_log(warnings->io, IO_WARNING, "%s", line);
}
