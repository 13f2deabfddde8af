/* The leader's side of AppendEntries. A follower's side is receive_entries in raft/net/peer.c. */
#include "raft/driver.h"

void replication_reset(struct peer *peer)
{
    snapshot_send_stop(peer);
    memset(&peer->replication, 0, sizeof peer->replication);
}

/* Whether the log still has entry `next`, and the term of the entry before it. */
static bool can_append_from(const struct store *store, uint64_t next)
{
    return next >= store_first_index(store) && (next == 1 || store_term(store, next - 1) != 0);
}

static bool awaits_snapshot(const struct peer *peer)
{
    return (peer->snapshot_send.sender && !peer->snapshot_send.delivered) ||
           !can_append_from(peer->replica->store, peer->replication.next);
}

/* Sends the parts of `message`, if any, as the entries after `previous`. */
static void send_append(struct peer *peer, struct peer_message *message, uint64_t previous)
{
    struct replica *replica = peer->replica;
    struct replication *replication = &peer->replication;
    message->type = MESSAGE_RAFT;
    message->raft.type = RAFT_APPEND_ENTRIES;
    message->raft.append_entries = (struct raft_append_entries){
        .term = replica->leading_term,
        .prev_log_index = previous,
        .prev_log_term = previous ? store_term(replica->store, previous) : 0,
        .leader_commit = driver_commit_index(replica),
    };
    message->round = replica->reads.round;
    link_send(peer->link, message);
    replication->sent_ms = driver_now_ms(replica);
    replication->sent_commit = driver_commit_index(replica);
    replication->sent_round = replica->reads.round;
}

/* A follower that awaits a snapshot gets previous index 0, which matches every log. */
static void send_heartbeat(struct peer *peer)
{
    send_append(peer, &(struct peer_message){0},
                awaits_snapshot(peer) ? 0 : peer->replication.next - 1);
}

static bool send_entries(struct peer *peer)
{
    struct replica *replica = peer->replica;
    struct replication *replication = &peer->replication;
    struct entry *entries[MESSAGE_PARTS_MAX];
    struct peer_message message = {0};
    uint64_t last = store_last_index(replica->store), bytes = 0;
    size_t count = 0;
    for (uint64_t index = replication->next; index <= last && count < MESSAGE_PARTS_MAX; index++) {
        size_t size = store_entry_info(replica->store, index).encoded_bytes;
        if (count > 0 && bytes + size > replica->tuning.entry_bytes)
            break;
        struct entry *entry = store_entry(replica->store, index);
        if (!entry)
            break;
        entries[count] = entry_retain(entry);
        message.parts[count++] = entry->encoded;
        bytes += size;
    }
    if (count == 0)
        return false;
    message.part_count = count;
    send_append(peer, &message, replication->next - 1);
    for (size_t i = 0; i < count; i++)
        entry_release(entries[i]);

    size_t slot = (replication->first_flight + replication->flight_count++) % APPENDS_IN_FLIGHT_MAX;
    replication->next += count;
    replication->flights[slot].last_index = replication->next - 1;
    replication->flights[slot].bytes = bytes;
    replication->flight_bytes += bytes;
    if (replication->next > last)
        thrift_start_batch(peer);
    return true;
}

static bool may_send_entries(const struct peer *peer)
{
    const struct replication *replication = &peer->replication;
    return !replication->probing && replication->next <= store_last_index(peer->replica->store) &&
           replication->flight_count < APPENDS_IN_FLIGHT_MAX &&
           replication->flight_bytes < peer->replica->tuning.backlog_bytes &&
           link_idle(peer->link) && !awaits_snapshot(peer);
}

static bool has_been_sent_all_committed(const struct peer *peer)
{
    return peer->replication.match > 0 && !peer->replication.probing &&
           peer->replication.next > driver_commit_index(peer->replica);
}

/* A new commit index travels with the next entry, or alone in a heartbeat a little later. */
static uint64_t heartbeat_due_ms(const struct peer *peer)
{
    const struct replica *replica = peer->replica;
    const struct replication *replication = &peer->replication;
    uint64_t pause_ms = replica->tuning.heartbeat_ms;
    if (replication->sent_ms == 0 || replication->sent_round < replica->reads.round)
        return 0;
    if (replication->sent_commit < driver_commit_index(replica) &&
        has_been_sent_all_committed(peer))
        pause_ms = greater(pause_ms / 20, 1);
    return replication->sent_ms + pause_ms;
}

