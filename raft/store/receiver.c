/* Staging a peer's snapshot, and installing it in place of all that this node had. */
#include "raft/store/internal.h"

#include <assert.h>
#include <errno.h>
#include <stdlib.h>

struct arrival {
    struct list link;
    size_t size;
    uint8_t bytes[];
};

struct store_receiver {
    struct store_task task;
    struct list link, arrivals;
    struct store *store;
    store_chunk_staged *staged;
    void *context;
    bool closed, committed;

    /* The task's. */
    struct arrival *arrival;
    enum store_staging staging;
    struct chunk_cursor cursor;
    struct description description;
    struct catalog *catalog;
    struct draft draft;
    struct buffer scratch, state;
    struct log_start log_start;
    enum verdict verdict;
};

static void receiver_free(struct store_receiver *receiver)
{
    LIST_EACH(link, &receiver->arrivals)
    {
        free(CONTAINER_OF(link, struct arrival, link));
    }
    list_remove(&receiver->link);
    free(receiver->arrival);
    buffer_release(&receiver->description.configuration);
    buffer_release(&receiver->scratch);
    buffer_release(&receiver->state);
    catalog_release(receiver->catalog);
    draft_release(&receiver->draft);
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
    if (entry->count > 0)
        catalog_add_entry(catalog, entry, draft_pack(&receiver->draft, entry));
    entry_release(entry);
    return true;
}

static bool stage_chunk(struct store_receiver *receiver, const struct chunk *chunk)
{
    struct slice plain;
    if (!chunk_expand(chunk, &receiver->scratch, &plain))
        return false;
    switch (chunk->kind) {
    case CHUNK_DESCRIPTION:
        draft_put_sealed(&receiver->draft, chunk);
        return description_parse(&receiver->description, plain);
    case CHUNK_STATE:
        draft_put_sealed(&receiver->draft, chunk);
        return true;
    case CHUNK_RECORDS:
        for (struct reader in = reader_of(plain); in.left > 0;)
            if (!stage_entry(receiver, &in))
                return false;
        return true;
    case CHUNK_END:
        draft_put_catalog(&receiver->draft, receiver->catalog);
        return true;
    default:
        return false;
    }
}

/* The log must still find room for a segment, or the node would stop. */
static void check_room(struct store_receiver *receiver, struct io *io)
{
    struct disk_space disk;
    if (io_free_space(io, &disk.free_bytes, &disk.total_bytes) == 0 &&
        disk.free_bytes < receiver->arrival->size + receiver->draft.pack_bytes)
        receiver->draft.error = -ENOSPC;
}

static void stage(void *owner, struct io *io)
{
    struct store_receiver *receiver = owner;
    struct slice bytes = {receiver->arrival->bytes, receiver->arrival->size};
    struct chunk chunk;
    check_room(receiver, io);
    if (!chunk_parse(bytes, &receiver->cursor, &chunk) || !stage_chunk(receiver, &chunk) ||
        receiver->draft.error != 0)
        receiver->staging = STAGING_FAILED;
    else if (chunk.kind == CHUNK_END)
        receiver->staging = STAGING_COMPLETE;
}

static void chunk_staged(struct store *store, void *owner)
{
    struct store_receiver *receiver = owner;
    int error = receiver->draft.error;
    free(receiver->arrival);
    receiver->arrival = NULL;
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
    draft_abandon(&((struct store_receiver *)owner)->draft);
}

static void discarded(struct store *store, void *owner)
{
    struct store_receiver *receiver = owner;
    space_retire(store, &receiver->draft.packs);
    receiver_free(receiver);
}

