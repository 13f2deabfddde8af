#include "fsm/admin/walk.h"

#include "fsm/command.h"
#include "fsm/state.h"

enum { AHEAD_COPIES = 2048, AHEAD_ENTRIES = 64, AHEAD_BYTES = 4 << 20 };

static bool find_in_class(const struct walk *walk, unsigned priority_class, uint64_t sort_key,
                          struct copy *copy)
{
    return message_index_next(walk->messages, sort_key, copy) &&
           sort_key_class(copy->sort_key) == priority_class &&
           sort_key_arrival(copy->sort_key) <= walk->last_arrival;
}

static bool find_from(const struct walk *walk, uint64_t sort_key, struct copy *copy)
{
    while (walk->order == WALK_ONE_ID
               ? message_index_next_with_id(walk->messages, walk->id, sort_key, copy)
               : message_index_next(walk->messages, sort_key, copy)) {
        if (sort_key_arrival(copy->sort_key) <= walk->last_arrival)
            return true;
        sort_key = sort_key_of(sort_key_class(copy->sort_key) + 1, 0);
    }
    return false;
}

static void move_head(struct walk *walk, unsigned head, uint64_t sort_key)
{
    struct copy *copy = &walk->heads[head];
    bool found = walk->order == WALK_BY_ARRIVAL ? find_in_class(walk, head, sort_key, copy)
                                                : find_from(walk, sort_key, copy);
    walk->live_heads = (walk->live_heads & ~(1U << head)) | (uint32_t)found << head;
}

static void choose_head(struct walk *walk)
{
    uint64_t least = NEVER;
    for (unsigned head = 0; walk->live_heads >> head; head++) {
        if (walk->live_heads >> head & 1 && sort_key_arrival(walk->heads[head].sort_key) < least) {
            least = sort_key_arrival(walk->heads[head].sort_key);
            walk->current = head;
        }
    }
}

static void take_row(struct walk *walk)
{
    walk->live_heads = !walk->rows.ended && walk->rows.row.number <= walk->last_arrival;
    walk->current = 0;
    walk->turn = !walk->turn;
    walk->heads[0] = retained_unpack(&walk->rows.row, &walk->histories[walk->turn]);
}

void walk_start(struct walk *walk, uint64_t position)
{
    if (walk->retained != NULL) {
        walk->rows = retained_seek(walk->retained, sort_key_arrival(position));
        take_row(walk);
        return;
    }
    walk->live_heads = 0;
    if (walk->order != WALK_BY_ARRIVAL)
        move_head(walk, 0, position);
    else
        for (unsigned priority_class = 0; priority_class < PRIORITY_CLASSES; priority_class++)
            move_head(walk, priority_class,
                      sort_key_of(priority_class, sort_key_arrival(position)));
    choose_head(walk);
}

const struct copy *walk_copy(const struct walk *walk)
{
    return walk->live_heads ? &walk->heads[walk->current] : NULL;
}

uint64_t walk_position(const struct walk *walk)
{
    return walk->heads[walk->current].sort_key;
}

void walk_advance(struct walk *walk)
{
    if (walk->retained != NULL) {
        if (walk->order == WALK_ONE_ID)
            retained_advance_towards(&walk->rows, walk->id);
        else
            retained_advance(&walk->rows);
        take_row(walk);
        return;
    }
    move_head(walk, walk->current, walk_position(walk) + 1);
    choose_head(walk);
}

enum walk_fetched walk_fetch(const struct log_host *log, const struct copy *copy, struct send *send)
{
    static const uint8_t empty_message[] = {MESSAGE_VERSION, 0};
    struct slice record;
    enum record_state state = log->record(log->context, copy->ref, &record);
    if (!record_is_unreadable(state))
        return state == RECORD_READY && record_message(record, send) ? FETCHED : FETCH_PENDING;
    *send = (struct send){.encoded = {empty_message, sizeof empty_message}};
    message_decode(send->encoded, &send->message);
    return FETCH_DAMAGED;
}

void walk_read_ahead(const struct log_host *log, const struct walk *walk)
{
    struct walk ahead = *walk;
    uint64_t last_index = 0, entries = 0, bytes = 0;
    for (size_t count = 0; count < AHEAD_COPIES && entries < AHEAD_ENTRIES && bytes < AHEAD_BYTES;
         count++) {
        const struct copy *copy = walk_copy(&ahead);
        if (copy == NULL || (walk->order == WALK_ONE_ID && copy->id != walk->id))
            return;
        if (record_index(copy->ref) != last_index) {
            log->read_ahead(log->context, copy->ref);
            last_index = record_index(copy->ref);
            entries++;
        }
        bytes += copy->size;
        walk_advance(&ahead);
    }
}
