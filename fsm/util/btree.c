#include "fsm/util/btree.h"

#include "wire/base/alloc.h"
#include "wire/base/invariant.h"

#include <stdlib.h>
#include <string.h>

enum { FIRST_NODE_BYTES = 256, NODE_BYTES = 4096, HEIGHT_MAX = 16 };

/* Items lie from slot `first` on, so that taking from the front moves nothing. */
struct btree_node {
    const struct btree_shape *shape;
    uint32_t references, stride; /* The stride is an item's size in words. */
    uint16_t first, count, capacity;
    bool inner, wide;
    uint64_t words[];
};

/* The item of an inner node. No key in the child is below this key; the first branch's key is not
 * used. */
struct btree_branch {
    struct btree_key key;
    struct btree_node *child;
};

/* The way from the root down to a leaf. */
struct path {
    struct btree_node *nodes[HEIGHT_MAX];
    size_t positions[HEIGHT_MAX];
    size_t depth; /* Of the leaf. */
};

const struct btree_shape btree_of_numbers = {.item_size = sizeof(uint64_t)};
const struct btree_shape btree_of_keys = {.item_size = sizeof(struct btree_key), .wide = true};
const struct btree_shape btree_of_links = {.item_size = sizeof(struct btree_link)};

static inline uint64_t *item_at(const struct btree_node *node, size_t position)
{
    return (uint64_t *)node->words + (node->first + position) * node->stride;
}

static inline struct btree_branch *branch_at(const struct btree_node *node, size_t position)
{
    return (struct btree_branch *)item_at(node, position);
}

static inline size_t bytes_of(const struct btree_node *node, size_t items)
{
    return items * node->stride * sizeof(uint64_t);
}

static inline struct btree_key key_at(const struct btree_node *node, size_t position)
{
    const uint64_t *item = item_at(node, position);
    return (struct btree_key){item[0], node->wide ? item[1] : 0};
}

static inline struct btree_key just_above(struct btree_key key)
{
    return (struct btree_key){key.high, key.low + 1};
}

/* The first position from `low` on whose key is not below `key`. Queues mostly work at the ends. */
static inline size_t locate(const struct btree_node *node, size_t low, struct btree_key key)
{
    size_t high = node->count;
    if (low == high || !btree_key_below(key_at(node, low), key))
        return low;
    if (btree_key_below(key_at(node, high - 1), key))
        return high;
    while (high - low > 1) {
        size_t middle = (low + high) / 2;
        if (btree_key_below(key_at(node, middle), key))
            low = middle;
        else
            high = middle;
    }
    return high;
}

static inline size_t locate_child(const struct btree_node *node, struct btree_key key)
{
    return locate(node, 1, just_above(key)) - 1;
}

static inline bool holds_at(const struct btree_node *leaf, size_t position, struct btree_key key)
{
    return position < leaf->count && !btree_key_below(key, key_at(leaf, position));
}

static struct btree_node *node_new(const struct btree_shape *shape, bool inner, size_t bytes)
{
    size_t item_size = inner ? sizeof(struct btree_branch) : shape->item_size;
    struct btree_node *node = must_realloc(NULL, sizeof *node + bytes);
    node->shape = shape;
    node->references = 1;
    node->stride = (uint32_t)(item_size / sizeof(uint64_t));
    node->first = node->count = 0;
    node->capacity = (uint16_t)(bytes / item_size);
    node->inner = inner;
    node->wide = inner || shape->wide;
    return node;
}

static void copy_items(struct btree_node *to, const struct btree_node *from, size_t position)
{
    size_t count = from->count - position;
    memcpy(item_at(to, to->count), item_at(from, position), bytes_of(from, count));
    to->count = (uint16_t)(to->count + count);
}

static struct btree_node *clone(struct btree_node *node)
{
    struct btree_node *twin = node_new(node->shape, node->inner, bytes_of(node, node->capacity));
    copy_items(twin, node, 0);
    for (size_t i = 0; i < twin->count; i++) {
        if (twin->inner)
            branch_at(twin, i)->child->references++;
        else if (twin->shape->retain)
            twin->shape->retain(item_at(twin, i));
    }
    node->references--;
    return twin;
}

