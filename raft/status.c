/* What a replica tells of itself. */
#include "raft/driver.h"

#include <stdlib.h>

void histogram_add(struct replica_histogram *histogram, uint64_t duration_us)
{
    size_t bucket = 0;
    while (bucket < REPLICA_LATENCY_BUCKETS - 1 && duration_us > UINT64_C(32) << bucket)
        bucket++;
    histogram->counts[bucket]++;
    histogram->sum_us += duration_us;
}

uint64_t replica_serving_term(const struct replica *replica)
{
    return replica->serving_term;
}

const struct replica_peer *replica_leader(const struct replica *replica)
{
    return replica->leader_identity ? &replica->leader : NULL;
}

uint32_t replica_short_of_disk(const struct replica *replica)
{
    if (store_space(replica->store).short_of_disk)
        return replica->id;
    EACH_PEER(peer, replica)
    {
        if (!peer->standing.short_of_disk)
            continue;
        const struct seat *seat = roster_find(&replica->core.roster, peer->identity);
        if (seat && seat->voter)
            return seat->peer.id;
    }
    return 0;
}

static uint32_t lowest_version(const struct replica *replica, const struct roster *roster)
{
    uint64_t lowest = replica->links.own.command_version;
    for (size_t i = 0; i < roster->count; i++) {
        uint64_t identity = roster->seats[i].identity;
        if (!peer_is_alive(replica, identity))
            return 0;
        if (identity != replica->identity)
            lowest = lesser(lowest, peer_find(replica, identity)->link->remote.command_version);
    }
    return (uint32_t)lowest;
}

uint32_t replica_common_version(const struct replica *replica)
{
    if (replica->applied_roster.count == 0 || replica->goals.newcomer.id != 0 ||
        replica->applied_roster_index != replica->core.raft.configuration_committed_index)
        return 0;
    return (uint32_t)lesser(lowest_version(replica, &replica->applied_roster),
                            lowest_version(replica, &replica->core.roster));
}

static const char *role_of(const struct replica *replica)
{
    const struct seat *seat = roster_find(&replica->core.roster, replica->identity);
    if (replica->leading_term != 0)
        return "leader";
    if (seat && seat->voter && !replica->dismissed)
        return replica->core.raft.state == RAFT_CANDIDATE ? "candidate" : "follower";
    bool cluster_exists = replica->core.roster.count > 0 || store_damage(replica->store);
    EACH_PEER(peer, replica)
    {
        cluster_exists |= peer->introduced && !peer->standing.blank;
    }
    return cluster_exists ? "joining" : "founding";
}

/* A promotion that is not committed can be lost, so it is no sign that the node has healed. */
static bool is_sure_voter(const struct replica *replica, const struct seat *seat)
{
    const struct seat *applied = roster_find(&replica->applied_roster, seat->identity);
    return seat->voter && (!applied || applied->voter);
}

static struct replica_member describe(const struct replica *replica, const struct seat *seat)
{
    struct replica_member member = {.peer = seat->peer, .voter = is_sure_voter(replica, seat)};
    const struct peer *peer = peer_find(replica, seat->identity);
    raft_index match;
    member.reachable = peer_is_alive(replica, seat->identity);
    if (seat->identity == replica->identity) {
        member.free_bytes = store_space(replica->store).free_bytes;
        member.command_version = replica->links.own.command_version;
        return member;
    }
    if (peer) {
        member.free_bytes = peer->standing.free_bytes;
        member.command_version = peer->link->remote.command_version;
    }
    if (raft_match_index(&replica->core.raft, seat->identity, &match) == 0)
        member.lag = store_last_index(replica->store) - match;
    return member;
}

static struct seat expected_seat(const struct replica *replica, const struct replica_peer *expected)
{
    struct seat seat = {.peer = *expected};
    if (expected->id == replica->id)
        seat.identity = replica->identity;
    EACH_PEER(peer, replica)
    {
        if (identity_id(peer->identity) == expected->id)
            seat.identity = peer->identity;
    }
    return seat;
}

static int by_id(const void *a, const void *b)
{
    return (int)((const struct replica_member *)a)->peer.id -
           (int)((const struct replica_member *)b)->peer.id;
}

static void list_members(const struct replica *replica, struct replica_status *status)
{
    const struct roster *roster = &replica->core.roster;
    for (size_t i = 0; i < roster->count; i++)
        if (&roster->seats[i] == roster_find_id(roster, roster->seats[i].peer.id))
            status->members[status->member_count++] = describe(replica, &roster->seats[i]);
    for (size_t i = 0; roster->count == 0 && i < replica->configured_count; i++) {
        struct seat seat = expected_seat(replica, &replica->configured[i]);
        status->members[status->member_count++] = describe(replica, &seat);
    }
    qsort(status->members, status->member_count, sizeof *status->members, by_id);
}

void replica_status(const struct replica *replica, struct replica_status *status)
{
    const struct store *store = replica->store;
    *status = (struct replica_status){
        .id = replica->id,
        .role = role_of(replica),
        .cluster_id = store_damage(store) ? 0 : store_meta(store)->cluster_id,
        .term = core_term(&replica->core),
        .last_index = store_last_index(store),
        .commit_index = driver_commit_index(replica),
        .applied_index = replica->applied_index,
        .snapshot_index = store_snapshot(store)->index,
        .elections = replica->election.count,
        .disk_bytes = store_space(store).disk_bytes,
        .free_bytes = store_space(store).free_bytes,
        .installing = driver_installing(replica),
        .sync_time = replica->sync_time,
        .commit_time = replica->commit_time,
    };
    list_members(replica, status);
    if (strcmp(status->role, "founding") == 0)
        standing_explain_wait(replica, &status->waiting);
}
