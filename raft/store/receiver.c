/* Staging a peer's snapshot, and installing it in place of all that this node had. */
#include "raft/store/internal.h"

#include <errno.h>
#include <stdlib.h>

struct received_chunk {
    struct list link;
    size_t size;
    uint8_t bytes[];
};

struct store_receiver {
    struct store_task task;
    struct list link, queue;
    struct store *store;
    store_chunk_staged *staged;
    void *context;
    bool closed, committed;
    uint64_t retry_ms; /* When to try the install again on a full disk. */

    /* Owned by the task while it runs. */
    struct received_chunk *pending;
    enum store_staging staging;
    struct chunk_cursor cursor;
    struct snapshot_description description;
    struct catalog *catalog;
    struct snapshot_writer output;
    struct buffer scratch, state;
    struct log_start log_start;
    enum integrity integrity;
};

static void receiver_free(struct store_receiver *receiver)
{
    LIST_EACH(link, &receiver->queue)
    {
        free(CONTAINER_OF(link, struct received_chunk, link));
    }
    list_remove(&receiver->link);
    free(receiver->pending);
    buffer_release(&receiver->description.configuration);
    buffer_release(&receiver->scratch);
    buffer_release(&receiver->state);
    catalog_release(receiver->catalog);
    snapshot_writer_release(&receiver->output);
    free(receiver);
}

void receivers_free(struct store *store)
{
    LIST_EACH(link, &store->receivers)
    {
        receiver_free(CONTAINER_OF(link, struct store_receiver, link));
    }
    if (store->installing != NULL)
        receiver_free(store->installing);
}

/* ---- Staging ---- */

static bool stage_entry(struct store_receiver *receiver, struct reader *in)
{
    struct catalog *catalog = receiver->catalog;
    struct entry_header header;
    if (in->left < ENTRY_HEADER_BYTES || !entry_read_header(in->at, &header) || !header.compacted ||
        header.index <= (catalog->count > 0 ? catalog->rows[catalog->count - 1].index : 0) ||
        header.index > receiver->description.snapshot.index)
        return false;
    struct entry *entry = entry_decode_stored(get_raw(in, header.encoded_bytes));
    if (entry == NULL)
        return false;
    /* A placeholder is stored with a wrong checksum. It then counts as damaged here too, and this
     * node goes on asking for a good copy. */
    if (entry->term == 0)
        *(uint8_t *)entry->encoded.data ^= 1;
    if (entry->count > 0)
        catalog_add_entry(catalog, entry, snapshot_writer_pack(&receiver->output, entry));
    entry_release(entry);
    return true;
}

static bool stage_chunk(struct store_receiver *receiver, const struct snapshot_chunk *chunk)
{
    struct slice plain;
    if (!chunk_expand(chunk, &receiver->scratch, &plain))
        return false;
    switch (chunk->kind) {
    case CHUNK_DESCRIPTION:
        snapshot_writer_put_sealed(&receiver->output, chunk);
        return description_parse(&receiver->description, plain);
    case CHUNK_STATE:
        snapshot_writer_put_sealed(&receiver->output, chunk);
        return true;
    case CHUNK_RECORDS:
        for (struct reader in = reader_of(plain); in.left > 0;)
            if (!stage_entry(receiver, &in))
                return false;
        return true;
    case CHUNK_END:
        snapshot_writer_put_catalog(&receiver->output, receiver->catalog);
        return true;
    default:
        return false;
    }
}

/* The log must still find room for a segment, or the node would stall. */
static void check_room(struct store_receiver *receiver, struct io *io)
{
    struct disk_space disk;
    if (io_free_space(io, &disk.free_bytes, &disk.total_bytes) == 0 &&
        disk.free_bytes < receiver->pending->size + receiver->output.pack_bytes)
        receiver->output.error = -ENOSPC;
}

static void stage(void *owner, struct io *io)
{
    struct store_receiver *receiver = owner;
    struct slice bytes = {receiver->pending->bytes, receiver->pending->size};
    struct snapshot_chunk chunk;
    check_room(receiver, io);
    if (!chunk_parse(bytes, &receiver->cursor, &chunk) || !stage_chunk(receiver, &chunk) ||
        receiver->output.error != 0)
        receiver->staging = STAGING_FAILED;
    else if (chunk.kind == CHUNK_END)
        receiver->staging = STAGING_COMPLETE;
}