static inline struct btree_node *own(struct btree_node **link)
{
    if ((*link)->references > 1)
        *link = clone(*link);
    return *link;
}

/* Copies the shared nodes on the way to `key`, so that they can be written, and returns the leaf.
 */
static inline struct btree_node *descend(struct btree *tree, struct btree_key key,
                                         struct path *path)
{
    struct btree_node *node = own(&tree->root);
    size_t depth = 0;
    for (; node->inner; depth++) {
        path->nodes[depth] = node;
        path->positions[depth] = locate_child(node, key);
        node = own(&branch_at(node, path->positions[depth])->child);
    }
    path->depth = depth;
    return node;
}

static void pack(struct btree_node *node)
{
    memmove(node->words, item_at(node, 0), bytes_of(node, node->count));
    node->first = 0;
}

/* Opens a slot for an item; NULL if the node is full. A nearly full node counts as full, or else a
 * steady queue would move all its items for each new one. */
static inline void *open_slot(struct btree_node *node, size_t position)
{
    if (node->first > 0 && position < node->count / 2U + 1 && position < node->count) {
        node->first--;
        memmove(item_at(node, 0), item_at(node, 1), bytes_of(node, position));
    } else {
        if (node->first + node->count == node->capacity) {
            if (node->first == 0 || (position == node->count && node->first < node->capacity / 4))
                return NULL;
            pack(node);
        }
        if (position < node->count)
            memmove(item_at(node, position + 1), item_at(node, position),
                    bytes_of(node, node->count - position));
    }
    node->count++;
    return item_at(node, position);
}

static inline void close_slots(struct btree_node *node, size_t position, size_t count)
{
    node->count = (uint16_t)(node->count - count);
    if (position > node->count / 2U) {
        memmove(item_at(node, position), item_at(node, position + count),
                bytes_of(node, node->count - position));
        return;
    }
    if (position > 0)
        memmove(item_at(node, count), item_at(node, 0), bytes_of(node, position));
    node->first = (uint16_t)(node->first + count);
}

/* Opens a slot in a full node by moving its end to a new one. Cutting where the item goes keeps
 * nodes full when keys rise. */
static void *split(struct btree_node *node, size_t position, struct btree_branch *right)
{
    size_t cut = position > node->count / 2U ? position : node->count / 2U;
    right->child = node_new(node->shape, node->inner, NODE_BYTES);
    if (cut == node->count) {
        right->key = just_above(key_at(node, cut - 1));
        return open_slot(right->child, 0);
    }
    right->key = key_at(node, cut);
    copy_items(right->child, node, cut);
    node->count = (uint16_t)cut;
    pack(node);
    return open_slot(node, position);
}

/* Adds a new node beside the leaf of `path`, splitting the nodes above as needed. */
static void graft(struct btree *tree, const struct path *path, struct btree_branch branch)
{
    for (size_t depth = path->depth; depth-- > 0;) {
        struct btree_node *node = path->nodes[depth];
        struct btree_branch *slot = open_slot(node, path->positions[depth] + 1);
        if (slot != NULL) {
            *slot = branch;
            return;
        }
        struct btree_branch right;
        slot = split(node, path->positions[depth] + 1, &right);
        *slot = branch;
        branch = (struct btree_branch){key_at(right.child, 0), right.child};
    }
    struct btree_node *root = node_new(tree->root->shape, true, NODE_BYTES);
    root->count = 2;
    *branch_at(root, 0) = (struct btree_branch){.child = tree->root};
    *branch_at(root, 1) = branch;
    tree->root = root;
}

/* A tree's only leaf starts small and grows, since most trees stay small. */
static void *make_room(struct btree *tree, const struct path *path, struct btree_node *leaf,
                       size_t position)
{
    if (bytes_of(leaf, leaf->capacity + 1U) <= NODE_BYTES) {
        size_t bytes = 4 * bytes_of(leaf, leaf->capacity);
        tree->root = node_new(leaf->shape, false, bytes < NODE_BYTES / 2 ? bytes : NODE_BYTES);
        copy_items(tree->root, leaf, 0);
        free(leaf);
        return open_slot(tree->root, position);
    }
    struct btree_branch right;
    void *slot = split(leaf, position, &right);
    graft(tree, path, right);
    return slot;
}

