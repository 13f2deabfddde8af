#include "raft/driver.h"

static void seal(struct replica *replica)
{
    struct batch *batch = &replica->batch;
    batch->sealing = true;
    replica->host.seal(replica->context);
    batch->sealing = false;

    uint64_t index = store_last_index(replica->store) + 1;
    size_t slot = (batch->first_flight + batch->flight_count++) % BATCHES_IN_FLIGHT_MAX;
    batch->flights[slot].index = index;
    batch->flights[slot].bytes = batch->open.size;
    batch->flights[slot].sealed_us = io_monotonic_us(replica->io);
    batch->flight_bytes += batch->open.size;
    batch->sealed_bytes += batch->open.size;
    batch->unapplied++;
    driver_submit(replica,
                  entry_seal(&batch->open, index, replica->serving_term, replica_time_ms(replica)));
    store_write(replica->store);
}

/* Whether more records may be added. A slot of `flights` is kept free for the open entry. */
static bool has_room(const struct replica *replica)
{
    return replica->serving_term != 0 && replica->transfer.transferee == 0 &&
           replica->batch.flight_count + 2 <= BATCHES_IN_FLIGHT_MAX &&
           replica->batch.flight_bytes < replica->tuning.backlog_bytes;
}

bool replica_begin(struct replica *replica, size_t count, size_t bytes)
{
    struct batch *batch = &replica->batch;
    struct entry_builder *open = &batch->open;
    INVARIANT(bytes <= REPLICA_GROUP_MAX && count <= RECORDS_PER_ENTRY_MAX - REPLICA_SEAL_RECORDS);
    if (batch->sealing)
        return entry_fits(open, count, bytes);
    if (!has_room(replica)) {
        batch->refused = true;
        return false;
    }
    if (open->count > 0 &&
        (open->size + bytes > replica->tuning.entry_bytes ||
         !entry_fits(open, count + REPLICA_SEAL_RECORDS, bytes + REPLICA_SEAL_BYTES))) {
        driver_enter(replica);
        seal(replica);
        replication_send_all(replica);
    }
    return true;
}

void replica_add(struct replica *replica, struct slice head, struct slice tail)
{
    INVARIANT(replica->serving_term != 0);
    if (replica->batch.open.count == 0)
        driver_enter(replica);
    entry_add(&replica->batch.open, head, tail);
}

size_t replica_in_flight(const struct replica *replica)
{
    return replica->batch.unapplied + (replica->batch.open.count > 0);
}

void batch_turn(struct replica *replica)
{
    const struct entry_builder *open = &replica->batch.open;
    if (open->count > 0 && (!store_writing(replica->store) || replica->transfer.transferee != 0 ||
                            open->size >= replica->tuning.entry_bytes))
        seal(replica);
}

static size_t oldest_unapplied_slot(const struct batch *batch)
{
    return (batch->first_flight + batch->flight_count - batch->unapplied) % BATCHES_IN_FLIGHT_MAX;
}

uint64_t batch_oldest_sealed_us(const struct replica *replica)
{
    INVARIANT(replica->batch.unapplied > 0);
    return replica->batch.flights[oldest_unapplied_slot(&replica->batch)].sealed_us;
}

void batch_applied(struct replica *replica, uint64_t index)
{
    struct batch *batch = &replica->batch;
    size_t slot = oldest_unapplied_slot(batch);
    if (batch->unapplied == 0)
        return;
    INVARIANT(batch->flights[slot].index == index);
    batch->unapplied--;
    uint64_t taken_us = io_monotonic_us(replica->io) - batch->flights[slot].sealed_us;
    batch->commit_ms = taken_us / 1000;
    histogram_add(&replica->commit_time, taken_us);
}

void batch_retire(struct replica *replica)
{
    struct batch *batch = &replica->batch;
    uint64_t done = lesser(replica->applied.index, store_synced_index(replica->store));
    while (batch->flight_count > 0 && batch->flights[batch->first_flight].index <= done) {
        batch->flight_bytes -= batch->flights[batch->first_flight].bytes;
        batch->first_flight = (batch->first_flight + 1) % BATCHES_IN_FLIGHT_MAX;
        batch->flight_count--;
    }
    if (batch->refused && has_room(replica)) {
        batch->refused = false;
        replica->notify_host = true;
    }
}

void batch_reset(struct replica *replica)
{
    struct batch *batch = &replica->batch;
    entry_builder_release(&batch->open);
    batch->unapplied = batch->flight_count = batch->flight_bytes = 0;
}
