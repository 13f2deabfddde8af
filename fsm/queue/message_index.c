#include "fsm/queue/message_index.h"

#include "wire/record.h"

/* `packed` holds, from the top bit down: milliseconds since the index's epoch, the size, and
 * whether the copy is non-persistent. */
struct plain_copy {
    uint64_t sort_key, packed;
};

enum { PLAIN_SIZE_BITS = 24, PLAIN_TIME_BITS = 39 };

/* The columns of a packed copy. The first three mostly rise together, so two are differences. */
enum {
    COLUMN_SORT_KEY,
    COLUMN_REF,
    COLUMN_ID,
    COLUMN_TIMESTAMP,
    COLUMN_EXPIRES,
    COLUMN_GROUP,
    COLUMN_UNTIL,
    COLUMN_HISTORY,
    COLUMN_DEAD,
    COLUMN_ATTEMPTS_REF,
    COLUMN_ATTEMPTS_SIZE,
    COLUMN_SIZE,
    COLUMN_DELIVERIES,
    COLUMN_SMALL_FIELDS,
    COLUMNS,
};

union history_cell {
    uint64_t number;
    struct copy_history *history;
};

static void retain_copy(const void *item)
{
    copy_history_retain(((const struct copy *)item)->history);
}

static void release_copy(const void *item)
{
    copy_history_release(((const struct copy *)item)->history);
}

static void retain_cell(uint64_t cell)
{
    copy_history_retain((union history_cell){cell}.history);
}

static void release_cell(uint64_t cell)
{
    copy_history_release((union history_cell){cell}.history);
}

static const struct btree_shape plain_shape = {.item_size = sizeof(struct plain_copy)};
static const struct btree_shape held_shape = {
    .item_size = sizeof(struct copy), .retain = retain_copy, .release = release_copy};
static const struct packed_shape row_shape = {COLUMNS, false, retain_cell, release_cell,
                                              COLUMN_HISTORY};

static bool is_packed(enum state_index index)
{
    return index != INDEX_PLAIN && index != INDEX_HELD;
}

static bool needs_id_entry(const struct message_index *messages, const struct copy *copy)
{
    return sort_key_arrival(copy->sort_key) + messages->id_offset != copy->id;
}

static bool is_plain(const struct message_index *messages, const struct copy *copy)
{
    return copy->history == NULL && !copy->returned &&
           (copy->expires_ms | copy->group | copy->deliveries | copy->attempts_ref) == 0 &&
           sort_key_arrival(copy->sort_key) == copy->ref && copy->size >> PLAIN_SIZE_BITS == 0 &&
           (copy->timestamp_ms - messages->epoch_ms) >> PLAIN_TIME_BITS == 0;
}

static enum state_index index_for(const struct message_index *messages, const struct copy *copy)
{
    if (copy->state == COPY_READY && is_plain(messages, copy))
        return needs_id_entry(messages, copy) ? INDEX_NUMBERED : INDEX_PLAIN;
    if (copy->state == COPY_READY)
        return INDEX_READY;
    if (copy->state == COPY_HELD)
        return INDEX_HELD;
    return copy->state == COPY_ISOLATED ? INDEX_ISOLATED : INDEX_INELIGIBLE;
}

static uint32_t plain_size(const struct plain_copy *plain)
{
    return (uint32_t)(plain->packed >> 1) & ((1U << PLAIN_SIZE_BITS) - 1);
}

static void copy_from_plain(const struct message_index *messages, const struct plain_copy *plain,
                            struct copy *copy)
{
    uint64_t ref = sort_key_arrival(plain->sort_key);
    *copy =
        (struct copy){.sort_key = plain->sort_key,
                      .ref = ref,
                      .id = ref + messages->id_offset,
                      .timestamp_ms = messages->epoch_ms + (plain->packed >> (PLAIN_SIZE_BITS + 1)),
                      .size = plain_size(plain),
                      .non_persistent = plain->packed & 1};
}

