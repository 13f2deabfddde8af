#include "raft/core/guard.h"

#include "wire/base/invariant.h"

/* Guard 1. The answer to a leader of an old term can look like an acknowledgement, with an
 * uninitialised index. If that node leads the newer term by now, it commits what only it holds. */
static void clear_stale_reply(struct raft_append_entries_result *reply)
{
    reply->rejected = 0;
    reply->last_log_index = 0;
}

/* Guard 4. A refused pre-vote echoes the candidate's term, so one with a long log and an old term
 * never learns of the newer term, and nobody can win. */
static void tell_term_in_refusal(const struct core *core, struct raft_request_vote_result *reply)
{
    if (reply->pre_vote && !reply->vote_granted)
        reply->term = core_term(core);
}

static void finish(struct core *core, struct raft_update *update, bool stale)
{
    for (unsigned i = 0; (update->flags & (RAFT_UPDATE_MESSAGES)) && i < update->messages.n; i++) {
        struct raft_message *reply = &update->messages.batch[i];
        if (reply->type == RAFT_APPEND_ENTRIES_RESULT && stale)
            clear_stale_reply(&reply->append_entries_result);
        if (reply->type == RAFT_REQUEST_VOTE_RESULT)
            tell_term_in_refusal(core, &reply->request_vote_result);
    }
    core_finish(core, update);
}

static void deliver(struct core *core, struct raft_message *message, bool stale)
{
    struct raft_update update;
    core_receive(core, message, &update);
    finish(core, &update, stale);
}

/* Guard 2. Entries below the snapshot are rejected or overrun an array, and a message that ends
 * below the commit index lowers it. What is committed is the same everywhere, so skip it. */
static void skip_committed(const struct core *core, struct raft_append_entries *append)
{
    uint64_t settled = greater(raft_commit_index(&core->raft), core->raft.trail.snapshot.index);
    if (append->prev_log_index >= settled)
        return;
    uint64_t skipped = settled - append->prev_log_index;
    if (skipped < append->n_entries) {
        append->entries += skipped;
        append->n_entries -= (unsigned)skipped;
    } else {
        append->n_entries = 0;
    }
    append->prev_log_index = settled;
    append->prev_log_term = core_term_at(core, settled);
}

/* Guard 6. The core keeps only one configuration to roll back to. A leader makes a change only when
 * the previous change is committed, so a second change proves the first committed, and the core
 * must be told that before it sees the second. */
static void commit_configuration_before_next(struct core *core,
                                             const struct raft_append_entries *append)
{
    if (append->n_entries > 0 && append->entries[0].type == RAFT_CHANGE &&
        !core_configuration_committed(core) && !core->raft.snapshot.installing &&
        core->raft.configuration_uncommitted_index <= append->prev_log_index &&
        core_term_at(core, append->prev_log_index) == append->prev_log_term)
        core_commit_configuration(core);
}

/* Guard 5. The core records a change at the index of the message's first new entry, so each change
 * must start a message. */
static unsigned entries_before_next_change(const struct raft_append_entries *append)
{
    unsigned count = append->n_entries > 0;
    while (count < append->n_entries && append->entries[count].type != RAFT_CHANGE)
        count++;
    return count;
}

static void receive_entries(struct core *core, struct raft_message *message)
{
    struct raft_append_entries rest = message->append_entries;
    if (rest.term < core_term(core)) {
        deliver(core, message, true);
        return;
    }
    for (;;) {
        unsigned count = entries_before_next_change(&rest);
        message->append_entries = rest;
        message->append_entries.n_entries = count;
        skip_committed(core, &message->append_entries);
        commit_configuration_before_next(core, &message->append_entries);
        deliver(core, message, false);
        if (count == rest.n_entries)
            return;
        rest.prev_log_index += count;
        rest.prev_log_term = rest.entries[count - 1].term;
        rest.entries += count;
        rest.n_entries -= count;
    }
}

