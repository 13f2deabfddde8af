/* Streaming the snapshot to a peer: its description and state as they lie in the file, then the
 * live records, then an end. */
#include "raft/store/internal.h"

#include <stdlib.h>

/* Where few records live, a chunk goes once this many times its size has been read for it. */
enum { READ_CHUNKS_MAX = 16 };

struct store_sender {
    struct store_task task;
    struct list link;
    struct store *store;
    store_chunk_ready *ready;
    void *context;
    uint32_t peer_id;
    bool asked, closed;

    /* Owned by the task while it runs. */
    struct catalog *catalog; /* NULL until it has started. */
    struct repaired_entries repaired;
    struct buffer lost; /* Indexes (u64) of the entries to send as placeholders. */
    size_t chunk_bytes, next_row;
    struct chunk_cursor cursor;
    struct buffer records, chunk;
    bool state_sent, last, file_damaged;
    const struct catalog_row *damaged;
};

/* ---- Off the loop ---- */

static void read_state(struct store_sender *sender, struct file_reader *reader)
{
    struct chunk_cursor cursor = sender->cursor;
    struct snapshot_chunk chunk;
    sender->file_damaged = chunk_read(reader, &cursor, &chunk) != INTEGRITY_OK;
    if (sender->file_damaged)
        return;
    sender->state_sent = chunk.kind > CHUNK_STATE;
    if (sender->state_sent)
        return;
    sender->cursor = cursor;
    put_raw(&sender->chunk, chunk.sealed.data, chunk.sealed.size);
}

static bool is_lost(const struct store_sender *sender, uint64_t index)
{
    for (size_t at = 0; at < sender->lost.size; at += sizeof index)
        if (load_u64(sender->lost.data + at) == index)
            return true;
    return false;
}

static void read_records(struct store_sender *sender, struct file_reader *reader)
{
    const struct catalog *catalog = sender->catalog;
    struct buffer *records = &sender->records;
    records->size = 0;
    for (size_t read = 0;
         sender->next_row < catalog->count && records->size < sender->chunk_bytes &&
         read < READ_CHUNKS_MAX * sender->chunk_bytes;
         sender->next_row++) {
        const struct catalog_row *row = &catalog->rows[sender->next_row];
        struct entry *entry = compaction_read(reader, catalog, row, &sender->repaired);
        if (entry == NULL && is_lost(sender, row->index))
            entry = entry_placeholder(row->index, catalog->bits.data + row->bits_at, row->span);
        if (entry == NULL) {
            sender->damaged = row;
            return;
        }
        bool fits = records->size + entry->encoded.size <= CHUNK_PLAIN_MAX;
        if (fits)
            put_raw(records, entry->encoded.data, entry->encoded.size);
        entry_release(entry);
        if (!fits)
            break;
        read += row->location.size;
    }
    sender->last = records->size == 0;
    chunk_seal(&sender->chunk, sender->last ? CHUNK_END : CHUNK_RECORDS, buffer_slice(records),
               &sender->cursor.chain);
}

static void read_chunk(void *owner, struct io *io)
{
    struct store_sender *sender = owner;
    struct file_reader reader = {.io = io};
    sender->chunk.size = 0;
    if (!sender->state_sent)
        read_state(sender, &reader);
    if (sender->state_sent)
        read_records(sender, &reader);
    file_reader_close(&reader);
}

/* ---- On the loop ---- */

static void chunk_was_read(struct store *store, void *owner)
{
    struct store_sender *sender = owner;
    repair_release_copies(&sender->repaired);
    store_wake(store);
    if (!sender->closed && sender->file_damaged)
        repair_snapshot_file(store);
    if (!sender->closed && sender->damaged != NULL)
        repair_entry(store, sender->damaged->index, sender->damaged->location);
    if (!sender->closed)
        sender->ready(sender->context, buffer_slice(&sender->chunk), sender->last);
}

static void sender_free(struct store_sender *sender)
{
    list_remove(&sender->link);
    catalog_release(sender->catalog);
    repair_release_copies(&sender->repaired);
    buffer_release(&sender->lost);
    buffer_release(&sender->records);
    buffer_release(&sender->chunk);
    free(sender);
}

static void sender_advance(struct store *store, struct store_sender *sender)
{
    if (sender->closed) {
        sender_free(sender);
        store_wake(store);
        return;
    }
    if (sender->catalog == NULL && store->taking == NULL)
        sender->catalog = catalog_retain(store->catalog);
    if (sender->catalog == NULL || !sender->asked)
        return;
    sender->asked = false;
    sender->repaired = repair_collect_copies(store);
    sender->lost.size = 0;
    if (store->version >= VERSION_1_1)
        repair_collect_lost(store, sender->peer_id, &sender->lost);
    store_run(store, &sender->task, IO_LANE_BACKGROUND, sender, read_chunk, chunk_was_read);
}

void senders_advance(struct store *store)
{
    LIST_EACH(link, &store->senders)
    {
        struct store_sender *sender = CONTAINER_OF(link, struct store_sender, link);
        if (!sender->task.running)
            sender_advance(store, sender);
    }
}

bool senders_are_streaming(const struct store *store)
{
    LIST_EACH(link, &store->senders)
    {
        const struct store_sender *sender = CONTAINER_OF(link, struct store_sender, link);
        if (sender->catalog != NULL && !sender->closed)
            return true;
    }
    return false;
}

void senders_free(struct store *store)
{
    LIST_EACH(link, &store->senders)
    {
        sender_free(CONTAINER_OF(link, struct store_sender, link));
    }
}

struct store_sender *store_sender_open(struct store *store, uint32_t peer_id,
                                       store_chunk_ready *ready, void *context)
{
    INVARIANT(store_snapshot(store)->index > 0 && store->installing == NULL);
    struct store_sender *sender = must_alloc(sizeof *sender);
    sender->store = store;
    sender->peer_id = peer_id;
    sender->ready = ready;
    sender->context = context;
    sender->chunk_bytes = store->config.tuning.chunk_bytes;
    list_init(&sender->link);
    list_append(&store->senders, &sender->link);
    store_wake(store);
    return sender;
}

void store_sender_next(struct store_sender *sender)
{
    INVARIANT(!sender->asked && !sender->task.running && !sender->last);
    sender->asked = true;
    store_wake(sender->store);
}

void store_sender_close(struct store_sender *sender)
{
    sender->closed = true;
    store_wake(sender->store);
}
