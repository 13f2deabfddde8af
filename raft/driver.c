#include "raft/driver.h"

#include <inttypes.h>
#include <stdlib.h>

enum { HELD_BYTES_MAX = 64 << 10 };

uint64_t driver_choose_incarnation(struct replica *replica)
{
    uint64_t incarnation;
    io_random(replica->io, &incarnation, sizeof incarnation);
    incarnation = incarnation >> IDENTITY_ID_BITS | 1;
    replica->identity = identity_of(replica->id, incarnation);
    return incarnation;
}

void driver_enter(struct replica *replica)
{
    replica->core.now_ms = io_monotonic_ms(replica->io);
    if (!replica->awake)
        io_timer_set(replica->turn, IO_SOON);
    replica->awake = true;
}

void driver_send(struct peer *peer, const struct raft_message *raft)
{
    struct peer_message message = {.type = MESSAGE_RAFT, .raft = *raft, .round = peer->round};
    if (raft->type == RAFT_APPEND_ENTRIES_RESULT) {
        peer->echoed_round = peer->round;
        peer->answered_ms = driver_now_ms(peer->replica);
    }
    if (store_meta_synced(peer->replica->store) && peer->held.size == 0)
        link_send(peer->link, &message);
    else if (peer->held.size < HELD_BYTES_MAX)
        message_put_frame(&peer->held, &message);
}

void driver_send_held(struct replica *replica)
{
    if (!store_meta_synced(replica->store))
        return;
    EACH_PEER(peer, replica)
    {
        link_send_frames(peer->link, buffer_slice(&peer->held));
        buffer_release(&peer->held);
    }
}

/* ---- The core's hooks ---- */

static void save_vote(void *context, uint64_t term, uint64_t voted_for)
{
    struct replica *replica = context;
    struct store_meta meta = *store_meta(replica->store);
    if (meta.term == term && meta.voted_for == voted_for)
        return;
    meta.term = term;
    meta.voted_for = voted_for;
    store_save_meta(replica->store, &meta);
}

static void append(void *context, uint64_t index, const struct raft_entry *entries, size_t count)
{
    struct replica *replica = context;
    if (!replica->offered) {
        INVARIANT(count == 1 && entries->type == RAFT_BARRIER);
        struct entry *barrier = entry_barrier(index, entries->term, replica_time_ms(replica));
        store_append(replica->store, barrier);
        entry_release(barrier);
        return;
    }
    if (index <= store_last_index(replica->store))
        io_reached(replica->io, "log suffix overwritten");
    for (size_t i = 0; i < count; i++)
        store_append(replica->store, replica->offered[index - replica->offered_index + i]);
}

static void install(void *context)
{
    snapshot_receive_install(context);
}

static void send(void *context, const struct raft_message *raft)
{
    struct replica *replica = context;
    struct peer *peer = peer_find(replica, raft->server_id);
    /* AppendEntries and snapshots are sent by replication/, for the reasons in append.h. */
    if (!peer || raft->type == RAFT_APPEND_ENTRIES || raft->type == RAFT_INSTALL_SNAPSHOT)
        return;
    if (raft->type == RAFT_REQUEST_VOTE_RESULT && raft->request_vote_result.pre_vote &&
        raft->request_vote_result.vote_granted)
        election_pre_vote_granted(replica);
    driver_send(peer, raft);
}

static void broken(void *context, const char *reason)
{
    struct replica *replica = context;
    io_fail(replica->io, "the consensus core cannot go on: %s", reason);
}

static const struct core_hooks hooks = {save_vote, append, install, send, broken};

/* ---- Following the core ---- */

void driver_submit(struct replica *replica, struct entry *entry)
{
    INVARIANT(entry->index == store_last_index(replica->store) + 1);
    struct raft_entry raft = entry_for_core(entry);
    replica->offered = &entry;
    replica->offered_index = entry->index;
    bool accepted = core_submit(&replica->core, raft.type, raft.buf);
    replica->offered = NULL;
    entry_release(entry);
    if (!accepted)
        broken(replica, "it refused an entry of its leader");
    driver_settle(replica);
}

static void change_leadership(struct replica *replica, uint64_t term)
{
    if (replica->leading_term != 0)
        io_log(replica->io, IO_INFO, "no longer leading");
    replica->leading_term = term;
    replica->serving_term = 0;
    store_set_leading(replica->store, term != 0);
    /* Requests are forgotten, since another leader may fulfil and undo them before this node leads
     * again. */
    transfer_reset(replica);
    replica->membership.to_add.id = 0;
    replica->reads.proved = replica->reads.confirmed;
    replica->notify_host = true;
    batch_reset(replica);
    EACH_PEER(peer, replica)
    {
        replication_reset(peer);
    }
    if (term == 0)
        return;
    /* Until an entry of its own term commits, a leader cannot tell which earlier entries are
     * committed. */
    uint64_t last = store_last_index(replica->store);
    if (store_term(replica->store, last) != term)
        driver_submit(replica, entry_barrier(last + 1, term, replica_time_ms(replica)));
    replica->term_start_index = store_last_index(replica->store);
}

