/* Ids lie in order of arrival in a chain of blocks that are only ever appended to, so a frozen
 * cache is a reference to the first block and a count. The index over them is a linear hash table,
 * which grows and shrinks by one bucket at a time and so never pauses to rehash. */
#include "fsm/queue/dedupe.h"

#include "wire/base/alloc.h"
#include "wire/limits.h"

#include <stdalign.h>
#include <stdlib.h>
#include <xxhash.h>

enum { BLOCK_LEAST = 512, BLOCK_MOST = 64 << 10, BUCKETS_LEAST = 4, DROPS_PER_ADD = 2 };
enum { SPLITS_AHEAD = 4 };

enum { HASH_BYTES = 16, IDS_PER_BUCKET = 2, NUMBER_BITS = 24, IDS_MAX = (1 << NUMBER_BITS) - 1 };

_Static_assert(+DEDUPE_IDS_MAX < IDS_MAX && LIMIT_DEDUPE_ID <= 256, "an entry's fields hold both");

/* With a hash as its key an entry takes 44 bytes, so entries are aligned to four. */
typedef struct dedupe_entry *dedupe_link __attribute__((aligned(4)));

struct __attribute__((packed, aligned(4))) dedupe_entry {
    dedupe_link next; /* In its bucket. */
    uint64_t message_id, time_ms;
    uint32_t number : NUMBER_BITS; /* Wraps: only differences are used. */
    uint32_t size_less_one : 8;
    uint8_t key[];
};

/* Each key in the chain sets two bits of the filter. So a new key, as most are, is seen to be
 * absent without a look at any entry, each of which would miss the CPU's cache. */
struct __attribute__((packed, aligned(4))) dedupe_bucket {
    dedupe_link first;
    uint32_t filter;
};

struct dedupe_block {
    struct dedupe_block *next;
    struct dedupe_entry *last;
    uint32_t references; /* From the block before it, and from each cursor in it. */
    uint32_t used, capacity;
    alignas(struct dedupe_entry) uint8_t bytes[];
};

/* Points at the oldest of `count` entries. */
struct dedupe_cursor {
    struct dedupe_block *block;
    uint32_t offset;
    uint32_t count;
};

struct dedupe {
    struct dedupe_cursor oldest;
    struct dedupe_block *newest;
    uint32_t next_number;
    uint32_t bucket_count;
    uint32_t long_keys;            /* How many are longer than a hash. */
    struct dedupe_bucket *buckets; /* With room up to the next power of two. */
    uint64_t hash_seed;
    uint64_t bytes, *total_bytes;
};

struct dedupe_frozen {
    struct dedupe_cursor oldest;
};

static uint32_t entry_bytes(size_t key_size)
{
    size_t size = offsetof(struct dedupe_entry, key) + key_size + alignof(struct dedupe_entry) - 1;
    return (uint32_t)(size - size % alignof(struct dedupe_entry));
}

static struct slice key_of(const struct dedupe_entry *entry)
{
    return (struct slice){entry->key, entry->size_less_one + 1U};
}

static struct dedupe_entry *entry_at(struct dedupe_block *block, uint32_t offset)
{
    return (struct dedupe_entry *)(void *)(block->bytes + offset);
}

static void block_release(struct dedupe_block *block)
{
    while (block && --block->references == 0) {
        struct dedupe_block *next = block->next;
        free(block);
        block = next;
    }
}

static void cursor_advance(struct dedupe_cursor *cursor)
{
    struct dedupe_block *block = cursor->block;
    cursor->offset += entry_bytes(key_of(entry_at(block, cursor->offset)).size);
    cursor->count--;
    if (cursor->offset < block->used)
        return;
    cursor->block = block->next;
    cursor->offset = 0;
    if (block->next)
        block->next->references++;
    block_release(block);
}

static uint32_t power_of_two_from(uint32_t number)
{
    return 1U << (32 - __builtin_clz(number - 1));
}

/* A key's bucket, and its bits of the filter. */
struct place {
    struct dedupe_bucket *bucket;
    uint32_t bits;
};

