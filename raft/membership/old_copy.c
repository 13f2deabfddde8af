#include "raft/driver.h"

#include <inttypes.h>
#include <xxhash.h>

/* The cluster id, the index and term of a committed entry, and a checksum. The file is never
 * synced: an older content, or none, only makes this node notice less. */
static const char COMMITTED_FILE[] = "committed";
/* Asks the next start to move the files away. It then becomes the notice, which is reported until
 * the operator deletes it. */
static const char DIVERGED_FILE[] = "diverged";
static const char NOTICE_FILE[] = "lost-writes";

static const char NOTICE[] =
    "this node held confirmed writes that the cluster has lost, most likely because another node "
    "was started on an old copy of its data directory. When this node starts, its files are moved "
    "to the newest folder damaged-N of its data directory, and it joins as a new node. `qnode "
    "--salvage` turns that folder into a backup. Delete the file lost-writes there when you are "
    "done";

/* ---- What peers know of one another ---- */

static size_t find_record(const struct replica *replica, uint64_t identity)
{
    size_t i = 0;
    while (i < CONFIGURATION_MAX && replica->old_copy.records[i].identity != identity)
        i++;
    return i;
}

/* Only members are recorded, since nobody relies on the promises of other nodes. A new term starts
 * a record afresh, so that has_forgotten knows which term all of it is from. */
static void record_progress(const struct peer *peer, struct durable_progress seen)
{
    const struct configuration *configuration = &peer->replica->core.configuration;
    struct member_record *records = peer->replica->old_copy.records;
    size_t i = find_record(peer->replica, peer->identity);
    if (i == CONFIGURATION_MAX) {
        if (!configuration_find(configuration, peer->identity))
            return;
        for (i = 0; configuration_find(configuration, records[i].identity); i++)
            INVARIANT(i + 1 < CONFIGURATION_MAX);
        records[i] = (struct member_record){.identity = peer->identity};
    }
    records[i].lost_writes = peer->state.lost_writes;
    struct durable_progress *known = &records[i].progress;
    if (seen.term > known->term)
        *known = seen;
    if (seen.term != known->term)
        return;
    known->acknowledged_index = greater(known->acknowledged_index, seen.acknowledged_index);
    known->committed_index = greater(known->committed_index, seen.committed_index);
}

void old_copy_acknowledged(struct peer *peer, uint64_t index)
{
    record_progress(peer,
                    (struct durable_progress){peer->replica->leading_term, index,
                                              lesser(index, driver_commit_index(peer->replica))});
}

void old_copy_describe(const struct peer *peer, struct peer_state *state)
{
    const struct replica *replica = peer->replica;
    size_t i = find_record(replica, peer->identity);
    if (i < CONFIGURATION_MAX)
        state->yours = replica->old_copy.records[i].progress;
    if (!store_meta_synced(replica->store) || driver_installing(replica))
        return;
    state->own.term = core_term(&replica->core);
    state->own.committed_index =
        lesser(driver_commit_index(replica), store_synced_index(replica->store));
}

bool old_copy_has_lost_writes(const struct replica *replica, uint64_t identity)
{
    size_t i = find_record(replica, identity);
    if (identity == replica->identity)
        return replica->old_copy.lost_writes;
    return i < CONFIGURATION_MAX && replica->old_copy.records[i].lost_writes;
}

/* ---- This node has been rolled back ---- */

/* A node that has taken entries from a later leader since is left alone. Whatever harm it could do
 * is done, and the cluster may need its vote to replace the node that lost by it. */
static bool has_forgotten(const struct replica *replica, const struct durable_progress *seen)
{
    uint64_t term = core_term(&replica->core), last = store_last_index(replica->store);
    if (store_term(replica->store, last) > seen->term)
        return false;
    return term < seen->term || last < seen->committed_index ||
           (term == seen->term && last < seen->acknowledged_index);
}

