/* Taking this node's own snapshots: when, and step by step. */
#include "raft/store/internal.h"

#include <stdlib.h>

enum {
    /* The log between two snapshots is at least this many times a snapshot's size, and the pause
     * after one is this many times its duration, which keeps their share of the work constant. */
    SPACING = 4,
};

enum snapshot_phase {
    PHASE_FROZEN, /* Waits until the log up to it, and the cluster's version, are synced. */
    PHASE_DUMPING,
    PHASE_COMPACTING,
    PHASE_DURABLE, /* Waits for holds to end. */
    PHASE_FAILED,
};

struct snapshot_take {
    struct store_task task;
    enum snapshot_phase phase;
    void *frozen;
    uint64_t started_ms;
    bool stores_repairs;

    /* Owned by the task while it runs. */
    struct snapshot_description description;
    struct log_start log_start;
    struct catalog *previous, *logged, *catalog;
    uint64_t logged_from;
    struct buffer state, live;
    bool dumped, compacted;
    struct compaction compaction;
    struct snapshot_writer output;
};

/* ---- When ---- */

uint64_t snapshot_take_interval_bytes(const struct store *store)
{
    const struct replica_tuning *tuning = &store->config.tuning;
    uint64_t least = tuning->snapshot_bytes / (store->space.short_of_disk ? SPACING : 1);
    return greater(least, store->snapshot_plain_bytes * (store->space.short_of_disk ? 1 : SPACING));
}

/* Whether a quarter of what the last snapshot kept has died, and that is worth a snapshot. */
static bool would_free_much(const struct store *store)
{
    uint64_t then = store->snapshot_live_bytes;
    uint64_t now = store->config.host->live_bytes(store->config.host_context);
    if (now >= then - then / 4)
        return false;
    uint64_t freed = store->catalog->files.bytes / 100 * ((then - now) * 100 / then);
    return freed >= greater(store->config.tuning.segment_bytes, store->snapshot_file_bytes);
}

static bool is_due(const struct store *store)
{
    bool pause_over = io_monotonic_ms(store->io) >= store->pause_until_ms;
    if (store->log.applied == 0 || store_awaited_repair(store) != NULL ||
        store->installing != NULL || store->holds > 0 || senders_are_streaming(store) ||
        (store->paused_by_failure && !pause_over))
        return false;
    if (store->repair_wanted && pause_over)
        return true;
    if (!list_empty(&store->senders))
        return false;
    if (store->compaction_wanted || store->log.applied_bytes >= snapshot_take_interval_bytes(store))
        return true;
    return store->log.applied > store_snapshot(store)->index &&
           ((store->space.short_of_disk && pause_over) || would_free_much(store));
}

/* ---- Off the loop ---- */

static void start_catalog(struct snapshot_take *taking)
{
    const struct catalog *previous = taking->previous, *logged = taking->logged;
    taking->catalog = catalog_new();
    for (size_t i = 0; i < previous->count && previous->rows[i].index < taking->logged_from; i++)
        catalog_add(taking->catalog, previous->rows[i]);
    for (size_t i = 0; i < logged->count; i++)
        catalog_add(taking->catalog, logged->rows[i]);
}

static void store_piece(void *owner, struct io *io)
{
    (void)io;
    struct snapshot_take *taking = owner;
    if (taking->catalog == NULL) {
        start_catalog(taking);
        snapshot_writer_put_description(&taking->output, &taking->description);
    }
    if (taking->state.size > 0)
        snapshot_writer_put(&taking->output, CHUNK_STATE, buffer_slice(&taking->state));
    catalog_mark(taking->catalog, buffer_slice(&taking->live));
    if (!taking->dumped)
        return;
    catalog_prune(taking->catalog);
    compaction_plan(&taking->compaction, taking->catalog);
}

static void compact_and_commit(void *owner, struct io *io)
{
    (void)io;
    struct snapshot_take *taking = owner;
    if (compaction_step(&taking->compaction, taking->catalog, &taking->output))
        return;
    taking->compacted = true;
    snapshot_writer_put_catalog(&taking->output, taking->catalog);
    snapshot_writer_commit(&taking->output, taking->log_start);
}

