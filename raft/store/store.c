/* Creating and freeing the store, its background tasks, and the timer that starts due work. */
#include "raft/store/internal.h"

#include <stdlib.h>

enum { IDLE_TICKS = 5 };

bool store_is_idle(const struct store *store)
{
    return store->idle_ticks > IDLE_TICKS;
}

static void tick(struct store *store)
{
    store->idle_ticks += !store_is_idle(store);
    store->space.stale = true;
    /* A hint that was not followed up must not keep room from later ones. */
    cache_move_all(&store->cache, CACHE_AHEAD, CACHE_USED);
    if (store_is_idle(store))
        cache_remove_all(&store->cache, CACHE_USED);
    writer_tick(store);
    scrub_tick(store);
    repair_tick(store);
}

static void advance(void *context)
{
    struct store *store = context;
    uint64_t now_ms = io_monotonic_ms(store->io);
    store->awake = false;
    bool ticked = now_ms >= store->tick_ms;
    if (ticked) {
        store->tick_ms = now_ms + STORE_TICK_MS;
        tick(store);
    }
    fetch_advance(store);
    repair_advance(store);
    space_advance(store);
    snapshot_take_advance(store);
    senders_advance(store);
    receivers_advance(store);
    scrub_advance(store);
    uint64_t due_ms = sync_mark_advance(store, now_ms, ticked);
    if (!store->awake)
        io_timer_set(store->timer, lesser(due_ms, store->tick_ms));
}

void store_wake(struct store *store)
{
    if (!store->awake && store->timer != NULL)
        io_timer_set(store->timer, IO_SOON);
    store->awake = true;
}

struct store *store_new(struct io *io, const struct store_config *config)
{
    struct store *store = must_alloc(sizeof *store);
    store->io = io;
    store->config = *config;
    store->catalog = catalog_new();
    store->version = VERSION_1_0;
    store->next_pack = FILE_FIRST_PACK;
    store->marker.due_ms = IO_NEVER;
    store->log.first = store->log.first_segment = 1;
    cache_init(&store->cache);
    list_init(&store->senders);
    list_init(&store->receivers);
    if (config->events != NULL)
        store->timer = io_timer_new(io, advance, store);
    return store;
}

void store_free(struct store *store)
{
    sync_mark_close(store);
    snapshot_take_free(store);
    senders_free(store);
    receivers_free(store);
    writer_free(&store->writer);
    for (size_t i = 0; i < store->fetch.count; i++)
        entry_release(store->fetch.reads[i].entry);
    entry_release(store->empty_answer);
    buffer_release(&store->newly_lost);
    cache_free(&store->cache);
    memory_log_restart(&store->log, 0);
    free(store->log.slots);
    file_list_release(&store->log.segments);
    file_list_release(&store->space.spares);
    file_list_release(&store->space.to_remove);
    file_list_release(&store->space.removing);
    catalog_release(store->catalog);
    buffer_release(&store->snapshot.configuration);
    if (store->timer != NULL)
        io_timer_free(store->timer);
    free(store);
}

/* ---- Tasks ---- */

static void task_work(struct io_job *job, struct io *io)
{
    struct store_task *task = CONTAINER_OF(job, struct store_task, job);
    task->work(task->owner, io);
}

static void task_done(struct io_job *job, bool cancelled)
{
    struct store_task *task = CONTAINER_OF(job, struct store_task, job);
    if (cancelled)
        return;
    task->running = false;
    task->done(task->store, task->owner);
}

void store_run(struct store *store, struct store_task *task, enum io_lane lane, void *owner,
               void (*work)(void *owner, struct io *io),
               void (*done)(struct store *store, void *owner))
{
    INVARIANT(!task->running);
    *task = (struct store_task){{task_work, task_done, NULL}, store, owner, work, done, true};
    io_run(store->io, lane, &task->job);
}

void store_describe_failure(struct problem *problem, const char *what, int error)
{
    problem_set(problem, "cannot %s in the data directory: %s; %s, then start the node again", what,
                strerror(-error), error_is_full_disk(error) ? "free some space" : "check the disk");
}

void store_fail(struct store *store, const char *what, int error)
{
    struct problem problem;
    store_describe_failure(&problem, what, error);
    io_fail(store->io, "%s", problem.text);
}

/* ---- The snapshot in effect ---- */

void store_adopt(struct store *store, const struct snapshot_description *description,
                 struct catalog *catalog, const struct snapshot_writer *output)
{
    description_set(&store->snapshot, &description->snapshot);
    catalog_release(store->catalog);
    store->catalog = catalog;
    store->snapshot_file_bytes = output->snapshot.size;
    store->snapshot_plain_bytes = output->plain_bytes;
    store->generation++;
}

void store_forget_snapshot(struct store *store)
{
    store_adopt(store, &(struct snapshot_description){0}, catalog_new(),
                &(struct snapshot_writer){0});
    store->snapshot_live_bytes = 0;
    if (store->config.host != NULL)
        store->config.host->reset(store->config.host_context);
}

const struct store_snapshot *store_snapshot(const struct store *store)
{
    return &store->snapshot.snapshot;
}

void store_hold(struct store *store)
{
    store->holds++;
}

void store_release(struct store *store)
{
    INVARIANT(store->holds > 0);
    if (--store->holds == 0 && store->taking != NULL)
        store_wake(store);
}
