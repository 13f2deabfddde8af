#include "fsm/util/packed_tree.h"

#include "wire/base/alloc.h"
#include "wire/base/bytes.h"

#include <stdlib.h>

enum { ROWS_MAX = 128, ROWS_SPARSE = 16, SPARE_ROWS = 16 };

/* A cell is the signed difference from its column's base, in the column's width. The rows follow
 * the bases, and after them are 8 spare bytes, so that any cell can be loaded as a whole word. */
struct packed_block {
    const struct packed_shape *shape;
    uint32_t references;
    uint16_t count, capacity;
    uint8_t stride, widths[PACKED_COLUMNS_MAX];
    uint64_t bases[];
};

/* No key of the block is above its fence, and every key of the next block is. */
struct fenced_block {
    struct btree_key fence;
    struct packed_block *block;
};

/* The rows of up to two blocks, while they are being packed anew. */
struct unpacked_rows {
    size_t count;
    uint64_t rows[ROWS_MAX + ROWS_SPARSE][PACKED_COLUMNS_MAX];
};

/* ---- Blocks ---- */

static uint8_t *row_at(const struct packed_block *block, size_t position)
{
    return (uint8_t *)(block->bases + block->shape->columns) + position * block->stride;
}

static size_t block_bytes(const struct packed_shape *shape, size_t stride, size_t capacity)
{
    return sizeof(struct packed_block) + (shape->columns + 1) * sizeof(uint64_t) +
           capacity * stride;
}

static uint8_t width_of(uint64_t difference)
{
    uint64_t magnitude = (int64_t)difference < 0 ? ~difference : difference;
    return (uint8_t)(difference == 0 ? 0 : (63 - __builtin_clzll(magnitude << 1 | 1)) / 8 + 1);
}

static uint64_t load_cell(const struct packed_block *block, size_t column, const uint8_t *cell)
{
    unsigned unused_bits = 64 - 8U * block->widths[column];
    if (unused_bits == 64)
        return block->bases[column];
    return block->bases[column] +
           (uint64_t)((int64_t)(load_u64(cell) << unused_bits) >> unused_bits);
}

static void load_row(const struct packed_block *block, size_t position, uint64_t *row)
{
    const uint8_t *cell = row_at(block, position);
    for (size_t column = 0; column < block->shape->columns; cell += block->widths[column++])
        row[column] = load_cell(block, column, cell);
}

static void store_row(struct packed_block *block, size_t position, const uint64_t *row)
{
    uint8_t cells[PACKED_COLUMNS_MAX * sizeof(uint64_t)], *cell = cells;
    for (size_t column = 0; column < block->shape->columns; cell += block->widths[column++])
        store_u64(cell, row[column] - block->bases[column]);
    memcpy(row_at(block, position), cells, block->stride);
}

static bool fits(const struct packed_block *block, const uint64_t *row)
{
    for (size_t column = 0; column < block->shape->columns; column++)
        if (width_of(row[column] - block->bases[column]) > block->widths[column])
            return false;
    return true;
}

static struct btree_key key_at(const struct packed_block *block, size_t position)
{
    const uint8_t *cells = row_at(block, position);
    return (struct btree_key){load_cell(block, 0, cells),
                              block->shape->wide ? load_cell(block, 1, cells + block->widths[0])
                                                 : 0};
}

static bool is_below(const struct packed_block *block, size_t position, struct btree_key key)
{
    return btree_key_below(key_at(block, position), key);
}

/* The first position whose key is not below `key`. Queues mostly work at the ends. */
static size_t locate(const struct packed_block *block, struct btree_key key)
{
    size_t low = 0, high = block->count - 1U;
    if (!is_below(block, low, key))
        return 0;
    if (is_below(block, high, key))
        return block->count;
    while (high - low > 1) {
        size_t middle = (low + high) / 2;
        *(is_below(block, middle, key) ? &low : &high) = middle;
    }
    return high;
}

static struct packed_block *block_of(const struct packed_shape *shape,
                                     const struct unpacked_rows *rows, size_t from, size_t end)
{
    struct packed_block head = {shape, .references = 1, .count = (uint16_t)(end - from)};
    head.capacity = head.count;
    for (size_t column = 0; column < shape->columns; column++) {
        for (size_t i = from; i < end; i++) {
            uint8_t width = width_of(rows->rows[i][column] - rows->rows[from][column]);
            head.widths[column] = (uint8_t)greater(head.widths[column], width);
        }
        head.stride = (uint8_t)(head.stride + head.widths[column]);
    }
    struct packed_block *block = must_alloc(block_bytes(shape, head.stride, head.capacity));
    *block = head;
    memcpy(block->bases, rows->rows[from], shape->columns * sizeof(uint64_t));
    for (size_t i = from; i < end; i++)
        store_row(block, i - from, rows->rows[i]);
    return block;
}

