/* Opening and closing a replica, the store's events, and the work at the end of each turn. */
#include "raft/driver.h"

#include <stdlib.h>

struct replica_tuning replica_default_tuning(void)
{
    return (struct replica_tuning){
        .election_ms = 600,
        .heartbeat_ms = 100,
        .entry_bytes = 1 << 20,
        .backlog_bytes = 8 << 20,
        .cache_bytes = 8 << 20,
        .segment_bytes = 16 << 20,
        .snapshot_bytes = 64 << 20,
        .trailing_bytes = 32 << 20,
        .chunk_bytes = 256 << 10,
        .reserve_bytes = 256 << 20,
        .scrub_bytes_per_s = 4 << 20,
    };
}

/* ---- The turn ---- */

static void notify_host(struct replica *replica)
{
    if (!replica->notify_host)
        return;
    replica->notify_host = false;
    replica->host.progress(replica->context);
}

static void tick(struct replica *replica)
{
    uint64_t now_ms = driver_now_ms(replica);
    bool due = now_ms >= replica->tick_ms;
    bootstrap_turn(replica);
    peers_announce_state(replica, due);
    if (!due)
        return;
    replica->tick_ms = now_ms + replica->tuning.election_ms / 3;
    replica->membership.changed = true;
    replica->notify_host |= now_ms < replica->membership.pending_until_ms;
    if (now_ms >= replica->membership.to_add_until_ms)
        replica->membership.to_add.id = 0;
    peers_choose_targets(replica);
    repair_turn(replica);
    clock_tick(replica);
    transfer_if_disk_is_slow(replica);
}

/* Starts writes and sends first, so that the disk and the followers work while this thread applies.
 */
static void start_work_before_applying(struct replica *replica)
{
    if (replica->applied.index >= driver_commit_index(replica))
        return;
    batch_turn(replica);
    store_write(replica->store);
    replication_send_all(replica);
}

static void turn(void *context)
{
    struct replica *replica = context;
    replica->awake = true;
    driver_enter(replica);
    tick(replica);
    uint64_t due_ms = election_turn(replica);
    /* A host hears that it no longer serves before it sees another leader's entries. */
    notify_host(replica);
    start_work_before_applying(replica);
    apply_turn(replica);
    batch_retire(replica);
    reads_turn(replica);
    old_copy_turn(replica);
    notify_host(replica);

    /* What the host asks for from here on needs another turn. */
    replica->awake = false;
    batch_turn(replica);
    transfer_turn(replica);
    membership_turn(replica);
    store_write(replica->store);
    due_ms = lesser(due_ms, lesser(replication_send_all(replica), replica->tick_ms));
    if (replica->notify_host || replica->applied.behind ||
        replica->reads.wanted > replica->reads.round)
        driver_enter(replica);
    if (!replica->awake)
        io_timer_set(replica->turn, due_ms);
}

/* ---- The store's events ---- */

static void on_written(void *context, uint64_t duration_us)
{
    struct replica *replica = context;
    driver_enter(replica);
    transfer_written(replica, duration_us / 1000);
    histogram_add(&replica->sync_time, duration_us);
    driver_send_held(replica);
    if (replica->repair.active)
        return;
    if (!replica->membership.bootstrapping) {
        core_persisted(&replica->core, store_synced_index(replica->store));
        driver_settle(replica);
    } else if (store_synced_index(replica->store) > 0) {
        replica->membership.bootstrapping = false;
        driver_restart(replica);
    }
}

/* The entry may leave the cache once this returns, so everything that waits for it takes it now. */
static void on_loaded(void *context, uint64_t index)
{
    struct replica *replica = context;
    driver_enter(replica);
    replica->host.loaded(replica->context, index);
    repair_loaded(replica, index);
    replication_send_all(replica);
    if (index == replica->applied.index + 1) {
        notify_host(replica);
        apply_turn(replica);
    }
}

static uint64_t on_damaged(void *context, const struct store_entry_request *request)
{
    return repair_request(context, request);
}

static void on_repaired(void *context)
{
    repair_finished(context);
}

static void on_describe(void *context, struct store_snapshot *snapshot)
{
    struct replica *replica = context;
    replica->applied.encoded_configuration.size = 0;
    configuration_encode(&replica->applied.configuration, &replica->applied.encoded_configuration);
    snapshot->time_ms = replica->applied.time_ms;
    snapshot->configuration_index = replica->applied.configuration_index;
    snapshot->configuration = buffer_slice(&replica->applied.encoded_configuration);
}

static void on_snapshot_taken(void *context)
{
    struct replica *replica = context;
    struct core_snapshot snapshot;
    driver_enter(replica);
    driver_read_snapshot(&snapshot, store_snapshot(replica->store));
    /* A snapshot that only reclaims space or repairs may have the same index as the previous one.
     */
    if (snapshot.index > replica->core.raft.trail.snapshot.index)
        core_snapshot_taken(&replica->core, &snapshot);
}

static void on_installed(void *context)
{
    struct replica *replica = context;
    driver_enter(replica);
    if (!replica->repair.active)
        snapshot_receive_installed(replica);
}

static void on_space_changed(void *context)
{
    struct replica *replica = context;
    driver_enter(replica);
    replica->notify_host = true;
}

