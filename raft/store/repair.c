/* Repairing corrupt entries: a peer's copy stays in memory until a snapshot has stored it. */
#include "raft/store/internal.h"

#include <inttypes.h>
#include <stdlib.h>

enum { REQUESTS_PER_TICK = 64 };

static void want_snapshot(struct store *store)
{
    store->repair_wanted = true;
    store_wake(store);
}

void repair_entry(struct store *store, uint64_t index, struct entry_location location)
{
    if (!location_equal(location, fetch_locate(store, index)))
        return;
    if (index > store->log.applied) {
        io_fail(store->io,
                "entry %" PRIu64 " in %s is damaged; start the node again, and it will copy its "
                "data from the others",
                index, file_name(location.file).text);
        return;
    }
    struct cache_item *item = cache_find(&store->cache, index);
    if (item == NULL)
        item = cache_add(&store->cache, index, location, NULL, CACHE_DAMAGED);
    bool newly_found = !item->damaged;
    item->damaged = true;
    item->location = location;
    if (item->state != CACHE_ARRIVED)
        cache_move(&store->cache, item, item->entry ? CACHE_REPAIRED : CACHE_DAMAGED);
    if (!newly_found)
        return;
    io_log(store->io, IO_WARNING, "entry %" PRIu64 " in %s is damaged; %s", index,
           file_name(location.file).text,
           item->entry ? "it will be stored again from memory" : "asking the other nodes for it");
    io_reached(store->io, "damaged entry found");
    if (item->entry != NULL || index >= store->log.first)
        want_snapshot(store);
    if (item->entry == NULL)
        store->config.events->damaged(store->config.context, index);
}

void repair_snapshot_file(struct store *store)
{
    io_log(store->io, IO_WARNING, "the snapshot's file is damaged; writing a new one");
    io_reached(store->io, "damaged snapshot file found");
    want_snapshot(store);
}

/* Asks peers again for each damaged entry, and reads it again too, since a read error may pass. */
void repair_tick(struct store *store)
{
    for (size_t i = 0; i < REQUESTS_PER_TICK; i++) {
        struct cache_item *item = cache_oldest(&store->cache, CACHE_DAMAGED);
        if (item == NULL)
            return;
        cache_move(&store->cache, item, CACHE_QUEUED);
        store->config.events->damaged(store->config.context, item->index);
    }
}

bool store_repair(struct store *store, struct slice encoded)
{
    struct entry_header header;
    if (encoded.size < ENTRY_HEADER_BYTES || !entry_read_header(encoded.data, &header))
        return false;
    struct cache_item *item = cache_find(&store->cache, header.index);
    const struct log_slot *slot = journal_slot(&store->log, header.index);
    if (item == NULL || !item->damaged || item->entry != NULL ||
        (slot != NULL && !header.compacted && slot->term != header.term))
        return false;
    item->entry = entry_decode_stored(encoded);
    if (item->entry == NULL)
        return false;
    io_reached(store->io, header.compacted ? "entry repaired from a compacted copy"
                                           : "entry repaired from a whole copy");
    cache_move(&store->cache, item, CACHE_ARRIVED);
    want_snapshot(store);
    return true;
}

void repair_after_snapshot(struct store *store)
{
    struct cache *cache = &store->cache;
    LIST_EACH(link, &cache->lists[CACHE_REPAIRED])
    {
        struct cache_item *item = CONTAINER_OF(link, struct cache_item, link);
        if (location_equal(item->location, fetch_locate(store, item->index)))
            continue;
        io_log(store->io, IO_INFO, "entry %" PRIu64 " is repaired", item->index);
        cache_remove(cache, item);
    }
    cache_move_all(cache, CACHE_DAMAGED, CACHE_QUEUED);
    if (cache->counts[CACHE_REPAIRED] > 0 ||
        repair_highest_index(store, UINT64_MAX) >= store->log.first)
        want_snapshot(store);
}

uint64_t repair_highest_index(const struct store *store, uint64_t limit)
{
    static const enum cache_state states[] = {CACHE_QUEUED, CACHE_ARRIVED, CACHE_DAMAGED,
                                              CACHE_REPAIRED};
    uint64_t highest = 0;
    for (size_t i = 0; i < COUNT_OF(states); i++)
        LIST_EACH(link, &store->cache.lists[states[i]])
        {
            const struct cache_item *item = CONTAINER_OF(link, struct cache_item, link);
            if (item->damaged && item->index <= limit)
                highest = greater(highest, item->index);
        }
    return highest;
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
