/* A message's failed attempts and its death.
 *
 * Attempts are first kept in memory. When all of them together take too much, the leader logs a
 * record for each copy that holds all of its attempts, and the copy keeps only the reference: see
 * fsm/leader/attempts.h. What is left of a history is then the same for most dead letters. */
#ifndef FSM_QUEUE_HISTORY_H
#define FSM_QUEUE_HISTORY_H

#include "fsm/util/btree.h"
#include "wire/envelope.h"
#include "wire/limits.h"

enum { VISITED_QUEUES_MAX = 16 };

/* A history never changes, so copies and snapshots share it. */
struct copy_history {
    size_t references;
    enum dead_cause cause; /* DEAD_NOT unless it is a dead letter. */
    bool pooled;
    struct slice origin;
    struct slice attempts; /* The attempts in memory, oldest first. */
    /* A u64 name_hash for each queue that it died in since its redrive. */
    struct slice visited_queues;
};

/* Copies `parts` and what it points to. The result has one reference, or is NULL if all is empty.
 */
struct copy_history *copy_history_new(const struct copy_history *parts);
/* These three accept NULL. */
struct copy_history *copy_history_retain(struct copy_history *history);
void copy_history_release(struct copy_history *history);
/* The memory that a history takes for the sake of its attempts. */
uint64_t copy_history_attempts_memory(const struct copy_history *history);

/* Exchanges a reference to a history without attempts for one to an equal history of the pool,
 * which is a tree that starts empty and ends with btree_clear. Returns any other as it is. */
struct copy_history *copy_history_pool(struct btree *pool, struct copy_history *history);

void copy_history_put(struct buffer *out, const struct copy_history *history, uint64_t dead_ms);
/* Fails the reader for malformed bytes. */
struct copy_history *copy_history_get(struct reader *in, uint64_t *dead_ms);
/* This variant borrows the reader's bytes. */
struct copy_history copy_history_read(struct reader *in, uint64_t *dead_ms);

/* Appends the last LIMIT_HISTORY of the attempts in `older` and `newer`. */
void attempts_join(struct buffer *out, struct slice older, struct slice newer);

#endif
