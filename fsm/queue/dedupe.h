/* The dedupe ids that one destination remembers. NULL is an empty cache wherever one is only read,
 * so a destination needs none until its first id. */
#ifndef FSM_QUEUE_DEDUPE_H
#define FSM_QUEUE_DEDUPE_H

#include "wire/base/bytes.h"

enum { DEDUPE_IDS_MAX = 10000000 };

struct dedupe;
struct dedupe_frozen;

/* An id counts while it is among the last `size` or younger than `window_ms`. The rule comes with
 * each call, so a smaller one takes effect at once and sweeps only reclaim the memory. */
struct dedupe_rule {
    uint64_t size, window_ms;
    uint64_t now_ms;
    /* A key of over 16 bytes is stored as its 128-bit hash. Any that were stored whole still count.
     */
    bool hashes_keys;
};

/* `hash_seed` changes no result or dump. The memory of its ids is counted in `*total_bytes`. */
struct dedupe *dedupe_new(uint64_t hash_seed, uint64_t *total_bytes);
void dedupe_free(struct dedupe *dedupe);

/* Gives the id of the message that first came with `key`. */
bool dedupe_find(const struct dedupe *dedupe, struct dedupe_rule rule, struct slice key,
                 uint64_t *message_id);
/* Takes the place of an earlier entry of the key, and drops a few that no longer count. */
void dedupe_add(struct dedupe *dedupe, struct dedupe_rule rule, struct slice key,
                uint64_t message_id);

/* When dedupe_sweep next has work: 0 for now, UINT64_MAX for never. */
uint64_t dedupe_due_ms(const struct dedupe *dedupe, struct dedupe_rule rule);
/* Drops at most `limit` ids that no longer count, and returns how many. It changes what is dumped,
 * so only apply may call it. */
size_t dedupe_sweep(struct dedupe *dedupe, struct dedupe_rule rule, size_t limit);
/* Whether it holds no id at all, counting or not. */
bool dedupe_is_empty(const struct dedupe *dedupe);

struct dedupe_extent {
    uint64_t ids;
    uint64_t covers_ms; /* The age of the oldest. */
};

struct dedupe_extent dedupe_measure(const struct dedupe *dedupe, struct dedupe_rule rule);

/* Takes constant time. A frozen cache may outlive its source; NULL for an empty one. */
struct dedupe_frozen *dedupe_freeze(const struct dedupe *dedupe);
/* Appends whole ids, at least one, until `out` holds `size` bytes. Returns whether more remain. */
bool dedupe_dump(struct dedupe_frozen *frozen, size_t size, struct buffer *out);
void dedupe_thaw(struct dedupe_frozen *frozen);
/* Adds what one dedupe_dump appended. False if it is malformed. */
bool dedupe_load(struct dedupe *dedupe, struct slice bytes);

#endif
