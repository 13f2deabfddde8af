/* Keeps turns short while thousands of clients are busy at once. Left alone, libuv serves them all
 * before any timer, and a peer's bytes wait behind theirs; the missed heartbeats cost an election,
 * which sends them all round again. So once a turn has run long, clients wait in line. */
#include "node/uv/internal.h"

/* TURN_US is a fifth of the default heartbeat. Less puts 2,000 busy clients in line, where batches
 * are small and a third of the rate is lost; more gains nothing. */
enum { TURN_US = 20000, CALLED_EACH_TURN = 64 };

bool pace_is_late(struct io *io)
{
    uint64_t now_us = io_monotonic_us(io);
    if (io->paced_turn != io->turn || io->turn_began_us == 0) {
        io->paced_turn = io->turn;
        io->turn_began_us = now_us;
    }
    if (now_us - io->turn_began_us < TURN_US)
        return false;
    io_timer_set(io->call_next, IO_SOON);
    return true;
}

static void call_next(void *context)
{
    struct io *io = context;
    listeners_resume(io, CALLED_EACH_TURN);
    for (size_t i = 0; i < CALLED_EACH_TURN && !list_empty(&io->line); i++)
        stream_call(CONTAINER_OF(io->line.next, struct io_stream, line_link));
    if (!list_empty(&io->line))
        io_timer_set(io->call_next, IO_SOON);
}

void pace_start(struct io *io)
{
    list_init(&io->line);
    io->call_next = io_timer_new(io, call_next, io);
}
