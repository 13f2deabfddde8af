/* The log as it stands in memory: one slot for each entry. */
#include "raft/store/internal.h"

struct log_slot *memory_log_slot(const struct memory_log *log, uint64_t index)
{
    return index - log->first < log->count ? &log->slots[index - log->first] : NULL;
}

struct log_slot memory_log_slot_of(const struct entry_header *header, uint32_t file,
                                   uint32_t offset)
{
    return (struct log_slot){.term = header->term,
                             .time_ms = header->time_ms,
                             .location = {file, offset, header->encoded_bytes},
                             .count = header->count,
                             .plain_bytes = header->plain_bytes,
                             .type = header->type};
}

struct log_slot *memory_log_push(struct memory_log *log, const struct entry_header *header)
{
    if (log->count == log->capacity) {
        log->capacity = 2 * log->capacity + 64;
        log->slots = must_realloc(log->slots, log->capacity * sizeof *log->slots);
    }
    struct log_slot *slot = &log->slots[log->count++];
    *slot = memory_log_slot_of(header, 0, 0);
    return slot;
}

void memory_log_add_missing(struct memory_log *log, size_t count, uint64_t term, uint32_t segment)
{
    struct entry_header header = {
        .term = term, .type = ENTRY_COMMAND, .encoded_bytes = ENTRY_HEADER_BYTES};
    while (count-- > 0)
        memory_log_push(log, &header)->location.file = segment;
}

void memory_log_prepend_missing(struct memory_log *log, uint64_t first)
{
    size_t present = log->count, missing = log->first - first;
    if (missing == 0)
        return;
    memory_log_add_missing(log, missing, 0, log->first_segment);
    struct log_slot slot = log->slots[present];
    memmove(log->slots + missing, log->slots, present * sizeof slot);
    for (size_t i = 0; i < missing; i++)
        log->slots[i] = slot;
    log->anchor = log->first;
    log->first = first;
}

void memory_log_cut(struct memory_log *log, uint64_t from_index)
{
    while (log->count > 0 && log->first + log->count > from_index)
        entry_release(log->slots[--log->count].entry);
}

void memory_log_drop_before(struct memory_log *log, uint64_t index)
{
    size_t dropped = index - log->first;
    if (dropped == 0)
        return;
    for (size_t i = 0; i < dropped; i++)
        entry_release(log->slots[i].entry);
    log->count -= dropped;
    log->first = index;
    memmove(log->slots, log->slots + dropped, log->count * sizeof *log->slots);
}

void memory_log_drop_segments(struct memory_log *log, uint32_t segment, struct file_list *into)
{
    struct file_list all = log->segments;
    log->segments = (struct file_list){0};
    log->first_segment = segment;
    for (size_t i = 0; i < all.count; i++) {
        if (all.files[i].id >= segment)
            file_list_add(&log->segments, all.files[i]);
        else if (into != NULL)
            file_list_add(into, all.files[i]);
    }
    file_list_release(&all);
}

void memory_log_restart(struct memory_log *log, uint64_t index)
{
    memory_log_cut(log, 0);
    log->first = index + 1;
    log->synced = log->applied = log->cached = index;
    log->applied_bytes = log->anchor = 0;
}

void memory_log_move_to_cache(struct store *store)
{
    struct memory_log *log = &store->log;
    while (log->cached < lesser(log->synced, log->applied)) {
        struct log_slot *slot = memory_log_slot(log, ++log->cached);
        if (slot->entry == NULL || slot->type == ENTRY_CHANGE)
            continue;
        cache_add(&store->cache, log->cached, slot->location, slot->entry, CACHE_USED);
        slot->entry = NULL;
    }
    cache_trim(&store->cache, store->config.tuning.cache_bytes);
}

/* Nothing changes on disk: an entry there replaces the earlier ones from its index on. */
static void discard_from(struct store *store, uint64_t index)
{
    for (uint64_t gone = index; gone <= store_last_index(store); gone++) {
        struct cache_item *item = cache_find(&store->cache, gone);
        if (item != NULL)
            cache_remove(&store->cache, item);
    }
    memory_log_cut(&store->log, index);
    store->log.synced = lesser(store->log.synced, index - 1);
    store->writer.intact_index = lesser(store->writer.intact_index, index - 1);
}

void store_append(struct store *store, struct entry *entry)
{
    INVARIANT(entry->index > store->log.applied && entry->index <= store_last_index(store) + 1);
    INVARIANT(store_awaited_repair(store) == NULL);
    INVARIANT(store->installing == NULL && store_damage(store) == NULL && entry->positions == NULL);
    struct entry_header header;
    entry_read_header(entry->encoded.data, &header);
    entry_retain(entry);
    discard_from(store, entry->index);
    memory_log_push(&store->log, &header)->entry = entry;
    store->idle_ticks = 0;
}

void store_applied(struct store *store, uint64_t index)
{
    struct memory_log *log = &store->log;
    INVARIANT(index <= store_last_index(store));
    /* Counts what a restart has to replay, and the blocks that a lone entry takes. */
    while (log->applied < index)
        log->applied_bytes += memory_log_slot(log, ++log->applied)->plain_bytes + IO_BLOCK;
    memory_log_move_to_cache(store);
    if (store->taking == NULL && log->applied_bytes >= snapshot_take_interval_bytes(store))
        store_wake(store);
}

uint64_t store_first_index(const struct store *store)
{
    return store->log.first;
}

uint64_t store_last_index(const struct store *store)
{
    return store->log.first + store->log.count - 1;
}

uint64_t store_synced_index(const struct store *store)
{
    return store->log.synced;
}

struct store_entry_info store_entry_info(const struct store *store, uint64_t index)
{
    const struct log_slot *slot = memory_log_slot(&store->log, index);
    INVARIANT(slot != NULL);
    return (struct store_entry_info){slot->term, slot->time_ms, slot->type, slot->location.size};
}

uint64_t store_term(const struct store *store, uint64_t index)
{
    const struct log_slot *slot = memory_log_slot(&store->log, index);
    if (slot != NULL)
        return slot->term;
    return index == store_snapshot(store)->index ? store_snapshot(store)->term : 0;
}
