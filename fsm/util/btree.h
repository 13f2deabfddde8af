/* An ordered set of fixed-size items: a B+ tree whose nodes are shared until written. A copy of a
 * whole tree therefore takes constant time, and no operation stalls on its size. */
#ifndef FSM_UTIL_BTREE_H
#define FSM_UTIL_BTREE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct btree_key {
    uint64_t high, low;
};

static inline struct btree_key key_of(uint64_t number)
{
    return (struct btree_key){number, 0};
}

static inline bool btree_key_below(struct btree_key a, struct btree_key b)
{
    return a.high < b.high || (a.high == b.high && a.low < b.low);
}

/* An item starts with its key: a whole struct btree_key if `wide`, or else its high half. */
struct btree_shape {
    uint32_t item_size; /* A multiple of 8. */
    bool wide;
    /* For items that hold a counted reference; otherwise NULL. */
    void (*retain)(const void *item);
    void (*release)(const void *item);
    uint32_t extra_weight; /* How many more items btree_sweep takes each to be. */
};

/* Zero is an empty tree. A pointer to an item lasts until the tree next changes. */
struct btree {
    struct btree_node *root;
    size_t count;
};

/* Items that are a uint64_t, a struct btree_key and a struct btree_link. */
extern const struct btree_shape btree_of_numbers, btree_of_keys, btree_of_links;

struct btree_link {
    uint64_t id;
    void *target;
};

/* Returns the item with this key. If it is new, the caller fills in all but the key. */
void *btree_put(struct btree *tree, const struct btree_shape *shape, struct btree_key key);
/* Removes an item, handing it and its references to `item` unless that is NULL. */
bool btree_take(struct btree *tree, struct btree_key key, void *item);
/* Removes the first `count` items at or after `from`, which are not wide and hold no references. */
void btree_drop(struct btree *tree, uint64_t from, size_t count);

/* These return NULL if there is none. */
const void *btree_find(const struct btree *tree, struct btree_key key);
const void *btree_first(const struct btree *tree);
/* The first item at or after `key`. */
const void *btree_seek(const struct btree *tree, struct btree_key key);
/* As btree_seek, and gives how many items lie side by side in memory from there on. */
const void *btree_run(const struct btree *tree, struct btree_key key, size_t *count);

static inline void btree_link(struct btree *tree, uint64_t id, void *target)
{
    ((struct btree_link *)btree_put(tree, &btree_of_links, key_of(id)))->target = target;
}

static inline void *btree_target(const void *link)
{
    return link ? ((const struct btree_link *)link)->target : NULL;
}

/* Makes a copy in constant time; a later change to either leaves the other alone. Both need
 * btree_clear or btree_discard. */
struct btree btree_share(const struct btree *tree);
void btree_clear(struct btree *tree);

/* Nodes waiting to be freed. Zero is empty. */
struct btree_trash {
    struct btree_node **nodes;
    size_t count, capacity;
};

/* Empties the tree in constant time. */
void btree_discard(struct btree *tree, struct btree_trash *trash);
/* Frees about that many items, and the trash's own memory once it is empty. */
void btree_sweep(struct btree_trash *trash, size_t items);

#endif
