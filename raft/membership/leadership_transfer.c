/* Leadership transfer. The core sends TimeoutNow only once, and a transferee that lacks an entry
 * ignores it. So the leader first stops appending, and asks the core when the logs are equal. */
#include "raft/driver.h"

enum { HUNG_DISK_TIMEOUTS = 8 };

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

void transfer_if_disk_hangs(struct replica *replica)
{
    uint64_t limit_ms = (uint64_t)HUNG_DISK_TIMEOUTS * replica->tuning.election_ms;
    if (!store_writing(replica->store))
        replica->transfer.disk_ok_ms = driver_now_ms(replica);
    if (replica->leading_term == 0 ||
        driver_now_ms(replica) - replica->transfer.disk_ok_ms < limit_ms ||
        driver_commit_index(replica) <= store_synced_index(replica->store))
        return;
    log_throttled(&replica->warnings,
                  "a write to the disk does not end, so another node will lead; check "
                  "this machine's disk");
    io_reached(replica->io, "leader's disk hung");
    replica_transfer(replica, 0, NULL);
}
