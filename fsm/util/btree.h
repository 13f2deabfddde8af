/* An ordered set of fixed-size items: a B+ tree whose nodes are shared until written. A copy of a
 * whole tree therefore takes constant time, and no operation stalls on its size. */
#ifndef FSM_UTIL_BTREE_H
#define FSM_UTIL_BTREE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct key {
    uint64_t high, low;
};

static inline struct key key_of(uint64_t number)
{
    return (struct key){number, 0};
}

/* An item starts with its key: a whole struct key if `wide`, or else its high half. */
struct tree_shape {
    uint32_t item_size; /* A multiple of 8. */
    bool wide;
    /* For items that hold a counted reference; otherwise NULL. */
    void (*retain)(const void *item);
    void (*release)(const void *item);
};

/* Zero is an empty tree. A pointer to an item lasts until the tree next changes. */
struct tree {
    struct tree_node *root;
    size_t count;
};

/* Items that are a uint64_t, a struct key and a struct tree_link. */
extern const struct tree_shape tree_of_numbers, tree_of_keys, tree_of_links;

struct tree_link {
    uint64_t id;
    void *target;
};

/* Returns the item with this key. If it is new, the caller fills in all but the key. */
void *tree_put(struct tree *tree, const struct tree_shape *shape, struct key key);
/* Removes an item, handing it and its references to `item` unless that is NULL. */
bool tree_take(struct tree *tree, struct key key, void *item);

/* These return NULL if there is none. */
const void *tree_find(const struct tree *tree, struct key key);
const void *tree_first(const struct tree *tree);
/* The first item at or after `key`. */
const void *tree_seek(const struct tree *tree, struct key key);
/* Likewise, and how many items lie side by side from there on. */
const void *tree_run(const struct tree *tree, struct key key, size_t *count);

static inline void tree_link(struct tree *tree, uint64_t id, void *target)
{
    ((struct tree_link *)tree_put(tree, &tree_of_links, key_of(id)))->target = target;
}

static inline void *tree_target(const void *link)
{
    return link ? ((const struct tree_link *)link)->target : NULL;
}

/* A copy that later changes to either leave alone. Both need tree_clear or tree_discard. */
struct tree tree_share(const struct tree *tree);
void tree_clear(struct tree *tree);

/* Nodes waiting to be freed. Zero is empty. */
struct tree_trash {
    struct tree_node **nodes;
    size_t count, capacity;
};

/* Empties the tree in constant time. */
void tree_discard(struct tree *tree, struct tree_trash *trash);
/* Frees about that many items, and the trash's own memory once it is empty. */
void tree_sweep(struct tree_trash *trash, size_t items);

#endif
