/* The lowest of the configured ids founds the cluster, once every one of them has shown itself
 * blank. The first entry lists their identities, and its hash is the cluster id. The others take
 * that id from the first message that treats them as members, as any later newcomer does. */
#include "raft/driver.h"

#include <inttypes.h>
#include <stdio.h>
#include <xxhash.h>

bool standing_is_blank(const struct replica *replica)
{
    return store_last_index(replica->store) == 0;
}

static uint64_t peers_digest(const struct replica *replica)
{
    uint8_t ids[REPLICA_MEMBERS_MAX * sizeof(uint32_t)] = {0};
    for (size_t i = 0; i < replica->configured_count; i++)
        store_u32(ids + i * sizeof(uint32_t), replica->configured[i].id);
    return XXH3_64bits(ids, sizeof ids);
}

static struct standing own_standing(const struct replica *replica)
{
    struct store_space space = store_space(replica->store);
    bool damaged = store_damage(replica->store) != NULL;
    return (struct standing){.cluster_id = damaged ? 0 : store_meta(replica->store)->cluster_id,
                             .free_bytes = space.free_bytes,
                             .blank = standing_is_blank(replica),
                             .damaged = damaged,
                             .short_of_disk = space.short_of_disk};
}

void standing_send(struct peer *peer)
{
    bool extended = peer_speaks(peer, VERSION_1_1);
    struct message message = {.type = extended ? MESSAGE_STANDING : MESSAGE_STANDING_1_0,
                              .standing = own_standing(peer->replica)};
    if (peer->replica->leading_term != 0)
        message.standing.time_ms = replica_time_ms(peer->replica);
    message.standing.peers_digest = peers_digest(peer->replica);
    message.standing.wall_ms = io_wall_ms(peer->replica->io);
    link_send(peer->link, &message);
}

static bool differs(const struct standing *a, const struct standing *b)
{
    return a->cluster_id != b->cluster_id || a->blank != b->blank || a->damaged != b->damaged ||
           a->short_of_disk != b->short_of_disk;
}

void standing_announce(struct replica *replica, bool always)
{
    struct standing standing = own_standing(replica);
    if (!always && !differs(&standing, &replica->told))
        return;
    replica->told = standing;
    EACH_PEER(peer, replica)
    {
        standing_send(peer);
    }
}

/* ---- Other clusters ---- */

static bool is_outnumbered(const struct replica *replica, uint64_t cluster_id)
{
    size_t foreign = 0;
    for (size_t i = 0; i < replica->configured_count; i++) {
        bool found = false;
        EACH_PEER(peer, replica)
        {
            if (peer->introduced && !peer->standing.blank && !peer_is_foreign(peer))
                return false;
            found |= identity_id(peer->identity) == replica->configured[i].id &&
                     peer_is_foreign(peer) && peer->standing.cluster_id == cluster_id;
        }
        foreign += found;
    }
    return foreign > replica->configured_count / 2;
}

static void meet_foreigner(struct peer *peer)
{
    struct replica *replica = peer->replica;
    uint64_t ours = store_meta(replica->store)->cluster_id, theirs = peer->standing.cluster_id;
    io_reached(replica->io, "met another cluster");
    if (is_outnumbered(replica, theirs))
        io_fail(replica->io,
                "the data directory belongs to cluster %016" PRIx64 ", but most of --peers to "
                "another cluster, %016" PRIx64 "; give this node its own directory or an empty one",
                ours, theirs);
    else
        notice(&replica->notices,
               "ignoring node %u at %s, which belongs to another cluster (%016" PRIx64
               ", not %016" PRIx64 "); check its --data and --peers",
               identity_id(peer->identity), peer->link->remote.address, theirs, ours);
}

void standing_received(struct peer *peer, const struct standing *standing)
{
    struct replica *replica = peer->replica;
    bool first = !peer->introduced;
    if (first || differs(standing, &peer->standing))
        replica->news = replica->review = true;
    peer->standing = *standing;
    peer->standing_ms = driver_now_ms(replica);
    peer->introduced = true;
    if (peer_is_foreign(peer)) {
        meet_foreigner(peer);
        return;
    }
    members_dismiss(peer);
    clock_follow_leader(peer);
    if (!first)
        return;
    io_log(replica->io, IO_INFO, "connected to node %u at %s", identity_id(peer->identity),
           peer->link->remote.address);
    clock_follow_majority(replica);
    if (replica->leader_identity == 0)
        election_hurry(replica);
}

