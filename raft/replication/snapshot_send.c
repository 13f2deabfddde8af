/* The leader's end of a snapshot's journey. The store keeps the log behind the snapshot for as
 * long as the sender is open, so it stays open while the follower gains on the leader. */
#include "raft/driver.h"

#include <inttypes.h>

enum { UNSTAGED_CHUNKS_MAX = 8, STALL_TIMEOUTS = 20 };

void stream_stop(struct peer *peer)
{
    if (peer->stream.sender)
        store_sender_close(peer->stream.sender);
    peer->stream = (struct stream){0};
}

static void give_up(struct peer *peer, const char *reason)
{
    struct replica *replica = peer->replica;
    notice(&replica->notices, "sending a snapshot to node %u failed, and will be tried again: %s",
           identity_id(peer->identity), reason);
    io_reached(replica->io, "snapshot stream given up");
    stream_stop(peer);
    peer->stream.retry_ms = driver_now_ms(replica) + replica->tuning.election_ms;
}

static void on_chunk(void *context, struct slice chunk, bool last)
{
    struct peer *peer = context;
    struct replica *replica = peer->replica;
    struct stream *stream = &peer->stream;
    driver_enter(replica);
    if (chunk.size == 0) {
        give_up(peer, "it could not be read");
        return;
    }
    link_send(peer->link, &(struct message){
                              .type = MESSAGE_CHUNK,
                              .chunk = {replica->leading_term, stream->number, stream->sent++},
                              .part_count = 1,
                              .parts = {chunk},
                          });
    stream->snapshot_index = store_snapshot(replica->store)->index;
    stream->progress_ms = driver_now_ms(replica);
    stream->reading = false;
    stream->sent_all = last;
}

void stream_start(struct peer *peer)
{
    struct replica *replica = peer->replica;
    struct stream *stream = &peer->stream;
    if (stream->delivered)
        give_up(peer, "it was not installed");
    if (stream->sender || driver_now_ms(replica) < stream->retry_ms)
        return;
    io_log(replica->io, IO_INFO, "sending a snapshot to node %u", identity_id(peer->identity));
    io_reached(replica->io, "snapshot stream started");
    *stream = (struct stream){.sender = store_sender_open(replica->store, on_chunk, peer),
                              .number = ++replica->streams,
                              .progress_ms = driver_now_ms(replica)};
}

void stream_continue(struct peer *peer)
{
    struct replica *replica = peer->replica;
    struct stream *stream = &peer->stream;
    if (!stream->sender)
        return;
    if (driver_now_ms(replica) - stream->progress_ms >
        (uint64_t)STALL_TIMEOUTS * replica->tuning.election_ms) {
        give_up(peer, "it made no progress");
    } else if (!stream->reading && !stream->sent_all && link_idle(peer->link) &&
               stream->sent - stream->staged < UNSTAGED_CHUNKS_MAX) {
        stream->reading = true;
        store_sender_next(stream->sender);
    }
}

void stream_staged(struct peer *peer, const struct message *message)
{
    struct stream *stream = &peer->stream;
    if (!stream->sender || stream->delivered || message->staged.stream != stream->number)
        return;
    if (message->staged.failed) {
        give_up(peer, "that node could not store it");
        return;
    }
    stream->staged = lesser(message->staged.count, stream->sent);
    stream->progress_ms = driver_now_ms(peer->replica);
    if (stream->sent_all && stream->staged == stream->sent) {
        stream->delivered = true;
        stream->goal_index = stream->snapshot_index;
        stream->goal_lag = UINT64_MAX;
        feed_probe(peer, greater(stream->snapshot_index, peer->feed.match) + 1);
    }
}

void stream_follower_advanced(struct peer *peer)
{
    struct stream *stream = &peer->stream;
    if (!stream->delivered)
        return;
    stream->progress_ms = driver_now_ms(peer->replica);
    if (peer->feed.match < stream->goal_index)
        return;
    uint64_t last = store_last_index(peer->replica->store), lag = last - peer->feed.match;
    if (peer->feed.next > last || lag >= stream->goal_lag) {
        stream_stop(peer);
        return;
    }
    stream->goal_index = last;
    stream->goal_lag = lag;
}
