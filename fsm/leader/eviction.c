#include "fsm/leader/eviction.h"

enum {
    ROUND_MS = 1000,   /* In a shortage, each round evicts twice as much as the last. */
    FIRST_SHARE = 16,  /* The first takes at most this part of all that is retained. */
    RELEASE_MS = 3000, /* How long the nodes get to free the disk, once all has been evicted. */
    RETRY_MS = 100,    /* Sends that wait are tried again only after an entry. */
};

/* How many bytes of messages to evict for the disk that has been used up since the last call. */
static uint64_t bytes_for_fall(struct planner *planner, const struct log_room *room)
{
    uint64_t threshold = lesser(2 * room->reserve_bytes, (room->free_bytes + room->used_bytes) / 2);
    uint64_t before = lesser(planner->eviction.free_bytes, threshold);
    uint64_t compression = greater(fsm_live_bytes(planner->fsm) / greater(room->used_bytes, 1), 1);
    planner->eviction.free_bytes = room->free_bytes;
    return 2 * (before - lesser(before, room->free_bytes)) * compression;
}

static uint64_t bytes_for_shortage(struct planner *planner, const struct log_room *room,
                                   uint64_t retained_bytes, uint64_t now_ms)
{
    struct eviction_plan *plan = &planner->eviction;
    struct problem problem;
    if (planner->log.check_room(planner->log.context, 0, &problem) == REFUSAL_NONE) {
        plan->has_evicted = plan->has_evicted && plan->round_bytes == 0;
        plan->round_bytes = plan->round_ms = plan->holds_until_ms = 0;
        return 0;
    }
    if (now_ms < plan->round_ms)
        return 0;
    if (plan->round_bytes == 0) {
        plan->round_bytes = 1 + lesser(room->reserve_bytes / 2, retained_bytes / FIRST_SHARE);
        plan->holds_until_ms = NEVER;
    } else {
        plan->round_bytes = lesser(plan->round_bytes, NEVER / 8) * 2;
    }
    plan->round_ms = now_ms + ROUND_MS;
    if (plan->round_bytes >= retained_bytes)
        plan->holds_until_ms = lesser(plan->holds_until_ms, now_ms + RELEASE_MS);
    return plan->holds_until_ms == NEVER ? plan->round_bytes : retained_bytes;
}

static bool log_eviction(struct planner *planner)
{
    planner->bytes.size = 0;
    put_varint(&planner->bytes, planner->eviction.bytes_max);
    put_varint(&planner->bytes, planner->eviction.memory_max);
    return planner_log(planner, COMMAND_EVICT, buffer_slice(&planner->bytes));
}

/* Lowers what the next eviction leaves of `present`, by `amount`. */
static void lower(uint64_t *most, uint64_t present, uint64_t amount)
{
    uint64_t from = lesser(*most, present);
    if (amount > 0)
        *most = from - lesser(from, amount);
}

uint64_t eviction_step(struct planner *planner)
{
    const struct fsm *fsm = planner->fsm;
    const struct retained_totals *totals = &fsm->derived.retained;
    struct eviction_plan *plan = &planner->eviction;
    if (totals->count == 0 && !plan->has_evicted) {
        *plan = (struct eviction_plan){0};
        return NEVER;
    }
    if (plan->evictions > fsm->local.evictions)
        return NEVER;
    if (!plan->unlogged && (plan->evictions == 0 || !fsm->local.eviction_unfinished))
        plan->bytes_max = plan->memory_max = NEVER;
    uint64_t now_ms = planner->log.time_ms(planner->log.context);
    uint64_t bytes = retained_disk_bytes(totals->count, totals->bytes);
    struct log_room room = planner->log.room(planner->log.context);
    bool held = plan->holds;
    lower(&plan->bytes_max, bytes,
          bytes_for_fall(planner, &room) + bytes_for_shortage(planner, &room, bytes, now_ms));
    lower(&plan->memory_max, totals->memory, plan->unlogged ? 0 : room.memory_excess);
    plan->holds = now_ms < plan->holds_until_ms;
    bool evicts = plan->bytes_max < bytes || plan->memory_max < totals->memory;
    plan->has_evicted |= evicts;
    plan->unlogged |= evicts || held != plan->holds || (held && now_ms >= plan->retry_ms);
    if (plan->unlogged && log_eviction(planner)) {
        plan->unlogged = false;
        plan->evictions = fsm->local.evictions + 1;
        plan->retry_ms = now_ms + RETRY_MS;
    }
    return plan->holds || (plan->round_bytes > 0 && totals->count > 0) ? now_ms + RETRY_MS : NEVER;
}

bool eviction_holds_sends(struct planner *planner)
{
    const struct eviction_plan *plan = &planner->eviction;
    eviction_step(planner);
    /* A shortage that begins while an eviction is in flight has not been looked at yet. */
    return plan->holds ||
           (plan->round_bytes == 0 && plan->evictions > planner->fsm->local.evictions);
}
