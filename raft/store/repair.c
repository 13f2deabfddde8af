/* Repairing corrupt entries: a peer's copy stays in memory until a snapshot has stored it. */
#include "raft/store/internal.h"

#include <inttypes.h>
#include <stdlib.h>

enum {
    REQUESTS_PER_TICK = 64,
    LOST_AFTER_MS = 3000, /* For peers that stay silent instead of saying that they have no copy. */
};

/* The states that a damaged item can be in. */
static const enum cache_state damaged_states[] = {CACHE_DAMAGED, CACHE_QUEUED, CACHE_ARRIVED,
                                                  CACHE_REPAIRED};

/* Returns the damaged item after this one, in no particular order, or the first for NULL. */
static const struct cache_item *next_damaged(const struct store *store,
                                             const struct cache_item *item)
{
    for (size_t i = 0; i < COUNT_OF(damaged_states); i++) {
        const struct list *list = &store->cache.lists[damaged_states[i]];
        if (item != NULL && item->state != damaged_states[i])
            continue;
        for (const struct list *link = item ? item->link.next : list->next; link != list;
             link = link->next)
            if (CONTAINER_OF(link, struct cache_item, link)->damaged)
                return CONTAINER_OF(link, struct cache_item, link);
        item = NULL;
    }
    return NULL;
}

#define EACH_DAMAGED(item, store)                                                                  \
    for (const struct cache_item *(item) = NULL; ((item) = next_damaged((store), (item))) != NULL;)

static void want_snapshot(struct store *store)
{
    store->repair_wanted = true;
    store_wake(store);
}

/* A snapshot stores the good copy of an applied entry, and takes a bad one out of the log. */
static void want_snapshot_if_it_helps(struct store *store)
{
    EACH_DAMAGED(item, store)
    {
        if (item->index <= store->log.applied &&
            (item->entry != NULL || item->index >= store->log.first)) {
            want_snapshot(store);
            return;
        }
    }
}

/* ---- Asking peers ---- */

static void give_up_waiting(struct store *store, struct cache_item *item)
{
    if (item->lost)
        return;
    item->lost = true;
    if (item->index <= store->log.applied) {
        io_log(store->io, IO_ERROR, "no reachable node has a good copy of entry %" PRIu64,
               item->index);
        io_reached(store->io, "no good copy of an entry");
        put_u64(&store->newly_lost, item->index);
        store_wake(store);
    } else if (store_awaited_repair(store) == NULL) {
        io_fail(store->io,
                "entry %" PRIu64 " in %s is damaged before it could be applied, and no peer sends "
                "it; start the node again",
                item->index, file_name(item->location.file).text);
    }
}

/* An entry that has left the log is identified by the snapshot, which follows it. */
static void ask_peers(struct store *store, struct cache_item *item)
{
    uint64_t later = item->index >= store->log.first ? item->index : store_snapshot(store)->index;
    bool anchored = item->index >= store->log.first && item->index < store->log.anchor;
    if (anchored)
        later = store->log.anchor;
    struct store_entry_request request = {item->index, later, store_term(store, later), anchored};
    item->refused = 0;
    item->asked = store->config.events->damaged(store->config.context, &request);
    if (item->asked == 0 || io_monotonic_ms(store->io) - item->found_ms >= LOST_AFTER_MS)
        give_up_waiting(store, item);
}

void store_repair_refused(struct store *store, uint64_t index, uint32_t peer_id)
{
    struct cache_item *item = cache_find(&store->cache, index);
    if (item == NULL || !item->damaged || item->entry != NULL)
        return;
    item->refused |= store_peer_bit(peer_id);
    if (item->asked == 0 || (item->asked & ~item->refused) != 0)
        return;
    item->without_copy = item->asked;
    give_up_waiting(store, item);
}

uint64_t store_peers_without_copy(const struct store *store, uint64_t index)
{
    const struct cache_item *item = cache_find(&store->cache, index);
    return item != NULL ? item->without_copy : 0;
}

static struct cache_item *mark_damaged(struct store *store, uint64_t index)
{
    struct cache_item *item = cache_find(&store->cache, index);
    if (item == NULL)
        item = cache_add(&store->cache, index, fetch_locate(store, index), NULL, CACHE_DAMAGED);
    if (!item->damaged)
        item->found_ms = io_monotonic_ms(store->io);
    item->damaged = true;
    item->location = fetch_locate(store, index);
    if (item->state != CACHE_ARRIVED)
        cache_move(&store->cache, item, item->entry ? CACHE_REPAIRED : CACHE_DAMAGED);
    return item;
}

