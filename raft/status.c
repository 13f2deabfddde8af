/* What a replica reports about itself and the members. */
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

static bool is_voter(const struct peer *peer)
{
    const struct cluster_member *member =
        configuration_find(&peer->replica->core.configuration, peer->identity);
    return member && member->voter;
}

uint32_t replica_short_of_disk(const struct replica *replica)
{
    if (store_space(replica->store).short_of_disk)
        return replica->id;
    EACH_PEER(peer, replica)
    {
        if (peer->state.short_of_disk && is_voter(peer))
            return identity_id(peer->identity);
    }
    return 0;
}

void replica_set_memory(struct replica *replica, struct replica_memory memory)
{
    replica->memory = memory;
}

uint64_t replica_index_bytes(const struct replica *replica)
{
    return store_index_bytes(replica->store);
}

struct replica_voters_memory replica_voters_memory(const struct replica *replica)
{
    struct replica_voters_memory voters = {replica->memory.is_short ? replica->id : 0, replica->id,
                                           replica->memory.limit_bytes};
    EACH_PEER(peer, replica)
    {
        const struct replica_memory *memory = &peer->state.memory;
        if (memory->limit_bytes == 0 || !is_voter(peer))
            continue;
        if (memory->is_short && voters.short_id == 0)
            voters.short_id = identity_id(peer->identity);
        if (memory->limit_bytes < voters.smallest_limit_bytes) {
            voters.smallest_id = identity_id(peer->identity);
            voters.smallest_limit_bytes = memory->limit_bytes;
        }
    }
    return voters;
}

struct replica_disk replica_disk(const struct replica *replica)
{
    struct store_space space = store_space(replica->store);
    uint64_t free_bytes = space.free_bytes;
    EACH_PEER(peer, replica)
    {
        if (is_voter(peer) && peer->state.free_bytes != 0)
            free_bytes = lesser(free_bytes, peer->state.free_bytes);
    }
    return (struct replica_disk){free_bytes, space.disk_bytes, space.reserve_bytes};
}

uint64_t replica_spare_bytes(const struct replica *replica)
{
    uint64_t free_bytes = replica_disk(replica).least_free_bytes;
    return free_bytes - lesser(free_bytes, replica->tuning.reserve_bytes);
}

static uint32_t lowest_version(const struct replica *replica,
                               const struct configuration *configuration)
{
    uint64_t lowest = replica->links.own.command_version;
    for (size_t i = 0; i < configuration->count; i++) {
        uint64_t identity = configuration->members[i].identity;
        if (!peer_is_alive(replica, identity))
            return 0;
        if (identity != replica->identity)
            lowest = lesser(lowest, peer_find(replica, identity)->link->remote.command_version);
    }
    return (uint32_t)lowest;
}

uint32_t replica_common_version(const struct replica *replica)
{
    if (replica->applied.configuration.count == 0 || replica->membership.to_add.id != 0 ||
        replica->applied.configuration_index != replica->core.raft.configuration_committed_index)
        return 0;
    return (uint32_t)lesser(lowest_version(replica, &replica->applied.configuration),
                            lowest_version(replica, &replica->core.configuration));
}

static const char *role_of(const struct replica *replica)
{
    const struct cluster_member *member =
        configuration_find(&replica->core.configuration, replica->identity);
    if (replica->leading_term != 0)
        return "leader";
    if (replica->repair.active)
        return "repairing";
    if (member && member->voter && !replica->membership.not_member)
        return replica->core.raft.state == RAFT_CANDIDATE ? "candidate" : "follower";
    bool cluster_exists = replica->core.configuration.count > 0 || store_damage(replica->store);
    EACH_PEER(peer, replica)
    {
        cluster_exists |= peer->introduced && !peer->state.empty;
    }
    return cluster_exists ? "joining" : "founding";
}

