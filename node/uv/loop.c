/* Starting and stopping the event loop, and its clocks and randomness. */
#include "node/uv/internal.h"

#include <signal.h>
#include <stdlib.h>
#include <time.h>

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

struct io *io_new(const char *directory, enum io_level level, struct problem *problem)
{
    struct io *io = must_alloc(sizeof *io);
    io->level = level;
    memory_start();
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
    ring_start(io);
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
    ring_halt(io);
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