void repair_later(struct store *store, uint64_t index)
{
    mark_damaged(store, index);
}

void repair_entry(struct store *store, uint64_t index, struct entry_location location)
{
    if (!location_equal(location, fetch_locate(store, index)))
        return;
    const struct cache_item *known = cache_find(&store->cache, index);
    bool newly_found = known == NULL || !known->damaged;
    struct cache_item *item = mark_damaged(store, index);
    if (!newly_found)
        return;
    io_log(store->io, IO_WARNING, "entry %" PRIu64 " in %s is damaged%s", index,
           file_name(location.file).text,
           item->entry ? "; it will be stored again from memory" : "");
    io_reached(store->io, "damaged entry found");
    want_snapshot_if_it_helps(store);
    if (item->entry == NULL)
        ask_peers(store, item);
}

void repair_snapshot_file(struct store *store)
{
    io_log(store->io, IO_WARNING, "the snapshot's file is damaged; writing a new one");
    io_reached(store->io, "damaged snapshot file found");
    want_snapshot(store);
}

void store_retry_repairs(struct store *store)
{
    store->repair_requests = REQUESTS_PER_TICK;
    store_wake(store);
}

void repair_tick(struct store *store)
{
    store->repair_requests = REQUESTS_PER_TICK;
    want_snapshot_if_it_helps(store);
}

/* Each entry is also read again when peers are asked for it, since a read error may pass. */
void repair_advance(struct store *store)
{
    for (struct cache_item *item;
         store->repair_requests > 0 && (item = cache_oldest(&store->cache, CACHE_DAMAGED));) {
        store->repair_requests--;
        cache_move(&store->cache, item, CACHE_QUEUED);
        store_wake(store);
        ask_peers(store, item);
    }
    store->repair_requests = 0;
    for (size_t at = 0; at < store->newly_lost.size; at += sizeof(uint64_t))
        store->config.events->loaded(store->config.context, load_u64(store->newly_lost.data + at));
    buffer_release(&store->newly_lost);
    if (store_awaited_repair(store) != NULL && store->installing == NULL &&
        repair_is_complete(store)) {
        store->awaited_repair.text[0] = '\0';
        store->log.anchor = 0;
        store->config.events->repaired(store->config.context);
    }
}

/* ---- Taking their answers ---- */

void repair_take_copy(struct store *store, struct cache_item *item, struct entry *entry)
{
    struct log_slot *slot = memory_log_slot(&store->log, item->index);
    item->entry = entry;
    item->lost = false;
    item->without_copy = 0;
    cache_move(&store->cache, item, CACHE_ARRIVED);
    if (store_awaited_repair(store) == NULL || item->index <= store->log.applied)
        return;
    struct entry_header header;
    entry_read_header(entry->encoded.data, &header);
    *slot = memory_log_slot_of(&header, slot->location.file, slot->location.offset);
    slot->entry = entry->type == ENTRY_CHANGE ? entry_retain(entry) : NULL;
    item->location = slot->location;
    store_wake(store);
}

static bool fits_the_log(const struct store *store, const struct entry_header *header)
{
    const struct log_slot *slot = memory_log_slot(&store->log, header->index);
    if (slot != NULL && header->index < store->log.anchor)
        return header->term >= store_snapshot(store)->term;
    return slot == NULL || slot->term == header->term;
}

bool store_repair(struct store *store, struct slice encoded, uint32_t peer_id)
{
    struct entry_header header;
    if (encoded.size < ENTRY_HEADER_BYTES || !entry_read_header(encoded.data, &header))
        return false;
    struct cache_item *item = cache_find(&store->cache, header.index);
    if (item == NULL || !item->damaged || item->entry != NULL)
        return false;
    /* Applying an entry takes all of its records. */
    if (header.compacted ? header.index > store->log.applied : !fits_the_log(store, &header)) {
        store_repair_refused(store, header.index, peer_id);
        return false;
    }
    struct entry *entry = entry_decode_stored(encoded);
    if (entry == NULL)
        return false;
    io_reached(store->io, header.index > store->log.applied ? "unapplied entry repaired"
                          : header.compacted                ? "entry repaired from a compacted copy"
                                                            : "entry repaired from a whole copy");
    repair_take_copy(store, item, entry);
    store->repair_requests++;
    store->repair_wanted |= header.index <= store->log.applied;
    store_wake(store);
    return true;
}

