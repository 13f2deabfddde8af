/* Receiving a snapshot. The core hears of it only when every chunk is staged on disk, so a transfer
 * that breaks off changes nothing. */
#include "raft/driver.h"

#include <inttypes.h>

enum { UNSTAGED_CHUNKS_MAX = 16 };

void snapshot_receive_stop(struct replica *replica)
{
    if (replica->snapshot_receive.receiver)
        store_receiver_close(replica->snapshot_receive.receiver);
    replica->snapshot_receive = (struct snapshot_receive){0};
}

static void report(struct peer *peer, uint64_t number, uint64_t count, bool failed)
{
    link_send(peer->link,
              &(struct peer_message){.type = MESSAGE_STAGED, .staged = {number, count, failed}});
}

static void fail(struct replica *replica)
{
    io_reached(replica->io, "snapshot could not be staged");
    report(replica->snapshot_receive.from, replica->snapshot_receive.number,
           replica->snapshot_receive.staged, true);
    snapshot_receive_stop(replica);
}

static void offer_to_core(struct replica *replica)
{
    struct snapshot_receive *receive = &replica->snapshot_receive;
    struct core_snapshot snapshot;
    if (!driver_read_snapshot(&snapshot, store_received(receive->receiver)) ||
        snapshot.index == 0 || snapshot.term == 0 || snapshot.term > receive->term) {
        fail(replica);
        return;
    }
    struct raft_message message = {
        .type = RAFT_INSTALL_SNAPSHOT,
        .server_id = receive->from->identity,
        .install_snapshot = {.term = receive->term,
                             .last_index = snapshot.index,
                             .last_term = snapshot.term,
                             .conf_index = snapshot.configuration_index},
    };
    configuration_to_raft(&snapshot.configuration, &message.install_snapshot.conf);
    report(receive->from, receive->number, receive->staged, false);
    guard_receive(&replica->core, &message);
    snapshot_receive_stop(replica);
    driver_settle(replica);
}

static void on_staged(void *context, enum store_staging staging)
{
    struct replica *replica = context;
    struct snapshot_receive *receive = &replica->snapshot_receive;
    driver_enter(replica);
    receive->staged++;
    if (staging == STAGING_FAILED)
        fail(replica);
    else if (staging == STAGING_COMPLETE)
        offer_to_core(replica);
    else
        report(receive->from, receive->number, receive->staged, false);
}

void snapshot_receive_chunk(struct peer *peer, const struct peer_message *message)
{
    struct replica *replica = peer->replica;
    struct snapshot_receive *receive = &replica->snapshot_receive;
    if (message->chunk.sequence == 0 && message->chunk.term == core_term(&replica->core) &&
        replica->leading_term == 0 && !driver_installing(replica)) {
        snapshot_receive_stop(replica);
        *receive = (struct snapshot_receive){
            .from = peer,
            .receiver = store_receiver_open(replica->store, on_staged, replica),
            .term = message->chunk.term,
            .number = message->chunk.number};
    }
    if (receive->from != peer || receive->number != message->chunk.number) {
        report(peer, message->chunk.number, 0, true);
    } else if (message->chunk.sequence != receive->received ||
               receive->received - receive->staged >= UNSTAGED_CHUNKS_MAX) {
        fail(replica);
    } else {
        receive->received++;
        store_receive(receive->receiver, message->parts[0]);
    }
}

void snapshot_receive_install(struct replica *replica)
{
    repair_install(replica, replica->snapshot_receive.receiver);
    replica->snapshot_receive.receiver = NULL;
}

void snapshot_receive_installed(struct replica *replica)
{
    struct core_snapshot snapshot;
    driver_read_snapshot(&snapshot, store_snapshot(replica->store));
    io_log(replica->io, IO_INFO, "installed a snapshot at index %" PRIu64, snapshot.index);
    io_reached(replica->io, "snapshot installed");
    apply_restart(replica, &snapshot, store_snapshot(replica->store)->time_ms);
    core_installed(&replica->core, &snapshot);
    driver_settle(replica);
}
