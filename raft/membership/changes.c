/* Changes of the configuration, one member at a time. The leader keeps no plan: each step follows
 * from the configuration and from who is connected, so the next leader goes on where this stopped.
 *
 * A node's new incarnation joins as a learner, catches up, and is promoted after the old one is
 * removed. In the other order a dead voter would raise the quorum for a while. */
#include "raft/driver.h"

#include "wire/base/text.h"

#include <inttypes.h>

/* A request that the host does not repeat for this many election timeouts is dropped. */
enum { REQUEST_TIMEOUTS = 5 };

static bool peer_check(const struct replica_peer *peer, struct problem *problem)
{
    char address[REPLICA_ADDRESS_MAX];
    struct slice text = {(const uint8_t *)peer->address, strnlen(peer->address, sizeof address)};
    if (peer->id == 0 || peer->id > REPLICA_NODE_ID_MAX)
        return problem_set(problem, "a node's id is from 1 to %d, not %u", REPLICA_NODE_ID_MAX,
                           peer->id);
    return address_copy(address, text) ||
           problem_set(problem, "node %u needs an address, as HOST:PORT", peer->id);
}

const struct replica_peer *config_check(const struct replica_config *config,
                                        struct problem *problem)
{
    const struct replica_peer *self = NULL;
    if (config->peer_count > REPLICA_MEMBERS_MAX) {
        problem_set(problem, "a cluster has at most %d nodes", REPLICA_MEMBERS_MAX);
        return NULL;
    }
    for (size_t i = 0; i < config->peer_count; i++) {
        const struct replica_peer *peer = &config->peers[i];
        if (!peer_check(peer, problem))
            return NULL;
        for (size_t j = 0; j < i; j++) {
            if (config->peers[j].id == peer->id) {
                problem_set(problem, "--peers names node %u twice", peer->id);
                return NULL;
            }
        }
        if (peer->id == config->id)
            self = peer;
    }
    if (!self)
        problem_set(problem, "--peers does not name this node, %u", config->id);
    return self;
}

/* ---- Steps ---- */

static bool has_live_majority(const struct replica *replica,
                              const struct configuration *configuration)
{
    uint64_t alive[CONFIGURATION_MAX];
    for (size_t i = 0; i < configuration->count; i++) {
        const struct peer *peer = peer_find(replica, configuration->members[i].identity);
        /* A peer that is in a later term follows this leader no longer. */
        alive[i] = peer_is_alive(replica, configuration->members[i].identity) &&
                   (!peer || peer->state.own.term <= core_term(&replica->core));
    }
    return configuration_majority_value(configuration, alive) == 1;
}

/* Changes need a live majority: a leader that wakes from a stall may have an old configuration, and
 * must not report a change as done. */
static bool may_change(const struct replica *replica)
{
    return replica->serving_term != 0 && replica->transfer.transferee == 0 &&
           has_live_majority(replica, &replica->core.configuration) &&
           core_configuration_committed(&replica->core) &&
           replica->applied.configuration_index == replica->core.raft.configuration_committed_index;
}

static void submit(struct replica *replica, const struct configuration *configuration)
{
    struct buffer encoded = {0};
    configuration_encode(configuration, &encoded);
    driver_submit(replica, entry_change(store_last_index(replica->store) + 1, replica->serving_term,
                                        replica_time_ms(replica), buffer_slice(&encoded)));
    buffer_release(&encoded);
}

static bool remove_member(struct replica *replica, const struct cluster_member *member,
                          const char *why)
{
    struct configuration configuration = replica->core.configuration;
    configuration_remove(&configuration, member->identity);
    if (!has_live_majority(replica, &configuration))
        return false;
    io_log(replica->io, IO_INFO, "removing node %u: %s", member->peer.id, why);
    submit(replica, &configuration);
    return true;
}

static bool has_caught_up(const struct replica *replica, const struct cluster_member *member)
{
    const struct peer *peer = peer_find(replica, member->identity);
    return replication_is_current(peer) &&
           peer->replication.match >= replica->applied.configuration_index &&
           peer_is_alive(replica, member->identity);
}

static bool replace_incarnation(struct replica *replica)
{
    const struct configuration *configuration = &replica->core.configuration;
    for (size_t i = 0; i < configuration->count; i++) {
        const struct cluster_member *old = &configuration->members[i],
                                    *new = configuration_find_id(configuration, old->peer.id);
        if (old == new)
            continue;
        if (!old->voter)
            return remove_member(replica, old, "a later incarnation takes its place");
        if (peer_is_alive(replica, old->identity)) {
            io_reached(replica->io, "predecessor came back");
            return remove_member(replica, new, "its earlier incarnation is back");
        }
        if (has_caught_up(replica, new) &&
            remove_member(replica, old, "its new incarnation has caught up")) {
            io_reached(replica->io, "predecessor replaced");
            return true;
        }
    }
    return false;
}

