#include "raft/driver.h"

/* What a record and an entry cost to apply, as bytes. */
enum { RECORD_COST = 128, ENTRY_COST = 256, ENTRIES_PER_TURN = 4 };

static uint64_t cost_of(const struct entry *entry)
{
    return ENTRY_COST + entry->encoded.size + entry->count * RECORD_COST;
}

void apply_expect(struct replica *replica, const struct entry *entry)
{
    replica->applied.arrived_cost += cost_of(entry);
}

void replica_add_apply_cost(struct replica *replica, uint64_t records)
{
    replica->applied.turn_cost += records * RECORD_COST;
}

/* A wait that began before an outage was counted would be cut short by the whole outage. */
static void serve_if_ready(struct replica *replica)
{
    if (replica->leading_term == 0 || replica->serving_term != 0 ||
        replica->applied.index < replica->term_start_index || !clock_can_serve(replica))
        return;
    replica->serving_term = replica->leading_term;
    replica->batch.commit_ms = driver_now_ms(replica) - replica->transfer.elected_ms;
    clock_start_serving(replica);
    if (replica->catch_up_term == 0)
        replica->catch_up_term = replica->serving_term;
    replica->notify_host = replica->membership.changed = true;
}

static void apply_entry(struct replica *replica, const struct entry *entry)
{
    replica->applied.index = entry->index;
    replica->applied.time_ms = greater(replica->applied.time_ms, entry->time_ms);
    replica->notify_host = true;
    clock_observe(replica, entry->time_ms);
    old_copy_applied(replica, entry);
    if (entry->type == ENTRY_COMMAND) {
        batch_applied(replica, entry->index);
        replica->host.apply(replica->context, entry->index, replica->applied.time_ms,
                            entry->records, entry->count);
        return;
    }
    if (entry->type == ENTRY_CHANGE) {
        configuration_decode(&replica->applied.configuration, entry->records[0]);
        replica->applied.configuration_index = entry->index;
    }
    serve_if_ready(replica);
    replica->membership.changed = true;
}

void apply_turn(struct replica *replica)
{
    uint64_t budget = (uint64_t)ENTRIES_PER_TURN * replica->tuning.entry_bytes;
    replica->applied.turn_cost = 0;
    budget += replica->applied.arrived_cost;
    replica->applied.arrived_cost = 0;
    replica->applied.behind = false;
    serve_if_ready(replica);
    while (replica->applied.index < driver_commit_index(replica) && !driver_installing(replica)) {
        if (replica->applied.turn_cost >= budget) {
            replica->applied.behind = true;
            return;
        }
        struct entry *entry = store_entry(replica->store, replica->applied.index + 1);
        if (!entry)
            return;
        entry_retain(entry);
        apply_entry(replica, entry);
        replica->applied.turn_cost += cost_of(entry);
        entry_release(entry);
        store_applied(replica->store, replica->applied.index);
    }
}

void apply_restart(struct replica *replica, const struct core_snapshot *snapshot, uint64_t time_ms)
{
    replica->applied.index = snapshot->index;
    replica->applied.time_ms = time_ms;
    replica->applied.configuration = snapshot->configuration;
    replica->applied.configuration_index = snapshot->configuration_index;
    replica->notify_host = true;
    clock_observe(replica, time_ms);
}
