/* Keeps a node within its limit on memory, by having sends refused in time.
 *
 * The guard goes by what the state may come to need, which is the same on every node and after a
 * restart. The rest of the limit is for buffers, which have bounds of their own. What the process
 * is measured to use is only a second line of defence. */
#include "node/server/internal.h"
#include "wire/base/units.h"

enum {
    FIXED_BYTES = 32 << 20,   /* The program, and the check of one password. */
    BUFFER_BYTES = 768 << 20, /* All buffers at their full sizes. */
    /* A request is held several times over on its way through a node. */
    REQUESTS_PER_LIMIT = 16,
    REQUEST_SLACK_BYTES = 128 << 10,
    WORTH_RELEASING_BYTES = 2 << 20,
};

uint64_t memory_guard_allowance(uint64_t limit_bytes)
{
    uint64_t others = FIXED_BYTES + lesser(limit_bytes / 2, BUFFER_BYTES + limit_bytes / 8);
    return greater(limit_bytes - lesser(others, limit_bytes), limit_bytes / 8);
}

/* Buffers cannot shrink for ever, even if a node is given less than it is meant to have. */
static uint64_t share_of(uint64_t limit_bytes, unsigned parts)
{
    return greater(limit_bytes, SERVER_MEMORY_MIN) / parts;
}

/* A node that is short stays so until there is some room, so that it does not flap. */
static bool is_short(const struct memory_guard *guard)
{
    uint64_t limit = guard->own.limit_bytes;
    limit -= guard->own.is_short ? limit / 32 : 0;
    return guard->need_bytes > memory_guard_allowance(limit) ||
           guard->own.used_bytes > limit - limit / 8;
}

static void announce(const struct server *server)
{
    const struct replica_memory *own = &server->memory_guard.own;
    char text[UNITS_TEXT_SIZE];
    if (!own->is_short) {
        io_log(server->io, IO_INFO, "there is room in memory again");
        return;
    }
    io_log(server->io, IO_WARNING,
           "memory is near its limit of %s, so sends are refused; consume messages or give this "
           "node more",
           units_format_size(own->limit_bytes, text));
    io_reached(server->io, "short of memory");
}

void memory_guard_update(struct server *server)
{
    struct memory_guard *guard = &server->memory_guard;
    guard->need_bytes = fsm_memory_need(server->fsm) + replica_index_bytes(server->replica);
    guard->peak_need_bytes = greater(guard->peak_need_bytes, guard->need_bytes);
    if (guard->own.is_short != is_short(guard)) {
        guard->own.is_short = !guard->own.is_short;
        announce(server);
    }
    replica_set_memory(server->replica, guard->own);
    guard->voters = replica_voters_memory(server->replica);
    if (server->planner != NULL)
        planner_limit_deliveries(server->planner, share_of(guard->voters.smallest_limit_bytes, 4));
    /* A voter that lags does not know yet what it will need. */
    if (guard->voters.short_id == 0 &&
        guard->need_bytes > memory_guard_allowance(guard->voters.smallest_limit_bytes))
        guard->voters.short_id = guard->voters.smallest_id;
    if (server->planner != NULL)
        planner_limit_growth(server->planner, guard->voters.short_id,
                             share_of(guard->voters.smallest_limit_bytes, 8));
}

enum refusal memory_guard_check(const struct server *server, size_t bytes, struct problem *problem)
{
    const struct replica_voters_memory *voters = &server->memory_guard.voters;
    uint64_t most = share_of(voters->smallest_limit_bytes, REQUESTS_PER_LIMIT);
    char text[UNITS_TEXT_SIZE];
    if (bytes > most + REQUEST_SLACK_BYTES) {
        problem_set(problem,
                    "the memory of node %u allows a message or transaction of %s, a sixteenth of "
                    "its limit; send less at once, or give it more",
                    voters->smallest_id, units_format_size(most >> 20 << 20, text));
        return REFUSAL_LIMIT;
    }
    if (voters->short_id == 0)
        return REFUSAL_NONE;
    problem_set(problem,
                "the memory of node %u is nearly full; consume or purge messages, or give it more",
                voters->short_id);
    return REFUSAL_DISK_FULL;
}

static void measure(struct server *server)
{
    struct memory_guard *guard = &server->memory_guard;
    struct io_memory memory = io_measure_memory(server->io);
    guard->own.limit_bytes = guard->configured_limit ? guard->configured_limit : memory.limit_bytes;
    guard->own.used_bytes = memory.used_bytes;
    server->memory.bytes_max = share_of(guard->own.limit_bytes, 4);
}

/* A busy node would soon want the memory back, so it waits until half of its state has gone. */
static bool has_freed_memory(const struct memory_guard *guard)
{
    bool grown = guard->own.used_bytes > guard->released_used_bytes + WORTH_RELEASING_BYTES;
    bool shrunk = guard->peak_need_bytes > guard->need_bytes + WORTH_RELEASING_BYTES;
    return guard->need_bytes == guard->measured_need_bytes
               ? grown || shrunk
               : shrunk && guard->need_bytes < guard->peak_need_bytes / 2;
}

/* Sweeps, snapshots and caches let go of their part later, so a release is repeated at doubling
 * intervals. */
static bool should_release(struct memory_guard *guard)
{
    const struct replica_memory *own = &guard->own;
    guard->reviews_since_freed = has_freed_memory(guard) ? 0 : guard->reviews_since_freed + 1;
    return (guard->reviews_since_freed & (guard->reviews_since_freed - 1)) == 0 ||
           own->used_bytes > own->limit_bytes - own->limit_bytes / 4;
}

static void review(void *context)
{
    struct server *server = context;
    struct memory_guard *guard = &server->memory_guard;
    measure(server);
    if (should_release(guard)) {
        io_release_memory(server->io);
        measure(server);
        guard->peak_need_bytes = guard->need_bytes;
        guard->released_used_bytes = guard->own.used_bytes;
    }
    guard->measured_need_bytes = guard->need_bytes;
    memory_guard_update(server);
    io_timer_set(guard->timer, io_monotonic_ms(server->io) + guard->interval_ms);
}

void memory_guard_start(struct server *server, uint64_t configured_limit,
                        struct replica_tuning *tuning)
{
    struct memory_guard *guard = &server->memory_guard;
    guard->configured_limit = configured_limit;
    guard->interval_ms = (uint32_t)lesser(tuning->election_ms, 1000);
    guard->attempts_bytes = tuning->entry_bytes;
    guard->timer = io_timer_new(server->io, review, server);
    io_timer_set(guard->timer, IO_SOON);
    measure(server);
    tuning->cache_bytes = lesser(tuning->cache_bytes, share_of(guard->own.limit_bytes, 8));
    tuning->backlog_bytes = lesser(tuning->backlog_bytes, share_of(guard->own.limit_bytes, 64));
}
