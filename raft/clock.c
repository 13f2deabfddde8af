#include "raft/driver.h"

#include <inttypes.h>
#include <stdlib.h>

/* Some 140,000 years, which leaves room for any sum. */
#define WALL_MAX_MS (INT64_C(1) << 52)
/* A longer outage is more likely a wrong clock, and counting it would end every wait early. */
#define OUTAGE_MAX_MS (INT64_C(90) * 24 * 3600 * 1000)

enum {
    /* Cluster time makes up a lag this small by itself: each change of leader loses a little. */
    LAG_MAX_MS = 500,
    /* The lag is made up in steps, since a single one could use up a short lease. With three ticks
     * in an election timeout, time then runs a tenth faster. */
    CATCH_UP_STEPS_PER_TIMEOUT = 30,
    /* A peer's report of a time can be this old without meaning that its clock is behind. */
    REPORT_DELAY_MS = 2000,
    OWN_ERROR_MAX_MS = 60000,
};

uint64_t replica_time_ms(struct replica *replica)
{
    if (replica->clock.time_ms == 0)
        return 0;
    return replica->clock.time_ms + (io_monotonic_ms(replica->io) - replica->clock.read_ms);
}

uint64_t replica_wall_ms(struct replica *replica)
{
    int64_t wall_ms = (int64_t)replica_time_ms(replica) + replica_wall_offset_ms(replica);
    return replica->clock.current && replica->clock.replayed && wall_ms > 0 ? (uint64_t)wall_ms : 0;
}

int64_t replica_wall_offset_ms(const struct replica *replica)
{
    return replica->serving_term ? replica->clock.wanted_offset_ms : replica->clock.offset_ms;
}

void replica_set_wall_offset(struct replica *replica, int64_t offset_ms)
{
    replica->clock.offset_ms = offset_ms;
}

static void set_time(struct replica *replica, uint64_t time_ms)
{
    replica->clock.time_ms = time_ms;
    replica->clock.read_ms = io_monotonic_ms(replica->io);
}

void clock_observe(struct replica *replica, uint64_t time_ms)
{
    if (time_ms > replica_time_ms(replica))
        set_time(replica, time_ms);
}

/* A report may be old, so a small lead over the leader must last an election timeout. */
static bool is_ahead_of_leader(struct replica *replica, uint64_t reported_ms)
{
    struct cluster_clock *clock = &replica->clock;
    uint64_t time_ms = replica_time_ms(replica), now_ms = driver_now_ms(replica);
    if (reported_ms + LAG_MAX_MS >= time_ms) {
        clock->ahead_since_ms = 0;
        return false;
    }
    if (clock->ahead_since_ms == 0)
        clock->ahead_since_ms = now_ms;
    return reported_ms + REPORT_DELAY_MS < time_ms ||
           now_ms - clock->ahead_since_ms >= replica->tuning.election_ms;
}

void clock_follow_peer(struct peer *peer)
{
    struct replica *replica = peer->replica;
    uint64_t time_ms = peer->state.time_ms;
    bool from_leader = peer->identity == replica->leader_identity;
    if (time_ms == 0 || !peer_shares_cluster(peer) || (replica->clock.current && !from_leader))
        return;
    replica->clock.current = true;
    /* A follower that stayed ahead of its leader would end waits early when it came to lead. */
    if (from_leader && is_ahead_of_leader(replica, time_ms))
        set_time(replica, greater(time_ms, replica->applied.time_ms));
    clock_observe(replica, time_ms);
}

/* ---- The wall clocks of a majority ---- */

/* What a member's wall clock has at least reached, or 0 if it has not said so lately. */
static uint64_t wall_of(const struct replica *replica, uint64_t identity)
{
    if (identity == replica->identity)
        return greater(lesser(io_wall_ms(replica->io), WALL_MAX_MS), 1);
    const struct peer *peer = peer_find(replica, identity);
    uint64_t age_ms = peer ? driver_now_ms(replica) - peer->state_ms : UINT64_MAX;
    if (age_ms > replica->tuning.election_ms)
        return 0;
    return lesser(peer->state.wall_ms, WALL_MAX_MS) + age_ms;
}

/* A majority's clocks have reached `low_ms`, and a majority's have not passed `high_ms`. The two
 * differ while a voter is silent, so that one wrong clock of two moves time in neither direction.
 */
struct wall_bounds {
    int64_t low_ms, high_ms;
};

/* False unless a majority has told its time. */
static bool find_bounds(const struct replica *replica, struct wall_bounds *bounds)
{
    const struct configuration *configuration = &replica->core.configuration;
    uint64_t walls[CONFIGURATION_MAX], reversed[CONFIGURATION_MAX];
    for (size_t i = 0; i < configuration->count; i++) {
        walls[i] = wall_of(replica, configuration->members[i].identity);
        reversed[i] = walls[i] ? INT64_MAX - walls[i] : 0;
    }
    bounds->low_ms = (int64_t)configuration_majority_value(configuration, walls);
    bounds->high_ms = INT64_MAX - (int64_t)configuration_majority_value(configuration, reversed);
    return bounds->low_ms != 0;
}