static size_t members_of(const struct configuration *configuration, uint32_t id)
{
    size_t count = 0;
    for (size_t i = 0; i < configuration->count; i++)
        count += configuration->members[i].peer.id == id;
    return count;
}

static bool promote(struct replica *replica)
{
    const struct configuration *configuration = &replica->core.configuration;
    for (size_t i = 0; i < configuration->count; i++) {
        const struct cluster_member *member = &configuration->members[i];
        if (member->voter || members_of(configuration, member->peer.id) > 1 ||
            !has_caught_up(replica, member))
            continue;
        struct configuration changed = *configuration;
        changed.members[i].voter = true;
        io_log(replica->io, IO_INFO, "node %u has caught up, and becomes a voter", member->peer.id);
        io_reached(replica->io, "node promoted");
        submit(replica, &changed);
        return true;
    }
    return false;
}

static bool may_join(const struct peer *peer, struct problem *problem)
{
    const struct replica *replica = peer->replica;
    const struct configuration *configuration = &replica->core.configuration;
    uint32_t id = identity_id(peer->identity);
    for (size_t i = 0; i < configuration->count; i++)
        if (configuration->members[i].peer.id == id &&
            peer_is_alive(replica, configuration->members[i].identity))
            return problem_set(problem,
                               "the cluster already has a running node %u, at %s; give this one "
                               "another --id, or stop that one",
                               id, configuration->members[i].peer.address);
    if (configuration_find_id(configuration, id) ||
        (replica->membership.to_add.id == id &&
         configuration_id_count(configuration) < REPLICA_MEMBERS_MAX))
        return true;
    return problem_set(problem,
                       "node %u is not a member of the cluster; it joins after "
                       "`qctl cluster add %u=%s`",
                       id, id, peer->link->remote.address);
}

static bool wants_to_join(const struct peer *peer)
{
    return !configuration_find(&peer->replica->core.configuration, peer->identity) &&
           peer_is_alive(peer->replica, peer->identity);
}

static void add_learner(struct replica *replica)
{
    EACH_PEER(peer, replica)
    {
        if (!wants_to_join(peer) || !may_join(peer, NULL) ||
            replica->core.configuration.count == CONFIGURATION_MAX)
            continue;
        uint32_t id = identity_id(peer->identity);
        struct configuration configuration = replica->core.configuration;
        configuration_add(&configuration, peer->identity,
                          replica->membership.to_add.id == id ? replica->membership.to_add.address
                                                              : peer->link->remote.address,
                          false);
        io_log(replica->io, IO_INFO,
               "adding node %u as a learner, without a vote until it catches up", id);
        io_reached(replica->io, "node admitted");
        submit(replica, &configuration);
        return;
    }
}

/* Updates the address of a cluster's only member, which cannot move by being removed and added as
 * others do. A cluster made on loopback could otherwise never be joined. */
static bool move_lone_member(struct replica *replica)
{
    const struct configuration *configuration = &replica->core.configuration;
    const char *address = replica->links.own.address;
    if (configuration->count != 1 || strcmp(configuration->members[0].peer.address, address) == 0)
        return false;
    struct configuration moved = {0};
    configuration_add(&moved, replica->identity, address, true);
    io_log(replica->io, IO_INFO, "this node's address in the cluster is now %s", address);
    submit(replica, &moved);
    return true;
}

void membership_turn(struct replica *replica)
{
    if (!replica->membership.changed || !may_change(replica))
        return;
    replica->membership.changed = false;
    if (!move_lone_member(replica) && !replace_incarnation(replica) && !promote(replica))
        add_learner(replica);
}

void membership_refuse(struct peer *peer)
{
    struct problem problem;
    /* Wait first: an old incarnation that lost its power seems alive for an election timeout. */
    if (driver_now_ms(peer->replica) - peer->since_ms <= peer->replica->tuning.election_ms ||
        !may_change(peer->replica) || !wants_to_join(peer) || may_join(peer, &problem))
        return;
    io_reached(peer->replica->io, "non-member refused");
    link_send(peer->link, &(struct peer_message){
                              .type = MESSAGE_NOT_MEMBER,
                              .part_count = 1,
                              .parts = {text_cut(slice_of(problem.text), MESSAGE_TEXT_MAX)},
                          });
}

/* ---- The host's requests ---- */

enum replica_change membership_pending(struct replica *replica)
{
    replica->membership.pending_until_ms =
        io_monotonic_ms(replica->io) + (uint64_t)REQUEST_TIMEOUTS * replica->tuning.election_ms;
    return CHANGE_PENDING;
}

