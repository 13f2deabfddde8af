#include "fsm/queue/retained.h"

#include "wire/base/alloc.h"

#include <stdlib.h>

/* A row's first byte has its end_kind in the lowest two bits. */
enum {
    KIND_MASK = 3,
    IS_NON_PERSISTENT = 4,
    HAS_NAMES = 8,
    HAS_GROUP = 16,
    HAS_DETAILS = 32,
    CLOSES_GROUP = 64,
};

enum { BLOCK_OVERHEAD = 192 };

struct retained_block {
    size_t references;
    struct buffer rows;
    struct retained_totals totals;
    uint64_t least_id, greatest_id;
    /* Of the last row, which the next is written against. */
    uint64_t number, ended_ms, ref, id, timestamp_ms;
    size_t names_at;
};

static void retain_block(const void *link)
{
    ((struct retained_block *)btree_target(link))->references++;
}

static void release_block(const void *link)
{
    struct retained_block *block = btree_target(link);
    if (--block->references > 0)
        return;
    buffer_release(&block->rows);
    free(block);
}

/* Links from a row's number, divided by RETAINED_BLOCK_ROWS. No block is empty. */
static const struct btree_shape block_shape = {.item_size = sizeof(struct btree_link),
                                               .retain = retain_block,
                                               .release = release_block,
                                               .extra_weight = RETAINED_BLOCK_ROWS};

static const struct btree_link *block_from(const struct btree *blocks, uint64_t number)
{
    return btree_seek(blocks, key_of(number / RETAINED_BLOCK_ROWS));
}

/* ---- Rows ---- */

/* The sign goes in the lowest bit, so that a small step back is short too. */
static void put_difference(struct buffer *out, uint64_t value, uint64_t base)
{
    uint64_t difference = value - base;
    put_varint(out, difference << 1 ^ (0 - (difference >> 63)));
}

static uint64_t get_difference(struct reader *in, uint64_t base)
{
    uint64_t coded = get_varint(in);
    return base + (coded >> 1 ^ (0 - (coded & 1)));
}

static bool has_same_names(const struct retained_block *block, const struct copy_end *end)
{
    if (block->totals.count == 0)
        return false;
    struct reader in = reader_of(buffer_slice(&block->rows));
    get_raw(&in, block->names_at);
    return slice_equal(get_bytes(&in), end->name) && slice_equal(get_bytes(&in), end->user);
}

static void put_details(struct buffer *out, const struct retained_copy *row)
{
    put_u8(out, (uint8_t)row->end.cause);
    put_u8(out, row->copy.state);
    put_varint(out, row->copy.until_ms);
    put_varint(out, row->copy.attempts_ref);
    put_varint(out, row->copy.attempts_size);
    put_bytes(out, row->history);
}

static void put_row(struct retained_block *block, const struct retained_copy *row)
{
    const struct copy *copy = &row->copy;
    struct buffer *out = &block->rows;
    bool names = !has_same_names(block, &row->end);
    bool details = row->end.cause != DEAD_NOT || copy->state != COPY_READY ||
                   copy->attempts_ref != 0 || row->history.size > 0;
    put_u8(out, (uint8_t)(row->end.kind | (copy->non_persistent ? IS_NON_PERSISTENT : 0) |
                          (names ? HAS_NAMES : 0) | (copy->group ? HAS_GROUP : 0) |
                          (details ? HAS_DETAILS : 0) | (copy->closes_group ? CLOSES_GROUP : 0)));
    put_varint(out, row->number - block->number);
    put_varint(out, row->ended_ms - block->ended_ms);
    put_difference(out, copy->ref, block->ref);
    put_difference(out, copy->id - copy->ref, block->id - block->ref);
    put_difference(out, copy->timestamp_ms, block->timestamp_ms);
    put_varint(out, copy->size);
    put_varint(out, (uint64_t)copy->deliveries * PRIORITY_CLASSES + sort_key_class(copy->sort_key));
    if (names) {
        block->names_at = out->size;
        put_bytes(out, row->end.name);
        put_bytes(out, row->end.user);
    }
    if (copy->group != 0)
        put_u64(out, copy->group);
    if (details)
        put_details(out, row);
}

