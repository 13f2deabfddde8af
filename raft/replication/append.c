/* Raft lets a leader send any stretch of its log at any time, and this file chooses in the core's
 * place. The core counts entries where bytes matter, cannot wait for a disk or a socket, and on a
 * timer falls back to one message a heartbeat. A link loses nothing while it lasts, so here each
 * entry goes once. The core still sees every answer, and alone decides what is committed. */
#include "raft/driver.h"

void feed_reset(struct peer *peer)
{
    stream_stop(peer);
    memset(&peer->feed, 0, sizeof peer->feed);
}

static bool log_reaches(const struct store *store, uint64_t next)
{
    return next >= store_first_index(store) && (next == 1 || store_term(store, next - 1) != 0);
}

static bool awaits_snapshot(const struct peer *peer)
{
    return (peer->stream.sender && !peer->stream.delivered) ||
           !log_reaches(peer->replica->store, peer->feed.next);
}

/* Sends the parts of `message`, if any, as the entries after `previous`. */
static void send_append(struct peer *peer, struct message *message, uint64_t previous)
{
    struct replica *replica = peer->replica;
    struct feed *feed = &peer->feed;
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
    feed->sent_ms = driver_now_ms(replica);
    feed->sent_commit = driver_commit_index(replica);
    feed->sent_round = replica->reads.round;
}

/* Index 0 matches every log. */
static void send_heartbeat(struct peer *peer)
{
    send_append(peer, &(struct message){0}, awaits_snapshot(peer) ? 0 : peer->feed.next - 1);
}

static bool send_entries(struct peer *peer)
{
    struct replica *replica = peer->replica;
    struct feed *feed = &peer->feed;
    struct entry *entries[MESSAGE_PARTS_MAX];
    struct message message = {0};
    uint64_t last = store_last_index(replica->store), bytes = 0;
    size_t count = 0;
    for (uint64_t index = feed->next; index <= last && count < MESSAGE_PARTS_MAX; index++) {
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
    send_append(peer, &message, feed->next - 1);
    for (size_t i = 0; i < count; i++)
        entry_release(entries[i]);

    size_t slot = (feed->first_flight + feed->flight_count++) % FEED_FLIGHTS_MAX;
    feed->next += count;
    feed->flights[slot].last_index = feed->next - 1;
    feed->flights[slot].bytes = bytes;
    feed->flight_bytes += bytes;
    return true;
}

static bool may_send_entries(const struct peer *peer)
{
    const struct feed *feed = &peer->feed;
    return !feed->probing && feed->next <= store_last_index(peer->replica->store) &&
           feed->flight_count < FEED_FLIGHTS_MAX &&
           feed->flight_bytes < peer->replica->tuning.backlog_bytes && link_idle(peer->link) &&
           !awaits_snapshot(peer);
}

/* News of a commit rides with the next entry, or goes alone a little later. */
static uint64_t heartbeat_due_ms(const struct peer *peer)
{
    const struct replica *replica = peer->replica;
    const struct feed *feed = &peer->feed;
    uint64_t pause_ms = replica->tuning.heartbeat_ms;
    if (feed->sent_ms == 0 || feed->sent_round < replica->reads.round)
        return 0;
    if (feed->sent_commit < driver_commit_index(replica) && feed_is_current(peer))
        pause_ms = greater(pause_ms / 20, 1);
    return feed->sent_ms + pause_ms;
}

void feed_probe(struct peer *peer, uint64_t next)
{
    struct feed *feed = &peer->feed;
    feed->next = next;
    feed->probing = next - 1 > feed->match;
    feed->sent_ms = feed->flight_bytes = feed->flight_count = 0;
}

static uint64_t feed_one(struct peer *peer)
{
    struct replica *replica = peer->replica;
    struct feed *feed = &peer->feed;
    /* Most followers have all that is committed or are about to, so start without asking. */
    if (feed->next == 0)
        feed->next = replica->serving_term ? store_last_index(replica->store) + 1
                                           : replica->term_start_index;
    if (!log_reaches(replica->store, feed->next))
        stream_start(peer);
    stream_continue(peer);
    while (may_send_entries(peer) && send_entries(peer))
        continue;
    /* Bytes on their way do for heartbeats, and a turn follows when they have left. */
    if (!link_idle(peer->link))
        return IO_NEVER;
    if (driver_now_ms(replica) >= heartbeat_due_ms(peer))
        send_heartbeat(peer);
    return heartbeat_due_ms(peer);
}

uint64_t feed_all(struct replica *replica)
{
    uint64_t due_ms = IO_NEVER;
    if (replica->leading_term == 0 || !store_meta_synced(replica->store))
        return due_ms;
    EACH_PEER(peer, replica)
    {
        if (peer->introduced && !peer_is_foreign(peer) &&
            roster_find(&replica->core.roster, peer->identity))
            due_ms = lesser(due_ms, feed_one(peer));
        else if (peer->feed.next != 0)
            feed_reset(peer);
    }
    return due_ms;
}

static void take_rejection(struct peer *peer, const struct raft_append_entries_result *result)
{
    struct feed *feed = &peer->feed;
    /* Everything that was on its way behind the first rejected message is rejected too. */
    if (result->rejected <= feed->match || result->rejected >= feed->next ||
        (feed->probing && result->rejected != feed->next - 1) ||
        (peer->stream.sender && !peer->stream.delivered))
        return;
    io_reached(peer->replica->io, "follower rejected entries");
    feed_probe(peer,
               greater(feed->match, lesser(result->rejected - 1, result->last_log_index)) + 1);
}

static void take_acknowledgement(struct peer *peer, uint64_t index)
{
    struct replica *replica = peer->replica;
    struct feed *feed = &peer->feed;
    if (index <= feed->match)
        return;
    feed->match = index;
    feed->probing &= index < feed->next - 1;
    feed->next = greater(feed->next, index + 1);
    while (feed->flight_count > 0 && feed->flights[feed->first_flight].last_index <= index) {
        feed->flight_bytes -= feed->flights[feed->first_flight].bytes;
        feed->first_flight = (feed->first_flight + 1) % FEED_FLIGHTS_MAX;
        feed->flight_count--;
    }
    stream_follower_advanced(peer);
    const struct seat *seat = roster_find(&replica->core.roster, peer->identity);
    replica->review |= seat && !seat->voter;
}

void feed_result(struct peer *peer, const struct raft_append_entries_result *result, uint64_t round)
{
    peer->feed.answered_round = greater(peer->feed.answered_round, round);
    if (result->rejected > 0)
        take_rejection(peer, result);
    else
        take_acknowledgement(
            peer, lesser(result->last_log_index, store_last_index(peer->replica->store)));
}

bool feed_is_current(const struct peer *peer)
{
    return peer && peer->feed.match > 0 && !peer->feed.probing &&
           peer->feed.next > driver_commit_index(peer->replica);
}
