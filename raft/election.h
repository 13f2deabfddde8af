/* Fast elections. Raft's random timeouts keep candidates apart, but make clients wait. So a node
 * that knows that it has no leader starts pre-votes at once and often, which disturbs no node that
 * still has one. Two rules keep candidates apart instead: with equal logs the lower id goes first,
 * and a node that grants a pre-vote holds back for a moment. The rules last for one election
 * timeout and one term at most, so they cannot keep an ordinary election from working. */
#ifndef RAFT_ELECTION_H
#define RAFT_ELECTION_H

#include "raft/core/core.h"

struct election {
    uint64_t fast_until_ms, fast_term;
    uint64_t campaign_ms, yield_until_ms; /* The next pre-vote waits for both. */
    uint64_t split_term, split_ms;        /* When to give up a term that has a rival candidate. */
    uint64_t count, counted_term;
    uint64_t turn_ms, grace_until_ms; /* To tell a stall of this process from a peer's silence. */
};

void election_start_fast(struct replica *replica);
/* Whether to drop a message of the pre-vote, so that one of several candidates wins. */
bool election_ignores(const struct replica *replica, const struct raft_message *raft);
void election_pre_vote_granted(struct replica *replica);
void election_vote_requested(struct replica *replica, const struct raft_request_vote *request);
/* Runs the core's timer, and returns when it is next due. */
uint64_t election_turn(struct replica *replica);

#endif
