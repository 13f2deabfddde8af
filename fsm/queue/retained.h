/* The copies that have ended in one queue and are retained, numbered in the order of their ends.
 * Their bodies stay in the log. In memory each is a row of some ten bytes, written as differences
 * from the row before, in blocks that snapshots share. */
#ifndef FSM_QUEUE_RETAINED_H
#define FSM_QUEUE_RETAINED_H

#include "fsm/queue/copy.h"

enum { RETAINED_BLOCK_ROWS = 128 };

/* Snapshots hold these numbers. */
enum end_kind { END_ACKED, END_PURGED, END_DISCARDED, END_KINDS };

struct copy_end {
    enum end_kind kind;
    enum dead_cause cause;   /* Why it was discarded. */
    struct slice name, user; /* Of the consumer or client that ended it; either may be empty. */
};

struct retained_copy {
    uint64_t number, ended_ms;
    struct copy_end end;
    struct copy copy;     /* With no history, and of its sort key only the priority class. */
    struct slice history; /* As copy_history_put writes it, or empty. */
};

struct retained_totals {
    uint64_t count, memory;
    uint64_t bytes; /* Of the messages, and of their attempts in the log. */
};

/* About what that many messages of that many bytes take in the log. */
static inline uint64_t retained_disk_bytes(uint64_t count, uint64_t bytes)
{
    return bytes + count * 32;
}

/* Zero is empty. */
struct retained {
    struct btree blocks;
    struct retained_totals totals;
    uint64_t first_ms; /* When the oldest ended, if there is any. */
    uint64_t last_number;
    uint64_t evicted; /* How many have been dropped before their time, to make room. */
};

/* Adds a copy whose number and time are not below those of any other. */
void retained_add(struct retained *retained, const struct retained_copy *row);

typedef bool retained_predicate(void *context, const struct retained_copy *row);
/* Offers `removes` each copy of the first block that reaches `number`, in order. */
void retained_remove(struct retained *retained, uint64_t number, retained_predicate *removes,
                     void *context);

/* Reads the copies in order, while none is added or removed. A walk is a plain value. */
struct retained_walk {
    struct retained_copy row; /* Borrows its slices from the block. */
    bool ended;

    const struct btree *blocks;
    const struct retained_block *block;
    struct reader in;
};

/* Stands at the first copy from `number` on. */
struct retained_walk retained_seek(const struct retained *retained, uint64_t number);
void retained_advance(struct retained_walk *walk);
/* As retained_advance, but passes over the rest of a block that cannot have that message. */
void retained_advance_towards(struct retained_walk *walk, uint64_t id);
/* The number of the first copy that ended at or after that time, or one past the last. */
uint64_t retained_number_at(const struct retained *retained, uint64_t time_ms);
/* The whole copy, with its number as its arrival. If it has a history, that is `history`, which
 * borrows from the row. */
struct copy retained_unpack(const struct retained_copy *row, struct copy_history *history);

/* Writes the first block of `blocks` from `*from` on and the references that it keeps alive.
 * Returns whether more remain. */
bool retained_dump(const struct btree *blocks, uint64_t *from, struct buffer *chunk,
                   struct buffer *live);
/* Adds what retained_dump wrote, or fails the reader. */
void retained_load(struct retained *retained, struct reader *in);

#endif