/* A promotion that is not committed can be lost, so the node is not shown as a voter until then. */
static bool is_committed_voter(const struct replica *replica, const struct cluster_member *member)
{
    const struct cluster_member *applied =
        configuration_find(&replica->applied.configuration, member->identity);
    return member->voter && (!applied || applied->voter);
}

static struct replica_member describe(const struct replica *replica,
                                      const struct cluster_member *member)
{
    struct replica_member shown = {.peer = member->peer,
                                   .voter = is_committed_voter(replica, member)};
    const struct peer *peer = peer_find(replica, member->identity);
    raft_index match;
    shown.lost_writes = old_copy_has_lost_writes(replica, member->identity);
    shown.reachable = peer_is_alive(replica, member->identity);
    if (member->identity == replica->identity) {
        shown.memory = replica->memory;
        shown.rollout = replica->rollout;
        shown.free_bytes = store_space(replica->store).free_bytes;
        shown.disk_full = shown.free_bytes == 0;
        shown.command_version = replica->links.own.command_version;
        return shown;
    }
    if (peer) {
        shown.memory = peer->state.memory;
        shown.rollout = peer->state.rollout;
        shown.free_bytes = peer->state.free_bytes;
        shown.disk_full = shown.free_bytes == 0;
        shown.command_version = peer->link->remote.command_version;
    }
    if (raft_match_index(&replica->core.raft, member->identity, &match) == 0)
        shown.lag = store_last_index(replica->store) - match - thrift_held_count(peer);
    return shown;
}

static struct cluster_member expected_member(const struct replica *replica,
                                             const struct replica_peer *expected)
{
    struct cluster_member member = {.peer = *expected};
    if (expected->id == replica->id)
        member.identity = replica->identity;
    EACH_PEER(peer, replica)
    {
        if (identity_id(peer->identity) == expected->id)
            member.identity = peer->identity;
    }
    return member;
}

static int by_id(const void *a, const void *b)
{
    return (int)((const struct replica_member *)a)->peer.id -
           (int)((const struct replica_member *)b)->peer.id;
}

static void list_members(const struct replica *replica, struct replica_status *status)
{
    const struct configuration *configuration = &replica->core.configuration;
    for (size_t i = 0; i < configuration->count; i++)
        if (&configuration->members[i] ==
            configuration_find_id(configuration, configuration->members[i].peer.id))
            status->members[status->member_count++] = describe(replica, &configuration->members[i]);
    for (size_t i = 0; configuration->count == 0 && i < replica->membership.configured_count; i++) {
        struct cluster_member member = expected_member(replica, &replica->membership.configured[i]);
        status->members[status->member_count++] = describe(replica, &member);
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
        .cluster_version = driver_version(replica),
        .term = core_term(&replica->core),
        .last_index = store_last_index(store),
        .synced_index = store_synced_index(store),
        .commit_index = driver_commit_index(replica),
        .applied_index = replica->applied.index,
        .snapshot_index = store_snapshot(store)->index,
        .elections = replica->election.count,
        .disk_bytes = store_space(store).disk_bytes,
        .free_bytes = store_space(store).free_bytes,
        .installing = driver_installing(replica),
        .caught_up = replica->catch_up_term != 0 && !driver_installing(replica) &&
                     replica->applied.index >= replica->catch_up_index &&
                     store_term(store, replica->applied.index) >= replica->catch_up_term,
        .sync_time = replica->sync_time,
        .commit_time = replica->commit_time,
    };
    list_members(replica, status);
    if (strcmp(status->role, "founding") == 0)
        bootstrap_explain_wait(replica, &status->waiting);
    if (store_awaited_repair(store))
        problem_set(&status->waiting,
                    "node %u is damaged (%s) and waits for a node that has a good copy; start the "
                    "others, or see `qnode --salvage`",
                    replica->id, store_awaited_repair(store));
    if (store_space(store).full)
        problem_set(&status->waiting,
                    "the disk of node %u is full; free some space, and it goes on by itself",
                    replica->id);
}