static void chunk_staged(struct store *store, void *owner)
{
    struct store_receiver *receiver = owner;
    int error = receiver->output.error;
    free(receiver->pending);
    receiver->pending = NULL;
    if (error != 0 && !error_is_full_disk(error)) {
        store_fail(store, "write a snapshot", error);
        return;
    }
    if (error != 0) {
        io_log(store->io, IO_WARNING,
               "the disk has no room for the leader's snapshot; free some space");
        io_reached(store->io, "no room to stage a snapshot");
    }
    store_wake(store);
    if (!receiver->closed)
        receiver->staged(receiver->context, receiver->staging);
}

static void discard(void *owner, struct io *io)
{
    (void)io;
    snapshot_writer_abandon(&((struct store_receiver *)owner)->output);
}

static void discarded(struct store *store, void *owner)
{
    struct store_receiver *receiver = owner;
    space_retire(store, &receiver->output.packs);
    receiver_free(receiver);
}

static void staging_advance(struct store *store, struct store_receiver *receiver)
{
    /* Files must not appear before the metadata, nor while others are being quarantined. */
    if (receiver->task.running || !store_meta_synced(store))
        return;
    if (receiver->closed) {
        store_run(store, &receiver->task, IO_LANE_BACKGROUND, receiver, discard, discarded);
    } else if (receiver->staging == STAGING_MORE && !list_empty(&receiver->queue)) {
        receiver->pending = CONTAINER_OF(receiver->queue.next, struct received_chunk, link);
        list_remove(&receiver->pending->link);
        store_run(store, &receiver->task, IO_LANE_BACKGROUND, receiver, stage, chunk_staged);
    }
}

struct store_receiver *store_receiver_open(struct store *store, store_chunk_staged *staged,
                                           void *context)
{
    INVARIANT(store->installing == NULL && store_damage(store) == NULL);
    struct store_receiver *receiver = must_alloc(sizeof *receiver);
    receiver->store = store;
    receiver->staged = staged;
    receiver->context = context;
    receiver->catalog = catalog_new();
    receiver->output = space_new_snapshot_writer(store, NAME_RECEIVED_SNAPSHOT);
    list_init(&receiver->queue);
    list_init(&receiver->link);
    list_append(&store->receivers, &receiver->link);
    return receiver;
}

void store_receive(struct store_receiver *receiver, struct slice chunk)
{
    struct received_chunk *pending = must_realloc(NULL, sizeof *pending + chunk.size);
    pending->size = chunk.size;
    if (chunk.size > 0)
        memcpy(pending->bytes, chunk.data, chunk.size);
    list_init(&pending->link);
    list_append(&receiver->queue, &pending->link);
    store_wake(receiver->store);
}

const struct store_snapshot *store_received(const struct store_receiver *receiver)
{
    return &receiver->description.snapshot;
}

void store_receiver_close(struct store_receiver *receiver)
{
    receiver->closed = true;
    store_wake(receiver->store);
}

/* ---- Installing ---- */

/* Only a repair installs a snapshot that the log goes on from. The entries after it stay, since
 * this node may have acknowledged them. */
static bool log_follows(const struct store *store, const struct store_snapshot *snapshot)
{
    uint64_t known = greater(store->log.first, store->log.anchor);
    if (store_awaited_repair(store) == NULL)
        return false;
    return snapshot->index < known ? snapshot->term <= store_term(store, known)
                                   : snapshot->term == store_term(store, snapshot->index);
}

/* Has the log start after `index`, and returns the segment that it then starts in. Entries before
 * the anchor are fetched anew, since they must also fit the new snapshot. */
static uint32_t rebase_log(struct store *store, uint64_t index)
{
    struct memory_log *log = &store->log;
    uint64_t kept = greater(greater(log->first, log->anchor), index + 1);
    uint32_t segment =
        index >= log->first ? memory_log_slot(log, index)->location.file : log->first_segment;
    fetch_forget(store, kept - 1);
    memory_log_drop_before(log, kept);
    log->anchor = 0;
    memory_log_prepend_missing(log, index + 1);
    log->applied = log->cached = index;
    while (++index < kept)
        repair_later(store, index);
    return segment;
}