/* The first or last leaf, if no snapshot shares the way to it; otherwise NULL. */
static inline struct btree_node *own_end_leaf(struct btree_node *node, bool last)
{
    while (node != NULL && node->references == 1 && node->inner)
        node = branch_at(node, last ? node->count - 1U : 0)->child;
    return node != NULL && node->references == 1 ? node : NULL;
}

static __attribute__((noinline)) void *
put_anywhere(struct btree *tree, const struct btree_shape *shape, struct btree_key key)
{
    if (tree->root == NULL)
        tree->root = node_new(shape, false, FIRST_NODE_BYTES);
    struct path path;
    struct btree_node *leaf = descend(tree, key, &path);
    size_t position = locate(leaf, 0, key);
    if (holds_at(leaf, position, key))
        return item_at(leaf, position);
    uint64_t *item = open_slot(leaf, position);
    if (item == NULL)
        item = make_room(tree, &path, leaf, position);
    item[0] = key.high;
    if (shape->wide)
        item[1] = key.low;
    tree->count++;
    return item;
}

/* Queues mostly put at the end and take from the front, which needs no search. The link-time
 * optimiser inlines this, and so knows the shape. */
inline __attribute__((always_inline)) void *
btree_put(struct btree *tree, const struct btree_shape *shape, struct btree_key key)
{
    struct btree_node *leaf = own_end_leaf(tree->root, true);
    if (leaf == NULL || leaf->first + leaf->count == leaf->capacity)
        return put_anywhere(tree, shape, key);
    size_t stride = shape->item_size / sizeof(uint64_t);
    uint64_t *item = leaf->words + (size_t)(leaf->first + leaf->count) * stride;
    const uint64_t *last = item - stride;
    if (last[0] >= key.high && (!shape->wide || last[0] > key.high || last[1] >= key.low))
        return put_anywhere(tree, shape, key);
    item[0] = key.high;
    if (shape->wide)
        item[1] = key.low;
    leaf->count++;
    tree->count++;
    return item;
}

/* Frees the empty leaf of `path`, and the nodes above that this empties. */
static void prune(struct btree *tree, const struct path *path, struct btree_node *node)
{
    for (size_t depth = path->depth; node->count == 0; node = path->nodes[depth]) {
        free(node);
        if (depth-- == 0) {
            tree->root = NULL;
            return;
        }
        close_slots(path->nodes[depth], path->positions[depth], 1);
    }
    while (tree->root->inner && tree->root->count == 1) {
        struct btree_node *root = own(&tree->root);
        tree->root = branch_at(root, 0)->child;
        free(root);
    }
}

/* Joins a sparse leaf with its neighbour, so that scattered leftovers do not keep a node each. */
static void join(struct btree *tree, struct path *path)
{
    struct btree_node *parent = path->nodes[path->depth - 1];
    size_t *position = &path->positions[path->depth - 1];
    if (parent->count < 2)
        return;
    *position = *position > 0 ? *position : 1;
    struct btree_node **left = &branch_at(parent, *position - 1)->child;
    struct btree_node **right = &branch_at(parent, *position)->child;
    if ((*left)->count + (*right)->count > (*left)->capacity / 2)
        return;
    pack(own(left));
    copy_items(*left, own(right), 0);
    (*right)->count = 0;
    prune(tree, path, *right);
}

/* Removes `count` items of one leaf, and hands over the first. */
static __attribute__((noinline)) bool take_anywhere(struct btree *tree, struct btree_key key,
                                                    size_t count, void *item)
{
    if (tree->root == NULL)
        return false;
    struct path path;
    struct btree_node *leaf = descend(tree, key, &path);
    size_t position = locate(leaf, 0, key);
    if (!holds_at(leaf, position, key))
        return false;
    if (item != NULL)
        memcpy(item, item_at(leaf, position), bytes_of(leaf, 1));
    close_slots(leaf, position, count);
    tree->count -= count;
    if (leaf->count == 0)
        prune(tree, &path, leaf);
    else if (path.depth > 0 && leaf->count < leaf->capacity / 4)
        join(tree, &path);
    return true;
}

