/* The copies of one queue, by sort key, with a tree for each state. Most waiting copies are plain:
 * their sort key implies their record and id, and they take 16 bytes. The other waiting copies are
 * rows of packed trees. A copy that is read borrows its history from the index. */
#ifndef FSM_QUEUE_MESSAGE_INDEX_H
#define FSM_QUEUE_MESSAGE_INDEX_H

#include "fsm/queue/copy.h"
#include "fsm/util/packed_tree.h"

enum state_index {
    INDEX_PLAIN,
    INDEX_NUMBERED, /* Plain but for their ids, as after a restore or a recovery. */
    INDEX_READY,
    INDEX_ISOLATED,
    INDEX_INELIGIBLE, /* Reserved, blocked, delayed and parked. */
    INDEX_HELD,
    INDEX_COUNT,
};

/* Zero is an empty index. */
struct message_index {
    struct btree by_state[INDEX_COUNT]; /* The tree of INDEX_HELD has items of struct copy. */
    struct btree by_id; /* Packed (id, sort key), where the sort key does not imply the id. */
    struct btree with_attempts;   /* The sort keys of the copies that have attempts in memory. */
    uint64_t id_offset, epoch_ms; /* What plain copies count from; set while it is empty. */
    uint64_t counts[COPY_STATES], count;
    uint64_t bytes, held_bytes;
    uint64_t attempts_memory, logged_attempts_bytes;
};

/* The first copy, in any state, at or after `sort_key`. Continue from its sort key + 1. */
bool message_index_next(const struct message_index *messages, uint64_t sort_key, struct copy *copy);
/* As message_index_next, within the tree of one state. */
bool message_index_next_in(const struct message_index *messages, enum state_index index,
                           uint64_t sort_key, struct copy *copy);
/* Only the sort key of that copy, or UINT64_MAX. */
uint64_t message_index_next_key(const struct message_index *messages, enum state_index index,
                                uint64_t sort_key);
bool message_index_find(const struct message_index *messages, uint64_t sort_key, struct copy *copy);
/* The first copy of that message at or after `sort_key`. */
bool message_index_next_with_id(const struct message_index *messages, uint64_t id,
                                uint64_t sort_key, struct copy *copy);

/* A view that later changes leave alone, made in constant time. End it with message_index_clear. */
struct message_index message_index_share(const struct message_index *messages);
void message_index_clear(struct message_index *messages);

/* Sets what plain copies count from, if the index is empty. */
void message_index_rebase(struct message_index *messages, uint64_t id_offset, uint64_t now_ms);
/* The next five are for fsm/queue/transition.h, which keeps a queue's other indexes in step. The
 * reference to the copy's history moves in and out with the copy. */
void message_index_put(struct message_index *messages, const struct copy *copy);
/* Does nothing, and returns false, unless the copy is plain. */
bool message_index_put_plain(struct message_index *messages, const struct copy *copy);
bool message_index_take(struct message_index *messages, enum state_index index, uint64_t sort_key,
                        struct copy *copy);
/* Drops up to `limit` held copies from `sort_key` on, while their tags count up from `tag` and they
 * have no group, history or id of their own. Returns how many. */
size_t message_index_drop_held(struct message_index *messages, uint64_t sort_key, uint64_t tag,
                               size_t limit);
/* Drops all but the held copies. */
void message_index_discard_waiting(struct message_index *messages, struct btree_trash *trash);

/* Makes some of the first plain copies held, with tags from `tag` on, and gives them in `copies`.
 * It stops at `limit`, or once they take `bytes`. No other index has a plain copy. */
size_t message_index_hold_plain(struct message_index *messages, uint64_t tag, uint64_t bytes,
                                struct copy *copies, size_t limit);

/* Reads the tree of one state in order without a search for each copy, while the index does not
 * change. */
struct message_index_iterator {
    uint64_t sort_key; /* Where to go on. The rest starts as zero. */
    const uint8_t *item;
    size_t left;
    struct packed_cursor cursor;
};

bool message_index_iterate(const struct message_index *messages, enum state_index index,
                           struct message_index_iterator *walk, struct copy *copy);
/* After a copy of INDEX_PLAIN, passes over copies that lie in the same log entry. Adds their sizes
 * to `bytes`, and returns how many there were. */
size_t message_index_pass_entry(struct message_index_iterator *walk, uint64_t *bytes);

#endif