static void abandon(void *owner, struct io *io)
{
    (void)io;
    snapshot_writer_abandon(&((struct snapshot_take *)owner)->output);
}

/* ---- On the loop ---- */

static void thaw(struct store *store, struct snapshot_take *taking)
{
    if (taking->phase <= PHASE_DUMPING && !taking->dumped)
        store->config.host->thaw(store->config.host_context, taking->frozen);
}

void snapshot_take_free(struct store *store)
{
    struct snapshot_take *taking = store->taking;
    if (taking == NULL)
        return;
    thaw(store, taking);
    buffer_release(&taking->description.configuration);
    buffer_release(&taking->state);
    buffer_release(&taking->live);
    catalog_release(taking->previous);
    catalog_release(taking->logged);
    catalog_release(taking->catalog);
    repair_release_copies(&taking->compaction.repaired);
    file_list_release(&taking->compaction.files);
    file_list_release(&taking->compaction.sparse);
    file_list_release(&taking->compaction.dead);
    snapshot_writer_release(&taking->output);
    free(taking);
    store->taking = NULL;
}

static void freeze(struct store *store)
{
    const struct store_config *config = &store->config;
    struct snapshot_take *taking = must_alloc(sizeof *taking);
    struct store_snapshot snapshot = {.index = store->log.applied,
                                      .term = store_term(store, store->log.applied)};
    config->events->describe(config->context, &snapshot);
    description_set(&taking->description, &snapshot);
    taking->frozen = config->host->freeze(config->host_context);
    taking->compaction.live_bytes = config->host->live_bytes(config->host_context);
    taking->output = space_new_snapshot_writer(store, NAME_NEW_SNAPSHOT);
    taking->started_ms = io_monotonic_ms(store->io);
    taking->stores_repairs = store->repair_wanted;
    store->taking = taking;
    store->repair_wanted = store->compaction_wanted = false;
    store->log.applied_bytes = 0;
}

/* Keeps some entries for peers that lag, but no damaged one. The segment of the snapshot's own
 * entry always stays, so that a start can check that the log reaches it. */
static struct log_start choose_log_start(const struct store *store, uint64_t index)
{
    const struct memory_log *log = &store->log;
    uint64_t floor = greater(log->first, repair_highest_index(store, index) + 1), first = index + 1;
    for (uint64_t bytes = 0; first > floor; first--) {
        bytes += memory_log_slot(log, first - 1)->location.size + IO_BLOCK;
        if (bytes > store->config.tuning.trailing_bytes)
            break;
    }
    const struct log_slot *slot = memory_log_slot(log, lesser(first, index));
    return (struct log_start){first, slot ? slot->location.file : log->first_segment};
}

static void gather(struct store *store, struct snapshot_take *taking)
{
    const struct memory_log *log = &store->log;
    struct compaction *compaction = &taking->compaction;
    uint64_t last = taking->description.snapshot.index;
    taking->log_start = choose_log_start(store, last);
    taking->previous = catalog_retain(store->catalog);
    taking->logged = catalog_new();
    taking->logged_from = log->first;
    for (uint64_t index = log->first; index <= last; index++) {
        const struct log_slot *slot = memory_log_slot(log, index);
        if (slot->count > 0)
            catalog_add(taking->logged,
                        (struct catalog_row){index, slot->location, slot->count, slot->count, 0});
    }
    file_list_add_all(&compaction->files, &store->catalog->files);
    for (size_t i = 0; i < taking->log_start.segment - log->first_segment; i++)
        file_list_add(&compaction->files, log->segments.files[i]);
    file_list_sort(&compaction->files);
    compaction->repaired = repair_collect_copies(store);
    compaction->segment_bytes = store->config.tuning.segment_bytes;
    compaction->free_bytes = store->space.disk.free_bytes;
    compaction->short_of_disk = store->space.short_of_disk;
}