/* The clocks may have been put right while the cluster was down, which voids the offset. So the
 * outage is measured both with and without it, and the shorter counts: a wait may end late, but
 * must not end early. */
static void count_outage(struct replica *replica, int64_t wall_ms)
{
    uint64_t time_ms = replica_time_ms(replica);
    int64_t plain_ms = wall_ms - (int64_t)time_ms, outage_ms = plain_ms - replica->clock.offset_ms;
    if (plain_ms >= 0 && (plain_ms < outage_ms || outage_ms < 0))
        outage_ms = plain_ms;
    if (outage_ms > OUTAGE_MAX_MS) {
        io_reached(replica->io, "outage too long to be believed");
        io_log(replica->io, IO_WARNING,
               "by the nodes' clocks the cluster was down for %" PRId64 " days; in case they are "
               "wrong, delays, leases and expiry go on from where they stopped",
               outage_ms / 86400000);
    } else if (outage_ms > 0) {
        clock_observe(replica, time_ms + (uint64_t)outage_ms);
    }
}

/* A disagreement must last an election timeout, since a stall makes peers' reports look old. */
static void follow_bounds(struct replica *replica, struct wall_bounds bounds, bool at_once)
{
    struct cluster_clock *clock = &replica->clock;
    int64_t shown_ms = (int64_t)replica_time_ms(replica) + clock->wanted_offset_ms;
    int64_t lag_ms = bounds.low_ms - shown_ms, lead_ms = shown_ms - bounds.high_ms;
    if (lag_ms <= LAG_MAX_MS && lead_ms <= REPORT_DELAY_MS) {
        clock->agreed_ms = driver_now_ms(replica);
        uint64_t step_ms = greater(replica->tuning.election_ms / CATCH_UP_STEPS_PER_TIMEOUT, 1);
        if (lag_ms > 0)
            clock_observe(replica, replica_time_ms(replica) + lesser((uint64_t)lag_ms, step_ms));
        return;
    }
    if (!at_once && driver_now_ms(replica) - clock->agreed_ms < replica->tuning.election_ms)
        return;
    int64_t jump_ms = lag_ms > 0 ? lag_ms : -lead_ms;
    clock->wanted_offset_ms += jump_ms;
    clock->agreed_ms = driver_now_ms(replica);
    replica->notify_host = true;
    io_reached(replica->io, "wall clocks jumped");
    io_log(replica->io, IO_WARNING,
           "the clocks of most nodes have jumped by %+.1f s; new timestamps follow them, and "
           "delays, leases and expiry keep their length",
           (double)jump_ms / 1000);
}

static void follow_majority(struct replica *replica)
{
    struct wall_bounds bounds;
    bool restarted = !replica->clock.current;
    clock_observe(replica, 1);
    if (!find_bounds(replica, &bounds))
        return;
    replica->clock.current = true;
    if (driver_version(replica) < VERSION_1_1) {
        clock_observe(replica, (uint64_t)bounds.low_ms);
        return;
    }
    if (restarted)
        count_outage(replica, bounds.low_ms);
    follow_bounds(replica, bounds, restarted);
}

bool clock_can_serve(const struct replica *replica)
{
    struct wall_bounds bounds;
    return replica->clock.current || find_bounds(replica, &bounds);
}

void clock_start_serving(struct replica *replica)
{
    replica->clock.replayed = true;
    replica->clock.wanted_offset_ms = replica->clock.offset_ms;
    replica->clock.agreed_ms = driver_now_ms(replica);
    follow_majority(replica);
}

/* A minority's wrong clock does no harm, but the operator should hear of it before a second one
 * goes wrong. */
static void report_own_clock(struct replica *replica)
{
    struct cluster_clock *clock = &replica->clock;
    int64_t error_ms =
        (int64_t)wall_of(replica, replica->identity) - (int64_t)replica_wall_ms(replica);
    if (replica_wall_ms(replica) == 0 || replica->core.configuration.count == 1 ||
        clock->own_wrong == (llabs(error_ms) > OWN_ERROR_MAX_MS))
        return;
    clock->own_wrong = !clock->own_wrong;
    if (clock->own_wrong)
        io_log(replica->io, IO_WARNING,
               "this node's clock is %+" PRId64 " s from the cluster's; check its time service",
               error_ms / 1000);
    else
        io_log(replica->io, IO_INFO, "this node's clock agrees with the cluster's again");
}

void clock_tick(struct replica *replica)
{
    /* A leader of version 1.0 does not tell its time, so its followers work it out as it does. */
    const struct peer *leader = peer_find(replica, replica->leader_identity);
    if (replica->serving_term != 0 ||
        (leader && !peer_speaks(leader, VERSION_1_1) && driver_version(replica) < VERSION_1_1))
        follow_majority(replica);
    replica->clock.replayed |=
        leader && replica->applied.index >= driver_commit_index(replica) &&
        store_term(replica->store, replica->applied.index) == core_term(&replica->core);
    report_own_clock(replica);
}
