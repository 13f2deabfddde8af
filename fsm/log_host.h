/* The replicated log, as the leader's planner and the verbs that it runs see it. */
#ifndef FSM_LOG_HOST_H
#define FSM_LOG_HOST_H

#include "wire/base/bytes.h"
#include "wire/base/problem.h"
#include "wire/frame.h"
#include "wire/record.h"

/* How near the voters are to refusing sends. */
struct log_room {
    uint64_t free_bytes;                /* Of the voter with the least disk left. */
    uint64_t used_bytes, reserve_bytes; /* Of the leader's disk, which holds much the same. */
    uint64_t memory_excess;             /* What the state needs beyond a safe share of memory. */
};

/* Each but check_room and room does what its namesake in raft/replica.h does. */
struct log_host {
    void *context;
    bool (*begin)(void *context, size_t count, size_t bytes);
    void (*add)(void *context, struct slice head, struct slice tail);
    size_t (*in_flight)(void *context);
    uint64_t (*time_ms)(void *context);
    /* Refuses a request of `bytes` that stores messages: with REFUSAL_DISK_FULL while a voter is
     * short of disk or memory, or with REFUSAL_LIMIT if it is too large for a voter's memory. */
    enum refusal (*check_room)(void *context, size_t bytes, struct problem *problem);
    enum record_state (*record)(void *context, uint64_t ref, struct slice *record);
    void (*read_ahead)(void *context, uint64_t ref);
    void (*hold_records)(void *context);
    void (*release_records)(void *context);
    uint32_t (*common_version)(void *context);
    uint64_t (*spare_bytes)(void *context);
    struct log_room (*room)(void *context);
    uint64_t backlog_bytes;   /* The most that a temporary subscription holds; 0 for the default. */
    uint64_t attempts_memory; /* What failed attempts may take before they are moved to the log. */
    struct attempts_cache *attempts_cache; /* The planner's; NULL if records never have to wait. */
};

#endif
