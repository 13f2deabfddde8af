#include "raft/core/core.h"

#include "wire/base/invariant.h"

#include <stdlib.h>

/* Links find peers by identity, so the core's addresses only have to exist. */
static const char NO_ADDRESS[] = "-";

void core_init(struct core *core, const struct core_settings *settings,
               const struct core_hooks *hooks, void *context)
{
    memset(core, 0, sizeof *core);
    core->hooks = hooks;
    core->context = context;
    if (raft_init(&core->raft, NULL, NULL, settings->identity, NO_ADDRESS) != 0)
        abort();
    /* libraft's default tracer formats several lines for each step, even while it prints none. */
    core->raft.tracer = NULL;
    raft_seed(&core->raft, settings->seed);
    raft_set_election_timeout(&core->raft, settings->election_ms);
    raft_set_heartbeat_timeout(&core->raft, settings->heartbeat_ms);
    raft_set_pre_vote(&core->raft, true);
}

void core_close(struct core *core)
{
    raft_close(&core->raft, NULL);
}

/* The core frees the `batch` of entries that it turns down, and leaves that of the others to us. */
static void *new_batch(void)
{
    void *batch = raft_malloc(1);
    if (!batch)
        abort();
    return batch;
}

static bool changes_configuration(const struct raft_event *event, const struct raft_update *update)
{
    if (event->type == RAFT_START || event->type == RAFT_PERSISTED_SNAPSHOT)
        return true;
    if (update->flags & (RAFT_UPDATE_ENTRIES))
        for (unsigned i = 0; i < update->entries.n; i++)
            if (update->entries.batch[i].type == RAFT_CHANGE)
                return true;
    return false;
}

static int try_step(struct core *core, struct raft_event *event, struct raft_update *update)
{
    uint64_t uncommitted = core->raft.configuration_uncommitted_index;
    event->time = core->now_ms;
    int error = raft_step(&core->raft, event, update);
    if (error != 0)
        update->flags = 0;
    if (changes_configuration(event, update) ||
        uncommitted != core->raft.configuration_uncommitted_index) {
        configuration_from_raft(&core->configuration, &core->raft.configuration);
        core->configuration_changes++;
    }
    return error;
}

static void must_step(struct core *core, struct raft_event *event, struct raft_update *update)
{
    int error = try_step(core, event, update);
    if (error != 0)
        core->hooks->broken(core->context, raft_strerror(error));
}

static void call_hooks(struct core *core, const struct raft_update *update)
{
    const struct core_hooks *hooks = core->hooks;
    if (update->flags & ((RAFT_UPDATE_CURRENT_TERM) | (RAFT_UPDATE_VOTED_FOR)))
        hooks->save_vote(core->context, core_term(core), raft_voted_for(&core->raft));
    if (update->flags & (RAFT_UPDATE_ENTRIES)) {
        hooks->append(core->context, update->entries.index, update->entries.batch,
                      update->entries.n);
        raft_free(update->entries.batch[0].batch);
    }
    if (update->flags & (RAFT_UPDATE_SNAPSHOT)) {
        struct raft_configuration configuration = update->snapshot.metadata.configuration;
        raft_configuration_close(&configuration);
        hooks->install(core->context);
    }
    if (update->flags & (RAFT_UPDATE_MESSAGES))
        for (unsigned i = 0; i < update->messages.n; i++)
            hooks->send(core->context, &update->messages.batch[i]);
}

void core_commit_configuration(struct core *core)
{
    struct raft_event event = {.type = RAFT_CONFIGURATION};
    struct raft_update update;
    event.configuration.index = core->raft.configuration_uncommitted_index;
    configuration_to_raft(&core->configuration, &event.configuration.conf);
    must_step(core, &event, &update);
    call_hooks(core, &update);
}

void core_finish(struct core *core, const struct raft_update *update)
{
    call_hooks(core, update);
    if (!core_configuration_committed(core) && !core->raft.snapshot.installing &&
        core->raft.configuration_uncommitted_index <= raft_commit_index(&core->raft))
        core_commit_configuration(core);
}

static void step(struct core *core, struct raft_event *event)
{
    struct raft_update update;
    must_step(core, event, &update);
    core_finish(core, &update);
}

static struct raft_snapshot_metadata metadata_of(const struct core_snapshot *snapshot)
{
    struct raft_snapshot_metadata metadata = {.index = snapshot->index,
                                              .term = snapshot->term,
                                              .configuration_index = snapshot->configuration_index};
    configuration_to_raft(&snapshot->configuration, &metadata.configuration);
    return metadata;
}

void core_start(struct core *core, const struct core_stored *stored)
{
    struct raft_snapshot_metadata metadata;
    struct raft_event event = {.type = RAFT_START};
    event.start.term = stored->term;
    event.start.voted_for = stored->voted_for;
    event.start.start_index = 1;
    event.start.entries = stored->entries;
    event.start.n_entries = (unsigned)stored->entry_count;
    if (stored->snapshot) {
        metadata = metadata_of(stored->snapshot);
        event.start.metadata = &metadata;
        event.start.start_index = metadata.index + 1;
    }
    step(core, &event);
}

