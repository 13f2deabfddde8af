/* The replicated log, as the leader's planner and the verbs that it runs see it. */
#ifndef FSM_LOG_HOST_H
#define FSM_LOG_HOST_H

#include "wire/base/bytes.h"
#include "wire/base/problem.h"
#include "wire/record.h"

/* Each does what its namesake in raft/replica.h does. */
struct log_host {
    void *context;
    bool (*begin)(void *context, size_t count, size_t bytes);
    void (*add)(void *context, struct slice head, struct slice tail);
    size_t (*in_flight)(void *context);
    uint64_t (*time_ms)(void *context);
    uint32_t (*short_of_disk)(void *context);
    enum record_state (*record)(void *context, uint64_t ref, struct slice *record);
    void (*read_ahead)(void *context, uint64_t ref);
    void (*hold_records)(void *context);
    void (*release_records)(void *context);
    uint32_t (*common_version)(void *context);
};

/* Whether sends have to be refused for want of disk, with REFUSAL_DISK_FULL and this problem. */
static inline bool log_is_short_of_disk(const struct log_host *log, struct problem *problem)
{
    uint32_t node = log->short_of_disk(log->context);
    if (node != 0)
        problem_set(problem,
                    "the disk of node %u is nearly full; consume or purge messages, or add space",
                    node);
    return node != 0;
}

#endif
