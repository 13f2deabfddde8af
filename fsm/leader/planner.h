/* The leader's side of the state machine. It turns requests into commands, logs what time and
 * credit make due, and does what has to look inside stored messages. It reads the state machine
 * and never changes it; apply validates all that it decides. One planner lives for one term. */
#ifndef FSM_LEADER_PLANNER_H
#define FSM_LEADER_PLANNER_H

#include "fsm/fsm.h"
#include "fsm/log_host.h"
#include "wire/base/problem.h"
#include "wire/request.h"

struct planner;

/* A new planner first logs that there is a new leader, which restarts all leases. */
struct planner *planner_new(struct fsm *fsm, const struct log_host *log);
void planner_free(struct planner *planner);

enum plan {
    PLAN_DONE,
    PLAN_WAIT,      /* Nothing happened: ask again after progress, and while a record is loaded. */
    PLAN_MALFORMED, /* The client broke the protocol. */
};

/* Logs a request, or its refusal if it passes a limit or the disk is short. */
enum plan planner_request(struct planner *planner, const struct caller *caller,
                          const struct request *request);

struct ack_run {
    size_t count, size; /* Of its frames. */
};

/* A short cut to planner_request: logs as one record the plain acks that `frames` starts with,
 * whose numbers count up from `number`. It may take none, and then has done nothing. */
struct ack_run planner_acks(struct planner *planner, const struct caller *caller, uint64_t number,
                            struct slice frames);

/* Logs the offset of wall time from the log's time if it has changed. Call it at every turn, since
 * the log may have no room. */
void planner_set_wall_offset(struct planner *planner, int64_t offset_ms);

/* These three return false, having done nothing, while the log has no room. */
bool planner_attach(struct planner *planner, const struct caller *caller,
                    const struct attach *attach);
/* The connection has ended: `by_client` if the client's own socket closed, and not a relay's.
 * `caller->session` may be that of an attach still in flight, and so 0. */
bool planner_detach(struct planner *planner, const struct caller *caller, bool by_client);
bool planner_check(struct planner *planner, uint64_t token);

/* The deliveries to this connection from `first_tag` on have been held up by the leader itself. If
 * they are not `sent` yet, call it again when they are. */
void planner_deliveries_late(struct planner *planner, uint64_t connection, uint64_t first_tag,
                             bool sent);

/* While the deliveries that consumers hold take this much memory, no more are made. */
void planner_limit_deliveries(struct planner *planner, uint64_t memory_bytes);
/* While `short_node` is not 0, selectors may grow to this much memory, and so may queues with their
 * subscriptions. */
void planner_limit_growth(struct planner *planner, uint32_t short_node, uint64_t memory_bytes);

/* The body of this delivery is unreadable, so the host will not send it. The next step logs that
 * the delivery is withdrawn. False in a cluster of VERSION_1_0, where the delivery has to wait. */
bool planner_set_aside(struct planner *planner, uint64_t tag, enum record_state state);
bool planner_is_held(const struct planner *planner, uint64_t tag);

/* Replaces the frame of a delivery by one that also has the attempts in that record, and lasts
 * until the next call. RECORD_PENDING starts a read, and RECORD_GONE means that the delivery has
 * ended. Attempts that are damaged are left out. */
enum record_state planner_complete_delivery(struct planner *planner, struct slice *frame,
                                            uint64_t attempts_ref);

/* Answers a query from the applied state in bounded time, appending a refusal code and then its
 * text or a report (docs/internals/protocol.md). The host has confirmed that it still leads. */
enum plan planner_query(struct planner *planner, const struct caller *caller,
                        const struct call *call, struct buffer *answer);
/* Drops what is kept for an ended connection, such as a backup in progress. If it `detaches`,
 * its late deliveries are left for planner_detach. */
void planner_forget(struct planner *planner, uint64_t connection, bool detaches);
/* Checks a call of a verb that the host answers itself: its arguments and the caller's rights. */
enum refusal fsm_check_call(const struct fsm *fsm, const struct caller *caller,
                            const struct call *call, struct problem *problem);
/* As planner_query, for the few verbs that any node answers from its own state, which may be old.
 */
void fsm_local_query(const struct fsm *fsm, uint64_t now_ms, const struct caller *caller,
                     const struct call *call, struct buffer *answer);

/* Does a bounded slice of what is due: timers, sweeps, deliveries and selector scans. Call it after
 * progress, while a record is loaded, and at the cluster time that it returns, which is 0 for the
 * next turn and UINT64_MAX for never. It logs nothing while there is nothing to do. */
uint64_t planner_step(struct planner *planner);
/* Lets deliveries ride in the entry being sealed: at most 4 records and 256 bytes, through `add`
 * without `begin`. */
void planner_seal(struct planner *planner);

#endif
