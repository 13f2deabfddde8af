/* Changes of membership, one seat at a time. The leader keeps no plan: each step follows from the
 * roster and from who is connected, so the next leader goes on where this one stopped.
 *
 * A successor is seated without a vote, catches up, and is promoted after its predecessor is
 * removed. In the other order a dead voter would raise the quorum for a while. */
#include "raft/driver.h"

#include "wire/base/text.h"

#include <inttypes.h>

/* A goal that is not stated again for this many election timeouts is dropped. */
enum { GOAL_TIMEOUTS = 5 };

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

static bool has_living_majority(const struct replica *replica, const struct roster *roster)
{
    uint64_t alive[ROSTER_SEATS_MAX];
    for (size_t i = 0; i < roster->count; i++)
        alive[i] = peer_is_alive(replica, roster->seats[i].identity);
    return roster_majority_value(roster, alive) == 1;
}

/* A leader that wakes from a stall may have an old roster, and must not call a goal reached. */
static bool may_change(const struct replica *replica)
{
    return replica->serving_term != 0 && replica->goals.heir == 0 &&
           has_living_majority(replica, &replica->core.roster) &&
           core_roster_committed(&replica->core) &&
           replica->applied_roster_index == replica->core.raft.configuration_committed_index;
}

static void submit(struct replica *replica, const struct roster *roster)
{
    struct buffer encoded = {0};
    roster_encode(roster, &encoded);
    driver_submit(replica, entry_change(store_last_index(replica->store) + 1, replica->serving_term,
                                        replica_time_ms(replica), buffer_slice(&encoded)));
    buffer_release(&encoded);
}

static bool unseat(struct replica *replica, const struct seat *seat, const char *why)
{
    struct roster roster = replica->core.roster;
    roster_remove(&roster, seat->identity);
    if (!has_living_majority(replica, &roster))
        return false;
    io_log(replica->io, IO_INFO, "removing node %u: %s", seat->peer.id, why);
    submit(replica, &roster);
    return true;
}

static bool has_caught_up(const struct replica *replica, const struct seat *seat)
{
    const struct peer *peer = peer_find(replica, seat->identity);
    return feed_is_current(peer) && peer->feed.match >= replica->applied_roster_index &&
           peer_is_alive(replica, seat->identity);
}

static bool settle_succession(struct replica *replica)
{
    const struct roster *roster = &replica->core.roster;
    for (size_t i = 0; i < roster->count; i++) {
        const struct seat *old = &roster->seats[i], *new = roster_find_id(roster, old->peer.id);
        if (old == new)
            continue;
        if (!old->voter)
            return unseat(replica, old, "a later incarnation takes its place");
        if (peer_is_alive(replica, old->identity)) {
            io_reached(replica->io, "predecessor came back");
            return unseat(replica, new, "its earlier incarnation is back");
        }
        if (has_caught_up(replica, new) && unseat(replica, old, "its successor has caught up")) {
            io_reached(replica->io, "predecessor replaced");
            return true;
        }
    }
    return false;
}

static size_t seats_of(const struct roster *roster, uint32_t id)
{
    size_t count = 0;
    for (size_t i = 0; i < roster->count; i++)
        count += roster->seats[i].peer.id == id;
    return count;
}

static bool promote(struct replica *replica)
{
    const struct roster *roster = &replica->core.roster;
    for (size_t i = 0; i < roster->count; i++) {
        const struct seat *seat = &roster->seats[i];
        if (seat->voter || seats_of(roster, seat->peer.id) > 1 || !has_caught_up(replica, seat))
            continue;
        struct roster changed = *roster;
        changed.seats[i].voter = true;
        io_log(replica->io, IO_INFO, "node %u has caught up, and becomes a voter", seat->peer.id);
        io_reached(replica->io, "node promoted");
        submit(replica, &changed);
        return true;
    }
    return false;
}