/* Guard 3. A late rejection moves a peer's next index below its match, where it stays. */
static void receive_result(struct core *core, struct raft_message *message)
{
    struct raft_append_entries_result *result = &message->append_entries_result;
    raft_index match;
    if (result->rejected > 0 && result->term == core_term(core) &&
        raft_match_index(&core->raft, message->server_id, &match) == 0) {
        if (result->rejected <= match)
            return;
        result->last_log_index = greater(result->last_log_index, match);
    }
    deliver(core, message, false);
}

/* Guard 7. A node that has not heard that it is a voter refuses its vote, and never gives up on a
 * dead leader. Candidates ask only their voters, so being asked is proof enough. */
static void receive_vote_request(struct core *core, struct raft_message *message)
{
    struct raft *raft = &core->raft;
    if (core_leader(core) == 0 ||
        (!core_leads(core) && core->now_ms - core->heard_ms >= raft->election_timeout))
        message->request_vote.disrupt_leader = true;

    struct raft_server self = {raft->id, raft->address, RAFT_VOTER};
    struct raft_configuration known = raft->configuration;
    struct raft_update update;
    if (raft->state == RAFT_FOLLOWER)
        raft->configuration = (struct raft_configuration){&self, 1};
    core_receive(core, message, &update);
    raft->configuration = known;
    finish(core, &update, false);
}

static void receive_snapshot(struct core *core, struct raft_message *message)
{
    if (core->raft.snapshot.installing)
        raft_configuration_close(&message->install_snapshot.conf);
    else
        deliver(core, message, message->install_snapshot.term < core_term(core));
}

void guard_receive(struct core *core, struct raft_message *message)
{
    INVARIANT(message->server_id != core->raft.id);
    switch (message->type) {
    case RAFT_APPEND_ENTRIES:
        receive_entries(core, message);
        break;
    case RAFT_APPEND_ENTRIES_RESULT:
        receive_result(core, message);
        break;
    case RAFT_REQUEST_VOTE:
        receive_vote_request(core, message);
        break;
    case RAFT_REQUEST_VOTE_RESULT:
        /* Guard 9. In any other state the core reads a pointer as the candidate's flags. */
        if (core->raft.state == RAFT_CANDIDATE)
            deliver(core, message, false);
        break;
    case RAFT_INSTALL_SNAPSHOT:
        receive_snapshot(core, message);
        break;
    case RAFT_TIMEOUT_NOW:
        deliver(core, message, false);
        break;
    }
}

/* The core has no call for stepping down, but does so for a heartbeat from another leader. The old
 * identity stands in for that leader, and the answer to it goes nowhere. */
void guard_change_identity(struct core *core, uint64_t identity)
{
    struct raft_message heartbeat = {.type = RAFT_APPEND_ENTRIES,
                                     .server_id = core->raft.id,
                                     .append_entries.term = core_term(core) + core_leads(core)};
    core->raft.id = identity;
    if (core->raft.state != RAFT_FOLLOWER)
        guard_receive(core, &heartbeat);
    core_leader_lost(core);
}

static bool is_sole_voter(const struct core *core, const struct core_stored *stored)
{
    struct configuration configuration = {0};
    if (stored->snapshot)
        configuration = stored->snapshot->configuration;
    for (size_t i = 0; i < stored->entry_count; i++) {
        const struct raft_entry *entry = &stored->entries[i];
        if (entry->type == RAFT_CHANGE)
            configuration_decode(&configuration, (struct slice){entry->buf.base, entry->buf.len});
    }
    const struct cluster_member *self = configuration_find(&configuration, core->raft.id);
    return self && self->voter && configuration_voters(&configuration) == 1;
}

/* Guard 8. A sole voter leads again in its old term, and may then write another entry where a
 * standby holds one that the crash took from its own disk. */
void guard_start(struct core *core, const struct core_stored *stored)
{
    struct core_stored start = *stored;
    if (is_sole_voter(core, stored)) {
        start.term++;
        start.voted_for = core->raft.id;
        core->hooks->save_vote(core->context, start.term, start.voted_for);
    }
    core_start(core, &start);
}