static void put_row(struct btree *tree, const struct copy *copy)
{
    union history_cell cell = {0};
    cell.history = copy->history;
    uint8_t small[sizeof(uint64_t)] = {
        (uint8_t)(copy->state | copy->non_persistent << 3 | copy->isolated << 4 |
                  copy->returned << 5 | copy->excused << 6 | copy->closes_group << 7),
        copy->shared_failures, copy->shared_losses, copy->isolated_retries, copy->refused_commits};
    uint64_t row[PACKED_COLUMNS_MAX] = {
        [COLUMN_SORT_KEY] = copy->sort_key,
        [COLUMN_REF] = copy->ref - sort_key_arrival(copy->sort_key),
        [COLUMN_ID] = copy->id - copy->ref,
        [COLUMN_TIMESTAMP] = copy->timestamp_ms,
        [COLUMN_EXPIRES] = copy->expires_ms,
        [COLUMN_GROUP] = copy->group,
        [COLUMN_UNTIL] = copy->until_ms,
        [COLUMN_HISTORY] = cell.number,
        [COLUMN_DEAD] = copy->dead_ms,
        [COLUMN_ATTEMPTS_REF] = copy->attempts_ref,
        [COLUMN_ATTEMPTS_SIZE] = copy->attempts_size,
        [COLUMN_SIZE] = copy->size,
        [COLUMN_DELIVERIES] = copy->deliveries,
        [COLUMN_SMALL_FIELDS] = load_u64(small),
    };
    packed_put(tree, &row_shape, row);
}

static void copy_from_row(const uint64_t *row, struct copy *copy)
{
    uint8_t small[sizeof(uint64_t)];
    store_u64(small, row[COLUMN_SMALL_FIELDS]);
    uint64_t ref = sort_key_arrival(row[COLUMN_SORT_KEY]) + row[COLUMN_REF];
    *copy = (struct copy){.sort_key = row[COLUMN_SORT_KEY],
                          .ref = ref,
                          .id = ref + row[COLUMN_ID],
                          .timestamp_ms = row[COLUMN_TIMESTAMP],
                          .expires_ms = row[COLUMN_EXPIRES],
                          .group = row[COLUMN_GROUP],
                          .until_ms = row[COLUMN_UNTIL],
                          .history = (union history_cell){row[COLUMN_HISTORY]}.history,
                          .dead_ms = row[COLUMN_DEAD],
                          .attempts_ref = row[COLUMN_ATTEMPTS_REF],
                          .attempts_size = (uint16_t)row[COLUMN_ATTEMPTS_SIZE],
                          .size = (uint32_t)row[COLUMN_SIZE],
                          .deliveries = (uint32_t)row[COLUMN_DELIVERIES],
                          .state = small[0] & 7,
                          .non_persistent = small[0] >> 3 & 1,
                          .isolated = small[0] >> 4 & 1,
                          .returned = small[0] >> 5 & 1,
                          .excused = small[0] >> 6 & 1,
                          .closes_group = small[0] >> 7 & 1,
                          .shared_failures = small[1],
                          .shared_losses = small[2],
                          .isolated_retries = small[3],
                          .refused_commits = small[4]};
}

static void read_row(const struct packed_cursor *cursor, struct copy *copy)
{
    uint64_t row[PACKED_COLUMNS_MAX];
    packed_read(cursor, row);
    copy_from_row(row, copy);
}

static bool read_item(const struct message_index *messages, enum state_index index,
                      const void *item, struct copy *copy)
{
    if (item == NULL)
        return false;
    if (index == INDEX_PLAIN)
        copy_from_plain(messages, item, copy);
    else
        *copy = *(const struct copy *)item;
    return true;
}

uint64_t message_index_next_key(const struct message_index *messages, enum state_index index,
                                uint64_t sort_key)
{
    const struct btree *tree = &messages->by_state[index];
    struct btree_key key = key_of(sort_key);
    if (tree->count == 0)
        return UINT64_MAX;
    if (is_packed(index))
        return packed_seek_key(tree, &key) ? key.high : UINT64_MAX;
    const uint64_t *item = sort_key == 0 ? btree_first(tree) : btree_seek(tree, key);
    return item != NULL ? *item : UINT64_MAX;
}

bool message_index_next_in(const struct message_index *messages, enum state_index index,
                           uint64_t sort_key, struct copy *copy)
{
    return message_index_iterate(messages, index,
                                 &(struct message_index_iterator){.sort_key = sort_key}, copy);
}

bool message_index_iterate(const struct message_index *messages, enum state_index index,
                           struct message_index_iterator *walk, struct copy *copy)
{
    const struct btree *tree = &messages->by_state[index];
    if (is_packed(index)) {
        if ((walk->cursor.block == NULL || !packed_advance(&walk->cursor)) &&
            !packed_seek(tree, key_of(walk->sort_key), &walk->cursor))
            return false;
        read_row(&walk->cursor, copy);
    } else {
        if (walk->left == 0)
            walk->item = btree_run(tree, key_of(walk->sort_key), &walk->left);
        if (!read_item(messages, index, walk->item, copy))
            return false;
        walk->item += (index == INDEX_PLAIN ? plain_shape : held_shape).item_size;
        walk->left--;
    }
    walk->sort_key = copy->sort_key + 1;
    return true;
}