void core_receive(struct core *core, struct raft_message *message, struct raft_update *update)
{
    struct raft_event event = {.type = RAFT_RECEIVE, .receive.message = message};
    uint64_t leader_term = 0;
    message->server_address = NO_ADDRESS;
    if (message->type == RAFT_APPEND_ENTRIES) {
        struct raft_append_entries *append = &message->append_entries;
        void *batch = append->n_entries ? new_batch() : NULL;
        for (unsigned i = 0; i < append->n_entries; i++)
            append->entries[i].batch = batch;
        leader_term = append->term;
    } else if (message->type == RAFT_INSTALL_SNAPSHOT) {
        INVARIANT(!core->raft.snapshot.installing);
        leader_term = message->install_snapshot.term;
    }
    must_step(core, &event, update);
    if (leader_term != 0 && leader_term == core_term(core)) {
        core->heard_ms = core->now_ms;
        core->heard_term = leader_term;
    }
}

void core_tick(struct core *core)
{
    if (core->now_ms >= core_deadline_ms(core))
        step(core, &(struct raft_event){.type = RAFT_TIMEOUT});
}

void core_campaign(struct core *core)
{
    if (core->raft.state != RAFT_FOLLOWER && !core_in_pre_vote(core))
        return;
    core->raft.election_timer_start += core->now_ms - core_deadline_ms(core);
    core_tick(core);
}

void core_campaign_anew(struct core *core)
{
    INVARIANT(core_awaits_votes(core));
    core->raft.candidate_state.in_pre_vote = true;
    core->raft.candidate_state.disrupt_leader = false;
    core_campaign(core);
}

void core_persisted(struct core *core, uint64_t index)
{
    struct raft *raft = &core->raft;
    if (index <= raft->last_stored || raft->state == RAFT_CANDIDATE || raft->snapshot.installing)
        return;
    INVARIANT(index <= raft_last_index(raft));
    step(core,
         &(struct raft_event){.type = RAFT_PERSISTED_ENTRIES, .persisted_entries.index = index});
}

bool core_submit(struct core *core, enum raft_entry_type type, struct raft_buffer payload)
{
    if (!core_leads(core) || raft_transferee(&core->raft) != 0 ||
        (type == RAFT_CHANGE && !core_configuration_committed(core)))
        return false;
    struct raft_entry entry = {core_term(core), type, payload, new_batch()};
    step(core, &(struct raft_event){.type = RAFT_SUBMIT, .submit = {&entry, 1}});
    return true;
}

void core_transfer(struct core *core, uint64_t identity)
{
    struct raft_event event = {.type = RAFT_TRANSFER, .transfer.server_id = identity};
    struct raft_update update;
    if (try_step(core, &event, &update) == 0)
        core_finish(core, &update);
}

void core_snapshot_taken(struct core *core, const struct core_snapshot *snapshot)
{
    INVARIANT(!core->raft.snapshot.installing && snapshot->index > core->raft.trail.snapshot.index);
    INVARIANT(core_term_at(core, snapshot->index) == snapshot->term);
    step(core,
         &(struct raft_event){.type = RAFT_SNAPSHOT, .snapshot.metadata = metadata_of(snapshot)});
}

void core_installed(struct core *core, const struct core_snapshot *snapshot)
{
    INVARIANT(core->raft.snapshot.installing && snapshot->index == core->raft.trail.snapshot.index);
    struct raft_event event = {.type = RAFT_PERSISTED_SNAPSHOT};
    event.persisted_snapshot.metadata = metadata_of(snapshot);
    event.persisted_snapshot.last = true;
    step(core, &event);
}

void core_leader_alive(struct core *core)
{
    if (core->raft.state == RAFT_FOLLOWER && core_leader(core) != 0)
        core->raft.election_timer_start = core->heard_ms = core->now_ms;
}

void core_leader_lost(struct core *core)
{
    core->heard_term = 0;
}

uint64_t core_deadline_ms(const struct core *core)
{
    return raft_timeout(&core->raft);
}

uint64_t core_leader(const struct core *core)
{
    if (core_leads(core))
        return core->raft.id;
    /* The core itself remembers a leader into later terms. */
    if (core->raft.state == RAFT_FOLLOWER && core->heard_term == core_term(core))
        return core->raft.follower_state.current_leader.id;
    return 0;
}

uint64_t core_term_at(const struct core *core, uint64_t index)
{
    const struct raft_trail *trail = &core->raft.trail;
    if (index == trail->snapshot.index)
        return trail->snapshot.term;
    if (index <= trail->offset)
        return 0;
    /* A ring with one record for each term, which holds the term's last index. */
    for (unsigned i = trail->front; i != trail->back; i = (i + 1) % trail->size)
        if (index <= trail->records[i].index)
            return trail->records[i].term;
    return 0;
}