static void resize(struct packed_block **link, size_t capacity)
{
    (*link)->capacity = (uint16_t)capacity;
    *link = must_realloc(*link, block_bytes((*link)->shape, (*link)->stride, capacity));
}

static void each_reference(const struct packed_block *block, void (*visit)(uint64_t reference))
{
    size_t column = block->shape->reference_column, offset = 0;
    for (size_t before = 0; before < column; before++)
        offset += block->widths[before];
    for (size_t i = 0; visit != NULL && i < block->count; i++)
        visit(load_cell(block, column, row_at(block, i) + offset));
}

static void retain_block(const void *item)
{
    ((const struct fenced_block *)item)->block->references++;
}

static void release_block(const void *item)
{
    struct packed_block *block = ((const struct fenced_block *)item)->block;
    if (--block->references > 0)
        return;
    each_reference(block, block->shape->release);
    free(block);
}

/* ---- The tree ---- */

static const struct btree_shape fenced_shape = {.item_size = sizeof(struct fenced_block),
                                                .wide = true,
                                                .retain = retain_block,
                                                .release = release_block,
                                                .extra_weight = ROWS_MAX};

/* A btree looks just above the key that it is given, and block_after gives it one above this. */
static const struct btree_key last_fence = {UINT64_MAX, UINT64_MAX - 2};

static struct packed_block **link_at(struct btree *tree, struct btree_key fence)
{
    return &((struct fenced_block *)btree_put(tree, &fenced_shape, fence))->block;
}

/* Makes the block at this fence writable. */
static struct packed_block **own(struct btree *tree, struct btree_key fence)
{
    struct packed_block **link = link_at(tree, fence), *shared = *link;
    if (shared->references == 1)
        return link;
    size_t bytes = block_bytes(shared->shape, shared->stride, shared->capacity);
    *link = memcpy(must_realloc(NULL, bytes), shared, bytes);
    (*link)->references = 1;
    shared->references--;
    each_reference(shared, shared->shape->retain);
    return link;
}

/* Frees a writable block, whose rows and their references are appended to `rows`. */
static void unpack(struct packed_block *block, struct unpacked_rows *rows)
{
    for (size_t i = 0; i < block->count; i++)
        load_row(block, i, rows->rows[rows->count++]);
    free(block);
}

/* Makes a block of the rows at this fence, and one before it of the first `cut`, if any. */
static void pack(struct btree *tree, const struct packed_shape *shape, struct btree_key fence,
                 const struct unpacked_rows *rows, size_t cut)
{
    *link_at(tree, fence) = block_of(shape, rows, cut, rows->count);
    if (cut == 0)
        return;
    struct packed_block *left = block_of(shape, rows, 0, cut);
    *link_at(tree, key_at(left, cut - 1)) = left;
}

/* For a row that is the first, or that its block is too full or too narrow for. Cutting at the end
 * keeps blocks full when keys rise. */
static void repack_with(struct btree *tree, const struct packed_shape *shape,
                        struct fenced_block old, size_t position, const uint64_t *row)
{
    struct unpacked_rows rows;
    rows.count = 0;
    if (old.block != NULL)
        unpack(old.block, &rows);
    memmove(rows.rows[position + 1], rows.rows[position],
            (rows.count++ - position) * sizeof rows.rows[0]);
    memcpy(rows.rows[position], row, shape->columns * sizeof(uint64_t));
    size_t cut = position == ROWS_MAX ? position : ROWS_MAX / 2;
    pack(tree, shape, old.fence, &rows, rows.count > ROWS_MAX ? cut : 0);
}

