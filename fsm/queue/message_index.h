/* The copies of one queue, by place. Most waiting copies are plain: their place implies their
 * record and id, and they take 16 bytes. A copy that is read borrows its past from the stock. */
#ifndef FSM_QUEUE_MESSAGE_INDEX_H
#define FSM_QUEUE_MESSAGE_INDEX_H

#include "fsm/queue/copy.h"
#include "fsm/util/btree.h"

enum shelf {
    SHELF_PLAIN,
    SHELF_NUMBERED, /* Plain but for their ids, as after a restore or a recovery. */
    SHELF_READY,
    SHELF_ALONE,
    SHELF_ASIDE, /* Reserved, blocked, delayed and parked. */
    SHELF_HELD,
    SHELF_COUNT,
};

/* Zero is an empty stock. */
struct stock {
    struct tree shelves[SHELF_COUNT];
    struct tree strays;           /* (id, place) where the one does not imply the other. */
    uint64_t id_offset, epoch_ms; /* What plain copies count from; set while it is empty. */
    uint64_t counts[COPY_STATES], count;
    uint64_t bytes, held_bytes;
};

/* The first copy, in any state, at or after `place`. Go on from its place + 1. */
bool stock_next(const struct stock *stock, uint64_t place, struct copy *copy);
/* Likewise on one shelf. */
bool stock_next_on(const struct stock *stock, enum shelf shelf, uint64_t place, struct copy *copy);
bool stock_find(const struct stock *stock, uint64_t place, struct copy *copy);
/* The first copy of that message at or after `place`. */
bool stock_next_with_id(const struct stock *stock, uint64_t id, uint64_t place, struct copy *copy);

/* A view that later changes leave alone, made in constant time. End it with stock_clear. */
struct stock stock_share(const struct stock *stock);
void stock_clear(struct stock *stock);

/* Sets what plain copies count from, if it is empty. */
void stock_rebase(struct stock *stock, uint64_t id_offset, uint64_t now_ms);
/* These three are for fsm/queue/transition.h, which keeps a queue's indexes in step. The reference
 * to the copy's past moves in and out with it. */
void stock_put(struct stock *stock, const struct copy *copy);
bool stock_take(struct stock *stock, enum shelf shelf, uint64_t place, struct copy *copy);
/* Drops all but the held copies. */
void stock_discard_waiting(struct stock *stock, struct tree_trash *trash);

/* Reads a shelf in order without a search for each copy, while it does not change. */
struct stock_walk {
    uint64_t place; /* Where to go on. The rest starts as zero. */
    const uint8_t *item;
    size_t left;
};

bool stock_walk_on(const struct stock *stock, enum shelf shelf, struct stock_walk *walk,
                   struct copy *copy);

#endif
