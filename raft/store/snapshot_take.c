/* Taking this node's own snapshots: when, and step by step. */
#include "raft/store/internal.h"

#include <stdlib.h>

enum {
    /* The log between two snapshots is at least this many times a snapshot's size, and the pause
     * after one is this many times its duration, which keeps their share of the work constant. */
    SPACING = 4,
};

enum checkpoint_phase {
    PHASE_FROZEN, /* Waits until the log up to it, and the cluster's version, are synced. */
    PHASE_DUMPING,
    PHASE_COMPACTING,
    PHASE_DURABLE, /* Waits for holds to end. */
    PHASE_FAILED,
};

struct checkpoint {
    struct store_task task;
    enum checkpoint_phase phase;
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

uint64_t checkpoint_interval_bytes(const struct store *store)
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
    if (store->compaction_wanted || store->log.applied_bytes >= checkpoint_interval_bytes(store))
        return true;
    return store->log.applied > store_snapshot(store)->index &&
           ((store->space.short_of_disk && pause_over) || would_free_much(store));
}

/* ---- Off the loop ---- */

static void start_catalog(struct checkpoint *checkpoint)
{
    const struct catalog *previous = checkpoint->previous, *logged = checkpoint->logged;
    checkpoint->catalog = catalog_new();
    for (size_t i = 0; i < previous->count && previous->rows[i].index < checkpoint->logged_from;
         i++)
        catalog_add(checkpoint->catalog, previous->rows[i]);
    for (size_t i = 0; i < logged->count; i++)
        catalog_add(checkpoint->catalog, logged->rows[i]);
}

static void store_piece(void *owner, struct io *io)
{
    (void)io;
    struct checkpoint *checkpoint = owner;
    if (checkpoint->catalog == NULL) {
        start_catalog(checkpoint);
        snapshot_writer_put_description(&checkpoint->output, &checkpoint->description);
    }
    if (checkpoint->state.size > 0)
        snapshot_writer_put(&checkpoint->output, CHUNK_STATE, buffer_slice(&checkpoint->state));
    catalog_mark(checkpoint->catalog, buffer_slice(&checkpoint->live));
    if (!checkpoint->dumped)
        return;
    catalog_prune(checkpoint->catalog);
    compaction_plan(&checkpoint->compaction, checkpoint->catalog);
}

static void compact_and_commit(void *owner, struct io *io)
{
    (void)io;
    struct checkpoint *checkpoint = owner;
    if (compaction_step(&checkpoint->compaction, checkpoint->catalog, &checkpoint->output))
        return;
    checkpoint->compacted = true;
    snapshot_writer_put_catalog(&checkpoint->output, checkpoint->catalog);
    snapshot_writer_commit(&checkpoint->output, checkpoint->log_start);
}

static void abandon(void *owner, struct io *io)
{
    (void)io;
    snapshot_writer_abandon(&((struct checkpoint *)owner)->output);
}

/* ---- On the loop ---- */

static void thaw(struct store *store, struct checkpoint *checkpoint)
{
    if (checkpoint->phase <= PHASE_DUMPING && !checkpoint->dumped)
        store->config.host->thaw(store->config.host_context, checkpoint->frozen);
}

void checkpoint_free(struct store *store)
{
    struct checkpoint *checkpoint = store->checkpoint;
    if (checkpoint == NULL)
        return;
    thaw(store, checkpoint);
    buffer_release(&checkpoint->description.configuration);
    buffer_release(&checkpoint->state);
    buffer_release(&checkpoint->live);
    catalog_release(checkpoint->previous);
    catalog_release(checkpoint->logged);
    catalog_release(checkpoint->catalog);
    repair_release_copies(&checkpoint->compaction.repaired);
    file_list_release(&checkpoint->compaction.files);
    file_list_release(&checkpoint->compaction.sparse);
    file_list_release(&checkpoint->compaction.dead);
    snapshot_writer_release(&checkpoint->output);
    free(checkpoint);
    store->checkpoint = NULL;
}

static void freeze(struct store *store)
{
    const struct store_config *config = &store->config;
    struct checkpoint *checkpoint = must_alloc(sizeof *checkpoint);
    struct store_snapshot snapshot = {.index = store->log.applied,
                                      .term = store_term(store, store->log.applied)};
    config->events->describe(config->context, &snapshot);
    description_set(&checkpoint->description, &snapshot);
    checkpoint->frozen = config->host->freeze(config->host_context);
    checkpoint->compaction.live_bytes = config->host->live_bytes(config->host_context);
    checkpoint->output = space_new_snapshot_writer(store, NAME_NEW_SNAPSHOT);
    checkpoint->started_ms = io_monotonic_ms(store->io);
    checkpoint->stores_repairs = store->repair_wanted;
    store->checkpoint = checkpoint;
    store->repair_wanted = store->compaction_wanted = false;
    store->log.applied_bytes = 0;
}

/* Keeps some entries for peers that lag, but no damaged one. The segment of the snapshot's own
 * entry always stays, so that a start can check that the log reaches it. */
static struct log_start choose_log_start(const struct store *store, uint64_t index)
{
    const struct journal *log = &store->log;
    uint64_t floor = greater(log->first, repair_highest_index(store, index) + 1), first = index + 1;
    for (uint64_t bytes = 0; first > floor; first--) {
        bytes += journal_slot(log, first - 1)->location.size + IO_BLOCK;
        if (bytes > store->config.tuning.trailing_bytes)
            break;
    }
    const struct log_slot *slot = journal_slot(log, lesser(first, index));
    return (struct log_start){first, slot ? slot->location.file : log->first_segment};
}