/* The old log is kept: it is a log that this cluster had, so the leader can go on from it. */
static void rejoin(struct replica *replica, uint32_t witness_id)
{
    struct store_meta meta = *store_meta(replica->store);
    io_reached(replica->io, "rolled-back directory recognised");
    io_log(replica->io, IO_WARNING,
           "the data directory is an older copy, or has lost its end: node %u has seen this node "
           "get further. This node rejoins as new, and has no vote until it has caught up",
           witness_id);
    meta.incarnation = driver_choose_incarnation(replica);
    store_save_meta(replica->store, &meta);
    snapshot_receive_stop(replica);
    links_change_identity(&replica->links, replica->identity);
    guard_change_identity(&replica->core, replica->identity);
    driver_settle(replica);
}

/* ---- The cluster has lost entries that this node holds ---- */

static int write_file(struct io *io, const char *name, struct slice content, bool durably)
{
    struct io_file *file;
    int error = io_open(io, name, IO_CREATE, &file);
    if (error != 0)
        return error;
    error = io_write(file, 0, &content, 1);
    if (error == 0 && durably)
        error = io_sync(file);
    io_file_close(file);
    return error == 0 && durably ? io_sync_directory(io, ".") : error;
}

static bool file_exists(struct io *io, const char *name)
{
    struct io_file *file;
    int error = io_open(io, name, 0, &file);
    if (error == 0)
        io_file_close(file);
    return error == 0;
}

/* If this fails, the next start meets the same leader and stops again, with the files untouched. */
static void write_diverged_file(struct io_job *job, struct io *io)
{
    (void)job;
    write_file(io, DIVERGED_FILE, slice_of(NOTICE), true);
}

static void stop_node(struct io_job *job, bool cancelled)
{
    if (!cancelled)
        io_fail(CONTAINER_OF(job, struct replica, old_copy.stop)->io, "%s", NOTICE);
}

/* Terms never fall along a log, so an entry can be judged even where this node has none. */
static bool contradicts(const struct replica *replica, uint64_t index, uint64_t term)
{
    const struct old_copy_check *old_copy = &replica->old_copy;
    if (index > old_copy->committed_index)
        return term < old_copy->committed_term;
    uint64_t own_term = store_term(replica->store, index);
    return own_term != 0 ? term != own_term : term > old_copy->committed_term;
}

/* Checks one entry of the log of a peer that leads `leader_term`. */
static bool check_entry(struct peer *peer, uint64_t leader_term, uint64_t index, uint64_t term)
{
    struct replica *replica = peer->replica;
    struct old_copy_check *old_copy = &replica->old_copy;
    if (index == 0 || leader_term < old_copy->committed_term || !contradicts(replica, index, term))
        return true;
    io_reached(replica->io, "leader lacks a committed entry");
    io_log(replica->io, IO_ERROR,
           "node %u leads in term %" PRIu64 " without entry %" PRIu64 " of term %" PRIu64
           ", which was committed",
           identity_id(peer->identity), leader_term, old_copy->committed_index,
           old_copy->committed_term);
    old_copy->lost_writes = old_copy->stopping = true;
    peers_announce_state(replica, true);
    old_copy->stop = (struct io_job){write_diverged_file, stop_node, NULL};
    io_run(replica->io, IO_LANE_BACKGROUND, &old_copy->stop);
    return false;
}

bool old_copy_check_append(struct peer *peer, const struct raft_append_entries *append)
{
    bool agrees = check_entry(peer, append->term, append->prev_log_index, append->prev_log_term);
    for (unsigned i = 0; agrees && i < append->n_entries; i++)
        agrees = check_entry(peer, append->term, append->prev_log_index + 1 + i,
                             append->entries[i].term);
    return agrees;
}

void old_copy_check_state(struct peer *peer)
{
    const struct peer_state *state = &peer->state;
    record_progress(peer, state->own);
    /* A leader that has only a snapshot to send shows none of its entries but this one. */
    if (peer_shares_cluster(peer) && state->own.term != 0 &&
        !check_entry(peer, state->own.term, state->term_start_index, state->own.term))
        return;
    if (has_forgotten(peer->replica, &state->yours))
        rejoin(peer->replica, identity_id(peer->identity));
}

