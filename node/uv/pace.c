/* Keeps turns short while thousands of clients are busy at once. Left alone, libuv serves them all
 * before any timer, and a peer's bytes wait behind theirs; the missed heartbeats cost an election,
 * which makes them all reconnect. So once a turn has run long, reading clients is deferred. */
#include "node/uv/internal.h"

/* TURN_US is a fifth of the default heartbeat. Less defers 2,000 busy clients, so that batches
 * are small and a third of the rate is lost; more gains nothing. */
enum { TURN_US = 20000, RESUMED_EACH_TURN = 64 };

bool pace_is_late(struct io *io)
{
    uint64_t now_us = io_monotonic_us(io);
    if (io->paced_turn != io->turn || io->turn_began_us == 0) {
        io->paced_turn = io->turn;
        io->turn_began_us = now_us;
    }
    if (now_us - io->turn_began_us < TURN_US)
        return false;
    io_timer_set(io->resume_deferred, IO_SOON);
    return true;
}

static void resume_deferred(void *context)
{
    struct io *io = context;
    listeners_resume(io, RESUMED_EACH_TURN);
    for (size_t i = 0; i < RESUMED_EACH_TURN && !list_empty(&io->deferred); i++)
        stream_end_deferral(CONTAINER_OF(io->deferred.next, struct io_stream, deferred_link));
    if (!list_empty(&io->deferred))
        io_timer_set(io->resume_deferred, IO_SOON);
}

void pace_start(struct io *io)
{
    list_init(&io->deferred);
    io->resume_deferred = io_timer_new(io, resume_deferred, io);
}
