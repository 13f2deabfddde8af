/* Giving committed entries to the host. */
#ifndef RAFT_APPLY_H
#define RAFT_APPLY_H

#include "raft/core/core.h"
#include "raft/store/entry.h"

/* The state of the log as of the last applied entry. */
struct applied {
    uint64_t index, time_ms, configuration_index;
    struct configuration configuration;
    struct buffer encoded_configuration; /* Lent to the store for a snapshot. */
    uint64_t turn_cost;                  /* Of what the present turn has applied. */
    uint64_t arrived_cost;               /* Of the entries received since the last turn. */
    bool behind;                         /* More is committed than the last turn applied. */
};

/* Raises the next turn's budget by an entry that has arrived. Entries wait in memory to be applied,
 * so a slow follower must take longer turns, which hold the leader back, and not pile them up. */
void apply_expect(struct replica *replica, const struct entry *entry);
/* Applies a bounded number of committed entries. */
void apply_turn(struct replica *replica);
/* Notes that the host's state has been replaced by this snapshot. */
void apply_restart(struct replica *replica, const struct core_snapshot *snapshot, uint64_t time_ms);

#endif
