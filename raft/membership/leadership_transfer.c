/* Handing leadership over. The core tells the heir to stand only once, and an heir that lacks an
 * entry ignores that, so the log is closed first and the core is asked when the heir has it all. */
#include "raft/driver.h"

enum { HUNG_DISK_TIMEOUTS = 8 };

/* The living voter, other than this node, that has the most of the log. */
static const struct seat *best_heir(const struct replica *replica)
{
    const struct roster *roster = &replica->core.roster;
    const struct seat *best = NULL;
    uint64_t best_match = 0;
    for (size_t i = 0; i < roster->count; i++) {
        const struct seat *seat = &roster->seats[i];
        const struct peer *peer = peer_find(replica, seat->identity);
        if (seat->voter && peer && peer_is_alive(replica, seat->identity) &&
            (!best || peer->feed.match > best_match)) {
            best = seat;
            best_match = peer->feed.match;
        }
    }
    return best;
}

static const struct seat *choose_heir(const struct replica *replica, uint32_t id,
                                      struct problem *problem)
{
    const struct seat *seat = id ? roster_find_id(&replica->core.roster, id) : best_heir(replica);
    if (id == 0 && !seat)
        problem_set(problem, "no other voter is running to take over");
    else if (!seat)
        problem_set(problem, "node %u is not a member; see `qctl status`", id);
    else if (!seat->voter)
        problem_set(problem, "node %u is still catching up; try again when it votes", id);
    else if (!peer_is_alive(replica, seat->identity))
        problem_set(problem, "node %u does not answer; start it first", id);
    else
        return seat;
    return NULL;
}

static void ask_leader(struct replica *replica, uint32_t id)
{
    struct peer *leader = peer_find(replica, replica->leader_identity);
    uint64_t now_ms = io_monotonic_ms(replica->io);
    if (!leader || now_ms - replica->goals.handover_asked_ms < replica->tuning.heartbeat_ms)
        return;
    replica->goals.handover_asked_ms = now_ms;
    link_send(leader->link, &(struct message){.type = MESSAGE_HANDOVER, .handover_id = id});
}

enum replica_change replica_transfer(struct replica *replica, uint32_t id, struct problem *problem)
{
    struct goals *goals = &replica->goals;
    if (id == 0 ? replica->leading_term == 0 : id == replica->leader.id)
        return CHANGE_DONE;
    problem_set(problem, "the new leader has not been elected yet");
    if (replica->leader_identity == 0 || goals->heir != 0)
        return members_pending(replica);
    const struct seat *heir = choose_heir(replica, id, problem);
    if (!heir)
        return CHANGE_REFUSED;
    if (replica->leading_term == 0) {
        ask_leader(replica, id);
    } else if (feed_is_current(peer_find(replica, heir->identity))) {
        /* Clients wait from here on, so an heir that lags gets its time before. */
        driver_enter(replica);
        goals->heir = heir->identity;
        goals->handover_until_ms = driver_now_ms(replica) + replica->tuning.election_ms;
        io_log(replica->io, IO_INFO, "handing leadership to node %u", heir->peer.id);
    }
    return members_pending(replica);
}

void handover_turn(struct replica *replica)
{
    struct goals *goals = &replica->goals;
    if (goals->heir == 0 || raft_transferee(&replica->core.raft) != 0)
        return;
    const struct peer *heir = peer_find(replica, goals->heir);
    uint64_t last = store_last_index(replica->store);
    if (!heir || driver_now_ms(replica) >= goals->handover_until_ms) {
        io_reached(replica->io, "handover abandoned");
        goals->heir = 0;
        replica->news = true;
    } else if (heir->feed.match == last && replica->applied_index == last &&
               replica->batch.open.count == 0) {
        io_reached(replica->io, "leadership handed over");
        core_transfer(&replica->core, goals->heir);
    }
}

void handover_if_disk_hangs(struct replica *replica)
{
    uint64_t limit_ms = (uint64_t)HUNG_DISK_TIMEOUTS * replica->tuning.election_ms;
    if (!store_writing(replica->store))
        replica->disk_ok_ms = driver_now_ms(replica);
    if (replica->leading_term == 0 || driver_now_ms(replica) - replica->disk_ok_ms < limit_ms ||
        driver_commit_index(replica) <= store_synced_index(replica->store))
        return;
    notice(&replica->notices, "a write to the disk does not end, so another node will lead; check "
                              "this machine's disk");
    io_reached(replica->io, "leader's disk hung");
    replica_transfer(replica, 0, NULL);
}