static void gather(struct store *store, struct checkpoint *checkpoint)
{
    const struct journal *log = &store->log;
    struct compaction *compaction = &checkpoint->compaction;
    uint64_t last = checkpoint->description.snapshot.index;
    checkpoint->log_start = choose_log_start(store, last);
    checkpoint->previous = catalog_retain(store->catalog);
    checkpoint->logged = catalog_new();
    checkpoint->logged_from = log->first;
    for (uint64_t index = log->first; index <= last; index++) {
        const struct log_slot *slot = journal_slot(log, index);
        if (slot->count > 0)
            catalog_add(checkpoint->logged,
                        (struct catalog_row){index, slot->location, slot->count, slot->count, 0});
    }
    file_list_add_all(&compaction->files, &store->catalog->files);
    for (size_t i = 0; i < checkpoint->log_start.segment - log->first_segment; i++)
        file_list_add(&compaction->files, log->segments.files[i]);
    file_list_sort(&compaction->files);
    compaction->repaired = repair_collect_copies(store);
    compaction->segment_bytes = store->config.tuning.segment_bytes;
    compaction->free_bytes = store->space.disk.free_bytes;
    compaction->short_of_disk = store->space.short_of_disk;
}

static void step_done(struct store *store, void *owner)
{
    struct checkpoint *checkpoint = owner;
    struct catalog_row *damaged = &checkpoint->compaction.damaged;
    int error = checkpoint->output.error;
    if (error != 0) {
        thaw(store, checkpoint);
        checkpoint->phase = PHASE_FAILED;
    } else if (checkpoint->dumped) {
        checkpoint->phase = checkpoint->compacted ? PHASE_DURABLE : PHASE_COMPACTING;
    }
    if (error != 0 && (checkpoint->output.renamed || !error_is_full_disk(error))) {
        store_fail(store, "write a snapshot", error);
        return;
    }
    if (damaged->index != 0)
        repair_entry(store, damaged->index, damaged->location);
    damaged->index = 0;
    store_wake(store);
}

static void dump_piece(struct store *store, struct checkpoint *checkpoint)
{
    const struct store_config *config = &store->config;
    checkpoint->state.size = checkpoint->live.size = 0;
    if (!config->host->dump(config->host_context, checkpoint->frozen, config->tuning.chunk_bytes,
                            &checkpoint->state, &checkpoint->live)) {
        thaw(store, checkpoint);
        checkpoint->dumped = true;
    }
    store_run(store, &checkpoint->task, IO_LANE_BACKGROUND, checkpoint, store_piece, step_done);
}

static void end(struct store *store, bool failed)
{
    uint64_t now_ms = io_monotonic_ms(store->io);
    store->pause_until_ms =
        now_ms + greater(STORE_TICK_MS / 2, SPACING * (now_ms - store->checkpoint->started_ms));
    store->paused_by_failure = failed;
    store->space.stale = true;
    checkpoint_free(store);
    store_wake(store);
}

static void abandoned(struct store *store, void *owner)
{
    struct checkpoint *checkpoint = owner;
    bool failed = store->installing == NULL;
    if (failed && !store->paused_by_failure)
        io_log(store->io, IO_WARNING, "the disk has no room for a snapshot; free some space");
    io_reached(store->io, failed ? "no room for a snapshot" : "snapshot cancelled by an install");
    store->repair_wanted |= failed && checkpoint->stores_repairs;
    store->compaction_wanted = failed;
    space_retire(store, &checkpoint->output.packs);
    end(store, failed);
}

static void take_effect(struct store *store, struct checkpoint *checkpoint)
{
    const struct compaction *compaction = &checkpoint->compaction;
    store_adopt(store, &checkpoint->description, catalog_retain(checkpoint->catalog),
                &checkpoint->output);
    store->snapshot_live_bytes = compaction->live_bytes;
    store->compaction_wanted = compaction->has_more;
    journal_drop_before(&store->log, checkpoint->log_start.index);
    journal_drop_segments(&store->log, checkpoint->log_start.segment, NULL);
    space_retire(store, &compaction->dead);
    io_reached(store->io, "snapshot taken");
    if (compaction->sparse.count > 0)
        io_reached(store->io, "sparse files compacted");
    end(store, false);
    repair_after_snapshot(store);
    store->config.events->snapshot_taken(store->config.context);
}

void checkpoint_advance(struct store *store)
{
    if (store->checkpoint == NULL && is_due(store))
        freeze(store);
    struct checkpoint *checkpoint = store->checkpoint;
    if (checkpoint == NULL || checkpoint->task.running)
        return;
    if (store->installing != NULL || checkpoint->phase == PHASE_FAILED) {
        store_run(store, &checkpoint->task, IO_LANE_BACKGROUND, checkpoint, abandon, abandoned);
        return;
    }
    if (checkpoint->phase == PHASE_FROZEN && store->writer.saved_version == store->version &&
        store->log.synced >= checkpoint->description.snapshot.index) {
        gather(store, checkpoint);
        checkpoint->phase = PHASE_DUMPING;
    }
    if (checkpoint->phase == PHASE_DUMPING)
        dump_piece(store, checkpoint);
    else if (checkpoint->phase == PHASE_COMPACTING)
        store_run(store, &checkpoint->task, IO_LANE_BACKGROUND, checkpoint, compact_and_commit,
                  step_done);
    else if (checkpoint->phase == PHASE_DURABLE && store->holds == 0)
        take_effect(store, checkpoint);
}