static void staging_advance(struct store *store, struct store_receiver *receiver)
{
    /* Files must not appear before the metadata, nor while others are being set aside. */
    if (receiver->task.running || !store_meta_synced(store))
        return;
    if (receiver->closed) {
        store_run(store, &receiver->task, IO_LANE_BACKGROUND, receiver, discard, discarded);
    } else if (receiver->staging == STAGING_MORE && !list_empty(&receiver->arrivals)) {
        receiver->arrival = CONTAINER_OF(receiver->arrivals.next, struct arrival, link);
        list_remove(&receiver->arrival->link);
        store_run(store, &receiver->task, IO_LANE_BACKGROUND, receiver, stage, chunk_staged);
    }
}

struct store_receiver *store_receiver_open(struct store *store, store_chunk_staged *staged,
                                           void *context)
{
    assert(store->installing == NULL && store_damage(store) == NULL);
    struct store_receiver *receiver = must_alloc(sizeof *receiver);
    receiver->store = store;
    receiver->staged = staged;
    receiver->context = context;
    receiver->catalog = catalog_new();
    receiver->draft = space_new_draft(store, NAME_RECEIVED_DRAFT);
    list_init(&receiver->arrivals);
    list_init(&receiver->link);
    list_append(&store->receivers, &receiver->link);
    return receiver;
}

void store_receive(struct store_receiver *receiver, struct slice chunk)
{
    struct arrival *arrival = must_realloc(NULL, sizeof *arrival + chunk.size);
    arrival->size = chunk.size;
    if (chunk.size > 0)
        memcpy(arrival->bytes, chunk.data, chunk.size);
    list_init(&arrival->link);
    list_append(&receiver->arrivals, &arrival->link);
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

void store_install(struct store_receiver *receiver)
{
    struct store *store = receiver->store;
    uint64_t index = store_received(receiver)->index;
    assert(receiver->staging == STAGING_COMPLETE && index > store->log.applied);
    assert(!senders_are_streaming(store));
    list_remove(&receiver->link);
    store->installing = receiver;
    fetch_forget(store);
    file_list_add_all(&store->space.doomed, &store->catalog->files);
    store_adopt(store, &receiver->description, catalog_retain(receiver->catalog), &receiver->draft);
    journal_restart(&store->log, index);
    store->writer.intact_index = 0;
    store->mending_wanted = store->compaction_wanted = false;
    store_wake(store);
}

static void commit(void *owner, struct io *io)
{
    (void)io;
    struct store_receiver *receiver = owner;
    draft_commit(&receiver->draft, receiver->log_start);
}

static void committed(struct store *store, void *owner)
{
    struct store_receiver *receiver = owner;
    if (receiver->draft.error != 0) {
        store_fail(store, "write a snapshot", receiver->draft.error);
        return;
    }
    receiver->committed = true;
    receiver->cursor = (struct chunk_cursor){0};
    store->config.host->reset(store->config.host_context);
    store_wake(store);
}

static void read_state(void *owner, struct io *io)
{
    struct store_receiver *receiver = owner;
    struct window window = {.io = io};
    struct chunk chunk;
    struct slice plain;
    receiver->state.size = 0;
    receiver->verdict = chunk_read(&window, &receiver->cursor, &chunk);
    if (receiver->verdict == VERDICT_SOUND && chunk.kind == CHUNK_STATE) {
        if (chunk_expand(&chunk, &receiver->scratch, &plain))
            put_raw(&receiver->state, plain.data, plain.size);
        else
            receiver->verdict = VERDICT_DAMAGED;
    }
    window_close(&window);
}

static void state_read(struct store *store, void *owner)
{
    struct store_receiver *receiver = owner;
    const struct store_config *config = &store->config;
    if (receiver->verdict != VERDICT_SOUND) {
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
    if (receiver->task.running)
        return;
    if (receiver->committed) {
        store_run(store, &receiver->task, IO_LANE_BACKGROUND, receiver, read_state, state_read);
        return;
    }
    store_write(store);
    if (store_writing(store) || store->checkpoint != NULL)
        return;
    receiver->log_start =
        (struct log_start){store->log.first, store->writer.metafile.newest_segment + 1};
    journal_drop_segments(&store->log, receiver->log_start.segment, &store->space.doomed);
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