static void step_done(struct store *store, void *owner)
{
    struct snapshot_take *taking = owner;
    struct catalog_row *damaged = &taking->compaction.damaged;
    int error = taking->output.error;
    if (error != 0) {
        thaw(store, taking);
        taking->phase = PHASE_FAILED;
    } else if (taking->dumped) {
        taking->phase = taking->compacted ? PHASE_DURABLE : PHASE_COMPACTING;
    }
    if (error != 0 && (taking->output.renamed || !error_is_full_disk(error))) {
        store_fail(store, "write a snapshot", error);
        return;
    }
    if (damaged->index != 0)
        repair_entry(store, damaged->index, damaged->location);
    damaged->index = 0;
    store_wake(store);
}

static void dump_piece(struct store *store, struct snapshot_take *taking)
{
    const struct store_config *config = &store->config;
    taking->state.size = taking->live.size = 0;
    if (!config->host->dump(config->host_context, taking->frozen, config->tuning.chunk_bytes,
                            &taking->state, &taking->live)) {
        thaw(store, taking);
        taking->dumped = true;
    }
    store_run(store, &taking->task, IO_LANE_BACKGROUND, taking, store_piece, step_done);
}

static void end(struct store *store, bool failed)
{
    uint64_t now_ms = io_monotonic_ms(store->io);
    store->pause_until_ms =
        now_ms + greater(STORE_TICK_MS / 2, SPACING * (now_ms - store->taking->started_ms));
    store->paused_by_failure = failed;
    store->space.stale = true;
    snapshot_take_free(store);
    store_wake(store);
}

static void abandoned(struct store *store, void *owner)
{
    struct snapshot_take *taking = owner;
    bool failed = store->installing == NULL;
    if (failed && !store->paused_by_failure)
        io_log(store->io, IO_WARNING, "the disk has no room for a snapshot; free some space");
    io_reached(store->io, failed ? "no room for a snapshot" : "snapshot cancelled by an install");
    store->repair_wanted |= failed && taking->stores_repairs;
    store->compaction_wanted = failed;
    space_retire(store, &taking->output.packs);
    end(store, failed);
}

static void take_effect(struct store *store, struct snapshot_take *taking)
{
    const struct compaction *compaction = &taking->compaction;
    store_adopt(store, &taking->description, catalog_retain(taking->catalog), &taking->output);
    store->snapshot_live_bytes = compaction->live_bytes;
    store->compaction_wanted = compaction->has_more;
    memory_log_drop_before(&store->log, taking->log_start.index);
    memory_log_drop_segments(&store->log, taking->log_start.segment, NULL);
    space_retire(store, &compaction->dead);
    io_reached(store->io, "snapshot taken");
    if (compaction->sparse.count > 0)
        io_reached(store->io, "sparse files compacted");
    end(store, false);
    repair_after_snapshot(store);
    store->config.events->snapshot_taken(store->config.context);
}

void snapshot_take_advance(struct store *store)
{
    if (store->taking == NULL && is_due(store))
        freeze(store);
    struct snapshot_take *taking = store->taking;
    if (taking == NULL || taking->task.running)
        return;
    if (store->installing != NULL || taking->phase == PHASE_FAILED) {
        store_run(store, &taking->task, IO_LANE_BACKGROUND, taking, abandon, abandoned);
        return;
    }
    if (taking->phase == PHASE_FROZEN && store->writer.saved_version == store->version &&
        store->log.synced >= taking->description.snapshot.index) {
        gather(store, taking);
        taking->phase = PHASE_DUMPING;
    }
    if (taking->phase == PHASE_DUMPING)
        dump_piece(store, taking);
    else if (taking->phase == PHASE_COMPACTING)
        store_run(store, &taking->task, IO_LANE_BACKGROUND, taking, compact_and_commit, step_done);
    else if (taking->phase == PHASE_DURABLE && store->holds == 0)
        take_effect(store, taking);
}
