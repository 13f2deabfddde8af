#include "raft/driver.h"

static uint64_t retry_ms(const struct replica *replica)
{
    return greater(replica->tuning.heartbeat_ms / 10, 1);
}

static bool in_fast_election(const struct replica *replica)
{
    return driver_now_ms(replica) < replica->election.fast_until_ms &&
           core_term(&replica->core) == replica->election.fast_term &&
           core_leader(&replica->core) == 0;
}

void election_start_fast(struct replica *replica)
{
    struct election *election = &replica->election;
    election->fast_until_ms = driver_now_ms(replica) + replica->tuning.election_ms;
    election->fast_term = core_term(&replica->core);
    election->campaign_ms = driver_now_ms(replica);
}

void election_pre_vote_granted(struct replica *replica)
{
    replica->election.yield_until_ms = driver_now_ms(replica) + 3 * retry_ms(replica);
}

/* A rival candidate's request took a sync and a network trip to arrive, and the votes take as long
 * again. If no candidate has won by then the vote is split, and waiting for the timeout gains
 * nothing. */
void election_vote_requested(struct replica *replica, const struct raft_request_vote *request)
{
    struct core *core = &replica->core;
    /* A leader that asks for votes has stopped leading. */
    if (request->candidate_id == core_leader(core))
        core_leader_lost(core);
    if (request->pre_vote || request->term != core_term(core) || !core_awaits_votes(core))
        return;
    uint64_t taken_ms = core->now_ms - core->raft.election_timer_start;
    replica->election.split_term = request->term;
    replica->election.split_ms = core->now_ms + 2 * (taken_ms + retry_ms(replica));
}

/* Starts a new election if the vote is split. Returns when to check again. */
static uint64_t end_split_vote(struct replica *replica)
{
    struct core *core = &replica->core;
    if (!core_awaits_votes(core) || replica->election.split_term != core_term(core))
        return IO_NEVER;
    if (core->now_ms < replica->election.split_ms)
        return replica->election.split_ms;
    io_reached(replica->io, "split vote");
    election_start_fast(replica);
    core_campaign_anew(core);
    return IO_NEVER;
}

bool election_ignores(const struct replica *replica, const struct raft_message *raft)
{
    if (!in_fast_election(replica) || !core_in_pre_vote(&replica->core))
        return false;
    if (raft->type == RAFT_REQUEST_VOTE_RESULT)
        return raft->request_vote_result.vote_granted &&
               driver_now_ms(replica) < replica->election.yield_until_ms;
    const struct raft_request_vote *request = &raft->request_vote;
    uint64_t last = store_last_index(replica->store);
    return raft->type == RAFT_REQUEST_VOTE && request->pre_vote &&
           identity_id(raft->server_id) > replica->id &&
           request->term == core_term(&replica->core) + 1 && request->last_log_index == last &&
           request->last_log_term == store_term(replica->store, last);
}

/* The tick brings a turn three times in an election timeout. A longer gap means that this process
 * stalled, perhaps together with its peers, so their silence means nothing until they have had time
 * to speak. Back-to-back stalls get no more grace, or no node would ever time out. */
static bool in_grace(struct replica *replica)
{
    struct election *election = &replica->election;
    uint64_t now_ms = driver_now_ms(replica), half_ms = replica->tuning.election_ms / 2;
    if (now_ms - election->turn_ms > half_ms && election->turn_ms > election->grace_until_ms) {
        io_reached(replica->io, "process stalled");
        election->grace_until_ms = now_ms + half_ms;
    }
    election->turn_ms = now_ms;
    return now_ms < election->grace_until_ms;
}

uint64_t election_turn(struct replica *replica)
{
    struct core *core = &replica->core;
    struct election *election = &replica->election;
    uint64_t now_ms = driver_now_ms(replica);
    if (replica->membership.bootstrapping || replica->repair.active)
        return IO_NEVER;
    bool followed = core->raft.state == RAFT_FOLLOWER;
    core_persisted(core, store_synced_index(replica->store));
    if (!in_grace(replica))
        core_tick(core);
    if (followed && core_in_pre_vote(core)) {
        election_start_fast(replica);
        election->campaign_ms += retry_ms(replica);
    }
    uint64_t fast_ms = end_split_vote(replica);
    if (in_fast_election(replica)) {
        if (now_ms >= greater(election->campaign_ms, election->yield_until_ms)) {
            election->campaign_ms = now_ms + retry_ms(replica);
            core_campaign(core);
        }
        fast_ms = lesser(fast_ms, greater(election->campaign_ms, election->yield_until_ms));
    }
    driver_settle(replica);
    return lesser(fast_ms, greater(core_deadline_ms(core), election->grace_until_ms));
}