static inline struct place place_of(const struct dedupe *dedupe, struct slice key)
{
    uint32_t span = power_of_two_from(dedupe->bucket_count);
    uint64_t hash = XXH3_64bits_withSeed(key.data, key.size, dedupe->hash_seed);
    uint64_t bucket = hash & (span - 1);
    return (struct place){dedupe->buckets +
                              (bucket < dedupe->bucket_count ? bucket : bucket - span / 2),
                          1U << (hash >> 59) | 1U << (hash >> 54 & 31)};
}

/* The link that points at the key's entry; NULL if there is none. */
static inline dedupe_link *link_in(struct place place, struct slice key)
{
    if ((place.bucket->filter & place.bits) != place.bits)
        return NULL;
    dedupe_link *link = &place.bucket->first;
    while (*link && !slice_equal(key_of(*link), key))
        link = &(*link)->next;
    return *link ? link : NULL;
}

static const struct dedupe_entry *entry_of(const struct dedupe *dedupe, struct slice key)
{
    dedupe_link *link = link_in(place_of(dedupe, key), key);
    return link ? *link : NULL;
}

static void push(struct place place, struct dedupe_entry *entry)
{
    entry->next = place.bucket->first;
    place.bucket->first = entry;
    place.bucket->filter |= place.bits;
}

/* Enters a chain that has been taken out of the index, but for the entry `dropped`. */
static void push_all(struct dedupe *dedupe, struct dedupe_entry *chain,
                     const struct dedupe_entry *dropped)
{
    for (struct dedupe_entry *next; chain; chain = next) {
        next = chain->next;
        if (chain != dropped)
            push(place_of(dedupe, key_of(chain)), chain);
    }
}

static struct dedupe_entry *take_chain(struct dedupe_bucket *bucket)
{
    struct dedupe_entry *chain = bucket->first;
    *bucket = (struct dedupe_bucket){0};
    return chain;
}

static void set_bucket_count(struct dedupe *dedupe, uint32_t count)
{
    uint32_t room = power_of_two_from(count);
    if (dedupe->buckets == NULL || room != power_of_two_from(dedupe->bucket_count))
        dedupe->buckets = must_realloc(dedupe->buckets, room * sizeof *dedupe->buckets);
    while (dedupe->bucket_count < count)
        dedupe->buckets[dedupe->bucket_count++] = (struct dedupe_bucket){0};
    dedupe->bucket_count = count;
}

/* Buckets are split in order, so the chains of the next few are fetched into the CPU's cache, each
 * one entry further at every split. */
static inline __attribute__((always_inline)) void prefetch_splits(const struct dedupe *dedupe,
                                                                  uint32_t source)
{
    for (uint32_t ahead = 1; ahead <= SPLITS_AHEAD && source + ahead < dedupe->bucket_count;
         ahead++) {
        const struct dedupe_entry *entry = dedupe->buckets[source + ahead].first;
        for (uint32_t depth = ahead; depth < SPLITS_AHEAD && entry; depth++)
            entry = entry->next;
        if (entry) {
            __builtin_prefetch(entry);
            __builtin_prefetch(entry->key + sizeof(uint64_t));
        }
    }
}

/* Splits or merges one bucket, if the number of entries asks for it. */
static void fit_index(struct dedupe *dedupe)
{
    uint32_t count = dedupe->bucket_count, source;
    uint32_t wanted = dedupe->oldest.count / IDS_PER_BUCKET;
    if (wanted > count) {
        count++;
        source = count - 1 - power_of_two_from(count) / 2;
        prefetch_splits(dedupe, source);
    } else if (wanted < count - count / 8 - 1 && count > BUCKETS_LEAST) {
        source = --count;
    } else {
        return;
    }
    struct dedupe_entry *chain = take_chain(&dedupe->buckets[source]);
    set_bucket_count(dedupe, count);
    push_all(dedupe, chain, NULL);
}

struct dedupe *dedupe_new(uint64_t hash_seed, uint64_t *total_bytes)
{
    struct dedupe *dedupe = must_alloc(sizeof *dedupe);
    dedupe->hash_seed = hash_seed;
    dedupe->total_bytes = total_bytes;
    set_bucket_count(dedupe, BUCKETS_LEAST);
    return dedupe;
}

