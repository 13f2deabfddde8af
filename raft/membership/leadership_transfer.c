/* Leadership transfer. The core sends TimeoutNow only once, and a transferee that lacks an entry
 * ignores it. So the leader first stops appending, and asks the core when the logs are equal. */
#include "raft/driver.h"

enum {
    SLOW_DISK_TIMEOUTS = 8, /* Election timeouts of slow writes that a leader puts up with. */
    SLOW_DISK_RATIO = 4,
    /* That patience doubles with each transfer that follows the last within RECENT_MS. Where it is
     * leading that makes a disk slow, leadership would otherwise go round and round. */
    DOUBLINGS_MAX = 6,
    RECENT_MS = 3600 * 1000,
};

/* The living voter, other than this node, that has the most of the log. */
static const struct cluster_member *best_transferee(const struct replica *replica)
{
    const struct configuration *configuration = &replica->core.configuration;
    const struct cluster_member *best = NULL;
    uint64_t best_match = 0;
    for (size_t i = 0; i < configuration->count; i++) {
        const struct cluster_member *member = &configuration->members[i];
        const struct peer *peer = peer_find(replica, member->identity);
        if (member->voter && peer && peer_is_alive(replica, member->identity) &&
            (!best || peer->replication.match > best_match)) {
            best = member;
            best_match = peer->replication.match;
        }
    }
    return best;
}

static const struct cluster_member *choose_transferee(const struct replica *replica, uint32_t id,
                                                      struct problem *problem)
{
    const struct cluster_member *member =
        id ? configuration_find_id(&replica->core.configuration, id) : best_transferee(replica);
    if (id == 0 && !member)
        problem_set(problem, "no other voter is running to take over");
    else if (!member)
        problem_set(problem, "node %u is not a member; see `qctl status`", id);
    else if (!member->voter)
        problem_set(problem, "node %u is still catching up; try again when it votes", id);
    else if (!peer_is_alive(replica, member->identity))
        problem_set(problem, "node %u does not answer; start it first", id);
    else
        return member;
    return NULL;
}

static void ask_leader(struct replica *replica, uint32_t id)
{
    struct peer *leader = peer_find(replica, replica->leader_identity);
    uint64_t now_ms = io_monotonic_ms(replica->io);
    if (!leader || now_ms - replica->transfer.asked_ms < replica->tuning.heartbeat_ms)
        return;
    replica->transfer.asked_ms = now_ms;
    link_send(leader->link, &(struct peer_message){.type = MESSAGE_TRANSFER, .transferee_id = id});
}

enum replica_change replica_transfer(struct replica *replica, uint32_t id, struct problem *problem)
{
    if (id == 0 ? replica->leading_term == 0 : id == replica->leader.id)
        return CHANGE_DONE;
    problem_set(problem, "the new leader has not been elected yet");
    if (replica->leader_identity == 0 || replica->transfer.transferee != 0)
        return membership_pending(replica);
    const struct cluster_member *transferee = choose_transferee(replica, id, problem);
    if (!transferee)
        return CHANGE_REFUSED;
    if (replica->leading_term == 0) {
        ask_leader(replica, id);
    } else if (replication_is_current(peer_find(replica, transferee->identity))) {
        /* Clients wait from here on, which is why a transferee that lags must catch up first. */
        driver_enter(replica);
        replica->transfer.transferee = transferee->identity;
        replica->transfer.until_ms = driver_now_ms(replica) + replica->tuning.election_ms;
        io_log(replica->io, IO_INFO, "transferring leadership to node %u", transferee->peer.id);
    }
    return membership_pending(replica);
}

void transfer_turn(struct replica *replica)
{
    if (replica->transfer.transferee == 0 || raft_transferee(&replica->core.raft) != 0)
        return;
    const struct peer *transferee = peer_find(replica, replica->transfer.transferee);
    uint64_t last = store_last_index(replica->store);
    if (!transferee || driver_now_ms(replica) >= replica->transfer.until_ms) {
        io_reached(replica->io, "leadership transfer abandoned");
        replica->transfer.transferee = 0;
        replica->notify_host = true;
    } else if (transferee->replication.match == last && replica->applied.index == last &&
               replica->batch.open.count == 0) {
        io_reached(replica->io, "leadership transferred");
        core_transfer(&replica->core, replica->transfer.transferee);
    }
}

/* ---- A slow disk. The leader seals an entry only when its own disk is idle, so that disk sets the
 * pace even though the followers could commit without it. ---- */

/* A write is slow only if the followers have committed without it, and several times faster. So a
 * cluster whose disks are all slow keeps its leader. */
static bool is_slow(const struct replica *replica, uint64_t duration_ms)
{
    return replica->serving_term != 0 &&
           driver_commit_index(replica) > replica->core.raft.last_stored &&
           duration_ms >=
               greater(replica->tuning.heartbeat_ms, SLOW_DISK_RATIO * replica->batch.commit_ms);
}

void transfer_written(struct replica *replica, uint64_t duration_ms)
{
    struct leadership_transfer *transfer = &replica->transfer;
    uint64_t credit_ms = greater(duration_ms, replica->tuning.heartbeat_ms / 4);
    transfer->write_began_ms = driver_now_ms(replica);
    if (is_slow(replica, duration_ms))
        transfer->slow_ms += duration_ms;
    else
        transfer->slow_ms -= lesser(transfer->slow_ms, credit_ms);
}

void transfer_if_disk_is_slow(struct replica *replica)
{
    struct leadership_transfer *transfer = &replica->transfer;
    uint64_t now_ms = driver_now_ms(replica);
    if (!store_writing(replica->store))
        transfer->write_began_ms = now_ms;
    if (now_ms - transfer->recent_ms > RECENT_MS)
        transfer->recent_count = 0;
    uint64_t writing_ms = now_ms - transfer->write_began_ms;
    uint64_t slow_ms = transfer->slow_ms + (is_slow(replica, writing_ms) ? writing_ms : 0);
    uint64_t patience_ms = (uint64_t)SLOW_DISK_TIMEOUTS * replica->tuning.election_ms;
    if (slow_ms < patience_ms << transfer->recent_count || transfer->transferee != 0)
        return;
    replica_transfer(replica, 0, NULL);
    transfer->for_slow_disk = transfer->transferee != 0;
    if (!transfer->for_slow_disk)
        return;
    io_reached(replica->io, "leader's disk too slow");
    log_throttled(&replica->warnings,
                  "this node's disk is much slower than the others', so another "
                  "node will lead; check this machine's disk");
}

void transfer_reset(struct replica *replica)
{
    struct leadership_transfer *transfer = &replica->transfer;
    if (transfer->for_slow_disk) {
        transfer->recent_count += transfer->recent_count < DOUBLINGS_MAX;
        transfer->recent_ms = driver_now_ms(replica);
    }
    transfer->for_slow_disk = false;
    transfer->transferee = transfer->slow_ms = 0;
    transfer->elected_ms = driver_now_ms(replica);
}
