/* The follower's end of a snapshot's journey. The core hears of it only when all is staged, so a
 * stream that breaks off changes nothing. */
#include "raft/driver.h"

#include <inttypes.h>

enum { UNSTAGED_CHUNKS_MAX = 16 };

void intake_stop(struct replica *replica)
{
    if (replica->intake.receiver)
        store_receiver_close(replica->intake.receiver);
    replica->intake = (struct intake){0};
}

static void report(struct peer *peer, uint64_t number, uint64_t count, bool failed)
{
    link_send(peer->link,
              &(struct message){.type = MESSAGE_STAGED, .staged = {number, count, failed}});
}

static void fail(struct replica *replica)
{
    io_reached(replica->io, "snapshot could not be staged");
    report(replica->intake.from, replica->intake.number, replica->intake.staged, true);
    intake_stop(replica);
}

static void offer_to_core(struct replica *replica)
{
    struct intake *intake = &replica->intake;
    struct core_snapshot snapshot;
    if (!driver_read_snapshot(&snapshot, store_received(intake->receiver)) || snapshot.index == 0 ||
        snapshot.term == 0 || snapshot.term > intake->term) {
        fail(replica);
        return;
    }
    struct raft_message message = {
        .type = RAFT_INSTALL_SNAPSHOT,
        .server_id = intake->from->identity,
        .install_snapshot = {.term = intake->term,
                             .last_index = snapshot.index,
                             .last_term = snapshot.term,
                             .conf_index = snapshot.roster_index},
    };
    roster_to_configuration(&snapshot.roster, &message.install_snapshot.conf);
    report(intake->from, intake->number, intake->staged, false);
    guard_receive(&replica->core, &message);
    intake_stop(replica);
    driver_settle(replica);
}

static void on_staged(void *context, enum store_staging staging)
{
    struct replica *replica = context;
    struct intake *intake = &replica->intake;
    driver_enter(replica);
    intake->staged++;
    if (staging == STAGING_FAILED)
        fail(replica);
    else if (staging == STAGING_COMPLETE)
        offer_to_core(replica);
    else
        report(intake->from, intake->number, intake->staged, false);
}

void intake_chunk(struct peer *peer, const struct message *message)
{
    struct replica *replica = peer->replica;
    struct intake *intake = &replica->intake;
    if (message->chunk.sequence == 0 && message->chunk.term == core_term(&replica->core) &&
        replica->leading_term == 0 && !driver_installing(replica)) {
        intake_stop(replica);
        *intake =
            (struct intake){.from = peer,
                            .receiver = store_receiver_open(replica->store, on_staged, replica),
                            .term = message->chunk.term,
                            .number = message->chunk.stream};
    }
    if (intake->from != peer || intake->number != message->chunk.stream) {
        report(peer, message->chunk.stream, 0, true);
    } else if (message->chunk.sequence != intake->received ||
               intake->received - intake->staged >= UNSTAGED_CHUNKS_MAX) {
        fail(replica);
    } else {
        intake->received++;
        store_receive(intake->receiver, message->parts[0]);
    }
}

void intake_install(struct replica *replica)
{
    store_install(replica->intake.receiver);
    replica->intake.receiver = NULL;
}

void intake_installed(struct replica *replica)
{
    struct core_snapshot snapshot;
    driver_read_snapshot(&snapshot, store_snapshot(replica->store));
    io_log(replica->io, IO_INFO, "installed a snapshot at index %" PRIu64, snapshot.index);
    io_reached(replica->io, "snapshot installed");
    apply_restart(replica, &snapshot, store_snapshot(replica->store)->time_ms);
    core_installed(&replica->core, &snapshot);
    driver_settle(replica);
}