void dedupe_free(struct dedupe *dedupe)
{
    if (dedupe == NULL)
        return;
    *dedupe->total_bytes -= dedupe->bytes;
    block_release(dedupe->oldest.block);
    free(dedupe->buckets);
    free(dedupe);
}

/* When the entry stops counting, unless more are added. */
static uint64_t end_ms(const struct dedupe *dedupe, struct dedupe_rule rule,
                       const struct dedupe_entry *entry)
{
    uint32_t age_in_ids = (dedupe->next_number - entry->number) & IDS_MAX;
    if (age_in_ids > DEDUPE_IDS_MAX)
        return 0;
    return age_in_ids <= rule.size ? UINT64_MAX : entry->time_ms + rule.window_ms;
}

static bool counts(const struct dedupe *dedupe, struct dedupe_rule rule,
                   const struct dedupe_entry *entry)
{
    return end_ms(dedupe, rule, entry) > rule.now_ms;
}

bool dedupe_is_empty(const struct dedupe *dedupe)
{
    return dedupe == NULL || dedupe->oldest.count == 0;
}

static struct slice stored_key(struct dedupe_rule rule, struct slice key, XXH128_canonical_t *hash)
{
    if (!rule.hashes_keys || key.size <= HASH_BYTES)
        return key;
    XXH128_canonicalFromHash(hash, XXH3_128bits(key.data, key.size));
    return (struct slice){hash->digest, HASH_BYTES};
}

bool dedupe_find(const struct dedupe *dedupe, struct dedupe_rule rule, struct slice key,
                 uint64_t *message_id)
{
    if (dedupe == NULL)
        return false;
    XXH128_canonical_t hash;
    struct slice stored = stored_key(rule, key, &hash);
    const struct dedupe_entry *entry = entry_of(dedupe, stored);
    if (entry == NULL && stored.size != key.size && dedupe->long_keys > 0)
        entry = entry_of(dedupe, key);
    if (entry == NULL || !counts(dedupe, rule, entry))
        return false;
    *message_id = entry->message_id;
    return true;
}

static void count_memory(struct dedupe *dedupe, const struct dedupe_entry *entry, int64_t sign)
{
    uint64_t change = (uint64_t)sign * (entry_bytes(key_of(entry).size) + sizeof(dedupe_link));
    dedupe->long_keys += key_of(entry).size > HASH_BYTES ? (uint32_t)sign : 0;
    dedupe->bytes += change;
    *dedupe->total_bytes += change;
}

static struct dedupe_entry *allocate_entry(struct dedupe *dedupe, uint32_t size)
{
    struct dedupe_block *block = dedupe->oldest.block ? dedupe->newest : NULL;
    if (block == NULL || block->capacity - block->used < size) {
        uint64_t wanted = BLOCK_LEAST + (uint64_t)dedupe->oldest.count * size / 8;
        uint32_t capacity = wanted < BLOCK_MOST ? (uint32_t)wanted : BLOCK_MOST;
        struct dedupe_block **link = block ? &block->next : &dedupe->oldest.block;
        block = must_realloc(NULL, sizeof *block + capacity);
        *block = (struct dedupe_block){.references = 1, .capacity = capacity};
        dedupe->newest = *link = block;
    }
    block->last = entry_at(block, block->used);
    block->used += size;
    dedupe->oldest.count++;
    return block->last;
}

/* The new entry replaces in the index an older one with the same key. */
static void append(struct dedupe *dedupe, struct slice key, uint64_t message_id, uint64_t time_ms)
{
    struct dedupe_entry *entry = allocate_entry(dedupe, entry_bytes(key.size));
    struct place place = place_of(dedupe, key);
    dedupe_link *older = link_in(place, key);
    if (older)
        *older = (*older)->next;
    entry->message_id = message_id;
    entry->time_ms = time_ms;
    entry->number = dedupe->next_number++ & IDS_MAX;
    entry->size_less_one = (uint8_t)(key.size - 1);
    memcpy(entry->key, key.data, key.size);
    push(place, entry);
    count_memory(dedupe, entry, 1);
    fit_index(dedupe);
}