static const struct store_events store_events = {
    .written = on_written,
    .loaded = on_loaded,
    .damaged = on_damaged,
    .describe = on_describe,
    .snapshot_taken = on_snapshot_taken,
    .installed = on_installed,
    .space_changed = on_space_changed,
    .repaired = on_repaired,
};

/* ---- Opening and closing ---- */

static bool choose_identity(struct replica *replica, struct problem *problem)
{
    struct store *store = replica->store;
    const char *damage = store_damage(store);
    struct store_meta meta = {.node_id = replica->id};
    if (!damage && store_meta(store)->incarnation != 0) {
        if (store_awaited_repair(store))
            io_log(replica->io, IO_WARNING,
                   "the data directory is damaged (%s); this node takes part again once the other "
                   "nodes have repaired it",
                   store_awaited_repair(store));
        replica->identity = identity_of(replica->id, store_meta(store)->incarnation);
        return true;
    }
    meta.incarnation = driver_choose_incarnation(replica);
    if (!damage) {
        store_save_meta(store, &meta);
        return store_write_blocking(store, problem);
    }
    if (replica->membership.configured_count == 1)
        return problem_set(
            problem,
            "the data directory is damaged (%s), and --peers names no other node to "
            "copy from; nothing was changed. Name the others, or run `qnode --salvage FILE` "
            "with the same --data and `qctl restore FILE` on an empty directory",
            damage);
    io_log(
        replica->io, IO_WARNING,
        "the data directory is damaged (%s); this node will rejoin as new once a leader accepts it",
        damage);
    io_reached(replica->io, "opened a damaged directory");
    return true;
}

static void start_links(struct replica *replica, const struct replica_config *config,
                        const struct replica_peer *self)
{
    struct links *links = &replica->links;
    links->io = replica->io;
    links->warnings = &replica->warnings;
    links->own.identity = replica->identity;
    links->own.command_version = config->command_version;
    memcpy(links->own.address, self->address, REPLICA_ADDRESS_MAX);
    put_raw(&links->own.secret, config->secret.data, config->secret.size);
    put_raw(&links->own.second_secret, config->second_secret.data, config->second_secret.size);
    replica->rollout = config->rollout;
    links->election_ms = config->tuning.election_ms;
    links->heartbeat_ms = config->tuning.heartbeat_ms;
    links->hooks = &peer_hooks;
    links->context = replica;
    links_start(links);
}

static int by_id(const void *a, const void *b)
{
    return (int)((const struct replica_peer *)a)->id - (int)((const struct replica_peer *)b)->id;
}

struct replica *replica_open(struct io *io, const struct replica_config *config,
                             const struct replica_host *host, void *context,
                             struct problem *problem)
{
    const struct replica_peer *self = config_check(config, problem);
    if (!self)
        return NULL;
    struct replica *replica = must_alloc(sizeof *replica);
    replica->io = replica->warnings.io = io;
    replica->host = *host;
    replica->context = context;
    replica->id = config->id;
    replica->membership.configured_count = config->peer_count;
    memcpy(replica->membership.configured, config->peers,
           config->peer_count * sizeof *config->peers);
    qsort(replica->membership.configured, config->peer_count, sizeof *config->peers, by_id);
    list_init(&replica->peers);

    struct store_config store_config = {.node_id = config->id,
                                        .tuning = config->tuning,
                                        .events = &store_events,
                                        .context = replica,
                                        .host = &replica->host,
                                        .host_context = context,
                                        .has_peers = config->peer_count > 1};
    if (old_copy_prepare_directory(replica, problem))
        replica->store = store_open(io, &store_config, problem);
    if (!replica->store || !choose_identity(replica, problem)) {
        if (replica->store)
            store_free(replica->store);
        free(replica);
        return NULL;
    }
    replica->tuning = *store_tuning(replica->store);
    replica->turn = io_timer_new(io, turn, replica);
    old_copy_load(replica);
    start_links(replica, config, self);
    driver_start(replica);
    return replica;
}

void replica_free(struct replica *replica)
{
    peers_free(replica);
    links_close(&replica->links);
    entry_builder_release(&replica->batch.open);
    store_free(replica->store);
    core_close(&replica->core);
    io_timer_free(replica->turn);
    buffer_release(&replica->applied.encoded_configuration);
    free(replica);
}

void replica_accept(struct replica *replica, struct io_stream *stream)
{
    links_accept(&replica->links, stream);
}

void replica_set_version(struct replica *replica, uint32_t version)
{
    links_require_version(&replica->links, version);
    store_set_version(replica->store, version);
}

/* ---- Stored records ---- */

enum record_state replica_record(struct replica *replica, uint64_t ref, struct slice *record)
{
    enum record_state state = store_record(replica->store, ref, record);
    return state == RECORD_DAMAGED && repair_is_hopeless(replica, record_index(ref)) ? RECORD_LOST
                                                                                     : state;
}

void replica_read_ahead(struct replica *replica, uint64_t ref)
{
    store_read_ahead(replica->store, ref);
}

void replica_hold_records(struct replica *replica)
{
    store_hold(replica->store);
}

void replica_release_records(struct replica *replica)
{
    store_release(replica->store);
}
