/* Bootstrap, which users see as the role "founding". The node with the lowest configured id creates
 * the cluster once every configured node has reported an empty log. The first entry lists their
 * identities, and its hash is the cluster id. The other nodes take that id from the first message
 * that treats them as members, as any node that is added later does. */
#include "raft/driver.h"

#include <inttypes.h>
#include <stdio.h>
#include <xxhash.h>

bool bootstrap_is_empty(const struct replica *replica)
{
    return store_last_index(replica->store) == 0;
}

uint64_t bootstrap_peers_digest(const struct replica *replica)
{
    uint8_t ids[REPLICA_MEMBERS_MAX * sizeof(uint32_t)] = {0};
    for (size_t i = 0; i < replica->membership.configured_count; i++)
        store_u32(ids + i * sizeof(uint32_t), replica->membership.configured[i].id);
    return XXH3_64bits(ids, sizeof ids);
}

/* The identity of the connected node with this id. 0 if there is none, and 0 with a problem if the
 * node cannot take part. */
static uint64_t initial_member(const struct replica *replica, uint32_t id, struct problem *problem)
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
    else if (found && found->state.damaged)
        problem_set(problem, "node %u has a damaged data directory; give it an empty one", id);
    else if (found && found->state.peers_digest != bootstrap_peers_digest(replica))
        problem_set(problem, "node %u lists other ids in --peers; give all the same list", id);
    else if (found)
        return found->identity;
    return 0;
}

void bootstrap_explain_wait(const struct replica *replica, struct problem *problem)
{
    char absent[REPLICA_MEMBERS_MAX * sizeof ", node 65535"];
    size_t size = 0;
    struct problem unfit = {0};
    for (size_t i = 0; i < replica->membership.configured_count; i++) {
        uint32_t id = replica->membership.configured[i].id;
        if (initial_member(replica, id, &unfit) == 0)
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

static bool gather_initial_members(struct replica *replica, struct configuration *configuration)
{
    struct problem unfit = {0};
    configuration->count = 0;
    EACH_PEER(peer, replica)
    {
        if (peer->introduced && !peer->state.empty)
            return false;
    }
    for (size_t i = 0; i < replica->membership.configured_count; i++) {
        uint64_t identity = initial_member(replica, replica->membership.configured[i].id, &unfit);
        if (identity != 0)
            configuration_add(configuration, identity, replica->membership.configured[i].address,
                              true);
    }
    if (unfit.text[0])
        log_throttled(&replica->warnings, "cannot found a cluster: %s", unfit.text);
    return configuration->count == replica->membership.configured_count;
}

void bootstrap_turn(struct replica *replica)
{
    struct configuration configuration;
    if (!bootstrap_is_empty(replica) || store_damage(replica->store) ||
        !gather_initial_members(replica, &configuration) ||
        replica->membership.configured[0].id != replica->id)
        return;
    struct buffer encoded = {0};
    configuration_encode(&configuration, &encoded);
    struct store_meta meta = *store_meta(replica->store);
    meta.cluster_id = greater(XXH3_64bits(encoded.data, encoded.size), 1);
    meta.term = greater(meta.term, 1);
    snapshot_receive_stop(replica);
    store_save_meta(replica->store, &meta);

    struct entry *first = entry_change(1, 1, 0, buffer_slice(&encoded));
    store_append(replica->store, first);
    entry_release(first);
    buffer_release(&encoded);
    replica->membership.bootstrapping = true;
    io_log(replica->io, IO_INFO, "founding cluster %016" PRIx64, meta.cluster_id);
}

void bootstrap_join(struct peer *peer, const struct raft_message *raft)
{
    struct replica *replica = peer->replica;
    struct store *store = replica->store;
    bool from_leader = raft->type == RAFT_APPEND_ENTRIES;
    if (!bootstrap_is_empty(replica) || peer->state.empty ||
        (!from_leader && raft->type != RAFT_REQUEST_VOTE))
        return;
    if (store_damage(store) && from_leader) {
        io_log(replica->io, IO_WARNING, "moving the damaged files to a folder damaged-N");
        store_quarantine(store);
    }
    struct store_meta meta = *store_meta(store);
    if (store_damage(store) || meta.cluster_id == peer->state.cluster_id)
        return;
    meta.node_id = replica->id;
    meta.incarnation = replica->identity >> IDENTITY_ID_BITS;
    meta.cluster_id = peer->state.cluster_id;
    snapshot_receive_stop(replica);
    store_save_meta(store, &meta);
    io_log(replica->io, IO_INFO, "joining cluster %016" PRIx64, meta.cluster_id);
    peers_announce_state(replica, true);
}
