/* --recover: a new cluster made from one surviving directory. The cluster id changes, so the old
 * members, whose logs may differ from here on, are never listened to again. */
#include "raft/driver.h"

#include <inttypes.h>

static uint64_t latest_time_ms(const struct store *store)
{
    uint64_t time_ms = store_snapshot(store)->time_ms;
    for (uint64_t index = store_first_index(store); index <= store_last_index(store); index++)
        time_ms = greater(time_ms, store_entry_info(store, index).time_ms);
    return time_ms;
}

static void append_new_start(struct store *store, const struct replica_peer *self,
                             struct slice first_record)
{
    const struct store_meta *meta = store_meta(store);
    uint64_t index = store_last_index(store), time_ms = latest_time_ms(store);
    struct configuration configuration = {0};
    struct buffer encoded = {0};
    struct entry_builder builder = {0};
    configuration_add(&configuration, identity_of(self->id, meta->incarnation), self->address,
                      true);
    configuration_encode(&configuration, &encoded);
    entry_add(&builder, first_record, (struct slice){0});
    /* The record goes first: a write that is cut short must not leave a node that can lead. */
    struct entry *entries[] = {
        entry_seal(&builder, index + 1, meta->term, time_ms),
        entry_change(index + 2, meta->term, time_ms, buffer_slice(&encoded)),
    };
    for (size_t i = 0; i < COUNT_OF(entries); i++) {
        store_append(store, entries[i]);
        entry_release(entries[i]);
    }
    entry_builder_release(&builder);
    buffer_release(&encoded);
}

static bool recover(struct io *io, struct store *store, const struct replica_peer *self,
                    struct slice first_record, struct problem *summary)
{
    uint64_t last = store_last_index(store);
    if (store_damage(store))
        return problem_set(summary,
                           "the data directory is damaged (%s); recover from another node's, or "
                           "save what is intact with --salvage",
                           store_damage(store));
    if (last == 0)
        return problem_set(summary, "the data directory holds nothing to recover; check --data");
    struct store_meta meta = *store_meta(store);
    uint64_t old_cluster_id = meta.cluster_id;
    io_random(io, &meta.cluster_id, sizeof meta.cluster_id);
    meta.cluster_id |= 1;
    meta.term++;
    meta.voted_for = 0;
    store_save_meta(store, &meta);
    append_new_start(store, self, first_record);
    if (!store_write_blocking(store, summary))
        return false;
    old_copy_cancel(io);
    problem_set(summary,
                "node %u is now the only member of a new cluster, with the log of cluster "
                "%016" PRIx64 " up to entry %" PRIu64 ". Whatever the other nodes confirmed after "
                "that entry is missing: such messages are lost, and messages acknowledged after it "
                "come again. Add the other nodes with `qctl cluster add`, on empty directories",
                self->id, old_cluster_id, last);
    return true;
}

bool replica_recover(struct io *io, const struct replica_config *config, struct slice first_record,
                     struct problem *summary)
{
    const struct replica_peer *self = config_check(config, summary);
    if (!self)
        return false;
    struct store *store = store_open(
        io, &(struct store_config){.node_id = config->id, .tuning = config->tuning}, summary);
    if (!store)
        return false;
    bool recovered = recover(io, store, self, first_record, summary);
    store_free(store);
    return recovered;
}
