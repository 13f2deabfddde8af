#include "fsm/queue/message_index.h"

/* The facts are, from the top: milliseconds since the stock's epoch, the size, and whether it is
 * non-persistent. */
struct plain {
    uint64_t place, facts;
    uint64_t id; /* Stored on SHELF_NUMBERED only. */
};

enum { PLAIN_SIZE_BITS = 24, PLAIN_TIME_BITS = 39 };

static void retain_copy(const void *item)
{
    past_retain(((const struct copy *)item)->past);
}

static void release_copy(const void *item)
{
    past_release(((const struct copy *)item)->past);
}

static const struct tree_shape plain_shape = {.item_size = offsetof(struct plain, id)};
static const struct tree_shape numbered_shape = {.item_size = sizeof(struct plain)};
static const struct tree_shape copy_shape = {sizeof(struct copy), false, retain_copy, release_copy};

static bool is_stray(const struct stock *stock, const struct copy *copy)
{
    return place_arrival(copy->place) + stock->id_offset != copy->id;
}

static bool is_plain(const struct stock *stock, const struct copy *copy)
{
    return copy->past == NULL && (copy->expires_ms | copy->group | copy->deliveries) == 0 &&
           place_arrival(copy->place) == copy->ref && copy->size >> PLAIN_SIZE_BITS == 0 &&
           (copy->timestamp_ms - stock->epoch_ms) >> PLAIN_TIME_BITS == 0;
}

static enum shelf shelf_for(const struct stock *stock, const struct copy *copy)
{
    if (copy->state == COPY_READY && is_plain(stock, copy))
        return is_stray(stock, copy) ? SHELF_NUMBERED : SHELF_PLAIN;
    if (copy->state == COPY_READY)
        return SHELF_READY;
    if (copy->state == COPY_HELD)
        return SHELF_HELD;
    return copy->state == COPY_ALONE ? SHELF_ALONE : SHELF_ASIDE;
}

static void unpack(const struct stock *stock, enum shelf shelf, const struct plain *plain,
                   struct copy *copy)
{
    uint64_t ref = place_arrival(plain->place);
    *copy = (struct copy){.place = plain->place,
                          .ref = ref,
                          .id = shelf == SHELF_PLAIN ? ref + stock->id_offset : plain->id,
                          .timestamp_ms = stock->epoch_ms + (plain->facts >> (PLAIN_SIZE_BITS + 1)),
                          .size = (uint32_t)(plain->facts >> 1) & ((1U << PLAIN_SIZE_BITS) - 1),
                          .non_persistent = plain->facts & 1};
}

static bool read_item(const struct stock *stock, enum shelf shelf, const void *item,
                      struct copy *copy)
{
    if (item == NULL)
        return false;
    if (shelf < SHELF_READY)
        unpack(stock, shelf, item, copy);
    else
        *copy = *(const struct copy *)item;
    return true;
}

bool stock_next_on(const struct stock *stock, enum shelf shelf, uint64_t place, struct copy *copy)
{
    return read_item(stock, shelf, tree_seek(&stock->shelves[shelf], key_of(place)), copy);
}

static const struct tree_shape *shape_of(enum shelf shelf)
{
    return shelf == SHELF_PLAIN      ? &plain_shape
           : shelf == SHELF_NUMBERED ? &numbered_shape
                                     : &copy_shape;
}

bool stock_walk_on(const struct stock *stock, enum shelf shelf, struct stock_walk *walk,
                   struct copy *copy)
{
    if (walk->left == 0)
        walk->item = tree_run(&stock->shelves[shelf], key_of(walk->place), &walk->left);
    if (!read_item(stock, shelf, walk->item, copy))
        return false;
    walk->item += shape_of(shelf)->item_size;
    walk->left--;
    walk->place = copy->place + 1;
    return true;
}

bool stock_next(const struct stock *stock, uint64_t place, struct copy *copy)
{
    const uint64_t *best = NULL;
    enum shelf best_shelf = SHELF_PLAIN;
    for (enum shelf shelf = 0; shelf < SHELF_COUNT; shelf++) {
        const uint64_t *item = tree_seek(&stock->shelves[shelf], key_of(place));
        if (item != NULL && (best == NULL || *item < *best)) {
            best = item;
            best_shelf = shelf;
        }
    }
    return read_item(stock, best_shelf, best, copy);
}