bool btree_take(struct btree *tree, struct btree_key key, void *item)
{
    struct btree_node *leaf = own_end_leaf(tree->root, false);
    if (leaf == NULL || leaf->count == 1 || key_at(leaf, 0).high != key.high ||
        key_at(leaf, 0).low != key.low)
        return take_anywhere(tree, key, 1, item);
    if (item != NULL)
        memcpy(item, item_at(leaf, 0), bytes_of(leaf, 1));
    close_slots(leaf, 0, 1);
    tree->count--;
    return true;
}

void btree_drop(struct btree *tree, uint64_t from, size_t count)
{
    for (size_t run; count > 0; count -= run) {
        const uint64_t *first = btree_run(tree, key_of(from), &run);
        INVARIANT(first != NULL);
        run = run < count ? run : count;
        take_anywhere(tree, key_of(*first), run, NULL);
    }
}

static inline const struct btree_node *first_leaf(const struct btree_node *node)
{
    while (node->inner)
        node = branch_at(node, 0)->child;
    return node;
}

const void *btree_first(const struct btree *tree)
{
    return tree->root ? item_at(first_leaf(tree->root), 0) : NULL;
}

const void *btree_run(const struct btree *tree, struct btree_key key, size_t *count)
{
    const struct btree_node *node = tree->root;
    const struct btree_node *after = NULL;
    *count = 0;
    if (node == NULL)
        return NULL;
    while (node->inner) {
        size_t position = locate_child(node, key);
        if (position + 1 < node->count)
            after = branch_at(node, position + 1)->child;
        node = branch_at(node, position)->child;
    }
    size_t position = locate(node, 0, key);
    if (position == node->count) {
        if (after == NULL)
            return NULL;
        node = first_leaf(after);
        position = 0;
    }
    *count = node->count - position;
    return item_at(node, position);
}

const void *btree_seek(const struct btree *tree, struct btree_key key)
{
    size_t count;
    return btree_run(tree, key, &count);
}

const void *btree_find(const struct btree *tree, struct btree_key key)
{
    const struct btree_node *node = tree->root;
    if (node == NULL)
        return NULL;
    while (node->inner)
        node = branch_at(node, locate_child(node, key))->child;
    size_t position = locate(node, 0, key);
    return holds_at(node, position, key) ? item_at(node, position) : NULL;
}

struct btree btree_share(const struct btree *tree)
{
    if (tree->root != NULL)
        tree->root->references++;
    return *tree;
}

static void throw_away(struct btree_node *node, struct btree_trash *trash)
{
    if (--node->references > 0)
        return;
    if (trash->count == trash->capacity) {
        trash->capacity = 2 * trash->capacity + HEIGHT_MAX;
        trash->nodes = must_realloc(trash->nodes, trash->capacity * sizeof(struct btree_node *));
    }
    trash->nodes[trash->count++] = node;
}

void btree_discard(struct btree *tree, struct btree_trash *trash)
{
    if (tree->root != NULL)
        throw_away(tree->root, trash);
    *tree = (struct btree){0};
}

void btree_sweep(struct btree_trash *trash, size_t items)
{
    for (size_t freed = 0; freed < items && trash->count > 0;) {
        struct btree_node *node = trash->nodes[--trash->count];
        for (size_t i = 0; node->inner && i < node->count; i++)
            throw_away(branch_at(node, i)->child, trash);
        for (size_t i = 0; !node->inner && node->shape->release && i < node->count; i++)
            node->shape->release(item_at(node, i));
        freed += node->inner ? 0 : (size_t)node->count * (1 + node->shape->extra_weight);
        free(node);
    }
    if (trash->count == 0) {
        free(trash->nodes);
        *trash = (struct btree_trash){0};
    }
}

void btree_clear(struct btree *tree)
{
    struct btree_trash trash = {0};
    btree_discard(tree, &trash);
    btree_sweep(&trash, SIZE_MAX);
}