static void change_leader(struct replica *replica, uint64_t identity)
{
    const struct cluster_member *member =
        configuration_find(&replica->core.configuration, identity);
    const struct peer *peer = peer_find(replica, identity);
    replica->leader_identity = identity;
    replica->leader.id = identity_id(identity);
    replica->notify_host = true;
    if (member)
        replica->leader = member->peer;
    else if (peer)
        memcpy(replica->leader.address, peer->link->remote.address, REPLICA_ADDRESS_MAX);
}

void driver_settle(struct replica *replica)
{
    struct core *core = &replica->core;
    uint64_t term = core_term(core), leader = core_leader(core);
    if (replica->configuration_changes != core->configuration_changes) {
        replica->configuration_changes = core->configuration_changes;
        replica->notify_host = replica->membership.changed = true;
        peers_choose_targets(replica);
    }
    if (replica->leader_identity != leader)
        change_leader(replica, leader);
    if (leader != 0 && replica->election.counted_term != term) {
        replica->election.counted_term = term;
        replica->election.count++;
        io_log(replica->io, IO_INFO, "node %u leads in term %" PRIu64, identity_id(leader), term);
    }
    if (replica->snapshot_receive.from && replica->snapshot_receive.term != term)
        snapshot_receive_stop(replica);
    if (replica->leading_term != (core_leads(core) ? term : 0))
        change_leadership(replica, core_leads(core) ? term : 0);
}

/* ---- Starting ---- */

bool driver_read_snapshot(struct core_snapshot *snapshot, const struct store_snapshot *stored)
{
    snapshot->index = stored->index;
    snapshot->term = stored->term;
    snapshot->configuration_index = stored->configuration_index;
    snapshot->configuration.count = 0;
    return stored->index == 0 ||
           configuration_decode(&snapshot->configuration, stored->configuration);
}

static bool read_entries(struct store *store, uint64_t first, struct core_stored *stored)
{
    struct configuration configuration;
    for (size_t i = 0; i < stored->entry_count; i++) {
        struct store_entry_info info = store_entry_info(store, first + i);
        struct raft_entry *entry = &stored->entries[i];
        *entry = (struct raft_entry){.term = info.term, .type = (enum raft_entry_type)info.type};
        if (info.type != ENTRY_CHANGE)
            continue;
        *entry = entry_for_core(store_entry(store, first + i));
        if (!configuration_decode(&configuration, (struct slice){entry->buf.base, entry->buf.len}))
            return false;
    }
    return true;
}

void driver_start(struct replica *replica)
{
    struct store *store = replica->store;
    struct core_settings settings = {replica->identity, 0, replica->tuning.election_ms,
                                     replica->tuning.heartbeat_ms};
    io_random(replica->io, &settings.seed, sizeof settings.seed);
    core_init(&replica->core, &settings, &hooks, replica);
    replica->configuration_changes = 0;
    driver_enter(replica);
    replica->repair.active = store_awaited_repair(store) != NULL;
    if (replica->repair.active) {
        guard_start(&replica->core, &(struct core_stored){0});
        driver_settle(replica);
        return;
    }

    struct core_snapshot snapshot;
    struct core_stored stored = {0};
    bool valid = driver_read_snapshot(&snapshot, store_snapshot(store));
    if (!store_damage(store)) {
        stored.term = store_meta(store)->term;
        stored.voted_for = store_meta(store)->voted_for;
    }
    stored.snapshot = snapshot.index ? &snapshot : NULL;
    stored.entry_count = store_last_index(store) - snapshot.index;
    stored.entries = must_alloc((stored.entry_count + 1) * sizeof *stored.entries);
    if (valid && read_entries(store, snapshot.index + 1, &stored)) {
        apply_restart(replica, &snapshot, store_snapshot(store)->time_ms);
        guard_start(&replica->core, &stored);
        driver_settle(replica);
        election_start_fast(replica);
    } else {
        io_fail(replica->io, "the data directory holds a list of members that cannot be read; "
                             "start this node on an empty directory");
    }
    free(stored.entries);
}

void driver_restart(struct replica *replica)
{
    core_close(&replica->core);
    driver_start(replica);
}
