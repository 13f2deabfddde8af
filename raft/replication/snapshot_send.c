/* The leader's side of InstallSnapshot. A chunk is "staged" once the follower has it on disk.
 * The store keeps the log after the snapshot for as long as its sender (raft/store/sender.c) is
 * open, so the sender stays open after the last chunk, while the follower gains on the leader. */
#include "raft/driver.h"

#include <inttypes.h>

enum { UNSTAGED_CHUNKS_MAX = 8, STALL_TIMEOUTS = 20 };

void snapshot_send_stop(struct peer *peer)
{
    if (peer->snapshot_send.sender)
        store_sender_close(peer->snapshot_send.sender);
    peer->snapshot_send = (struct snapshot_send){0};
}

static void give_up(struct peer *peer, const char *reason)
{
    struct replica *replica = peer->replica;
    log_throttled(&replica->warnings,
                  "sending a snapshot to node %u failed, and will be tried again: %s",
                  identity_id(peer->identity), reason);
    io_reached(replica->io, "snapshot send given up");
    snapshot_send_stop(peer);
    peer->snapshot_send.retry_ms = driver_now_ms(replica) + replica->tuning.election_ms;
}

static void on_chunk(void *context, struct slice chunk, bool last)
{
    struct peer *peer = context;
    struct replica *replica = peer->replica;
    struct snapshot_send *send = &peer->snapshot_send;
    driver_enter(replica);
    if (chunk.size == 0) {
        give_up(peer, "it could not be read");
        return;
    }
    link_send(peer->link, &(struct peer_message){
                              .type = MESSAGE_CHUNK,
                              .chunk = {replica->leading_term, send->number, send->sent++},
                              .part_count = 1,
                              .parts = {chunk},
                          });
    send->snapshot_index = store_snapshot(replica->store)->index;
    send->progress_ms = driver_now_ms(replica);
    send->reading = false;
    send->sent_all = last;
}

void snapshot_send_start(struct peer *peer)
{
    struct replica *replica = peer->replica;
    struct snapshot_send *send = &peer->snapshot_send;
    /* The follower has staged a whole snapshot, yet still needs one. */
    if (send->delivered)
        give_up(peer, "it was not installed");
    if (send->sender || driver_now_ms(replica) < send->retry_ms)
        return;
    io_log(replica->io, IO_INFO, "sending a snapshot to node %u", identity_id(peer->identity));
    io_reached(replica->io, "snapshot send started");
    *send = (struct snapshot_send){
        .sender = store_sender_open(replica->store, identity_id(peer->identity), on_chunk, peer),
        .number = ++replica->snapshots_sent,
        .progress_ms = driver_now_ms(replica)};
}

void snapshot_send_continue(struct peer *peer)
{
    struct replica *replica = peer->replica;
    struct snapshot_send *send = &peer->snapshot_send;
    if (!send->sender)
        return;
    if (driver_now_ms(replica) - send->progress_ms >
        (uint64_t)STALL_TIMEOUTS * replica->tuning.election_ms) {
        give_up(peer, "it made no progress");
    } else if (!send->reading && !send->sent_all && link_idle(peer->link) &&
               send->sent - send->staged < UNSTAGED_CHUNKS_MAX) {
        send->reading = true;
        store_sender_next(send->sender);
    }
}

void snapshot_send_staged(struct peer *peer, const struct peer_message *message)
{
    struct snapshot_send *send = &peer->snapshot_send;
    if (!send->sender || send->delivered || message->staged.number != send->number)
        return;
    if (message->staged.failed) {
        give_up(peer, "that node could not store it");
        return;
    }
    send->staged = lesser(message->staged.count, send->sent);
    send->progress_ms = driver_now_ms(peer->replica);
    if (send->sent_all && send->staged == send->sent) {
        send->delivered = true;
        send->goal_index = send->snapshot_index;
        send->goal_lag = UINT64_MAX;
        replication_probe(peer, greater(send->snapshot_index, peer->replication.match) + 1);
    }
}

void snapshot_send_follower_advanced(struct peer *peer)
{
    struct snapshot_send *send = &peer->snapshot_send;
    if (!send->delivered)
        return;
    send->progress_ms = driver_now_ms(peer->replica);
    if (peer->replication.match < send->goal_index)
        return;
    uint64_t last = store_last_index(peer->replica->store), lag = last - peer->replication.match;
    if (peer->replication.next > last || lag >= send->goal_lag) {
        snapshot_send_stop(peer);
        return;
    }
    send->goal_index = last;
    send->goal_lag = lag;
}
