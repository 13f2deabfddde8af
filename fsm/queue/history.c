#include "fsm/queue/history.h"

#include "wire/base/alloc.h"

#include <stdlib.h>
#include <xxhash.h>

enum { ALLOCATION_OVERHEAD = 32, POOL_CHECKS_PER_ADD = 2 };

static struct slice keep(uint8_t **at, struct slice bytes)
{
    struct slice kept = {*at, bytes.size};
    if (bytes.size > 0)
        memcpy(*at, bytes.data, bytes.size);
    *at += bytes.size;
    return kept;
}

struct copy_history *copy_history_new(const struct copy_history *parts)
{
    size_t size = parts->origin.size + parts->attempts.size + parts->visited_queues.size;
    if (size == 0 && parts->cause == DEAD_NOT)
        return NULL;
    struct copy_history *history = must_realloc(NULL, sizeof *history + size);
    uint8_t *at = (uint8_t *)(history + 1);
    *history = (struct copy_history){.references = 1, .cause = parts->cause};
    history->origin = keep(&at, parts->origin);
    history->attempts = keep(&at, parts->attempts);
    history->visited_queues = keep(&at, parts->visited_queues);
    return history;
}

struct copy_history *copy_history_retain(struct copy_history *history)
{
    if (history != NULL)
        history->references++;
    return history;
}

void copy_history_release(struct copy_history *history)
{
    if (history != NULL && --history->references == 0)
        free(history);
}

void copy_history_put(struct buffer *out, const struct copy_history *history, uint64_t dead_ms)
{
    put_u8(out, (uint8_t)history->cause);
    put_varint(out, dead_ms);
    put_bytes(out, history->origin);
    put_bytes(out, history->attempts);
    put_bytes(out, history->visited_queues);
}

static size_t count_attempts(struct reader *in)
{
    struct attempt attempt;
    size_t count = 0;
    while (attempt_next(in, &attempt))
        count++;
    return count;
}

static bool is_history(struct slice attempts)
{
    struct reader in = reader_of(attempts);
    return count_attempts(&in) <= LIMIT_HISTORY && !in.failed;
}

struct copy_history copy_history_read(struct reader *in, uint64_t *dead_ms)
{
    struct copy_history parts = {.cause = (enum dead_cause)get_u8(in)};
    *dead_ms = get_varint(in);
    parts.origin = get_bytes(in);
    parts.attempts = get_bytes(in);
    parts.visited_queues = get_bytes(in);
    if (parts.cause > DEAD_EXPIRED || parts.origin.size > LIMIT_NAME ||
        !is_history(parts.attempts) || parts.visited_queues.size % sizeof(uint64_t) != 0 ||
        parts.visited_queues.size > VISITED_QUEUES_MAX * sizeof(uint64_t))
        reader_fail(in);
    return parts;
}

struct copy_history *copy_history_get(struct reader *in, uint64_t *dead_ms)
{
    struct copy_history parts = copy_history_read(in, dead_ms);
    return in->failed ? NULL : copy_history_new(&parts);
}

void attempts_join(struct buffer *out, struct slice older, struct slice newer)
{
    struct reader in = reader_of(older), ahead = in, after = reader_of(newer);
    struct attempt attempt;
    for (size_t count = count_attempts(&ahead) + count_attempts(&after);
         count > LIMIT_HISTORY && attempt_next(&in, &attempt);)
        count--;
    put_raw(out, in.at, in.left);
    put_raw(out, newer.data, newer.size);
}

uint64_t copy_history_attempts_memory(const struct copy_history *history)
{
    if (history == NULL || history->attempts.size == 0)
        return 0;
    return ALLOCATION_OVERHEAD + sizeof *history + history->origin.size + history->attempts.size +
           history->visited_queues.size;
}

/* ---- The pool: links from a hash, each of which holds a reference ---- */

static void release_link(const void *link)
{
    copy_history_release(btree_target(link));
}

/* Hashes are scattered, so in time this comes by every history that only the pool still has. */
static void drop_unused_after(struct btree *pool, uint64_t hash)
{
    for (size_t i = 0; i < POOL_CHECKS_PER_ADD; i++) {
        const struct btree_link *link = btree_seek(pool, key_of(hash + 1));
        if (link == NULL)
            return;
        struct copy_history *history = link->target;
        hash = link->id;
        if (history->references == 1) {
            btree_take(pool, key_of(hash), NULL);
            copy_history_release(history);
        }
    }
}

struct copy_history *copy_history_pool(struct btree *pool, struct copy_history *history)
{
    static const struct btree_shape shape = {.item_size = sizeof(struct btree_link),
                                             .release = release_link};
    if (history == NULL || history->pooled || history->attempts.size > 0)
        return history;
    struct slice origin = history->origin, visited = history->visited_queues;
    uint64_t hash = XXH3_64bits_withSeed(origin.data, origin.size, history->cause);
    hash = XXH3_64bits_withSeed(visited.data, visited.size, hash);
    struct copy_history *known = btree_target(btree_find(pool, key_of(hash)));
    if (known == NULL) {
        drop_unused_after(pool, hash);
        history->pooled = true;
        ((struct btree_link *)btree_put(pool, &shape, key_of(hash)))->target =
            copy_history_retain(history);
        return history;
    }
    if (known->cause != history->cause || !slice_equal(known->origin, origin) ||
        !slice_equal(known->visited_queues, visited))
        return history;
    copy_history_release(history);
    return copy_history_retain(known);
}
