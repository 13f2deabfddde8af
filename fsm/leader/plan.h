/* The inside of the planner, for the files that plan. */
#ifndef FSM_LEADER_PLAN_H
#define FSM_LEADER_PLAN_H

#include "fsm/command.h"
#include "fsm/leader/planner.h"
#include "fsm/state.h"

struct planner {
    struct fsm *fsm; /* Of which it changes only what is this node's own. */
    struct planner_host host;
    void *context;
    struct verbs *verbs;
    bool announced;               /* The new leader has been logged. */
    uint64_t ticks;               /* What fsm->ticks will be once nothing is in flight. */
    enum cluster_version version; /* The newest that has been applied or logged. */
    uint64_t due_ms;              /* When the next tick is due, or NEVER. */
    bool stalled;                 /* The node has overslept a tick, so acks may wait unread. */
    struct btree late_deliveries; /* By connection. */
    struct buffer bytes;          /* Scratch. */
};

/* Makes room, as the host's `begin` does, once the new leader has been logged. */
bool planner_begin(struct planner *planner, size_t count, size_t bytes);
/* Adds a record that is not a numbered request. */
void planner_add(struct planner *planner, enum command command, struct slice operation);

/* Both at once. False while the log has no room. */
bool planner_log(struct planner *planner, enum command command, struct slice operation);

/* A message to be stored, as in struct send. The topic may be empty. */
struct stored {
    struct slice topic, encoded;
};

/* These two log the command that uses up a request's number, or return PLAN_WAIT. */
enum plan planner_refuse(struct planner *planner, const struct caller *caller,
                         const struct request *request, enum refusal refusal,
                         const struct problem *problem);
/* `payload` and the messages come to verbs_apply. At most LIMIT_TRANSACTION_OPERATIONS messages,
 * and LIMIT_FRAME bytes in all. */
enum plan planner_log_admin(struct planner *planner, const struct caller *caller,
                            const struct request *request, struct slice payload,
                            const struct stored *messages, size_t count);
/* Whether sends have to be refused for want of disk, with REFUSAL_DISK_FULL and this problem. */
bool planner_short_of_disk(const struct planner *planner, struct problem *problem);

/* The query consumer.poll, as planner_query answers it. */
enum plan planner_poll(struct planner *planner, const struct caller *caller,
                       const struct call *call, struct buffer *answer);

#endif
