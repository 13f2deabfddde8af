/* Lines on stderr. A node that waited for their reader would stop serving, and ignore SIGTERM. */
#include "node/uv/internal.h"

#include "wire/base/text.h"

#include <inttypes.h>
#include <poll.h>
#include <stdarg.h>
#include <time.h>
#include <unistd.h>

enum {
    TEXT_MAX = 2048,
    LINE_BYTES = TEXT_MAX + 64, /* Under PIPE_BUF, so a pipe with any room takes it at once. */
    READER_TIMEOUT_MS = 50,
};

static bool write_line(struct io *io, enum io_level level, const char *text, int timeout_ms)
{
    static const char *const names[] = {"debug", "info", "warning", "error"};
    char line[LINE_BYTES], date[32];
    uint64_t now_ms = io_wall_ms(io);
    time_t seconds = (time_t)(now_ms / 1000);
    struct tm fields;
    strftime(date, sizeof date, "%FT%T", gmtime_r(&seconds, &fields));
    int size = snprintf(line, sizeof line, "%s.%03uZ %s: %s\n", date, (unsigned)(now_ms % 1000),
                        names[level], text);
    /* O_NONBLOCK would also change the stream for the processes that share it. */
    struct pollfd room = {STDERR_FILENO, POLLOUT, 0};
    return poll(&room, 1, timeout_ms) == 1 && write(STDERR_FILENO, line, (size_t)size) > 0;
}

static bool report_gap(struct io *io, uint64_t lines)
{
    char text[96];
    snprintf(text, sizeof text, "%" PRIu64 " log lines are missing here: stderr did not take them",
             lines);
    return write_line(io, IO_WARNING, text, 0);
}

static void log_line(struct io *io, enum io_level level, const char *format, va_list arguments)
{
    char text[TEXT_MAX];
    vsnprintf(text, sizeof text, format, arguments);
    text_make_printable(text);
    uint64_t missing = atomic_exchange(&io->missing_log_lines, 0);
    if (missing > 0 && !report_gap(io, missing))
        io->missing_log_lines += missing + 1;
    else if (!write_line(io, level, text, READER_TIMEOUT_MS))
        io->missing_log_lines++;
}

void io_log(struct io *io, enum io_level level, const char *format, ...)
{
    if (level < io->level || io->failed)
        return;
    va_list arguments;
    va_start(arguments, format);
    log_line(io, level, format, arguments);
    va_end(arguments);
}

void io_fail(struct io *io, const char *format, ...)
{
    if (atomic_exchange(&io->failed, true))
        return;
    va_list arguments;
    va_start(arguments, format);
    log_line(io, IO_ERROR, format, arguments);
    va_end(arguments);
    io_stop(io);
}

void io_reached(struct io *io, const char *name)
{
    io_log(io, IO_DEBUG, "reached %s", name);
}