void dedupe_add(struct dedupe *dedupe, struct dedupe_rule rule, struct slice key,
                uint64_t message_id)
{
    XXH128_canonical_t hash;
    append(dedupe, stored_key(rule, key, &hash), message_id, rule.now_ms);
    dedupe_sweep(dedupe, rule, DROPS_PER_ADD);
}

uint64_t dedupe_due_ms(const struct dedupe *dedupe, struct dedupe_rule rule)
{
    if (dedupe_is_empty(dedupe))
        return UINT64_MAX;
    uint64_t due = end_ms(dedupe, rule, entry_at(dedupe->oldest.block, dedupe->oldest.offset));
    return due > rule.now_ms ? due : 0;
}

size_t dedupe_sweep(struct dedupe *dedupe, struct dedupe_rule rule, size_t limit)
{
    size_t dropped = 0;
    for (; dropped < limit && dedupe_due_ms(dedupe, rule) == 0; dropped++) {
        struct dedupe_entry *entry = entry_at(dedupe->oldest.block, dedupe->oldest.offset);
        /* The rest of its chain is entered afresh, which clears its bits of the filter. */
        push_all(dedupe, take_chain(place_of(dedupe, key_of(entry)).bucket), entry);
        count_memory(dedupe, entry, -1);
        cursor_advance(&dedupe->oldest);
        fit_index(dedupe);
        fit_index(dedupe);
    }
    return dropped;
}

struct dedupe_extent dedupe_measure(const struct dedupe *dedupe, struct dedupe_rule rule)
{
    if (dedupe_is_empty(dedupe) || !counts(dedupe, rule, dedupe->newest->last))
        return (struct dedupe_extent){0};
    struct dedupe_block *block = dedupe->oldest.block;
    uint32_t offset = dedupe->oldest.offset;
    for (; !counts(dedupe, rule, block->last); offset = 0)
        block = block->next;
    while (!counts(dedupe, rule, entry_at(block, offset)))
        offset += entry_bytes(key_of(entry_at(block, offset)).size);
    const struct dedupe_entry *entry = entry_at(block, offset);
    return (struct dedupe_extent){(dedupe->next_number - entry->number) & IDS_MAX,
                                  rule.now_ms > entry->time_ms ? rule.now_ms - entry->time_ms : 0};
}

struct dedupe_frozen *dedupe_freeze(const struct dedupe *dedupe)
{
    if (dedupe_is_empty(dedupe))
        return NULL;
    struct dedupe_frozen *frozen = must_alloc(sizeof *frozen);
    frozen->oldest = dedupe->oldest;
    frozen->oldest.block->references++;
    return frozen;
}

bool dedupe_dump(struct dedupe_frozen *frozen, size_t size, struct buffer *out)
{
    while (frozen && frozen->oldest.count > 0) {
        const struct dedupe_entry *entry = entry_at(frozen->oldest.block, frozen->oldest.offset);
        put_bytes(out, key_of(entry));
        put_varint(out, entry->message_id);
        put_varint(out, entry->time_ms);
        cursor_advance(&frozen->oldest);
        if (out->size >= size)
            return frozen->oldest.count > 0;
    }
    return false;
}

void dedupe_thaw(struct dedupe_frozen *frozen)
{
    if (frozen)
        block_release(frozen->oldest.block);
    free(frozen);
}

bool dedupe_load(struct dedupe *dedupe, struct slice bytes)
{
    for (struct reader in = reader_of(bytes); in.left > 0;) {
        struct slice key = get_bytes(&in);
        uint64_t message_id = get_varint(&in);
        uint64_t time_ms = get_varint(&in);
        if (in.failed || key.size == 0 || key.size > LIMIT_DEDUPE_ID || time_ms > INT64_MAX ||
            dedupe->oldest.count == IDS_MAX)
            return false;
        append(dedupe, key, message_id, time_ms);
    }
    return true;
}
