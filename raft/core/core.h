/* libraft's core, behind its calling rules and its memory rules. No I/O and no clock: events go in
 * with a time, and what must be done comes out through hooks, so it can be stepped by hand.
 * Messages and the start go through guard.h. */
#ifndef RAFT_CORE_CORE_H
#define RAFT_CORE_CORE_H

#include "raft/membership/configuration.h"

/* The hooks are called in this order, and none may step the core. */
struct core_hooks {
    /* Must be durable before any later entry is written or message leaves. */
    void (*save_vote)(void *context, uint64_t term, uint64_t voted_for);
    /* Discard the log from `index` on and append these; then core_persisted. */
    void (*append)(void *context, uint64_t index, const struct raft_entry *entries, size_t count);
    /* Replace the state and the log with the offered snapshot; then core_installed. */
    void (*install)(void *context);
    /* An AppendEntries names its entries by count only. */
    void (*send)(void *context, const struct raft_message *message);
    /* The core met something that it cannot go on from. */
    void (*broken)(void *context, const char *reason);
};

struct core_settings {
    uint64_t identity;
    unsigned seed, election_ms, heartbeat_ms;
};

struct core_snapshot {
    uint64_t index, term, configuration_index;
    struct configuration configuration;
};

/* What the disk holds. */
struct core_stored {
    uint64_t term, voted_for;
    const struct core_snapshot *snapshot; /* Or NULL. */
    struct raft_entry *entries; /* The log after the snapshot. Only changes need a payload. */
    size_t entry_count;
};

struct core {
    struct raft raft;
    const struct core_hooks *hooks;
    void *context;
    uint64_t now_ms; /* Set by the owner before each call. */

    struct configuration configuration; /* The latest, committed or not. */
    uint64_t configuration_changes;     /* Rises whenever the configuration may have changed. */

    /* When a leader was last heard, and its term; that is 0 once its connection has closed. */
    uint64_t heard_ms, heard_term;
};

void core_init(struct core *core, const struct core_settings *settings,
               const struct core_hooks *hooks, void *context);
void core_close(struct core *core);

/* ---- Events ---- */

/* Call at core_deadline_ms; earlier calls do nothing. */
void core_tick(struct core *core);
/* Starts a pre-vote now, unless this node may not stand or is past that stage. */
void core_campaign(struct core *core);
/* A candidate gives up the present term, and starts a pre-vote for the next. */
void core_campaign_anew(struct core *core);
/* The log is durable up to `index`. If the core cannot take that yet, say it again later. */
void core_persisted(struct core *core, uint64_t index);
/* Appends an entry in the current term. False if this node does not lead, is transferring
 * leadership, or has an uncommitted change when given another. */
bool core_submit(struct core *core, enum raft_entry_type type, struct raft_buffer payload);
/* Asks a voter that has the whole log to take over. */
void core_transfer(struct core *core, uint64_t identity);
/* This node's own snapshot is durable. */
void core_snapshot_taken(struct core *core, const struct core_snapshot *snapshot);
void core_installed(struct core *core, const struct core_snapshot *snapshot);
/* Part of a long message from the leader has arrived. */
void core_leader_alive(struct core *core);
/* The leader's connection has closed, so other candidates deserve a hearing. */
void core_leader_lost(struct core *core);

/* ---- State ---- */

uint64_t core_deadline_ms(const struct core *core);
/* This node if it leads, or the leader heard in this term and not lost since, or 0. */
uint64_t core_leader(const struct core *core);
/* 0 for an entry that the log lacks, or that precedes the snapshot. */
uint64_t core_term_at(const struct core *core, uint64_t index);

static inline uint64_t core_term(const struct core *core)
{
    return core->raft.current_term;
}

static inline bool core_leads(const struct core *core)
{
    return core->raft.state == RAFT_LEADER;
}

static inline bool core_in_pre_vote(const struct core *core)
{
    return core->raft.state == RAFT_CANDIDATE && core->raft.candidate_state.in_pre_vote;
}

static inline bool core_awaits_votes(const struct core *core)
{
    return core->raft.state == RAFT_CANDIDATE && !core->raft.candidate_state.in_pre_vote;
}

static inline bool core_configuration_committed(const struct core *core)
{
    return core->raft.configuration_uncommitted_index == 0;
}

/* ---- The bare core, for guard.c ---- */

void core_start(struct core *core, const struct core_stored *stored);
/* Steps a message, of which the core takes only an InstallSnapshot's configuration. The update may
 * be amended, and must go to core_finish before any other call. */
void core_receive(struct core *core, struct raft_message *message, struct raft_update *update);
void core_finish(struct core *core, const struct raft_update *update);
/* Tells the core that the latest configuration is committed. */
void core_commit_configuration(struct core *core);

#endif