void store_install(struct store_receiver *receiver)
{
    struct store *store = receiver->store;
    uint64_t index = store_received(receiver)->index;
    INVARIANT(receiver->staging == STAGING_COMPLETE && index > store->log.applied);
    INVARIANT(!senders_are_streaming(store));
    list_remove(&receiver->link);
    store->installing = receiver;
    bool keeps_log = log_follows(store, store_received(receiver));
    file_list_add_all(&store->space.to_remove, &store->catalog->files);
    store_adopt(store, &receiver->description, catalog_retain(receiver->catalog),
                &receiver->output);
    if (keeps_log) {
        receiver->log_start.segment = rebase_log(store, index);
    } else {
        fetch_forget(store, UINT64_MAX);
        memory_log_restart(&store->log, index);
    }
    store->writer.intact_index = 0;
    store->repair_wanted = store->compaction_wanted = false;
    store_wake(store);
}

bool store_installing(const struct store *store)
{
    return store->installing != NULL;
}

static void commit(void *owner, struct io *io)
{
    (void)io;
    struct store_receiver *receiver = owner;
    snapshot_writer_commit(&receiver->output, receiver->log_start);
}

static void committed(struct store *store, void *owner)
{
    struct store_receiver *receiver = owner;
    space_note_write(store, receiver->output.error);
    if (store->space.full) {
        receiver->output.error = 0;
        receiver->retry_ms = store->tick_ms;
        return;
    }
    if (receiver->output.error != 0) {
        store_fail(store, "write a snapshot", receiver->output.error);
        return;
    }
    receiver->committed = true;
    if (store->log.segments.count == 0)
        sync_mark_move(store, 0, 0);
    receiver->cursor = (struct chunk_cursor){0};
    store->config.host->reset(store->config.host_context);
    store_wake(store);
}

static void read_state(void *owner, struct io *io)
{
    struct store_receiver *receiver = owner;
    struct file_reader reader = {.io = io};
    struct snapshot_chunk chunk;
    struct slice plain;
    receiver->state.size = 0;
    receiver->integrity = chunk_read(&reader, &receiver->cursor, &chunk);
    if (receiver->integrity == INTEGRITY_OK && chunk.kind == CHUNK_STATE) {
        if (chunk_expand(&chunk, &receiver->scratch, &plain))
            put_raw(&receiver->state, plain.data, plain.size);
        else
            receiver->integrity = INTEGRITY_DAMAGED;
    }
    file_reader_close(&reader);
}

static void state_read(struct store *store, void *owner)
{
    struct store_receiver *receiver = owner;
    const struct store_config *config = &store->config;
    if (receiver->integrity != INTEGRITY_OK) {
        store_fail(store, "read the new snapshot", -EIO);
        return;
    }
    if (receiver->cursor.kind == CHUNK_STATE &&
        !config->host->load(config->host_context, buffer_slice(&receiver->state))) {
        io_fail(store->io, "the leader's snapshot is of a newer format; upgrade this node");
        return;
    }
    store_wake(store);
    if (receiver->cursor.kind <= CHUNK_STATE)
        return;
    store->snapshot_live_bytes = config->host->live_bytes(config->host_context);
    store->installing = NULL;
    receiver_free(receiver);
    config->events->installed(config->context);
}

static void install_advance(struct store *store, struct store_receiver *receiver)
{
    if (receiver->task.running || io_monotonic_ms(store->io) < receiver->retry_ms)
        return;
    if (receiver->committed) {
        store_run(store, &receiver->task, IO_LANE_BACKGROUND, receiver, read_state, state_read);
        return;
    }
    store_write(store);
    if (store_writing(store) || store->taking != NULL)
        return;
    receiver->log_start.index = store->log.first;
    if (receiver->log_start.segment == 0)
        receiver->log_start.segment = store->writer.metafile.newest_segment + 1;
    memory_log_drop_segments(&store->log, receiver->log_start.segment, &store->space.to_remove);
    store_run(store, &receiver->task, IO_LANE_BACKGROUND, receiver, commit, committed);
}

/* Receivers share one file name, so each waits until those before it are discarded. */
void receivers_advance(struct store *store)
{
    if (store->installing != NULL)
        install_advance(store, store->installing);
    else if (!list_empty(&store->receivers))
        staging_advance(store, CONTAINER_OF(store->receivers.next, struct store_receiver, link));
}