/* ---- Founding and joining ---- */

/* The identity of the one node that answers to this id. 0 if there is none, or with a problem if
 * it is unfit. */
static uint64_t founder_identity(const struct replica *replica, uint32_t id,
                                 struct problem *problem)
{
    const struct peer *found = NULL;
    size_t count = 0;
    if (id == replica->id)
        return replica->identity;
    EACH_PEER(peer, replica)
    {
        if (identity_id(peer->identity) == id && peer->introduced && count++ == 0)
            found = peer;
    }
    if (count > 1)
        problem_set(problem, "several nodes have the id %u; give each its own --id", id);
    else if (found && found->standing.damaged)
        problem_set(problem, "node %u has a damaged data directory; give it an empty one", id);
    else if (found && found->standing.peers_digest != peers_digest(replica))
        problem_set(problem, "node %u lists other ids in --peers; give all the same list", id);
    else if (found)
        return found->identity;
    return 0;
}

void standing_explain_wait(const struct replica *replica, struct problem *problem)
{
    char absent[REPLICA_MEMBERS_MAX * sizeof ", node 65535"];
    size_t size = 0;
    struct problem unfit = {0};
    for (size_t i = 0; i < replica->configured_count; i++) {
        uint32_t id = replica->configured[i].id;
        if (founder_identity(replica, id, &unfit) == 0)
            size += (size_t)snprintf(absent + size, sizeof absent - size, "%snode %u",
                                     size ? ", " : "", id);
    }
    if (unfit.text[0])
        problem_set(problem, "cannot found a cluster: %s", unfit.text);
    else if (size > 0)
        problem_set(problem,
                    "a new cluster is founded only once every node of --peers has started; "
                    "waiting for %s",
                    absent);
}

static bool gather_founders(struct replica *replica, struct roster *roster)
{
    struct problem unfit = {0};
    roster->count = 0;
    EACH_PEER(peer, replica)
    {
        if (peer->introduced && !peer->standing.blank)
            return false;
    }
    for (size_t i = 0; i < replica->configured_count; i++) {
        uint64_t identity = founder_identity(replica, replica->configured[i].id, &unfit);
        if (identity != 0)
            roster_add(roster, identity, replica->configured[i].address, true);
    }
    if (unfit.text[0])
        notice(&replica->notices, "cannot found a cluster: %s", unfit.text);
    return roster->count == replica->configured_count;
}

void standing_found(struct replica *replica)
{
    struct roster roster;
    if (!standing_is_blank(replica) || store_damage(replica->store) ||
        !gather_founders(replica, &roster) || replica->configured[0].id != replica->id)
        return;
    struct buffer encoded = {0};
    roster_encode(&roster, &encoded);
    struct store_meta meta = *store_meta(replica->store);
    meta.cluster_id = greater(XXH3_64bits(encoded.data, encoded.size), 1);
    meta.term = greater(meta.term, 1);
    intake_stop(replica);
    store_save_meta(replica->store, &meta);

    struct entry *first = entry_change(1, 1, 0, buffer_slice(&encoded));
    store_append(replica->store, first);
    entry_release(first);
    buffer_release(&encoded);
    replica->founding = true;
    io_log(replica->io, IO_INFO, "founding cluster %016" PRIx64, meta.cluster_id);
}

void standing_adopt(struct peer *peer, const struct raft_message *raft)
{
    struct replica *replica = peer->replica;
    struct store *store = replica->store;
    bool from_leader = raft->type == RAFT_APPEND_ENTRIES;
    if (!standing_is_blank(replica) || peer->standing.blank ||
        (!from_leader && raft->type != RAFT_REQUEST_VOTE))
        return;
    if (store_damage(store) && from_leader) {
        io_log(replica->io, IO_WARNING, "setting the damaged files aside, in the data directory");
        io_reached(replica->io, "damaged directory set aside");
        store_set_aside(store);
    }
    struct store_meta meta = *store_meta(store);
    if (store_damage(store) || meta.cluster_id == peer->standing.cluster_id)
        return;
    meta.node_id = replica->id;
    meta.incarnation = replica->identity >> IDENTITY_ID_BITS;
    meta.cluster_id = peer->standing.cluster_id;
    intake_stop(replica);
    store_save_meta(store, &meta);
    io_log(replica->io, IO_INFO, "joining cluster %016" PRIx64, meta.cluster_id);
    standing_announce(replica, true);
}
