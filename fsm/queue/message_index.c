#include "fsm/queue/message_index.h"

/* `facts` packs, from the top: milliseconds since the index's epoch, the size, and whether the
 * message is non-persistent. */
struct plain_copy {
    uint64_t sort_key, facts;
    uint64_t id; /* Stored on INDEX_NUMBERED only. */
};

enum { PLAIN_SIZE_BITS = 24, PLAIN_TIME_BITS = 39 };

static void retain_copy(const void *item)
{
    copy_history_retain(((const struct copy *)item)->history);
}

static void release_copy(const void *item)
{
    copy_history_release(((const struct copy *)item)->history);
}

static const struct btree_shape plain_shape = {.item_size = offsetof(struct plain_copy, id)};
static const struct btree_shape numbered_shape = {.item_size = sizeof(struct plain_copy)};
static const struct btree_shape copy_shape = {sizeof(struct copy), false, retain_copy,
                                              release_copy};

static bool needs_id_entry(const struct message_index *messages, const struct copy *copy)
{
    return sort_key_arrival(copy->sort_key) + messages->id_offset != copy->id;
}

static bool is_plain(const struct message_index *messages, const struct copy *copy)
{
    return copy->history == NULL && !copy->returned &&
           (copy->expires_ms | copy->group | copy->deliveries) == 0 &&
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

static void unpack(const struct message_index *messages, enum state_index index,
                   const struct plain_copy *plain, struct copy *copy)
{
    uint64_t ref = sort_key_arrival(plain->sort_key);
    *copy =
        (struct copy){.sort_key = plain->sort_key,
                      .ref = ref,
                      .id = index == INDEX_PLAIN ? ref + messages->id_offset : plain->id,
                      .timestamp_ms = messages->epoch_ms + (plain->facts >> (PLAIN_SIZE_BITS + 1)),
                      .size = (uint32_t)(plain->facts >> 1) & ((1U << PLAIN_SIZE_BITS) - 1),
                      .non_persistent = plain->facts & 1};
}

static bool read_item(const struct message_index *messages, enum state_index index,
                      const void *item, struct copy *copy)
{
    if (item == NULL)
        return false;
    if (index < INDEX_READY)
        unpack(messages, index, item, copy);
    else
        *copy = *(const struct copy *)item;
    return true;
}

bool message_index_next_in(const struct message_index *messages, enum state_index index,
                           uint64_t sort_key, struct copy *copy)
{
    return read_item(messages, index, btree_seek(&messages->by_state[index], key_of(sort_key)),
                     copy);
}

static const struct btree_shape *shape_of(enum state_index index)
{
    return index == INDEX_PLAIN      ? &plain_shape
           : index == INDEX_NUMBERED ? &numbered_shape
                                     : &copy_shape;
}

bool message_index_iterate(const struct message_index *messages, enum state_index index,
                           struct message_index_iterator *walk, struct copy *copy)
{
    if (walk->left == 0)
        walk->item = btree_run(&messages->by_state[index], key_of(walk->sort_key), &walk->left);
    if (!read_item(messages, index, walk->item, copy))
        return false;
    walk->item += shape_of(index)->item_size;
    walk->left--;
    walk->sort_key = copy->sort_key + 1;
    return true;
}

bool message_index_next(const struct message_index *messages, uint64_t sort_key, struct copy *copy)
{
    const uint64_t *best = NULL;
    enum state_index best_index = INDEX_PLAIN;
    for (enum state_index index = 0; index < INDEX_COUNT; index++) {
        const uint64_t *item = btree_seek(&messages->by_state[index], key_of(sort_key));
        if (item != NULL && (best == NULL || *item < *best)) {
            best = item;
            best_index = index;
        }
    }
    return read_item(messages, best_index, best, copy);
}

bool message_index_find(const struct message_index *messages, uint64_t sort_key, struct copy *copy)
{
    for (enum state_index index = 0; index < INDEX_COUNT; index++)
        if (read_item(messages, index, btree_find(&messages->by_state[index], key_of(sort_key)),
                      copy))
            return true;
    return false;
}

bool message_index_next_with_id(const struct message_index *messages, uint64_t id,
                                uint64_t sort_key, struct copy *copy)
{
    if (messages->count == 0)
        return false;
    const struct btree_key *listed = btree_seek(&messages->by_id, (struct btree_key){id, sort_key});
    uint64_t listed_key = listed != NULL && listed->high == id ? listed->low : UINT64_MAX;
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
    return *messages;
}

void message_index_clear(struct message_index *messages)
{
    for (enum state_index index = 0; index < INDEX_COUNT; index++)
        btree_clear(&messages->by_state[index]);
    btree_clear(&messages->by_id);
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

static void index_id(struct message_index *messages, const struct copy *copy)
{
    if (needs_id_entry(messages, copy))
        btree_put(&messages->by_id, &btree_of_keys, (struct btree_key){copy->id, copy->sort_key});
}

void message_index_put(struct message_index *messages, const struct copy *copy)
{
    enum state_index index = index_for(messages, copy);
    struct btree *tree = &messages->by_state[index];
    if (index < INDEX_READY) {
        struct plain_copy *plain = btree_put(tree, shape_of(index), key_of(copy->sort_key));
        if (index == INDEX_NUMBERED)
            plain->id = copy->id;
        plain->facts = (copy->timestamp_ms - messages->epoch_ms) << (PLAIN_SIZE_BITS + 1) |
                       (uint64_t)copy->size << 1 | copy->non_persistent;
    } else {
        *(struct copy *)btree_put(tree, &copy_shape, key_of(copy->sort_key)) = *copy;
    }
    index_id(messages, copy);
    messages->counts[copy->state]++;
    messages->count++;
    messages->bytes += copy->size;
    messages->held_bytes += index == INDEX_HELD ? copy->size : 0;
}

bool message_index_take(struct message_index *messages, enum state_index index, uint64_t sort_key,
                        struct copy *copy)
{
    struct plain_copy plain;
    if (!btree_take(&messages->by_state[index], key_of(sort_key),
                    index < INDEX_READY ? (void *)&plain : copy))
        return false;
    if (index < INDEX_READY)
        unpack(messages, index, &plain, copy);
    if (needs_id_entry(messages, copy))
        btree_take(&messages->by_id, (struct btree_key){copy->id, sort_key}, NULL);
    messages->counts[copy->state]--;
    messages->count--;
    messages->bytes -= copy->size;
    messages->held_bytes -= index == INDEX_HELD ? copy->size : 0;
    return true;
}

void message_index_discard_waiting(struct message_index *messages, struct btree_trash *trash)
{
    for (enum state_index index = 0; index < INDEX_HELD; index++)
        btree_discard(&messages->by_state[index], trash);
    btree_discard(&messages->by_id, trash);
    for (enum copy_state state = 0; state < COPY_HELD; state++)
        messages->counts[state] = 0;
    messages->count = messages->counts[COPY_HELD];
    messages->bytes = messages->held_bytes;
    struct copy held;
    for (uint64_t at = 0; message_index_next_in(messages, INDEX_HELD, at, &held);
         at = held.sort_key + 1)
        index_id(messages, &held);
}