/* Returns whether the key is new. */
static bool put_in_block(struct btree *tree, struct btree_key fence, struct btree_key key,
                         const uint64_t *row)
{
    struct packed_block **link = own(tree, fence);
    size_t position = locate(*link, key), count = (*link)->count;
    if (position < count && !btree_key_below(key, key_at(*link, position)))
        return false;
    if (count == ROWS_MAX || !fits(*link, row)) {
        repack_with(tree, (*link)->shape, (struct fenced_block){fence, *link}, position, row);
        return true;
    }
    if (count == (*link)->capacity)
        resize(link, lesser(count + SPARE_ROWS, ROWS_MAX));
    memmove(row_at(*link, position + 1), row_at(*link, position),
            (count - position) * (*link)->stride);
    (*link)->count++;
    store_row(*link, position, row);
    return true;
}

bool packed_put(struct btree *tree, const struct packed_shape *shape, const uint64_t *row)
{
    struct btree_key key = {row[0], shape->wide ? row[1] : 0};
    const struct fenced_block *found = btree_seek(tree, key);
    size_t count = tree->count;
    if (found == NULL)
        repack_with(tree, shape, (struct fenced_block){.fence = last_fence}, 0, row);
    else if (!put_in_block(tree, found->fence, key, row))
        return false;
    tree->count = count + 1;
    return true;
}

static const struct fenced_block *block_after(const struct btree *tree, struct btree_key fence)
{
    return btree_seek(tree, (struct btree_key){fence.high, fence.low + 1});
}

/* Joins a sparse block with the next, so that scattered leftovers do not keep a block each. */
static void join(struct btree *tree, struct fenced_block sparse)
{
    const struct fenced_block *next = block_after(tree, sparse.fence);
    if (next == NULL)
        return;
    const struct packed_shape *shape = sparse.block->shape;
    struct btree_key fence = next->fence;
    struct unpacked_rows rows;
    rows.count = 0;
    unpack(sparse.block, &rows);
    btree_take(tree, sparse.fence, NULL);
    unpack(*own(tree, fence), &rows);
    pack(tree, shape, fence, &rows, rows.count > ROWS_MAX ? rows.count / 2 : 0);
}

bool packed_take(struct btree *tree, struct btree_key key, uint64_t *row)
{
    const struct fenced_block *found = btree_seek(tree, key);
    size_t position = found != NULL ? locate(found->block, key) : 0, count = tree->count;
    if (found == NULL || position == found->block->count ||
        btree_key_below(key, key_at(found->block, position)))
        return false;
    struct btree_key fence = found->fence;
    struct packed_block **link = own(tree, fence), *block = *link;
    load_row(block, position, row);
    block->count--;
    memmove(row_at(block, position), row_at(block, position + 1),
            (block->count - position) * block->stride);
    if (block->count == 0) {
        btree_take(tree, fence, NULL);
        free(block);
    } else if (block->count < ROWS_SPARSE && position > 0) {
        /* A block that loses its first row is most likely being drained, and is left to that. */
        join(tree, (struct fenced_block){fence, block});
    } else if (block->capacity > block->count + 3 * SPARE_ROWS) {
        resize(link, block->count);
    }
    tree->count = count - 1;
    return true;
}

bool packed_seek(const struct btree *tree, struct btree_key key, struct packed_cursor *cursor)
{
    const struct fenced_block *found = btree_seek(tree, key);
    if (found == NULL)
        return false;
    *cursor = (struct packed_cursor){found->block, locate(found->block, key)};
    if (cursor->position < found->block->count)
        return true;
    found = block_after(tree, found->fence);
    *cursor = (struct packed_cursor){found ? found->block : NULL, 0};
    return found != NULL;
}

bool packed_advance(struct packed_cursor *cursor)
{
    return ++cursor->position < cursor->block->count;
}

struct btree_key packed_key(const struct packed_cursor *cursor)
{
    return key_at(cursor->block, cursor->position);
}

void packed_read(const struct packed_cursor *cursor, uint64_t *row)
{
    load_row(cursor->block, cursor->position, row);
}

void packed_put_key(struct btree *tree, struct btree_key key)
{
    static const struct packed_shape shape = {.columns = 2, .wide = true};
    packed_put(tree, &shape, (uint64_t[PACKED_COLUMNS_MAX]){key.high, key.low});
}

bool packed_take_key(struct btree *tree, struct btree_key key)
{
    uint64_t row[PACKED_COLUMNS_MAX];
    return packed_take(tree, key, row);
}

bool packed_seek_key(const struct btree *tree, struct btree_key *key)
{
    struct packed_cursor cursor;
    if (!packed_seek(tree, *key, &cursor))
        return false;
    *key = packed_key(&cursor);
    return true;
}
