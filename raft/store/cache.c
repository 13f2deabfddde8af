#include "raft/store/cache.h"

#include "wire/base/alloc.h"

#include <stdlib.h>

enum { FIRST_BUCKETS = 64 };

static struct cache_item **bucket_of(const struct cache *cache, uint64_t index)
{
    return &cache
                ->buckets[(index * UINT64_C(0x9e3779b97f4a7c15)) >> 32 & (cache->bucket_count - 1)];
}

static void put_in_bucket(struct cache *cache, struct cache_item *item)
{
    struct cache_item **bucket = bucket_of(cache, item->index);
    item->next_in_bucket = *bucket;
    *bucket = item;
}

static void rehash(struct cache *cache, size_t bucket_count)
{
    free(cache->buckets);
    cache->buckets = must_alloc(bucket_count * sizeof(struct cache_item *));
    cache->bucket_count = bucket_count;
    for (size_t state = 0; state < CACHE_STATES; state++)
        LIST_EACH(link, &cache->lists[state])
        {
            put_in_bucket(cache, CONTAINER_OF(link, struct cache_item, link));
        }
}

void cache_init(struct cache *cache)
{
    *cache = (struct cache){0};
    for (size_t state = 0; state < CACHE_STATES; state++)
        list_init(&cache->lists[state]);
    rehash(cache, FIRST_BUCKETS);
}

void cache_free(struct cache *cache)
{
    for (size_t state = 0; state < CACHE_STATES; state++)
        cache_remove_all(cache, (enum cache_state)state);
    free(cache->buckets);
}

struct cache_item *cache_find(const struct cache *cache, uint64_t index)
{
    struct cache_item *item = *bucket_of(cache, index);
    while (item != NULL && item->index != index)
        item = item->next_in_bucket;
    return item;
}

struct cache_item *cache_oldest(const struct cache *cache, enum cache_state state)
{
    const struct list *list = &cache->lists[state];
    return list_empty(list) ? NULL : CONTAINER_OF(list->next, struct cache_item, link);
}

static void enter_state(struct cache *cache, struct cache_item *item, enum cache_state state)
{
    item->state = state;
    item->bytes = sizeof *item + (item->entry ? item->entry->memory_bytes : item->location.size);
    cache->bytes[state] += item->bytes;
    cache->counts[state]++;
    list_append(&cache->lists[state], &item->link);
}

static void leave_state(struct cache *cache, struct cache_item *item)
{
    cache->bytes[item->state] -= item->bytes;
    cache->counts[item->state]--;
    list_remove(&item->link);
}

struct cache_item *cache_add(struct cache *cache, uint64_t index, struct entry_location location,
                             struct entry *entry, enum cache_state state)
{
    if (++cache->count > cache->bucket_count)
        rehash(cache, 2 * cache->bucket_count);
    struct cache_item *item = must_alloc(sizeof *item);
    item->index = index;
    item->location = location;
    item->entry = entry;
    list_init(&item->link);
    enter_state(cache, item, state);
    put_in_bucket(cache, item);
    return item;
}

void cache_move(struct cache *cache, struct cache_item *item, enum cache_state state)
{
    leave_state(cache, item);
    enter_state(cache, item, state);
}

void cache_move_all(struct cache *cache, enum cache_state from, enum cache_state to)
{
    LIST_EACH(link, &cache->lists[from])
    {
        cache_move(cache, CONTAINER_OF(link, struct cache_item, link), to);
    }
}

void cache_remove(struct cache *cache, struct cache_item *item)
{
    struct cache_item **at = bucket_of(cache, item->index);
    while (*at != item)
        at = &(*at)->next_in_bucket;
    *at = item->next_in_bucket;
    cache->count--;
    leave_state(cache, item);
    entry_release(item->entry);
    free(item);
}

void cache_remove_all(struct cache *cache, enum cache_state state)
{
    LIST_EACH(link, &cache->lists[state])
    {
        cache_remove(cache, CONTAINER_OF(link, struct cache_item, link));
    }
}

static void evict(struct cache *cache, enum cache_state state, size_t spared, uint64_t limit_bytes)
{
    LIST_EACH(link, &cache->lists[state])
    {
        if (cache->counts[state] <= spared ||
            cache->bytes[CACHE_USED] + cache->bytes[CACHE_AHEAD] <= limit_bytes)
            return;
        cache_remove(cache, CONTAINER_OF(link, struct cache_item, link));
    }
}

void cache_trim(struct cache *cache, uint64_t limit_bytes)
{
    evict(cache, CACHE_USED, 1, limit_bytes);
    evict(cache, CACHE_AHEAD, 0, limit_bytes);
}
