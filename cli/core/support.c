#include "cli/core/support.h"

#include "cli/core/call.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

void *need(void *allocated)
{
    if (!allocated) {
        fputs("qctl: out of memory\n", stderr);
        exit(EXIT_REFUSED);
    }
    return allocated;
}

void *grow_array(void *array, size_t count, size_t item_size)
{
    bool full = (count & (count - 1)) == 0;
    return full ? need(reallocarray(array, count ? 2 * count : 1, item_size)) : array;
}

char *format_list(const char *format, va_list arguments)
{
    char *text;
    return need(vasprintf(&text, format, arguments) < 0 ? NULL : text);
}

char *format_text(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    char *text = format_list(format, arguments);
    va_end(arguments);
    return text;
}

bool parse_integer(const char *text, int64_t *number)
{
    char *end;
    errno = 0;
    *number = strtoll(text, &end, 10);
    return errno == 0 && end != text && *end == '\0';
}

const char *plural(int64_t count)
{
    return count == 1 ? "" : "s";
}

static int64_t read_clock_ns(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

int64_t steady_ns(void)
{
    return read_clock_ns(CLOCK_MONOTONIC);
}

int64_t steady_ms(void)
{
    return steady_ns() / 1000000;
}

int64_t wall_ms(void)
{
    return read_clock_ns(CLOCK_REALTIME) / 1000000;
}
