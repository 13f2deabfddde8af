/* Slowly reads the snapshot's file and every stored entry, to find corruption while peers still
 * have a good copy. */
#include "raft/store/internal.h"

enum {
    BATCH_BYTES = 1 << 20,
    DAMAGED_MAX = 256,
    /* A pass lasts at least as long as it takes to read this many times tuning.snapshot_bytes, so a
     * small store is not read over and over. */
    PASS_SNAPSHOTS = 4,
};

void scrub_tick(struct store *store)
{
    const struct replica_tuning *tuning = &store->config.tuning;
    struct scrub *scrub = &store->scrub;
    uint64_t now_ms = io_monotonic_ms(store->io);
    if (tuning->scrub_bytes_per_s == 0)
        return;
    if (scrub->credit_bytes > 0)
        scrub->credit_bytes = 0;
    scrub->credit_bytes += (int64_t)tuning->scrub_bytes_per_s;
    if (scrub->in_pass || now_ms < scrub->pass_due_ms)
        return;
    scrub->in_pass = true;
    scrub->next_index = store_snapshot(store)->index == 0;
    scrub->cursor = (struct chunk_cursor){0};
    scrub->generation = store->generation;
    scrub->last_index = store_last_index(store);
    scrub->pass_due_ms =
        now_ms + PASS_SNAPSHOTS * tuning->snapshot_bytes * 1000 / tuning->scrub_bytes_per_s;
}

/* ---- The snapshot's file ---- */

static void check_chunk(void *owner, struct io *io)
{
    struct scrub *scrub = owner;
    struct file_reader reader = {.io = io};
    struct snapshot_chunk chunk;
    uint64_t from = scrub->cursor.offset;
    scrub->integrity = chunk_read(&reader, &scrub->cursor, &chunk);
    scrub->checked_bytes = scrub->cursor.offset - from;
    file_reader_close(&reader);
}

static void chunk_checked(struct store *store, void *owner)
{
    struct scrub *scrub = owner;
    scrub->credit_bytes -= (int64_t)scrub->checked_bytes;
    if (scrub->integrity != INTEGRITY_OK && scrub->generation == store->generation)
        repair_snapshot_file(store);
    if (scrub->integrity != INTEGRITY_OK || scrub->cursor.kind == CHUNK_END)
        scrub->next_index = 1;
    store_wake(store);
}

/* ---- Entries ---- */

static void entries_checked(struct store *store, void *owner)
{
    const struct read_batch *batch = owner;
    for (size_t i = 0; i < batch->count; i++)
        if (!batch->reads[i].intact)
            repair_entry(store, batch->reads[i].index, batch->reads[i].location);
    store_wake(store);
}

static void check_entries(struct store *store)
{
    struct scrub *scrub = &store->scrub;
    struct read_batch *batch = &scrub->batch;
    batch->checks_only = true;
    batch->count = 0;
    for (size_t bytes = 0;
         batch->count < READ_BATCH_MAX && bytes < BATCH_BYTES && scrub->credit_bytes > 0;) {
        uint64_t index = store_next_stored(store, scrub->next_index);
        if (index == 0 || index > lesser(scrub->last_index, store->log.cached)) {
            scrub->in_pass = false;
            break;
        }
        struct entry_location location = fetch_locate(store, index);
        batch->reads[batch->count++] = (struct entry_read){.index = index, .location = location};
        bytes += location.size;
        scrub->credit_bytes -= location.size;
        scrub->next_index = index + 1;
    }
    if (batch->count > 0)
        store_run(store, &batch->task, IO_LANE_BACKGROUND, batch, fetch_read_batch,
                  entries_checked);
}

static bool has_repair_backlog(const struct store *store)
{
    size_t hopeful = 0;
    LIST_EACH(link, &store->cache.lists[CACHE_DAMAGED])
    {
        hopeful += !CONTAINER_OF(link, struct cache_item, link)->lost;
    }
    return hopeful >= DAMAGED_MAX ||
           store->cache.bytes[CACHE_REPAIRED] > store->config.tuning.cache_bytes;
}

void scrub_advance(struct store *store)
{
    struct scrub *scrub = &store->scrub;
    if (!scrub->in_pass || scrub->credit_bytes <= 0 || scrub->batch.task.running ||
        store->installing != NULL || store_awaited_repair(store) != NULL ||
        has_repair_backlog(store))
        return;
    /* A file that has been replaced, or is about to be, needs no check. */
    if (scrub->next_index == 0 && (store->taking || scrub->generation != store->generation))
        scrub->next_index = 1;
    if (scrub->next_index == 0)
        store_run(store, &scrub->batch.task, IO_LANE_BACKGROUND, scrub, check_chunk, chunk_checked);
    else
        check_entries(store);
}