static bool may_be_seated(const struct peer *peer, struct problem *problem)
{
    const struct replica *replica = peer->replica;
    const struct roster *roster = &replica->core.roster;
    uint32_t id = identity_id(peer->identity);
    for (size_t i = 0; i < roster->count; i++)
        if (roster->seats[i].peer.id == id && peer_is_alive(replica, roster->seats[i].identity))
            return problem_set(problem,
                               "the cluster already has a running node %u, at %s; give this one "
                               "another --id, or stop that one",
                               id, roster->seats[i].peer.address);
    if (roster_find_id(roster, id) ||
        (replica->goals.newcomer.id == id && roster_members(roster) < REPLICA_MEMBERS_MAX))
        return true;
    return problem_set(problem,
                       "node %u is not a member of the cluster; it joins after "
                       "`qctl cluster add %u=%s`",
                       id, id, peer->link->remote.address);
}

static bool wants_seat(const struct peer *peer)
{
    return !roster_find(&peer->replica->core.roster, peer->identity) &&
           peer_is_alive(peer->replica, peer->identity);
}

static void admit(struct replica *replica)
{
    EACH_PEER(peer, replica)
    {
        if (!wants_seat(peer) || !may_be_seated(peer, NULL) ||
            replica->core.roster.count == ROSTER_SEATS_MAX)
            continue;
        uint32_t id = identity_id(peer->identity);
        struct roster roster = replica->core.roster;
        roster_add(&roster, peer->identity,
                   replica->goals.newcomer.id == id ? replica->goals.newcomer.address
                                                    : peer->link->remote.address,
                   false);
        io_log(replica->io, IO_INFO, "admitting node %u, without a vote until it catches up", id);
        io_reached(replica->io, "node admitted");
        submit(replica, &roster);
        return;
    }
}

/* Other nodes move by being removed and added, which a lone one cannot be. It may have been founded
 * on loopback, where those who join it would never find it. */
static bool move_lone_member(struct replica *replica)
{
    const struct roster *roster = &replica->core.roster;
    const char *address = replica->links.own.address;
    if (roster->count != 1 || strcmp(roster->seats[0].peer.address, address) == 0)
        return false;
    struct roster moved = {0};
    roster_add(&moved, replica->identity, address, true);
    io_log(replica->io, IO_INFO, "this node's address in the cluster is now %s", address);
    submit(replica, &moved);
    return true;
}

void members_review(struct replica *replica)
{
    if (!replica->review || !may_change(replica))
        return;
    replica->review = false;
    if (!move_lone_member(replica) && !settle_succession(replica) && !promote(replica))
        admit(replica);
}

void members_dismiss(struct peer *peer)
{
    struct problem problem;
    /* A predecessor that lost its power seems alive for a timeout. */
    if (driver_now_ms(peer->replica) - peer->since_ms <= peer->replica->tuning.election_ms ||
        !may_change(peer->replica) || !wants_seat(peer) || may_be_seated(peer, &problem))
        return;
    io_reached(peer->replica->io, "node dismissed");
    link_send(peer->link, &(struct message){
                              .type = MESSAGE_DISMISSAL,
                              .part_count = 1,
                              .parts = {text_cut(slice_of(problem.text), MESSAGE_TEXT_MAX)},
                          });
}

/* ---- Goals ---- */

enum replica_change members_pending(struct replica *replica)
{
    replica->goals.pending_until_ms =
        io_monotonic_ms(replica->io) + (uint64_t)GOAL_TIMEOUTS * replica->tuning.election_ms;
    return CHANGE_PENDING;
}

static bool newcomer_check(const struct replica *replica, const struct replica_peer *newcomer,
                           struct problem *problem)
{
    const struct roster *roster = &replica->core.roster;
    for (size_t i = 0; i < roster->count; i++) {
        const struct replica_peer *member = &roster->seats[i].peer;
        if (&roster->seats[i] == roster_find_id(roster, member->id) &&
            (member->id == newcomer->id) != (strcmp(member->address, newcomer->address) == 0))
            return problem_set(problem, "node %u is already a member, at %s; remove it first",
                               member->id, member->address);
    }
    if (roster_find_id(roster, newcomer->id))
        return true;
    if (roster_members(roster) == REPLICA_MEMBERS_MAX)
        return problem_set(problem, "a cluster has at most %d nodes; remove one first",
                           REPLICA_MEMBERS_MAX);
    EACH_PEER(peer, replica)
    {
        if (identity_id(peer->identity) == newcomer->id && peer_is_foreign(peer))
            return problem_set(problem,
                               "node %u belongs to another cluster; start it on an empty "
                               "directory, with this cluster's nodes in --peers",
                               newcomer->id);
    }
    return true;
}

