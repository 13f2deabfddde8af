/* The planner's own state, and how it writes records to the log. */
#ifndef FSM_LEADER_RECORDS_H
#define FSM_LEADER_RECORDS_H

#include "fsm/admin/attempts.h"
#include "fsm/admin/task.h"
#include "fsm/command.h"
#include "fsm/leader/planner.h"
#include "fsm/view.h"

/* See fsm/leader/attempts.h. Zero is a pass that has not begun. */
struct attempts_pass {
    uint64_t queue_id, sort_key; /* Where it goes on. */
    uint64_t records; /* What the state's count of such records will be once none is in flight. */
    struct attempts_cache cache;
    struct buffer attempts, frame; /* Scratch. */
};

/* See fsm/leader/eviction.h. Zero is a plan with nothing to do. */
struct eviction_plan {
    uint64_t bytes_max, memory_max; /* What the present eviction leaves retained. */
    uint64_t evictions;             /* What the state's count will be once none is in flight. */
    uint64_t free_bytes;            /* Of the fullest disk, when it was last looked at. */
    uint64_t round_bytes, round_ms; /* In a shortage: the last round's size, and the next's time. */
    uint64_t holds_until_ms, retry_ms;
    bool holds;       /* Sends wait, and are not refused. */
    bool unlogged;    /* The log has had no room for the eviction. */
    bool has_evicted; /* Since the last shortage, so some disk may be about to come back. */
};

struct planner {
    const struct fsm *fsm;
    struct fsm_local
        *registry; /* Where it is registered as the observer, and all that it changes. */
    struct log_host log;
    bool announced;               /* The new leader has been logged. */
    enum cluster_version version; /* The newest that has been applied or logged. */
    int64_t wall_offset_ms;       /* As last applied or logged. */
    uint64_t ticks;  /* What the state's count of ticks will be once none is in flight. */
    uint64_t due_ms; /* When the next tick is due, or NEVER. */
    bool stalled;    /* The node has overslept a tick, so acks may wait unread. */
    struct btree late_deliveries; /* By connection. */
    struct buffer damaged;        /* Copies to set aside. */
    uint64_t work_in_flight;      /* See fsm/leader/admission.h. */
    uint64_t work_index;          /* The entry with whose application that work is done. */
    struct btree backlogged;      /* The ids of the temporary subscriptions that are to be ended. */
    struct selector_scans *scans;
    uint64_t deliveries_max, growth_max;
    uint32_t short_node; /* A voter that is short of memory, or 0. */
    struct backups *backups;
    struct attempts_pass attempts;
    uint64_t storing_verbs; /* What the state's count of them will be once none is in flight. */
    uint64_t acks_in_runs;  /* The state's count, plus the acks of the runs in flight. */
    struct eviction_plan eviction;
    struct buffer valid_name; /* See struct validation. */
    struct buffer bytes;      /* Scratch. */
};

/* An edit gives a sort key another message. While one may be in flight, no copy may be chosen by
 * its content, since the choice would be applied to the new message. */
static inline bool planner_is_editing(const struct planner *planner)
{
    return planner->storing_verbs > planner->fsm->local.storing_verbs;
}

/* These three return false while the log has no room. */

/* Logs that there is a new leader, unless that has been done. */
bool planner_announce(struct planner *planner);
/* Announces, and makes room for that many records and bytes in one entry. */
bool planner_begin(struct planner *planner, size_t count, size_t bytes);
/* planner_begin and planner_add, for one record. */
bool planner_log(struct planner *planner, enum command command, struct slice operation);
/* Adds a record that is not a numbered request. */
void planner_add(struct planner *planner, enum command command, struct slice operation);

/* Each of these logs the command that uses up a request's number, or returns PLAN_WAIT. */
enum plan planner_log_request(struct planner *planner, const struct caller *caller,
                              const struct request *request);
/* Uses up a number for each tag in `ranges`, from that of `first` on. */
enum plan planner_log_acks(struct planner *planner, const struct caller *caller,
                           const struct request *first, struct slice ranges);
enum plan planner_log_commit(struct planner *planner, const struct caller *caller,
                             const struct request *request, size_t count);
enum plan planner_refuse(struct planner *planner, const struct caller *caller,
                         const struct request *request, enum refusal refusal,
                         const struct problem *problem);
/* `payload` and the messages come to admin_apply. There are at most LIMIT_TRANSACTION_OPERATIONS
 * messages, and LIMIT_FRAME bytes in all. */
enum plan planner_log_admin(struct planner *planner, const struct caller *caller,
                            const struct request *request, struct slice payload,
                            const struct stored *messages, size_t count);

#endif