/* ---- Repairs that the start waits for ---- */

const char *store_awaited_repair(const struct store *store)
{
    return store->awaited_repair.text[0] != '\0' ? store->awaited_repair.text : NULL;
}

bool repair_is_complete(const struct store *store)
{
    EACH_DAMAGED(item, store)
    {
        if (item->entry == NULL && item->index > store->log.applied)
            return false;
    }
    return store->log.first <= store_snapshot(store)->index + 1;
}

bool store_needs_snapshot(const struct store *store, struct store_snapshot_request *request)
{
    const struct memory_log *log = &store->log;
    *request = (struct store_snapshot_request){
        .after_index = store_snapshot(store)->index,
        .enough_index = UINT64_MAX,
        .last_term = store_term(store, store_last_index(store)),
    };
    if (log->first > request->after_index + 1) {
        request->enough_index = log->first - MISSING_ENTRIES_MAX;
        return true;
    }
    EACH_DAMAGED(item, store)
    {
        if (item->without_copy != 0 && item->index > log->applied)
            request->enough_index = lesser(request->enough_index, item->index);
    }
    return request->enough_index != UINT64_MAX;
}

bool store_request_is_met(const struct store_snapshot_request *request, uint64_t index,
                          uint64_t term)
{
    return index > request->after_index &&
           (index >= request->enough_index || term > request->last_term);
}

bool store_serve_snapshot(struct store *store, const struct store_snapshot_request *request)
{
    const struct store_snapshot *snapshot = store_snapshot(store);
    if (store->installing != NULL)
        return false;
    if (store_request_is_met(request, snapshot->index, snapshot->term))
        return true;
    if (store_request_is_met(request, store->log.applied, store_term(store, store->log.applied)))
        want_snapshot(store);
    return false;
}

/* ---- Storing the copies ---- */

void repair_after_snapshot(struct store *store)
{
    struct cache *cache = &store->cache;
    LIST_EACH(link, &cache->lists[CACHE_REPAIRED])
    {
        struct cache_item *item = CONTAINER_OF(link, struct cache_item, link);
        if (location_equal(item->location, fetch_locate(store, item->index)))
            continue;
        if (item->location.offset != 0)
            io_log(store->io, IO_INFO, "entry %" PRIu64 " is repaired", item->index);
        cache_remove(cache, item);
    }
    cache_move_all(cache, CACHE_DAMAGED, CACHE_QUEUED);
    want_snapshot_if_it_helps(store);
}

uint64_t repair_highest_index(const struct store *store, uint64_t limit)
{
    uint64_t highest = 0;
    EACH_DAMAGED(item, store)
    {
        if (item->index <= limit)
            highest = greater(highest, item->index);
    }
    return highest;
}

void repair_collect_lost(const struct store *store, uint32_t peer_id, struct buffer *indexes)
{
    EACH_DAMAGED(item, store)
    {
        if (item->without_copy & store_peer_bit(peer_id))
            put_u64(indexes, item->index);
    }
}

static int by_index(const void *a, const void *b)
{
    return (*(struct entry *const *)a)->index < (*(struct entry *const *)b)->index ? -1 : 1;
}

struct repaired_entries repair_collect_copies(const struct store *store)
{
    size_t count = store->cache.counts[CACHE_REPAIRED];
    if (count == 0)
        return (struct repaired_entries){0};
    struct repaired_entries repaired = {must_alloc(count * sizeof(struct entry *)), 0};
    LIST_EACH(link, &store->cache.lists[CACHE_REPAIRED])
    {
        repaired.entries[repaired.count++] =
            entry_retain(CONTAINER_OF(link, struct cache_item, link)->entry);
    }
    qsort(repaired.entries, count, sizeof(struct entry *), by_index);
    return repaired;
}

void repair_release_copies(struct repaired_entries *repaired)
{
    for (size_t i = 0; i < repaired->count; i++)
        entry_release(repaired->entries[i]);
    free(repaired->entries);
    *repaired = (struct repaired_entries){0};
}