void replication_probe(struct peer *peer, uint64_t next)
{
    struct replication *replication = &peer->replication;
    replication->next = next;
    replication->probing = next - 1 > replication->match;
    replication->sent_ms = replication->flight_bytes = replication->flight_count = 0;
    replication->thrift = (struct thrift){0};
}

static uint64_t send_to_follower(struct peer *peer)
{
    struct replica *replica = peer->replica;
    struct replication *replication = &peer->replication;
    /* Most followers have all that is committed, or soon will, so start without a probe. */
    if (replication->next == 0)
        replication->next = replica->serving_term ? store_last_index(replica->store) + 1
                                                  : replica->term_start_index;
    if (!can_append_from(replica->store, replication->next))
        snapshot_send_start(peer);
    snapshot_send_continue(peer);
    uint64_t held_until_ms = may_send_entries(peer) ? thrift_held_until_ms(peer) : 0;
    bool held = driver_now_ms(replica) < held_until_ms;
    if (held && replication->next == store_last_index(replica->store))
        io_reached(replica->io, "entry held back from a spare");
    while (!held && may_send_entries(peer) && send_entries(peer))
        continue;
    /* Bytes still being sent serve as a heartbeat, and a turn follows once they have left. */
    if (!link_idle(peer->link))
        return IO_NEVER;
    if (driver_now_ms(replica) >= heartbeat_due_ms(peer))
        send_heartbeat(peer);
    return lesser(heartbeat_due_ms(peer), held ? held_until_ms : IO_NEVER);
}

uint64_t replication_send_all(struct replica *replica)
{
    uint64_t due_ms = IO_NEVER;
    if (replica->leading_term == 0 || !store_meta_synced(replica->store))
        return due_ms;
    EACH_PEER(peer, replica)
    {
        if (peer->introduced && !peer_in_other_cluster(peer) &&
            configuration_find(&replica->core.configuration, peer->identity))
            due_ms = lesser(due_ms, send_to_follower(peer));
        else if (peer->replication.next != 0)
            replication_reset(peer);
    }
    return due_ms;
}

static void handle_rejection(struct peer *peer, const struct raft_append_entries_result *result)
{
    struct replication *replication = &peer->replication;
    /* Ignore the rejections of messages that were sent behind the first rejected one. */
    if (result->rejected <= replication->match || result->rejected >= replication->next ||
        (replication->probing && result->rejected != replication->next - 1) ||
        (peer->snapshot_send.sender && !peer->snapshot_send.delivered))
        return;
    io_reached(peer->replica->io, "follower rejected entries");
    replication_probe(
        peer,
        greater(replication->match, lesser(result->rejected - 1, result->last_log_index)) + 1);
}

static void handle_acknowledgement(struct peer *peer, uint64_t index, uint64_t committed)
{
    struct replica *replica = peer->replica;
    struct replication *replication = &peer->replication;
    if (index <= replication->match)
        return;
    replication->match = index;
    replication->thrift.spare = index <= committed;
    old_copy_acknowledged(peer, index);
    replication->probing &= index < replication->next - 1;
    replication->next = greater(replication->next, index + 1);
    while (replication->flight_count > 0 &&
           replication->flights[replication->first_flight].last_index <= index) {
        replication->flight_bytes -= replication->flights[replication->first_flight].bytes;
        replication->first_flight = (replication->first_flight + 1) % APPENDS_IN_FLIGHT_MAX;
        replication->flight_count--;
    }
    snapshot_send_follower_advanced(peer);
    const struct cluster_member *member =
        configuration_find(&replica->core.configuration, peer->identity);
    replica->membership.changed |= member && !member->voter;
}

void replication_result(struct peer *peer, const struct raft_append_entries_result *result,
                        uint64_t round, uint64_t committed)
{
    peer->replication.answered_round = greater(peer->replication.answered_round, round);
    if (result->rejected > 0)
        handle_rejection(peer, result);
    else
        handle_acknowledgement(
            peer, lesser(result->last_log_index, store_last_index(peer->replica->store)),
            committed);
}

bool replication_is_current(const struct peer *peer)
{
    return peer && (has_been_sent_all_committed(peer) || thrift_held_count(peer) > 0);
}
