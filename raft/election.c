/* Random timeouts keep candidates apart, but make clients wait. So a node that knows itself to be
 * without a leader starts pre-votes at once and often, which disturbs nobody who still has one.
 * Two rules then keep candidates apart: of equal logs the lower id goes first, and whoever grants a
 * pre-vote stands back for a moment. Both last for one election timeout and one term at most, so
 * they cannot keep Raft's own way from working. */
#include "raft/driver.h"

static uint64_t retry_ms(const struct replica *replica)
{
    return greater(replica->tuning.heartbeat_ms / 10, 1);
}

static bool in_a_hurry(const struct replica *replica)
{
    return driver_now_ms(replica) < replica->election.hurry_until_ms &&
           core_term(&replica->core) == replica->election.hurry_term &&
           core_leader(&replica->core) == 0;
}

void election_hurry(struct replica *replica)
{
    struct election *election = &replica->election;
    election->hurry_until_ms = driver_now_ms(replica) + replica->tuning.election_ms;
    election->hurry_term = core_term(&replica->core);
    election->campaign_ms = driver_now_ms(replica);
}

void election_pre_vote_granted(struct replica *replica)
{
    replica->election.yield_until_ms = driver_now_ms(replica) + 3 * retry_ms(replica);
}

/* A rival's request took a sync and a trip to come, and the votes for either take as much again.
 * If nobody has won by then they are split, and waiting out the timeout would help nobody. */
void election_vote_requested(struct replica *replica, const struct raft_request_vote *request)
{
    struct core *core = &replica->core;
    /* Whoever asks for votes leads no longer. */
    if (request->candidate_id == core_leader(core))
        core_leader_lost(core);
    if (request->pre_vote || request->term != core_term(core) || !core_awaits_votes(core))
        return;
    uint64_t taken_ms = core->now_ms - core->raft.election_timer_start;
    replica->election.split_term = request->term;
    replica->election.split_ms = core->now_ms + 2 * (taken_ms + retry_ms(replica));
}

/* Returns when to look again. */
static uint64_t end_split_vote(struct replica *replica)
{
    struct core *core = &replica->core;
    if (!core_awaits_votes(core) || replica->election.split_term != core_term(core))
        return IO_NEVER;
    if (core->now_ms < replica->election.split_ms)
        return replica->election.split_ms;
    io_reached(replica->io, "split vote");
    election_hurry(replica);
    core_campaign_anew(core);
    return IO_NEVER;
}

bool election_ignores(const struct replica *replica, const struct raft_message *raft)
{
    if (!in_a_hurry(replica) || !core_in_pre_vote(&replica->core))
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

/* Chores bring a turn three times in an election timeout. After a longer gap it was this process
 * that stood still, perhaps with its peers, so their silence means nothing until they have had time
 * to speak. Stalls that follow one another get no more grace, or nobody would ever time out. */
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
    if (replica->founding)
        return IO_NEVER;
    bool followed = core->raft.state == RAFT_FOLLOWER;
    core_persisted(core, store_synced_index(replica->store));
    if (!in_grace(replica))
        core_tick(core);
    if (followed && core_in_pre_vote(core)) {
        election_hurry(replica);
        election->campaign_ms += retry_ms(replica);
    }
    uint64_t hurry_ms = end_split_vote(replica);
    if (in_a_hurry(replica)) {
        if (now_ms >= greater(election->campaign_ms, election->yield_until_ms)) {
            election->campaign_ms = now_ms + retry_ms(replica);
            core_campaign(core);
        }
        hurry_ms = lesser(hurry_ms, greater(election->campaign_ms, election->yield_until_ms));
    }
    driver_settle(replica);
    return lesser(hurry_ms, greater(core_deadline_ms(core), election->grace_until_ms));
}
