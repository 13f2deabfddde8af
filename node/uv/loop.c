/* The loop's life, and its clock, chance and log. */
#include "node/uv/internal.h"

#include "wire/text.h"

#include <signal.h>
#include <stdarg.h>
#include <stdlib.h>
#include <time.h>

enum { LOG_LINE_MAX = 2048 };

uint64_t io_monotonic_us(struct io *io)
{
    (void)io;
    return uv_hrtime() / 1000;
}

uint64_t io_wall_ms(struct io *io)
{
    (void)io;
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return (uint64_t)now.tv_sec * 1000 + (uint64_t)now.tv_nsec / 1000000;
}

void io_random(struct io *io, void *bytes, size_t size)
{
    int error = uv_random(NULL, NULL, bytes, size, 0, NULL);
    if (error != 0)
        io_fail(io, "the kernel gives no random numbers: %s", uv_strerror(error));
}

static void log_line(struct io *io, enum io_level level, const char *format, va_list arguments)
{
    static const char *const names[] = {"debug", "info", "warning", "error"};
    char text[LOG_LINE_MAX], date[32];
    vsnprintf(text, sizeof text, format, arguments);
    text_make_printable(text);
    uint64_t now_ms = io_wall_ms(io);
    time_t seconds = (time_t)(now_ms / 1000);
    struct tm fields;
    strftime(date, sizeof date, "%FT%T", gmtime_r(&seconds, &fields));
    fprintf(stderr, "%s.%03uZ %s: %s\n", date, (unsigned)(now_ms % 1000), names[level], text);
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

struct io *io_new(const char *directory, enum io_level level, struct problem *problem)
{
    struct io *io = must_alloc(sizeof *io);
    io->level = level;
    descriptors_plan(io);
    if (!directory_open(io, directory, problem)) {
        free(io);
        return NULL;
    }
    int error = uv_loop_init(&io->loop);
    if (error != 0) {
        problem_set(problem, "cannot start the event loop: %s", uv_strerror(error));
        directory_close(io);
        free(io);
        return NULL;
    }
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    timers_start(io);
    lanes_start(io);
    streams_start(io);
    return io;
}

uv_loop_t *io_uv_loop(struct io *io)
{
    return &io->loop;
}

void io_stop(struct io *io)
{
    io->stopped = true;
    uv_stop(&io->loop);
}

bool io_stopped(const struct io *io)
{
    return io->stopped;
}

bool io_serve(struct io *io)
{
    uv_run(&io->loop, UV_RUN_DEFAULT);
    listeners_close(io);
    streams_halt(io);
    lookups_abandon(io);
    lanes_halt(io);
    return !io->failed;
}

void io_free(struct io *io)
{
    if (io == NULL)
        return;
    io_stop(io);
    io_serve(io);
    streams_free(io);
    uv_close((uv_handle_t *)&io->turn_end, NULL);
    uv_close((uv_handle_t *)&io->stay_awake, NULL);
    uv_close((uv_handle_t *)&io->jobs_finished, NULL);
    uv_run(&io->loop, UV_RUN_NOWAIT);
    uv_loop_close(&io->loop);
    directory_close(io);
    free(io);
}