/* Replaces the row before, or one of zeroes at the start of a block. */
static void get_row(struct reader *in, struct retained_copy *row)
{
    struct copy *copy = &row->copy;
    uint8_t flags = get_u8(in);
    uint64_t id_offset = copy->id - copy->ref;
    row->end.kind = (enum end_kind)(flags & KIND_MASK);
    row->number += get_varint(in);
    row->ended_ms += get_varint(in);
    copy->ref = get_difference(in, copy->ref);
    copy->id = copy->ref + get_difference(in, id_offset);
    copy->timestamp_ms = get_difference(in, copy->timestamp_ms);
    copy->size = (uint32_t)get_varint(in);
    uint64_t counts = get_varint(in);
    copy->deliveries = (uint32_t)(counts / PRIORITY_CLASSES);
    copy->sort_key = sort_key_of((unsigned)(counts % PRIORITY_CLASSES), 0);
    copy->non_persistent = flags & IS_NON_PERSISTENT;
    if (flags & HAS_NAMES) {
        row->end.name = get_bytes(in);
        row->end.user = get_bytes(in);
    }
    copy->group = flags & HAS_GROUP ? get_u64(in) : 0;
    copy->closes_group = flags & CLOSES_GROUP;
    bool details = flags & HAS_DETAILS;
    row->end.cause = details ? (enum dead_cause)get_u8(in) : DEAD_NOT;
    copy->state = details ? get_u8(in) : COPY_READY;
    copy->until_ms = details ? get_varint(in) : 0;
    copy->attempts_ref = details ? get_varint(in) : 0;
    copy->attempts_size = details ? (uint16_t)get_varint(in) : 0;
    row->history = details ? get_bytes(in) : (struct slice){0};
}

struct copy retained_unpack(const struct retained_copy *row, struct copy_history *history)
{
    struct copy copy = row->copy;
    struct reader in = reader_of(row->history);
    copy.sort_key |= row->number;
    if (in.left > 0) {
        *history = copy_history_read(&in, &copy.dead_ms);
        copy.history = history;
    }
    return copy;
}

/* ---- Changes ---- */

static void count_block(struct retained *retained, const struct retained_block *block, int64_t sign)
{
    retained->totals.count += (uint64_t)sign * block->totals.count;
    retained->totals.bytes += (uint64_t)sign * block->totals.bytes;
    retained->totals.memory += (uint64_t)sign * block->totals.memory;
}

static struct retained_block *writable_block(struct retained *retained, uint64_t number)
{
    size_t blocks = retained->blocks.count;
    struct btree_link *link =
        btree_put(&retained->blocks, &block_shape, key_of(number / RETAINED_BLOCK_ROWS));
    struct retained_block *shared = retained->blocks.count == blocks ? link->target : NULL;
    if (shared != NULL && shared->references == 1)
        return shared;
    struct retained_block *block = link->target = must_alloc(sizeof *block);
    block->least_id = UINT64_MAX;
    if (shared != NULL) {
        shared->references--;
        *block = *shared;
        block->rows = (struct buffer){0};
        put_raw(&block->rows, shared->rows.data, shared->rows.size);
    }
    block->references = 1;
    return block;
}

static void trim(struct retained_block *block)
{
    block->rows.capacity = block->rows.size;
    block->rows.data = must_realloc(block->rows.data, block->rows.size);
}

void retained_add(struct retained *retained, const struct retained_copy *row)
{
    struct retained_block *block = writable_block(retained, row->number);
    if (retained->totals.count == 0)
        retained->first_ms = row->ended_ms;
    count_block(retained, block, -1);
    put_row(block, row);
    block->number = row->number;
    block->ended_ms = row->ended_ms;
    block->ref = row->copy.ref;
    block->id = row->copy.id;
    block->timestamp_ms = row->copy.timestamp_ms;
    block->least_id = lesser(block->least_id, row->copy.id);
    block->greatest_id = greater(block->greatest_id, row->copy.id);
    block->totals.count++;
    block->totals.bytes += row->copy.size + (uint64_t)row->copy.attempts_size;
    block->totals.memory = BLOCK_OVERHEAD + block->rows.size;
    count_block(retained, block, 1);
    if ((row->number + 1) % RETAINED_BLOCK_ROWS == 0)
        trim(block);
}

