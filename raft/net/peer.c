#include "raft/driver.h"

#include <stdlib.h>

bool peer_in_other_cluster(const struct peer *peer)
{
    return peer->introduced && !peer->state.empty && !bootstrap_is_empty(peer->replica) &&
           peer->state.cluster_id != store_meta(peer->replica->store)->cluster_id;
}

bool peer_speaks(const struct peer *peer, enum cluster_version version)
{
    return peer->link->remote.command_version >= version &&
           peer->replica->links.own.command_version >= version;
}

bool peer_shares_cluster(const struct peer *peer)
{
    struct store *store = peer->replica->store;
    return !store_damage(store) && !peer->replica->membership.bootstrapping &&
           peer->state.cluster_id != 0 && peer->state.cluster_id == store_meta(store)->cluster_id;
}

struct peer *peer_find(const struct replica *replica, uint64_t identity)
{
    EACH_PEER(peer, replica)
    {
        if (peer->identity == identity && peer->introduced && !peer_in_other_cluster(peer))
            return peer;
    }
    return NULL;
}

bool peer_is_alive(const struct replica *replica, uint64_t identity)
{
    const struct peer *peer = peer_find(replica, identity);
    return identity == replica->identity ||
           (peer &&
            io_monotonic_ms(replica->io) - peer->link->heard_ms <= replica->tuning.election_ms);
}

void peers_choose_targets(struct replica *replica)
{
    const struct configuration *configuration = &replica->core.configuration;
    const struct replica_peer *to_add = &replica->membership.to_add;
    struct replica_peer targets[LINK_TARGETS_MAX];
    size_t count = 0;
    for (size_t i = 0; i < configuration->count; i++) {
        const struct cluster_member *member = &configuration->members[i];
        if (member->peer.id != replica->id &&
            member == configuration_find_id(configuration, member->peer.id))
            targets[count++] = member->peer;
    }
    if (!configuration_find(configuration, replica->identity)) {
        for (size_t i = 0; i < replica->membership.configured_count; i++) {
            const struct replica_peer *peer = &replica->membership.configured[i];
            if (peer->id != replica->id && !configuration_find_id(configuration, peer->id))
                targets[count++] = *peer;
        }
    } else if (to_add->id != 0 && !configuration_find_id(configuration, to_add->id)) {
        targets[count++] = *to_add;
    }
    links_want(&replica->links, targets, count);
}

void replica_send_note(struct replica *replica, uint32_t to, struct slice note)
{
    const struct cluster_member *member = configuration_find_id(&replica->core.configuration, to);
    struct peer *peer = member ? peer_find(replica, member->identity) : NULL;
    if (to == replica->leader.id)
        peer = peer_find(replica, replica->leader_identity);
    if (peer && note.size <= REPLICA_NOTE_MAX)
        link_send(peer->link,
                  &(struct peer_message){.type = MESSAGE_NOTE, .part_count = 1, .parts = {note}});
}

/* ---- Raft's messages ---- */

/* Acknowledgements wait for the disk and for the end of a long message. Meanwhile an empty
 * acknowledgement keeps the leader from stepping down for lack of a majority. */
static void keep_leader_alive(struct peer *peer)
{
    struct replica *replica = peer->replica;
    if (core_leader(&replica->core) != peer->identity)
        return;
    core_leader_alive(&replica->core);
    if (peer->echoed_round == peer->round &&
        driver_now_ms(replica) - peer->answered_ms < 2 * (uint64_t)replica->tuning.heartbeat_ms)
        return;
    driver_send(peer, &(struct raft_message){
                          .type = RAFT_APPEND_ENTRIES_RESULT,
                          .append_entries_result.term = core_term(&replica->core),
                      });
}

static bool receive_entries(struct peer *peer, struct peer_message *message)
{
    struct replica *replica = peer->replica;
    struct raft_append_entries *append = &message->raft.append_entries;
    struct message_entries entries;
    /* The core assumes that a term has one leader, so a second leader of our term must not reach
     * it. */
    if (append->term == replica->leading_term || !message_decode_entries(&entries, message))
        return false;
    if (replica->catch_up_term == 0 && append->term >= core_term(&replica->core)) {
        replica->catch_up_term = append->term;
        replica->catch_up_index = append->leader_commit;
    }
    append->entries = entries.raft;
    append->n_entries = (unsigned)entries.count;
    peer->round = message->round;
    replica->membership.not_member &= append->term < core_term(&replica->core);
    replica->offered = entries.stored;
    replica->offered_index = append->prev_log_index + 1;
    if (old_copy_check_append(peer, append))
        guard_receive(&replica->core, &message->raft);
    replica->offered = NULL;
    for (size_t i = 0; i < entries.count; i++)
        apply_expect(replica, entries.stored[i]);
    message_release_entries(&entries);
    driver_settle(replica);
    keep_leader_alive(peer);
    return true;
}