size_t message_index_pass_entry(struct message_index_iterator *walk, uint64_t *bytes)
{
    const struct plain_copy *first = (const void *)walk->item, *plain = first;
    uint64_t entry = record_index(walk->sort_key - 1);
    for (; plain < first + walk->left && record_index(plain->sort_key) == entry; plain++)
        *bytes += plain_size(plain);
    walk->item = (const void *)plain;
    walk->left -= (size_t)(plain - first);
    walk->sort_key = plain[-1].sort_key + 1;
    return (size_t)(plain - first);
}

bool message_index_next(const struct message_index *messages, uint64_t sort_key, struct copy *copy)
{
    uint64_t best = UINT64_MAX;
    enum state_index best_index = INDEX_PLAIN;
    for (enum state_index index = 0; index < INDEX_COUNT; index++) {
        uint64_t next = message_index_next_key(messages, index, sort_key);
        best_index = next < best ? index : best_index;
        best = lesser(best, next);
    }
    return best != UINT64_MAX && message_index_next_in(messages, best_index, best, copy);
}

bool message_index_find(const struct message_index *messages, uint64_t sort_key, struct copy *copy)
{
    for (enum state_index index = 0; index < INDEX_COUNT; index++)
        if (message_index_next_key(messages, index, sort_key) == sort_key)
            return message_index_next_in(messages, index, sort_key, copy);
    return false;
}

bool message_index_next_with_id(const struct message_index *messages, uint64_t id,
                                uint64_t sort_key, struct copy *copy)
{
    if (messages->count == 0)
        return false;
    struct btree_key listed = {id, sort_key};
    uint64_t listed_key =
        packed_seek_key(&messages->by_id, &listed) && listed.high == id ? listed.low : UINT64_MAX;
    uint64_t arrival = sort_key_arrival(id - messages->id_offset);
    for (unsigned priority_class = 0; priority_class < PRIORITY_CLASSES; priority_class++) {
        uint64_t implied = sort_key_of(priority_class, arrival);
        if (implied >= sort_key && implied < listed_key &&
            message_index_find(messages, implied, copy) && copy->id == id)
            return true;
    }
    return listed_key != UINT64_MAX && message_index_find(messages, listed_key, copy);
}

struct message_index message_index_share(const struct message_index *messages)
{
    for (enum state_index index = 0; index < INDEX_COUNT; index++)
        btree_share(&messages->by_state[index]);
    btree_share(&messages->by_id);
    btree_share(&messages->with_attempts);
    return *messages;
}

void message_index_clear(struct message_index *messages)
{
    for (enum state_index index = 0; index < INDEX_COUNT; index++)
        btree_clear(&messages->by_state[index]);
    btree_clear(&messages->by_id);
    btree_clear(&messages->with_attempts);
    *messages = (struct message_index){0};
}

/* Restored messages are older than their index, so its epoch lies some years back. */
void message_index_rebase(struct message_index *messages, uint64_t id_offset, uint64_t now_ms)
{
    if (messages->count > 0)
        return;
    messages->id_offset = id_offset;
    messages->epoch_ms = now_ms - (1ULL << (PLAIN_TIME_BITS - 2));
}

/* Enters a copy in all but the tree of its state. */
static void enter(struct message_index *messages, const struct copy *copy)
{
    if (needs_id_entry(messages, copy))
        packed_put_key(&messages->by_id, (struct btree_key){copy->id, copy->sort_key});
    if (copy_attempts(copy).size > 0) {
        btree_put(&messages->with_attempts, &btree_of_numbers, key_of(copy->sort_key));
        messages->attempts_memory += copy_history_attempts_memory(copy->history);
    }
    messages->logged_attempts_bytes += copy->attempts_size;
    messages->counts[copy->state]++;
    messages->count++;
    messages->bytes += copy->size;
    messages->held_bytes += copy->state == COPY_HELD ? copy->size : 0;
}

static void leave(struct message_index *messages, const struct copy *copy)
{
    if (needs_id_entry(messages, copy))
        packed_take_key(&messages->by_id, (struct btree_key){copy->id, copy->sort_key});
    if (copy_attempts(copy).size > 0) {
        btree_take(&messages->with_attempts, key_of(copy->sort_key), NULL);
        messages->attempts_memory -= copy_history_attempts_memory(copy->history);
    }
    messages->logged_attempts_bytes -= copy->attempts_size;
    messages->counts[copy->state]--;
    messages->count--;
    messages->bytes -= copy->size;
    messages->held_bytes -= copy->state == COPY_HELD ? copy->size : 0;
}