bool old_copy_prepare_directory(struct replica *replica, struct problem *problem)
{
    struct io *io = replica->io;
    if (file_exists(io, DIVERGED_FILE)) {
        if (replica->membership.configured_count == 1)
            return problem_set(problem,
                               "the data directory holds writes that its cluster has lost; name "
                               "the other nodes in --peers, so that this one can rejoin as new");
        io_remove(io, COMMITTED_FILE);
        int error = quarantine_move_files(io);
        if (error == 0)
            error = io_rename(io, DIVERGED_FILE, NOTICE_FILE);
        if (error == 0)
            error = io_sync_directory(io, ".");
        if (error != 0)
            return problem_set(problem, "cannot move the old files to a folder damaged-N: %s",
                               strerror(-error));
    }
    replica->old_copy.lost_writes = file_exists(io, NOTICE_FILE);
    if (replica->old_copy.lost_writes)
        io_log(io, IO_WARNING, "%s", NOTICE);
    return true;
}

void old_copy_cancel(struct io *io)
{
    if (io_remove(io, DIVERGED_FILE) == 0)
        io_sync_directory(io, ".");
}

/* ---- Remembering a committed entry over a restart, which Raft itself does not ---- */

enum { CHECKED_BYTES = 3 * sizeof(uint64_t) };

void old_copy_load(struct replica *replica)
{
    struct old_copy_check *old_copy = &replica->old_copy;
    struct io_file *file;
    if (io_open(replica->io, COMMITTED_FILE, 0, &file) != 0)
        return;
    int64_t size = io_read(file, 0, old_copy->saved, sizeof old_copy->saved);
    io_file_close(file);
    struct reader in = reader_of((struct slice){old_copy->saved, sizeof old_copy->saved});
    uint64_t cluster_id = get_u64(&in);
    uint64_t index = get_u64(&in);
    uint64_t term = get_u64(&in);
    if (size != sizeof old_copy->saved ||
        get_u64(&in) != XXH3_64bits(old_copy->saved, CHECKED_BYTES) ||
        cluster_id != store_meta(replica->store)->cluster_id ||
        (index > store_snapshot(replica->store)->index &&
         store_term(replica->store, index) != term))
        return;
    old_copy->committed_index = old_copy->saved_index = index;
    old_copy->committed_term = term;
}

void old_copy_applied(struct replica *replica, const struct entry *entry)
{
    struct old_copy_check *old_copy = &replica->old_copy;
    if (entry->term != core_term(&replica->core) || entry->index < old_copy->committed_index)
        return;
    old_copy->committed_index = entry->index;
    old_copy->committed_term = entry->term;
}

static void save(struct io_job *job, struct io *io)
{
    struct old_copy_check *old_copy = CONTAINER_OF(job, struct old_copy_check, save);
    write_file(io, COMMITTED_FILE, (struct slice){old_copy->saved, sizeof old_copy->saved}, false);
    old_copy->notice_exists = old_copy->notice_exists && file_exists(io, NOTICE_FILE);
}

static void on_saved(struct io_job *job, bool cancelled)
{
    struct old_copy_check *old_copy = CONTAINER_OF(job, struct old_copy_check, save);
    old_copy->saving = false;
    if (!cancelled && !old_copy->stopping)
        old_copy->lost_writes = old_copy->notice_exists;
}

void old_copy_turn(struct replica *replica)
{
    struct old_copy_check *old_copy = &replica->old_copy;
    if ((old_copy->saved_index == old_copy->committed_index && !old_copy->lost_writes) ||
        old_copy->saving || driver_now_ms(replica) < old_copy->next_save_ms ||
        driver_version(replica) < VERSION_1_1)
        return;
    store_u64(old_copy->saved, store_meta(replica->store)->cluster_id);
    store_u64(old_copy->saved + sizeof(uint64_t), old_copy->committed_index);
    store_u64(old_copy->saved + 2 * sizeof(uint64_t), old_copy->committed_term);
    store_u64(old_copy->saved + CHECKED_BYTES, XXH3_64bits(old_copy->saved, CHECKED_BYTES));
    old_copy->saved_index = old_copy->committed_index;
    old_copy->next_save_ms = driver_now_ms(replica) + replica->tuning.heartbeat_ms;
    old_copy->saving = true;
    old_copy->notice_exists = old_copy->lost_writes;
    old_copy->save = (struct io_job){save, on_saved, NULL};
    io_run(replica->io, IO_LANE_BACKGROUND, &old_copy->save);
}