/* The words change only with progress, by which a caller tells a long wait from a vain one. */
static void tell_progress(const struct replica *replica, const struct seat *seat,
                          struct problem *problem)
{
    const struct peer *peer = peer_find(replica, seat->identity);
    if (!peer)
        problem_set(problem, "node %u does not answer at %s", seat->peer.id, seat->peer.address);
    else if (peer->stream.sender && !peer->stream.delivered)
        problem_set(problem, "node %u is catching up, and has %" PRIu64 " chunks of the snapshot",
                    seat->peer.id, peer->stream.staged);
    else
        problem_set(problem, "node %u is catching up, and has the log up to entry %" PRIu64,
                    seat->peer.id, peer->feed.match);
}

enum replica_change replica_add_member(struct replica *replica, const struct replica_peer *peer,
                                       struct problem *problem)
{
    if (!peer_check(peer, problem))
        return CHANGE_REFUSED;
    problem_set(problem, "another change of members or of the leader is under way");
    if (!may_change(replica))
        return members_pending(replica);
    if (!newcomer_check(replica, peer, problem))
        return CHANGE_REFUSED;
    if (!links_check_version(&replica->links, peer->id, problem)) {
        /* Forgetting the node makes the next request dial it afresh. */
        replica->goals.newcomer.id = 0;
        peers_choose_targets(replica);
        return CHANGE_REFUSED;
    }
    const struct seat *seat = roster_find_id(&replica->core.roster, peer->id);
    if (seat) {
        if (replica->goals.newcomer.id == peer->id)
            replica->goals.newcomer.id = 0;
        tell_progress(replica, seat, problem);
        return seat->voter ? CHANGE_DONE : members_pending(replica);
    }
    problem_set(problem, "node %u has not answered at %s", peer->id, peer->address);
    members_pending(replica);
    replica->goals.newcomer = *peer;
    replica->goals.newcomer_until_ms = replica->goals.pending_until_ms;
    replica->review = true;
    peers_choose_targets(replica);
    driver_enter(replica);
    return CHANGE_PENDING;
}

static bool removal_check(const struct replica *replica, uint32_t id, struct problem *problem)
{
    struct roster rest = replica->core.roster;
    for (const struct seat *seat; (seat = roster_find_id(&rest, id));)
        roster_remove(&rest, seat->identity);
    if (roster_voters(&rest) == 0)
        return problem_set(problem, "node %u is the only voter; add another node first", id);
    return has_living_majority(replica, &rest) ||
           problem_set(problem,
                       "without node %u, too few of the voters are running to make a majority; "
                       "start or remove those that are down first",
                       id);
}

enum replica_change replica_remove_member(struct replica *replica, uint32_t id,
                                          struct problem *problem)
{
    const struct roster *roster = &replica->core.roster;
    problem_set(problem, "a change of members or of the leader is under way");
    if (!may_change(replica))
        return members_pending(replica);
    if (replica->goals.newcomer.id == id)
        replica->goals.newcomer.id = 0;
    if (!roster_find_id(roster, id))
        return CHANGE_DONE;
    if (!removal_check(replica, id, problem))
        return CHANGE_REFUSED;
    if (id == replica->id)
        return replica_transfer(replica, 0, problem);
    /* The earliest seat goes first, since a node whose id still has one would be admitted again. */
    const struct seat *seat = roster->seats;
    while (seat->peer.id != id)
        seat++;
    driver_enter(replica);
    unseat(replica, seat, "as asked");
    return members_pending(replica);
}