static bool addition_check(const struct replica *replica, const struct replica_peer *to_add,
                           struct problem *problem)
{
    const struct configuration *configuration = &replica->core.configuration;
    for (size_t i = 0; i < configuration->count; i++) {
        const struct replica_peer *known = &configuration->members[i].peer;
        if (&configuration->members[i] == configuration_find_id(configuration, known->id) &&
            (known->id == to_add->id) != (strcmp(known->address, to_add->address) == 0))
            return problem_set(problem, "node %u is already a member, at %s; remove it first",
                               known->id, known->address);
    }
    if (configuration_find_id(configuration, to_add->id))
        return true;
    if (configuration_id_count(configuration) == REPLICA_MEMBERS_MAX)
        return problem_set(problem, "a cluster has at most %d nodes; remove one first",
                           REPLICA_MEMBERS_MAX);
    EACH_PEER(peer, replica)
    {
        if (identity_id(peer->identity) == to_add->id && peer_in_other_cluster(peer))
            return problem_set(problem,
                               "node %u belongs to another cluster; start it on an empty "
                               "directory, with this cluster's nodes in --peers",
                               to_add->id);
    }
    return true;
}

/* The text changes only with progress, which lets a caller tell a long wait from a stuck one. */
static void tell_progress(const struct replica *replica, const struct cluster_member *member,
                          struct problem *problem)
{
    const struct peer *peer = peer_find(replica, member->identity);
    if (!peer)
        problem_set(problem, "node %u does not answer at %s", member->peer.id,
                    member->peer.address);
    else if (peer->snapshot_send.sender && !peer->snapshot_send.delivered)
        problem_set(problem, "node %u is catching up, and has %" PRIu64 " chunks of the snapshot",
                    member->peer.id, peer->snapshot_send.staged);
    else
        problem_set(problem, "node %u is catching up, and has the log up to entry %" PRIu64,
                    member->peer.id, peer->replication.match);
}

enum replica_change replica_add_member(struct replica *replica, const struct replica_peer *peer,
                                       struct problem *problem)
{
    if (!peer_check(peer, problem))
        return CHANGE_REFUSED;
    problem_set(problem, "another change of members or of the leader is under way");
    if (!may_change(replica))
        return membership_pending(replica);
    if (!addition_check(replica, peer, problem))
        return CHANGE_REFUSED;
    if (!links_check_version(&replica->links, peer->id, problem)) {
        /* Forgetting the node makes the next request dial it afresh. */
        replica->membership.to_add.id = 0;
        peers_choose_targets(replica);
        return CHANGE_REFUSED;
    }
    const struct cluster_member *member =
        configuration_find_id(&replica->core.configuration, peer->id);
    if (member) {
        if (replica->membership.to_add.id == peer->id)
            replica->membership.to_add.id = 0;
        tell_progress(replica, member, problem);
        return member->voter ? CHANGE_DONE : membership_pending(replica);
    }
    problem_set(problem, "node %u has not answered at %s", peer->id, peer->address);
    membership_pending(replica);
    replica->membership.to_add = *peer;
    replica->membership.to_add_until_ms = replica->membership.pending_until_ms;
    replica->membership.changed = true;
    peers_choose_targets(replica);
    driver_enter(replica);
    return CHANGE_PENDING;
}

static bool removal_check(const struct replica *replica, uint32_t id, struct problem *problem)
{
    struct configuration rest = replica->core.configuration;
    for (const struct cluster_member *member; (member = configuration_find_id(&rest, id));)
        configuration_remove(&rest, member->identity);
    if (configuration_voters(&rest) == 0)
        return problem_set(problem, "node %u is the only voter; add another node first", id);
    return has_live_majority(replica, &rest) ||
           problem_set(problem,
                       "without node %u, too few of the voters are running to make a majority; "
                       "start or remove those that are down first",
                       id);
}

enum replica_change replica_remove_member(struct replica *replica, uint32_t id,
                                          struct problem *problem)
{
    const struct configuration *configuration = &replica->core.configuration;
    problem_set(problem, "a change of members or of the leader is under way");
    if (!may_change(replica))
        return membership_pending(replica);
    if (replica->membership.to_add.id == id)
        replica->membership.to_add.id = 0;
    if (!configuration_find_id(configuration, id))
        return CHANGE_DONE;
    if (!removal_check(replica, id, problem))
        return CHANGE_REFUSED;
    if (id == replica->id)
        return replica_transfer(replica, 0, problem);
    /* The oldest incarnation goes first, since a node whose id is still listed would be added
     * again. */
    const struct cluster_member *member = configuration->members;
    while (member->peer.id != id)
        member++;
    driver_enter(replica);
    remove_member(replica, member, "as asked");
    return membership_pending(replica);
}