bool stock_find(const struct stock *stock, uint64_t place, struct copy *copy)
{
    for (enum shelf shelf = 0; shelf < SHELF_COUNT; shelf++)
        if (read_item(stock, shelf, tree_find(&stock->shelves[shelf], key_of(place)), copy))
            return true;
    return false;
}

bool stock_next_with_id(const struct stock *stock, uint64_t id, uint64_t place, struct copy *copy)
{
    if (stock->count == 0)
        return false;
    const struct key *stray = tree_seek(&stock->strays, (struct key){id, place});
    uint64_t stray_place = stray != NULL && stray->high == id ? stray->low : UINT64_MAX;
    uint64_t arrival = place_arrival(id - stock->id_offset);
    for (unsigned rank = 0; rank < PLACE_RANKS; rank++) {
        uint64_t implied = place_of(rank, arrival);
        if (implied >= place && implied < stray_place && stock_find(stock, implied, copy) &&
            copy->id == id)
            return true;
    }
    return stray_place != UINT64_MAX && stock_find(stock, stray_place, copy);
}

struct stock stock_share(const struct stock *stock)
{
    for (enum shelf shelf = 0; shelf < SHELF_COUNT; shelf++)
        tree_share(&stock->shelves[shelf]);
    tree_share(&stock->strays);
    return *stock;
}

void stock_clear(struct stock *stock)
{
    for (enum shelf shelf = 0; shelf < SHELF_COUNT; shelf++)
        tree_clear(&stock->shelves[shelf]);
    tree_clear(&stock->strays);
    *stock = (struct stock){0};
}

/* Restored messages are older than their stock, so its epoch lies some years back. */
void stock_rebase(struct stock *stock, uint64_t id_offset, uint64_t now_ms)
{
    if (stock->count > 0)
        return;
    stock->id_offset = id_offset;
    stock->epoch_ms = now_ms - (1ULL << (PLAIN_TIME_BITS - 2));
}

static void index_id(struct stock *stock, const struct copy *copy)
{
    if (is_stray(stock, copy))
        tree_put(&stock->strays, &tree_of_keys, (struct key){copy->id, copy->place});
}

void stock_put(struct stock *stock, const struct copy *copy)
{
    enum shelf shelf = shelf_for(stock, copy);
    struct tree *tree = &stock->shelves[shelf];
    if (shelf < SHELF_READY) {
        struct plain *plain = tree_put(tree, shape_of(shelf), key_of(copy->place));
        if (shelf == SHELF_NUMBERED)
            plain->id = copy->id;
        plain->facts = (copy->timestamp_ms - stock->epoch_ms) << (PLAIN_SIZE_BITS + 1) |
                       (uint64_t)copy->size << 1 | copy->non_persistent;
    } else {
        *(struct copy *)tree_put(tree, &copy_shape, key_of(copy->place)) = *copy;
    }
    index_id(stock, copy);
    stock->counts[copy->state]++;
    stock->count++;
    stock->bytes += copy->size;
    stock->held_bytes += shelf == SHELF_HELD ? copy->size : 0;
}

bool stock_take(struct stock *stock, enum shelf shelf, uint64_t place, struct copy *copy)
{
    struct plain plain;
    if (!tree_take(&stock->shelves[shelf], key_of(place),
                   shelf < SHELF_READY ? (void *)&plain : copy))
        return false;
    if (shelf < SHELF_READY)
        unpack(stock, shelf, &plain, copy);
    if (is_stray(stock, copy))
        tree_take(&stock->strays, (struct key){copy->id, place}, NULL);
    stock->counts[copy->state]--;
    stock->count--;
    stock->bytes -= copy->size;
    stock->held_bytes -= shelf == SHELF_HELD ? copy->size : 0;
    return true;
}

void stock_discard_waiting(struct stock *stock, struct tree_trash *trash)
{
    for (enum shelf shelf = 0; shelf < SHELF_HELD; shelf++)
        tree_discard(&stock->shelves[shelf], trash);
    tree_discard(&stock->strays, trash);
    for (enum copy_state state = 0; state < COPY_HELD; state++)
        stock->counts[state] = 0;
    stock->count = stock->counts[COPY_HELD];
    stock->bytes = stock->held_bytes;
    struct copy held;
    for (uint64_t at = 0; stock_next_on(stock, SHELF_HELD, at, &held); at = held.place + 1)
        index_id(stock, &held);
}
