/* The entries that are in memory outside the log, and those that are wanted there, by index. */
#ifndef RAFT_STORE_CACHE_H
#define RAFT_STORE_CACHE_H

#include "raft/store/files.h"
#include "wire/base/list.h"

enum cache_state {
    CACHE_QUEUED,   /* To be read. */
    CACHE_ARRIVED,  /* Read, and kept until `loaded` has told of it. */
    CACHE_AHEAD,    /* Read on a hint, and not used yet. */
    CACHE_USED,     /* The least recently used goes first. */
    CACHE_DAMAGED,  /* Waits for a peer's copy. */
    CACHE_REPAIRED, /* Damaged on disk, and kept until a snapshot has stored it anew. */
    CACHE_STATES,
};

struct cache_item {
    uint64_t index;
    struct entry *entry; /* NULL while queued or damaged. */
    enum cache_state state;
    bool hinted, damaged;
    /* Of a damaged entry. The sets of peers are those of store_peer_bit. */
    bool lost; /* Peers have been asked in vain. */
    uint64_t found_ms;
    uint64_t asked, refused;        /* In the present round of requests. */
    uint64_t without_copy;          /* The peers asked in the last round that all refused. */
    struct entry_location location; /* Where it was found damaged, or is expected while queued. */
    size_t bytes;
    struct list link;
    struct cache_item *next_in_bucket;
};

struct cache {
    struct cache_item **buckets;
    size_t bucket_count, count;
    struct list lists[CACHE_STATES];
    uint64_t bytes[CACHE_STATES];
    size_t counts[CACHE_STATES];
};

void cache_init(struct cache *cache);
void cache_free(struct cache *cache);

struct cache_item *cache_find(const struct cache *cache, uint64_t index);
/* The item that has been in this state longest, or NULL. */
struct cache_item *cache_oldest(const struct cache *cache, enum cache_state state);
/* Takes over the caller's reference to `entry`, which may be NULL. */
struct cache_item *cache_add(struct cache *cache, uint64_t index, struct entry_location location,
                             struct entry *entry, enum cache_state state);
/* Makes the item the newest of that state. Call it too after giving the item an entry. */
void cache_move(struct cache *cache, struct cache_item *item, enum cache_state state);
void cache_move_all(struct cache *cache, enum cache_state from, enum cache_state to);
void cache_remove(struct cache *cache, struct cache_item *item);
void cache_remove_all(struct cache *cache, enum cache_state state);
/* Evicts down to `limit_bytes`, but spares the entry that was used last. */
void cache_trim(struct cache *cache, uint64_t limit_bytes);

#endif
