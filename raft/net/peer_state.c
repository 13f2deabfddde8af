/* What peers tell one another of themselves, and how a node of another cluster is kept out. */
#include "raft/driver.h"

#include <inttypes.h>

static struct peer_state own_state(const struct replica *replica)
{
    struct store_space space = store_space(replica->store);
    bool damaged = store_damage(replica->store) != NULL;
    return (struct peer_state){.cluster_id = damaged ? 0 : store_meta(replica->store)->cluster_id,
                               .free_bytes = space.free_bytes,
                               .empty = bootstrap_is_empty(replica),
                               .damaged = damaged,
                               .short_of_disk = space.short_of_disk,
                               .lost_writes = replica->old_copy.lost_writes,
                               .memory = replica->memory,
                               .rollout = replica->rollout,
                               .term_start_index =
                                   replica->leading_term ? replica->term_start_index : 0};
}

void peer_send_state(struct peer *peer)
{
    bool extended = peer_speaks(peer, VERSION_1_1);
    struct peer_message message = {.type = extended ? MESSAGE_STATE : MESSAGE_STATE_1_0,
                                   .state = own_state(peer->replica)};
    /* A leader of 1.0.0 knows no other reason to refuse sends. */
    message.state.short_of_disk |= !extended && message.state.memory.is_short;
    old_copy_describe(peer, &message.state);
    if (peer->replica->clock.current)
        message.state.time_ms = replica_time_ms(peer->replica);
    message.state.peers_digest = bootstrap_peers_digest(peer->replica);
    message.state.wall_ms = io_wall_ms(peer->replica->io);
    link_send(peer->link, &message);
}

static bool differs(const struct peer_state *a, const struct peer_state *b)
{
    return a->cluster_id != b->cluster_id || a->empty != b->empty || a->damaged != b->damaged ||
           a->short_of_disk != b->short_of_disk || a->lost_writes != b->lost_writes ||
           a->memory.is_short != b->memory.is_short ||
           a->memory.limit_bytes != b->memory.limit_bytes ||
           a->term_start_index != b->term_start_index;
}

void peers_announce_state(struct replica *replica, bool always)
{
    struct peer_state state = own_state(replica);
    /* Progress is told soon, so that peers would notice the rollback of all but its last moments.
     */
    bool advanced =
        replica->announced_index != driver_commit_index(replica) &&
        driver_now_ms(replica) - replica->announced_ms >= replica->tuning.heartbeat_ms / 5;
    always |= differs(&state, &replica->announced);
    if (!always && !advanced)
        return;
    replica->announced_index = driver_commit_index(replica);
    replica->announced_ms = driver_now_ms(replica);
    replica->announced = state;
    EACH_PEER(peer, replica)
    {
        /* The leader knows this node's progress from its acknowledgements. */
        if (always || peer->identity != replica->leader_identity)
            peer_send_state(peer);
    }
}

/* ---- Other clusters ---- */

static bool is_outnumbered(const struct replica *replica, uint64_t cluster_id)
{
    size_t others = 0;
    for (size_t i = 0; i < replica->membership.configured_count; i++) {
        bool found = false;
        EACH_PEER(peer, replica)
        {
            if (peer->introduced && !peer->state.empty && !peer_in_other_cluster(peer))
                return false;
            found |= identity_id(peer->identity) == replica->membership.configured[i].id &&
                     peer_in_other_cluster(peer) && peer->state.cluster_id == cluster_id;
        }
        others += found;
    }
    return others > replica->membership.configured_count / 2;
}

static void meet_other_cluster(struct peer *peer)
{
    struct replica *replica = peer->replica;
    uint64_t ours = store_meta(replica->store)->cluster_id, theirs = peer->state.cluster_id;
    io_reached(replica->io, "met another cluster");
    if (is_outnumbered(replica, theirs))
        io_fail(replica->io,
                "the data directory belongs to cluster %016" PRIx64 ", but most of --peers to "
                "another cluster, %016" PRIx64 "; give this node its own directory or an empty one",
                ours, theirs);
    else
        log_throttled(&replica->warnings,
                      "ignoring node %u at %s, which belongs to another cluster (%016" PRIx64
                      ", not %016" PRIx64 "); check its --data and --peers",
                      identity_id(peer->identity), peer->link->remote.address, theirs, ours);
}

void peer_receive_state(struct peer *peer, const struct peer_state *state)
{
    struct replica *replica = peer->replica;
    bool first = !peer->introduced;
    if (first || differs(state, &peer->state))
        replica->notify_host = replica->membership.changed = true;
    peer->state = *state;
    peer->state_ms = driver_now_ms(replica);
    peer->introduced = true;
    if (peer_in_other_cluster(peer)) {
        meet_other_cluster(peer);
        return;
    }
    membership_refuse(peer);
    clock_follow_peer(peer);
    if (!replica->repair.active)
        old_copy_check_state(peer);
    if (!first)
        return;
    io_log(replica->io, IO_INFO, "connected to node %u at %s", identity_id(peer->identity),
           peer->link->remote.address);
    store_retry_repairs(replica->store);
    if (replica->leader_identity == 0)
        election_start_fast(replica);
}