static void receive_result(struct peer *peer, struct peer_message *message)
{
    struct replica *replica = peer->replica;
    struct raft_append_entries_result result = message->raft.append_entries_result;
    bool deposed = replica->leading_term != 0 && result.term > replica->leading_term;
    uint64_t committed = driver_commit_index(replica);
    guard_receive(&replica->core, &message->raft);
    driver_settle(replica);
    /* The newer term may be that of a candidate who cannot win. */
    if (deposed)
        election_start_fast(replica);
    else if (result.term == replica->leading_term && peer->replication.next != 0)
        replication_result(peer, &result, message->round, committed);
}

static bool receive_raft(struct peer *peer, struct peer_message *message)
{
    struct replica *replica = peer->replica;
    struct raft_message *raft = &message->raft;
    raft->server_id = peer->identity;
    if (raft->type == RAFT_APPEND_ENTRIES)
        return receive_entries(peer, message);
    if (raft->type == RAFT_REQUEST_VOTE) {
        if (raft->request_vote.candidate_id != peer->identity)
            return false;
        election_vote_requested(replica, &raft->request_vote);
    }
    if (raft->type == RAFT_APPEND_ENTRIES_RESULT) {
        receive_result(peer, message);
    } else if (!election_ignores(replica, raft)) {
        guard_receive(&replica->core, raft);
        driver_settle(replica);
    }
    return true;
}

/* ---- The links' hooks ---- */

static bool receive_from_own_cluster(struct peer *peer, struct peer_message *message)
{
    struct replica *replica = peer->replica;
    switch (message->type) {
    case MESSAGE_RAFT:
        return receive_raft(peer, message);
    case MESSAGE_CHUNK:
        snapshot_receive_chunk(peer, message);
        keep_leader_alive(peer);
        return true;
    case MESSAGE_STAGED:
        snapshot_send_staged(peer, message);
        return true;
    case MESSAGE_TRANSFER:
        if (replica->leading_term != 0)
            replica_transfer(replica, message->transferee_id, NULL);
        return true;
    case MESSAGE_NOTE:
        replica->host.note(replica->context, identity_id(peer->identity), message->parts[0]);
        return true;
    default:
        return false;
    }
}

static bool on_message(void *context, struct link *link, struct peer_message *message)
{
    struct replica *replica = context;
    struct peer *peer = link->owner;
    driver_enter(replica);
    if (replica->old_copy.stopping)
        return true;
    if (message->type == MESSAGE_STATE || message->type == MESSAGE_STATE_1_0) {
        peer_receive_state(peer, &message->state);
        return true;
    }
    if (!peer->introduced)
        return false;
    if (message->type == MESSAGE_NOT_MEMBER && !peer_in_other_cluster(peer)) {
        log_throttled(&replica->warnings, "%.*s", SLICE_ARGS(message->parts[0]));
        replica->membership.not_member = true;
        return true;
    }
    if (message->type == MESSAGE_RAFT)
        bootstrap_join(peer, &message->raft);
    return !peer_shares_cluster(peer) || repair_receive(peer, message) ||
           receive_from_own_cluster(peer, message);
}

static void on_arriving(void *context, struct link *link)
{
    struct replica *replica = context;
    replica->core.now_ms = link->heard_ms;
    keep_leader_alive(link->owner);
}

static void on_drained(void *context, struct link *link)
{
    (void)link;
    driver_enter(context);
}

static void on_up(void *context, struct link *link)
{
    struct replica *replica = context;
    struct peer *peer = must_alloc(sizeof *peer);
    driver_enter(replica);
    peer->replica = replica;
    peer->link = link;
    peer->identity = link->remote.identity;
    peer->since_ms = driver_now_ms(replica);
    link->owner = peer;
    list_init(&peer->in_peers);
    list_append(&replica->peers, &peer->in_peers);
    peer_send_state(peer);
}

static void peer_free(struct peer *peer)
{
    list_remove(&peer->in_peers);
    buffer_release(&peer->held);
    free(peer);
}

static void on_down(void *context, struct link *link)
{
    struct replica *replica = context;
    struct peer *peer = link->owner;
    driver_enter(replica);
    io_log(replica->io, IO_INFO, "lost the connection to node %u", identity_id(peer->identity));
    snapshot_send_stop(peer);
    repair_forget_peer(peer);
    if (replica->snapshot_receive.from == peer)
        snapshot_receive_stop(replica);
    if (core_leader(&replica->core) == peer->identity) {
        io_reached(replica->io, "leader's connection closed");
        core_leader_lost(&replica->core);
        election_start_fast(replica);
    }
    peer_free(peer);
    replica->notify_host = replica->membership.changed = true;
    driver_settle(replica);
}

const struct link_hooks peer_hooks = {on_up, on_down, on_message, on_arriving, on_drained};

void peers_free(struct replica *replica)
{
    LIST_EACH(item, &replica->peers)
    {
        peer_free(CONTAINER_OF(item, struct peer, in_peers));
    }
}
