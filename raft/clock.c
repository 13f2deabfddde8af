#include "raft/driver.h"

/* Some 140,000 years, which leaves room for any sum. */
#define WALL_MAX_MS (UINT64_C(1) << 52)

uint64_t replica_time_ms(struct replica *replica)
{
    if (replica->clock.time_ms == 0)
        return 0;
    return replica->clock.time_ms + (io_monotonic_ms(replica->io) - replica->clock.read_ms);
}

void clock_observe(struct replica *replica, uint64_t time_ms)
{
    if (time_ms <= replica_time_ms(replica))
        return;
    replica->clock.time_ms = time_ms;
    replica->clock.read_ms = io_monotonic_ms(replica->io);
}

/* What a voter's wall clock has at least reached, or 0 if it has not said so lately. */
static uint64_t wall_of(const struct replica *replica, uint64_t identity)
{
    if (identity == replica->identity)
        return lesser(io_wall_ms(replica->io), WALL_MAX_MS);
    const struct peer *peer = peer_find(replica, identity);
    uint64_t age_ms = peer ? driver_now_ms(replica) - peer->state_ms : UINT64_MAX;
    if (age_ms > replica->tuning.election_ms)
        return 0;
    return lesser(peer->state.wall_ms, WALL_MAX_MS) + age_ms;
}

void clock_follow_leader(struct peer *peer)
{
    struct replica *replica = peer->replica;
    if (peer->state.time_ms == 0 || replica->leading_term != 0 ||
        (replica->leader_identity != 0 && replica->leader_identity != peer->identity))
        return;
    clock_observe(replica, peer->state.time_ms);
}

void clock_follow_majority(struct replica *replica)
{
    const struct configuration *configuration = &replica->core.configuration;
    uint64_t walls[CONFIGURATION_MAX];
    /* A leader of version 1.0.0 does not tell its time, so its followers work it out as it does. */
    const struct peer *leader = peer_find(replica, replica->leader_identity);
    if (replica->leading_term == 0 && (!leader || peer_speaks(leader, VERSION_1_1)))
        return;
    for (size_t i = 0; i < configuration->count; i++)
        walls[i] = wall_of(replica, configuration->members[i].identity);
    clock_observe(replica, greater(configuration_majority_value(configuration, walls), 1));
}
