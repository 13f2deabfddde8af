/* The file `synced` says how far the log is known to be on disk. Without it, damage to the end of
 * the log looks like a write that a power cut tore. The mark is written a moment after the log's
 * sync, so no confirm waits for it, and a mark that is old or missing is merely less help. */
#include "raft/store/internal.h"

enum { BODY_BYTES = SEAL_BYTES + 41, DELAY_MS = 10 };

#define NAME "synced"
#define KIND "syn"

int sync_mark_save(struct io *io, const struct sync_mark *mark, bool durably)
{
    uint8_t block[IO_BLOCK] = {0}, *body = block + PREAMBLE_BYTES;
    preamble_store(block, KIND, STORE_FORMAT_VERSION);
    store_u64(body + 8, mark->incarnation);
    store_u32(body + 16, mark->segment);
    store_u32(body + 20, mark->end);
    store_u64(body + 24, mark->salt);
    store_u64(body + 32, mark->index);
    store_u64(body + 40, mark->term);
    body[48] = mark->closed;
    region_seal(body, BODY_BYTES, 0);
    struct io_file *file = NULL;
    int error = io_open(io, NAME, IO_CREATE, &file);
    if (error == 0)
        error = io_write(file, 0, &(struct slice){block, sizeof block}, 1);
    if (error == 0 && durably)
        error = io_sync(file);
    file_close(&file);
    return error;
}

struct sync_mark sync_mark_load(struct io *io, uint64_t incarnation)
{
    uint8_t bytes[PREAMBLE_BYTES + BODY_BYTES];
    const uint8_t *body = bytes + PREAMBLE_BYTES;
    struct io_file *file = NULL;
    bool read = io_open(io, NAME, 0, &file) == 0 &&
                io_read(file, 0, bytes, sizeof bytes) == (int64_t)sizeof bytes;
    file_close(&file);
    if (!read || preamble_check((struct slice){bytes, sizeof bytes}, KIND) != INTEGRITY_OK ||
        !region_is_sealed((struct slice){body, BODY_BYTES}, 0) ||
        (incarnation != 0 && load_u64(body + 8) != incarnation))
        return (struct sync_mark){0};
    return (struct sync_mark){.incarnation = load_u64(body + 8),
                              .segment = load_u32(body + 16),
                              .end = load_u32(body + 20),
                              .salt = load_u64(body + 24),
                              .index = load_u64(body + 32),
                              .term = load_u64(body + 40),
                              .closed = body[48]};
}

struct sync_mark sync_mark_of_tail(const struct store *store, uint64_t index, uint64_t term)
{
    const struct log_tail *tail = &store->writer.tail;
    struct sync_mark mark = {.incarnation = store->meta.incarnation, .index = index, .term = term};
    if (store->log.segments.count == 0) {
        mark.segment = store->log.first_segment;
        mark.index = store_snapshot(store)->index;
    } else {
        mark.segment = tail->header.id;
        mark.end = (uint32_t)tail->end;
        mark.salt = tail->header.salt;
    }
    return mark;
}

void sync_mark_move(struct store *store, uint64_t index, uint64_t term)
{
    struct sync_marker *marker = &store->marker;
    marker->latest = sync_mark_of_tail(store, index, term);
    if (marker->due_ms != IO_NEVER)
        return;
    marker->due_ms = io_monotonic_ms(store->io) + DELAY_MS;
    store_wake(store);
}

static void save(void *owner, struct io *io)
{
    struct sync_marker *marker = owner;
    sync_mark_save(io, &marker->saving, marker->syncs);
}

static void saved(struct store *store, void *owner)
{
    if (((struct sync_marker *)owner)->due_ms != IO_NEVER)
        store_wake(store);
}

/* The page cache outlives a crash of the process. For power cuts, the mark is synced at each tick.
 */
uint64_t sync_mark_advance(struct store *store, uint64_t now_ms, bool ticked)
{
    struct sync_marker *marker = &store->marker;
    if (marker->task.running)
        return IO_NEVER;
    marker->syncs = ticked && marker->unsynced;
    if (!marker->syncs && now_ms < marker->due_ms)
        return marker->due_ms;
    marker->unsynced = !marker->syncs;
    marker->due_ms = IO_NEVER;
    marker->saving = marker->latest;
    store_run(store, &marker->task, marker->syncs ? IO_LANE_BACKGROUND : IO_LANE_READ, marker, save,
              saved);
    return IO_NEVER;
}

void sync_mark_close(struct store *store)
{
    struct sync_mark *mark = &store->marker.latest;
    mark->closed = true;
    if (mark->segment != 0)
        sync_mark_save(store->io, mark, true);
}
