/* Linearizable reads without a write. A round is a number that the leader's messages carry and the
 * answers echo. Once a majority has echoed it in this term, no later term had a leader when the
 * round began, so this leader's commit index covers everything confirmed before then. */
#include "raft/driver.h"

uint64_t replica_read_ticket(struct replica *replica)
{
    driver_enter(replica);
    return replica->reads.wanted = replica->reads.round + 1;
}

uint64_t replica_read_confirmed(const struct replica *replica)
{
    return replica->reads.confirmed;
}

static uint64_t majority_round(const struct replica *replica)
{
    const struct roster *roster = &replica->core.roster;
    uint64_t rounds[ROSTER_SEATS_MAX];
    for (size_t i = 0; i < roster->count; i++) {
        const struct peer *peer = peer_find(replica, roster->seats[i].identity);
        rounds[i] = peer ? peer->feed.answered_round : 0;
        if (roster->seats[i].identity == replica->identity)
            rounds[i] = replica->reads.round;
    }
    return lesser(roster_majority_value(roster, rounds), replica->reads.round);
}

static void confirm_if_applied(struct replica *replica)
{
    struct reads *reads = &replica->reads;
    if (reads->proved > reads->confirmed && replica->applied_index >= reads->proved_index) {
        reads->confirmed = reads->proved;
        replica->news = true;
    }
}

void reads_turn(struct replica *replica)
{
    struct reads *reads = &replica->reads;
    reads->round = reads->wanted;
    if (replica->serving_term == 0 || reads->confirmed == reads->round)
        return;
    confirm_if_applied(replica);
    if (reads->proved > reads->confirmed)
        return;
    reads->proved = majority_round(replica);
    reads->proved_index = driver_commit_index(replica);
    confirm_if_applied(replica);
}
