/* Linearizable reads without a write. A round is a number that the leader's messages carry and the
 * answers echo. Once a majority has echoed it in this term, no later term had a leader when the
 * round began, so this leader's commit index covers everything confirmed before then. */
#ifndef RAFT_READS_H
#define RAFT_READS_H

#include "raft/replica.h"

/* Numbers of rounds, each at most the one before it. */
struct reads {
    uint64_t wanted;    /* The latest ticket given to the host. */
    uint64_t round;     /* What the leader's messages carry now. */
    uint64_t proved;    /* A majority has echoed this round. */
    uint64_t confirmed; /* The entries up to `proved_index` are applied as well. */
    uint64_t proved_index;
};

void reads_turn(struct replica *replica);

#endif
