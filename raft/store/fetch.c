/* Finding entries and records, and reading those that are not in memory. A read pins no file: if it
 * fails and the entry has moved meanwhile, it is simply tried again. */
#include "raft/store/internal.h"

enum {
    BATCH_BYTES = 1 << 20,    /* Of memory; the entry that passes it is the batch's last. */
    JOINED_BYTES = 256 << 10, /* Neighbours within this are read together. */
    ENTRIES_AHEAD_MAX = 256,
};

struct entry_location fetch_locate(const struct store *store, uint64_t index)
{
    const struct log_slot *slot = memory_log_slot(&store->log, index);
    if (slot != NULL)
        return slot->location;
    const struct catalog_row *row = store->installing ? NULL : catalog_find(store->catalog, index);
    return row ? row->location : (struct entry_location){0};
}

uint64_t store_next_stored(const struct store *store, uint64_t index)
{
    const struct catalog *catalog = store->catalog;
    if (index < store->log.first) {
        size_t row = catalog_seek(catalog, index);
        index =
            lesser(row < catalog->count ? catalog->rows[row].index : UINT64_MAX, store->log.first);
    }
    return index <= store_last_index(store) ? index : 0;
}

/* ---- Off the loop ---- */

static size_t joined_span(const struct read_batch *batch, size_t first)
{
    struct entry_location from = batch->reads[first].location;
    size_t span = 0;
    for (size_t i = first + 1; i < batch->count; i++) {
        struct entry_location next = batch->reads[i].location;
        if (next.file != from.file || next.offset < from.offset ||
            next.offset - from.offset + next.size > JOINED_BYTES)
            break;
        span = greater(span, next.offset - from.offset + next.size);
    }
    return span;
}

void fetch_read_batch(void *owner, struct io *io)
{
    struct read_batch *batch = owner;
    struct file_reader reader = {.io = io};
    size_t done = 0;
    for (size_t bytes = 0; done < batch->count && bytes < BATCH_BYTES; done++) {
        struct entry_read *read = &batch->reads[done];
        if (read->location.size == 0)
            continue;
        size_t span = joined_span(batch, done);
        if (batch->checks_only) {
            read->intact = file_reader_check_entry(&reader, read->index, read->location, span);
            continue;
        }
        read->entry = file_reader_entry(&reader, read->index, read->location, span);
        read->intact = read->entry != NULL;
        bytes += read->intact ? read->entry->memory_bytes : read->location.size;
    }
    batch->count = done;
    file_reader_close(&reader);
}

/* ---- Ending reads ---- */

/* Puts the result of a read in the cache. Returns whether the wait for the entry is over. */
static bool take_read(struct store *store, struct entry_read *read)
{
    struct cache_item *item = cache_find(&store->cache, read->index);
    if (item == NULL || item->state != CACHE_QUEUED)
        return false;
    struct entry_location location = fetch_locate(store, read->index);
    if (location.size == 0) {
        io_reached(store->io, "entry gone while it was being read");
        cache_remove(&store->cache, item);
        return true;
    }
    if (!location_equal(location, read->location)) {
        io_reached(store->io, "entry moved while it was being read");
        return false;
    }
    if (!read->intact) {
        repair_entry(store, read->index, location);
        return false;
    }
    item->damaged = false;
    repair_take_copy(store, item, entry_retain(read->entry));
    return true;
}

static void announce(struct store *store, uint64_t index)
{
    store->config.events->loaded(store->config.context, index);
    struct cache_item *item = cache_find(&store->cache, index);
    if (item != NULL && item->state == CACHE_ARRIVED)
        cache_move(&store->cache, item,
                   item->damaged  ? CACHE_REPAIRED
                   : item->hinted ? CACHE_AHEAD
                                  : CACHE_USED);
    cache_trim(&store->cache, store->config.tuning.cache_bytes);
}

static void start_batch(struct store *store);

static void batch_read(struct store *store, void *owner)
{
    struct read_batch *batch = owner;
    uint64_t ended[READ_BATCH_MAX];
    size_t count = 0;
    for (size_t i = 0; i < batch->count; i++) {
        if (take_read(store, &batch->reads[i]))
            ended[count++] = batch->reads[i].index;
        entry_release(batch->reads[i].entry);
    }
    batch->count = 0;
    start_batch(store);
    for (size_t i = 0; i < count; i++)
        announce(store, ended[i]);
}

static void start_batch(struct store *store)
{
    struct read_batch *batch = &store->fetch;
    if (batch->task.running || store->cache.counts[CACHE_QUEUED] == 0)
        return;
    LIST_EACH(link, &store->cache.lists[CACHE_QUEUED])
    {
        uint64_t index = CONTAINER_OF(link, struct cache_item, link)->index;
        batch->reads[batch->count++] =
            (struct entry_read){.index = index, .location = fetch_locate(store, index)};
        if (batch->count == READ_BATCH_MAX)
            break;
    }
    store_run(store, &batch->task, IO_LANE_READ, batch, fetch_read_batch, batch_read);
}

void fetch_advance(struct store *store)
{
    for (struct cache_item *repaired; (repaired = cache_oldest(&store->cache, CACHE_ARRIVED));)
        announce(store, repaired->index);
    start_batch(store);
}