bool message_index_put_plain(struct message_index *messages, const struct copy *copy)
{
    if (index_for(messages, copy) != INDEX_PLAIN)
        return false;
    struct plain_copy *plain =
        btree_put(&messages->by_state[INDEX_PLAIN], &plain_shape, key_of(copy->sort_key));
    plain->packed = (copy->timestamp_ms - messages->epoch_ms) << (PLAIN_SIZE_BITS + 1) |
                    (uint64_t)copy->size << 1 | copy->non_persistent;
    messages->logged_attempts_bytes += copy->attempts_size;
    messages->counts[COPY_READY]++;
    messages->count++;
    messages->bytes += copy->size;
    return true;
}

void message_index_put(struct message_index *messages, const struct copy *copy)
{
    if (message_index_put_plain(messages, copy))
        return;
    enum state_index index = index_for(messages, copy);
    struct btree *tree = &messages->by_state[index];
    if (index == INDEX_HELD) {
        *(struct copy *)btree_put(tree, &held_shape, key_of(copy->sort_key)) = *copy;
    } else if (index == INDEX_NUMBERED) {
        /* As a plain copy does, it keeps none of its counts. */
        struct copy bare = copy_afresh(copy);
        put_row(tree, &bare);
    } else {
        put_row(tree, copy);
    }
    enter(messages, copy);
}

bool message_index_take(struct message_index *messages, enum state_index index, uint64_t sort_key,
                        struct copy *copy)
{
    struct btree *tree = &messages->by_state[index];
    if (is_packed(index)) {
        uint64_t row[PACKED_COLUMNS_MAX];
        if (!packed_take(tree, key_of(sort_key), row))
            return false;
        copy_from_row(row, copy);
    } else {
        struct plain_copy plain;
        if (!btree_take(tree, key_of(sort_key), index == INDEX_PLAIN ? (void *)&plain : copy))
            return false;
        if (index == INDEX_PLAIN)
            copy_from_plain(messages, &plain, copy);
    }
    leave(messages, copy);
    return true;
}

size_t message_index_hold_plain(struct message_index *messages, uint64_t tag, uint64_t bytes,
                                struct copy *copies, size_t limit)
{
    size_t count = 0, run;
    const struct plain_copy *plain = btree_run(&messages->by_state[INDEX_PLAIN], key_of(0), &run);
    uint64_t held_bytes = 0;
    for (limit = lesser(limit, run); count < limit && held_bytes < bytes; count++) {
        struct copy *copy = &copies[count];
        copy_from_plain(messages, &plain[count], copy);
        copy->state = COPY_HELD;
        copy->deliveries = 1;
        copy->tag = tag + count;
        held_bytes += copy->size;
    }
    /* Copying a struct right after its fields were set would stall the CPU. */
    for (const struct copy *copy = copies; copy < copies + count; copy++)
        *(struct copy *)btree_put(&messages->by_state[INDEX_HELD], &held_shape,
                                  key_of(copy->sort_key)) = *copy;
    btree_drop(&messages->by_state[INDEX_PLAIN], 0, count);
    messages->counts[COPY_READY] -= count;
    messages->counts[COPY_HELD] += count;
    messages->held_bytes += held_bytes;
    return count;
}

size_t message_index_drop_held(struct message_index *messages, uint64_t sort_key, uint64_t tag,
                               size_t limit)
{
    size_t count = 0, run;
    const struct copy *copy = btree_run(&messages->by_state[INDEX_HELD], key_of(sort_key), &run);
    uint64_t bytes = 0;
    for (limit = lesser(limit, run);
         count < limit && copy->tag == tag + count && copy->history == NULL &&
         (copy->group | copy->attempts_size) == 0 && !needs_id_entry(messages, copy);
         count++, copy++)
        bytes += copy->size;
    btree_drop(&messages->by_state[INDEX_HELD], sort_key, count);
    messages->counts[COPY_HELD] -= count;
    messages->count -= count;
    messages->bytes -= bytes;
    messages->held_bytes -= bytes;
    return count;
}

void message_index_discard_waiting(struct message_index *messages, struct btree_trash *trash)
{
    for (enum state_index index = 0; index < INDEX_HELD; index++)
        btree_discard(&messages->by_state[index], trash);
    btree_discard(&messages->by_id, trash);
    btree_discard(&messages->with_attempts, trash);
    *messages = (struct message_index){.by_state[INDEX_HELD] = messages->by_state[INDEX_HELD],
                                       .id_offset = messages->id_offset,
                                       .epoch_ms = messages->epoch_ms};
    struct copy held;
    for (struct message_index_iterator walk = {0};
         message_index_iterate(messages, INDEX_HELD, &walk, &held);)
        enter(messages, &held);
}
