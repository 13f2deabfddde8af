#include "raft/driver.h"

enum {
    BATCHES_PER_HEARTBEAT = 5,
    BATCH_BYTES = 64 << 10, /* Small, so that a spare catches up in one write when it is needed. */
    OVERDUE_MS = 2, /* On a clock of whole milliseconds, the least that is sure to be one. */
};

void thrift_start_batch(struct peer *peer)
{
    const struct replica *replica = peer->replica;
    struct thrift *thrift = &peer->replication.thrift;
    thrift->due_ms = driver_now_ms(replica) + replica->tuning.heartbeat_ms / BATCHES_PER_HEARTBEAT;
    thrift->due_bytes = replica->batch.sealed_bytes + BATCH_BYTES;
}

uint64_t thrift_held_until_ms(const struct peer *peer)
{
    const struct replica *replica = peer->replica;
    const struct thrift *thrift = &peer->replication.thrift;
    /* Where commits take a millisecond or more, a slow one cannot be told from the rest in time,
     * and the followers' race is worth more than the saving. */
    if (!thrift->spare || replica->batch.commit_ms > 0 || replica->transfer.transferee != 0 ||
        replica->batch.sealed_bytes >= thrift->due_bytes)
        return 0;
    if (replica->batch.unapplied == 0)
        return thrift->due_ms;
    return lesser(thrift->due_ms, batch_oldest_sealed_us(replica) / 1000 + OVERDUE_MS);
}

uint64_t thrift_held_count(const struct peer *peer)
{
    if (!peer || driver_now_ms(peer->replica) >= thrift_held_until_ms(peer))
        return 0;
    return store_last_index(peer->replica->store) + 1 - peer->replication.next;
}
