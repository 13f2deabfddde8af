/* The leader's open entry. Records collect in it while the disk writes the previous entry, so
 * batches size themselves and a lone record waits for nothing. */
#ifndef RAFT_BATCH_H
#define RAFT_BATCH_H

#include "raft/store/entry.h"

enum { BATCHES_IN_FLIGHT_MAX = 1024 };

struct batch {
    struct entry_builder open;
    bool sealing;
    bool refused; /* The host was refused room, and is to be notified when there is some. */
    size_t unapplied;
    uint64_t commit_ms; /* How long the last entry took from being sealed to being applied. */
    /* A ring of the sealed entries that are not yet both applied and synced. */
    struct {
        uint64_t index, bytes, sealed_us;
    } flights[BATCHES_IN_FLIGHT_MAX];
    size_t first_flight, flight_count;
    uint64_t flight_bytes;
    uint64_t sealed_bytes; /* Since this node started. */
};

/* Seals the open entry if it is full or the disk is idle. */
void batch_turn(struct replica *replica);
/* When the oldest entry that is not yet applied was sealed. There must be one. */
uint64_t batch_oldest_sealed_us(const struct replica *replica);
void batch_applied(struct replica *replica, uint64_t index);
/* Frees the room of the entries that are both applied and synced. */
void batch_retire(struct replica *replica);
void batch_reset(struct replica *replica);

#endif
