/* An ordered set of rows of numbers, in which a number takes only the bytes by which it differs
 * from the same column of nearby rows. A column that is the same in all of them takes none.
 *
 * The rows lie in blocks, which are the items of a struct btree. So btree_share, btree_clear and
 * btree_discard work on such a tree, and its `count` is of rows, but all else must go through this
 * header. Zero is an empty tree. */
#ifndef FSM_UTIL_PACKED_TREE_H
#define FSM_UTIL_PACKED_TREE_H

#include "fsm/util/btree.h"

enum { PACKED_COLUMNS_MAX = 15 };

/* A row starts with its key: one column, or two if `wide`, the second at most UINT64_MAX - 2. */
struct packed_shape {
    uint32_t columns;
    bool wide;
    /* For rows that hold a counted reference in `reference_column`; otherwise NULL. */
    void (*retain)(uint64_t reference);
    void (*release)(uint64_t reference);
    uint32_t reference_column;
};

/* Adds a row with its reference. False, with no change, if another has the same key. */
bool packed_put(struct btree *tree, const struct packed_shape *shape, const uint64_t *row);
/* Removes a row, and hands it and its reference to `row`. */
bool packed_take(struct btree *tree, struct btree_key key, uint64_t *row);

/* A row's position, which lasts until the tree next changes. */
struct packed_cursor {
    const struct packed_block *block;
    size_t position;
};

/* Finds the first row at or after `key`; false if there is none. */
bool packed_seek(const struct btree *tree, struct btree_key key, struct packed_cursor *cursor);
/* Moves on to the next row; false at the end of a block, after which it takes another seek. */
bool packed_advance(struct packed_cursor *cursor);
struct btree_key packed_key(const struct packed_cursor *cursor);
/* The row borrows its reference from the tree. */
void packed_read(const struct packed_cursor *cursor, uint64_t *row);

/* ---- Sets of keys alone ---- */

void packed_put_key(struct btree *tree, struct btree_key key);
bool packed_take_key(struct btree *tree, struct btree_key key);
/* Moves `*key` on to the first key at or after it; false if there is none. */
bool packed_seek_key(const struct btree *tree, struct btree_key *key);

#endif
