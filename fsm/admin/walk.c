#include "fsm/admin/walk.h"

#include "fsm/command.h"

enum { AHEAD_COPIES = 2048, AHEAD_ENTRIES = 64, AHEAD_BYTES = 4 << 20 };

static bool find_in_rank(const struct walk *walk, unsigned rank, uint64_t place, struct copy *copy)
{
    return stock_next(walk->stock, place, copy) && place_rank(copy->place) == rank &&
           place_arrival(copy->place) <= walk->last_arrival;
}

static bool find_from(const struct walk *walk, uint64_t place, struct copy *copy)
{
    while (walk->order == WALK_ONE_ID ? stock_next_with_id(walk->stock, walk->id, place, copy)
                                      : stock_next(walk->stock, place, copy)) {
        if (place_arrival(copy->place) <= walk->last_arrival)
            return true;
        place = place_of(place_rank(copy->place) + 1, 0);
    }
    return false;
}

static void move_head(struct walk *walk, unsigned head, uint64_t place)
{
    struct copy *copy = &walk->heads[head];
    bool found = walk->order == WALK_BY_ARRIVAL ? find_in_rank(walk, head, place, copy)
                                                : find_from(walk, place, copy);
    walk->live_heads = (walk->live_heads & ~(1U << head)) | (uint32_t)found << head;
}

static void choose_head(struct walk *walk)
{
    uint64_t least = NEVER;
    for (unsigned head = 0; walk->live_heads >> head; head++) {
        if (walk->live_heads >> head & 1 && place_arrival(walk->heads[head].place) < least) {
            least = place_arrival(walk->heads[head].place);
            walk->current = head;
        }
    }
}

void walk_start(struct walk *walk, uint64_t position)
{
    walk->live_heads = 0;
    if (walk->order != WALK_BY_ARRIVAL)
        move_head(walk, 0, position);
    else
        for (unsigned rank = 0; rank < PLACE_RANKS; rank++)
            move_head(walk, rank, place_of(rank, place_arrival(position)));
    choose_head(walk);
}

const struct copy *walk_copy(const struct walk *walk)
{
    return walk->live_heads ? &walk->heads[walk->current] : NULL;
}

uint64_t walk_position(const struct walk *walk)
{
    return walk->heads[walk->current].place;
}

void walk_advance(struct walk *walk)
{
    move_head(walk, walk->current, walk_position(walk) + 1);
    choose_head(walk);
}

bool walk_fetch(struct planner *planner, const struct copy *copy, struct send *send)
{
    struct slice record;
    return planner->host.record(planner->context, copy->ref, &record) == RECORD_READY &&
           record_message(record, send);
}

void walk_read_ahead(struct planner *planner, const struct walk *walk)
{
    struct walk ahead = *walk;
    uint64_t last_index = 0, entries = 0, bytes = 0;
    for (size_t count = 0; count < AHEAD_COPIES && entries < AHEAD_ENTRIES && bytes < AHEAD_BYTES;
         count++) {
        const struct copy *copy = walk_copy(&ahead);
        if (copy == NULL)
            return;
        if (record_index(copy->ref) != last_index) {
            planner->host.read_ahead(planner->context, copy->ref);
            last_index = record_index(copy->ref);
            entries++;
        }
        bytes += copy->size;
        walk_advance(&ahead);
    }
}