void fetch_forget(struct store *store, uint64_t last_index)
{
    struct cache *cache = &store->cache;
    for (size_t state = 0; state < CACHE_STATES; state++)
        LIST_EACH(link, &cache->lists[state])
        {
            struct cache_item *item = CONTAINER_OF(link, struct cache_item, link);
            bool awaited =
                state == CACHE_QUEUED || state == CACHE_ARRIVED || state == CACHE_DAMAGED;
            if (item->index > last_index)
                continue;
            if (!awaited || item->index > store->log.applied) {
                cache_remove(cache, item);
                continue;
            }
            entry_release(item->entry);
            item->entry = NULL;
            item->damaged = item->lost = false;
            if (state != CACHE_QUEUED)
                cache_move(cache, item, CACHE_QUEUED);
        }
}

/* ---- Asking ---- */

/* Returns the entry and marks it as recently used; NULL if it is not in memory. */
static struct entry *use_entry(struct store *store, uint64_t index)
{
    const struct log_slot *slot = memory_log_slot(&store->log, index);
    if (slot != NULL && slot->entry != NULL)
        return slot->entry;
    struct cache_item *item = cache_find(&store->cache, index);
    if (item == NULL)
        return NULL;
    item->hinted = false;
    store->idle_ticks = 0;
    if (item->state == CACHE_AHEAD || item->state == CACHE_USED)
        cache_move(&store->cache, item, CACHE_USED);
    return item->entry;
}

static struct cache_item *queue_read(struct store *store, uint64_t index,
                                     struct entry_location location)
{
    store->idle_ticks = 0;
    store_wake(store);
    return cache_add(&store->cache, index, location, NULL, CACHE_QUEUED);
}

static const struct cache_item *demand(struct store *store, uint64_t index)
{
    const struct cache_item *item = cache_find(&store->cache, index);
    return item != NULL ? item : queue_read(store, index, fetch_locate(store, index));
}

/* Queues a read ahead of need. False if the cache has no room for the entry. */
static bool hint(struct store *store, uint64_t index)
{
    const struct cache *cache = &store->cache;
    const struct log_slot *slot = memory_log_slot(&store->log, index);
    if ((slot != NULL && slot->entry != NULL) || cache_find(cache, index) != NULL)
        return true;
    struct entry_location location = fetch_locate(store, index);
    uint64_t ahead_bytes =
        cache->bytes[CACHE_QUEUED] + cache->bytes[CACHE_ARRIVED] + cache->bytes[CACHE_AHEAD];
    if (location.size == 0 || ahead_bytes + location.size > store->config.tuning.cache_bytes / 2)
        return false;
    queue_read(store, index, location)->hinted = true;
    return true;
}

struct entry *store_entry(struct store *store, uint64_t index)
{
    INVARIANT(memory_log_slot(&store->log, index) != NULL);
    struct entry *entry = use_entry(store, index);
    if (entry != NULL)
        return entry->positions == NULL ? entry : NULL;
    demand(store, index);
    uint64_t last = lesser(store_last_index(store), index + ENTRIES_AHEAD_MAX);
    while (++index <= last && hint(store, index))
        continue;
    return NULL;
}

static bool is_stored(const struct store *store, uint64_t index, uint32_t position)
{
    const struct log_slot *slot = memory_log_slot(&store->log, index);
    if (slot != NULL)
        return position < slot->count;
    const struct catalog_row *row = store->installing ? NULL : catalog_find(store->catalog, index);
    return row != NULL && catalog_is_live(store->catalog, row, position);
}

enum record_state store_record(struct store *store, uint64_t ref, struct slice *record)
{
    const struct entry *entry = use_entry(store, record_index(ref));
    if (entry != NULL)
        return entry_find(entry, record_position(ref), record) ? RECORD_READY : RECORD_GONE;
    if (!is_stored(store, record_index(ref), record_position(ref)))
        return RECORD_GONE;
    return demand(store, record_index(ref))->lost ? RECORD_DAMAGED : RECORD_PENDING;
}

void store_read_ahead(struct store *store, uint64_t ref)
{
    hint(store, record_index(ref));
}

enum record_state store_serve_repair(struct store *store, const struct store_entry_request *request,
                                     struct slice *encoded)
{
    uint64_t index = request->index;
    bool logs_match = memory_log_slot(&store->log, index) != NULL &&
                      index <= request->later_index &&
                      store_term(store, request->later_index) == request->later_term;
    if (store->installing != NULL)
        return RECORD_PENDING;
    if (index == 0 || ((index > store->log.applied || request->needs_later) && !logs_match))
        return RECORD_GONE;
    const struct entry *entry = use_entry(store, index);
    if (entry == NULL && fetch_locate(store, index).size == 0) {
        entry_release(store->empty_answer);
        entry = store->empty_answer = entry_compact(&(struct entry){.index = index}, NULL, 0);
    }
    if (entry != NULL) {
        *encoded = entry->encoded;
        return RECORD_READY;
    }
    return demand(store, index)->damaged ? RECORD_GONE : RECORD_PENDING;
}

struct entry *store_read_blocking(struct store *store, uint64_t index)
{
    struct file_reader reader = {.io = store->io};
    struct entry_location location = fetch_locate(store, index);
    struct entry *entry = location.size > 0 ? file_reader_entry(&reader, index, location, 0) : NULL;
    file_reader_close(&reader);
    return entry;
}