void retained_remove(struct retained *retained, uint64_t number, retained_predicate *removes,
                     void *context)
{
    const struct btree_link *found = block_from(&retained->blocks, number);
    struct btree_link link;
    if (found == NULL || !btree_take(&retained->blocks, key_of(found->id), &link))
        return;
    const struct retained_block *old = link.target;
    uint64_t kept = 0;
    struct retained_copy row = {0};
    count_block(retained, old, -1);
    for (struct reader in = reader_of(buffer_slice(&old->rows)); in.left > 0;) {
        get_row(&in, &row);
        if (!removes(context, &row)) {
            retained_add(retained, &row);
            kept++;
        }
    }
    if (kept > 0)
        trim(writable_block(retained, row.number));
    release_block(&link);
    retained->first_ms = retained_seek(retained, 0).row.ended_ms;
}

/* ---- Reading ---- */

static void enter_block(struct retained_walk *walk, uint64_t number)
{
    walk->block = btree_target(block_from(walk->blocks, number));
    walk->ended = walk->block == NULL;
    walk->row = (struct retained_copy){0};
    if (walk->block == NULL)
        return;
    walk->in = reader_of(buffer_slice(&walk->block->rows));
    get_row(&walk->in, &walk->row);
}

void retained_advance(struct retained_walk *walk)
{
    if (walk->in.left > 0)
        get_row(&walk->in, &walk->row);
    else
        enter_block(walk, walk->row.number + RETAINED_BLOCK_ROWS);
}

void retained_advance_towards(struct retained_walk *walk, uint64_t id)
{
    if (id < walk->block->least_id || id > walk->block->greatest_id)
        walk->in.left = 0;
    retained_advance(walk);
}

struct retained_walk retained_seek(const struct retained *retained, uint64_t number)
{
    struct retained_walk walk = {.blocks = &retained->blocks};
    for (enter_block(&walk, number); !walk.ended && walk.row.number < number;)
        retained_advance(&walk);
    return walk;
}

uint64_t retained_number_at(const struct retained *retained, uint64_t time_ms)
{
    uint64_t low = 0, high = retained->last_number + 1;
    while (high - low > RETAINED_BLOCK_ROWS) {
        uint64_t middle = low + (high - low) / 2;
        struct retained_walk walk = retained_seek(retained, middle);
        *(!walk.ended && walk.row.ended_ms < time_ms ? &low : &high) = middle;
    }
    struct retained_walk walk = retained_seek(retained, low);
    while (!walk.ended && walk.row.ended_ms < time_ms)
        retained_advance(&walk);
    return walk.ended ? retained->last_number + 1 : walk.row.number;
}

/* ---- Snapshots ---- */

bool retained_dump(const struct btree *blocks, uint64_t *from, struct buffer *chunk,
                   struct buffer *live)
{
    const struct retained_block *block = btree_target(block_from(blocks, *from));
    struct retained_copy row = {0};
    put_raw(chunk, block->rows.data, block->rows.size);
    for (struct reader in = reader_of(buffer_slice(&block->rows)); in.left > 0;) {
        get_row(&in, &row);
        put_u64(live, row.copy.ref);
        if (row.copy.attempts_ref != 0)
            put_u64(live, row.copy.attempts_ref);
    }
    *from = row.number + RETAINED_BLOCK_ROWS;
    return block_from(blocks, *from) != NULL;
}

static bool is_sound(const struct retained_copy *row)
{
    uint64_t dead_ms;
    struct reader in = reader_of(row->history);
    if (in.left > 0)
        copy_history_read(&in, &dead_ms);
    uint8_t state = row->copy.state;
    return reader_done(&in) && row->end.kind < END_KINDS && row->end.cause <= DEAD_EXPIRED &&
           (state == COPY_READY || state == COPY_DELAYED || state == COPY_PARKED);
}

void retained_load(struct retained *retained, struct reader *in)
{
    for (struct retained_copy row = {0}; in->left > 0;) {
        get_row(in, &row);
        const struct retained_block *last = btree_target(block_from(&retained->blocks, row.number));
        if (in->failed || !is_sound(&row) || row.number > retained->last_number ||
            row.number != sort_key_arrival(row.number) ||
            (last != NULL && last->number >= row.number))
            reader_fail(in);
        else
            retained_add(retained, &row);
    }
}
