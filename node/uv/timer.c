/* Timers, and the end of a turn. */
#include "node/uv/internal.h"

#include <stdlib.h>

struct io_timer {
    uv_timer_t handle;
    struct io *io;
    void (*fire)(void *context);
    void *context;
    struct list link;
    uint64_t last_turn;
};

/* While an idle handle is active, libuv polls without sleeping. */
static void stay_awake(uv_idle_t *idle)
{
    (void)idle;
}

static void end_turn(uv_check_t *check)
{
    struct io *io = CONTAINER_OF(check, struct io, turn_end);
    struct list next_turn;
    list_init(&next_turn);
    io->turn++;
    while (!list_empty(&io->soon) && !io->stopped) {
        struct io_timer *timer = CONTAINER_OF(io->soon.next, struct io_timer, link);
        if (timer->last_turn == io->turn) {
            list_append(&next_turn, &timer->link);
            continue;
        }
        list_remove(&timer->link);
        timer->last_turn = io->turn;
        timer->fire(timer->context);
    }
    list_splice(&io->soon, &next_turn);
    if (list_empty(&io->soon))
        uv_idle_stop(&io->stay_awake);
}

static void fire_soon(struct io_timer *timer)
{
    if (list_empty(&timer->link))
        list_append(&timer->io->soon, &timer->link);
    uv_idle_start(&timer->io->stay_awake, stay_awake);
}

/* Waiting for the end of the turn lets a node that was stalled read what has arrived meanwhile
 * before it acts on a timeout. */
static void become_due(uv_timer_t *handle)
{
    fire_soon(CONTAINER_OF(handle, struct io_timer, handle));
}

void timers_start(struct io *io)
{
    list_init(&io->soon);
    uv_idle_init(&io->loop, &io->stay_awake);
    uv_check_init(&io->loop, &io->turn_end);
    uv_check_start(&io->turn_end, end_turn);
}

struct io_timer *io_timer_new(struct io *io, void (*fire)(void *context), void *context)
{
    struct io_timer *timer = must_alloc(sizeof *timer);
    *timer = (struct io_timer){.io = io, .fire = fire, .context = context};
    list_init(&timer->link);
    uv_timer_init(&io->loop, &timer->handle);
    return timer;
}

void io_timer_set(struct io_timer *timer, uint64_t at_ms)
{
    /* libuv's time is io_monotonic_ms as of the last poll, so a timer is never early. */
    uint64_t now_ms = uv_now(&timer->io->loop);
    uv_timer_stop(&timer->handle);
    if (at_ms <= now_ms) {
        fire_soon(timer);
        return;
    }
    list_remove(&timer->link);
    if (at_ms != IO_NEVER)
        uv_timer_start(&timer->handle, become_due, at_ms - now_ms, 0);
}

static void free_timer(uv_handle_t *handle)
{
    free(CONTAINER_OF(handle, struct io_timer, handle));
}

void io_timer_free(struct io_timer *timer)
{
    if (timer == NULL)
        return;
    list_remove(&timer->link);
    uv_close((uv_handle_t *)&timer->handle, free_timer);
}
