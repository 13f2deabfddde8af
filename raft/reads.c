#include "raft/driver.h"

uint64_t replica_read_ticket(struct replica *replica)
{
    driver_enter(replica);
    return replica->reads.wanted = replica->reads.round + 1;
}

uint64_t replica_read_confirmed(const struct replica *replica)
{
    return replica->reads.confirmed;
}

static uint64_t majority_round(const struct replica *replica)
{
    const struct configuration *configuration = &replica->core.configuration;
    uint64_t rounds[CONFIGURATION_MAX];
    for (size_t i = 0; i < configuration->count; i++) {
        const struct peer *peer = peer_find(replica, configuration->members[i].identity);
        rounds[i] = peer ? peer->replication.answered_round : 0;
        if (configuration->members[i].identity == replica->identity)
            rounds[i] = replica->reads.round;
    }
    return lesser(configuration_majority_value(configuration, rounds), replica->reads.round);
}

static void confirm_if_applied(struct replica *replica)
{
    struct reads *reads = &replica->reads;
    if (reads->proved > reads->confirmed && replica->applied.index >= reads->proved_index) {
        reads->confirmed = reads->proved;
        replica->notify_host = true;
    }
}

void reads_turn(struct replica *replica)
{
    struct reads *reads = &replica->reads;
    reads->round = reads->wanted;
    if (replica->serving_term == 0 || reads->confirmed == reads->round)
        return;
    confirm_if_applied(replica);
    if (reads->proved > reads->confirmed)
        return;
    reads->proved = majority_round(replica);
    reads->proved_index = driver_commit_index(replica);
    confirm_if_applied(replica);
}
