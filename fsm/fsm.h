/* Queues, leases, dedupe, policies, subscriptions and sessions, as a function of the log alone. */
#ifndef FSM_FSM_H
#define FSM_FSM_H

#include "wire/handshake.h"
#include "wire/record.h"
#include "wire/version.h"

struct fsm;
struct fsm_frozen;

/* Who is asking. */
struct caller {
    uint64_t connection; /* Never repeats, on any node. */
    uint64_t session;    /* 0 before it has one. */
    struct slice user;   /* Empty for a caller whom no rights restrict. */
};

typedef void queue_watcher(void *context, struct slice name, bool temporary, bool exists);

/* Effects. They run inside fsm_apply, must not call back into the state machine, and have no
 * bearing on replicated state. An `owner` is the host's handle for a session's connection; sessions
 * without one, as all are on a follower, cost no encoding. */
struct fsm_host {
    /* What planner_attach logged for `connection` has been applied. Returns the session's owner, or
     * NULL if that connection is not here. The answers and deliveries that the client lacks follow
     * through `emit`. A session of 0 is a refusal, and the result is then ignored. */
    void *(*attached)(void *context, uint64_t connection, const struct attached *attached);
    /* The owner has lost its session, to a newer connection or because the session has ended. */
    void (*displaced)(void *context, void *owner);
    /* Whole frames for the client. If `ref` is not 0 it is one delivery, which the host completes
     * with fsm_put_stored of that record, correcting the frame's size; and before that, if
     * `attempts_ref` is not 0, with planner_complete_delivery. */
    void (*emit)(void *context, void *owner, struct slice frames, uint64_t ref,
                 uint64_t attempts_ref);
    /* That record is likely to be in a delivery soon. */
    void (*read_ahead)(void *context, uint64_t ref);
    /* A line for the log of events, about a request of this owner: a duplicate, or who
     * administered what. */
    void (*event)(void *context, void *owner, bool warning, const char *text);
    /* This entry holds what planner_check logged. */
    void (*check)(void *context, uint64_t token);
    /* A queue has come or is going, also in fsm_load and fsm_free. May be NULL. */
    queue_watcher *queue;
};

/* `hash_seed` keys the hash tables, and changes no effect or snapshot. */
struct fsm *fsm_new(const struct fsm_host *host, void *context, uint64_t hash_seed);
/* Frozen states may outlive the state machine. */
void fsm_free(struct fsm *fsm);

/* Applies one entry. False means a record that this code does not know: the replica must stop. */
bool fsm_apply(struct fsm *fsm, uint64_t index, uint64_t time_ms, const struct slice *records,
               size_t count);

/* The cluster's version, as of the entry last applied. It never falls. */
enum cluster_version fsm_version(const struct fsm *fsm);

/* Wall time less the time of entries, as last logged by planner_set_wall_offset. */
int64_t fsm_wall_offset_ms(const struct fsm *fsm);

/* How many publications have reached no queue, since the cluster's version became 1.1.0. */
uint64_t fsm_unrouted_publications(const struct fsm *fsm);

/* Tells of each queue whose name starts with `prefix`, in order. */
void fsm_list_queues(const struct fsm *fsm, struct slice prefix, queue_watcher *watcher,
                     void *context);

/* The work that entries have done beyond what their size shows, since the last call, in units of
 * some 50 nanoseconds. */
uint64_t fsm_take_work(struct fsm *fsm);

/* Forgets a session's owner, if it is this one. */
void fsm_disown(struct fsm *fsm, uint64_t session, const void *owner);
/* The number of the session's next request; 0 if there is no such session. */
uint64_t fsm_next_number(const struct fsm *fsm, uint64_t session);

/* Appends the end of a copy (wire/envelope.h), its topic and message, from the stored record. */
void fsm_put_stored(struct buffer *out, struct slice record);

/* Snapshots, as in struct replica_host. Several frozen states may exist at once. Replicas at one
 * index dump the same bytes for the same `size`, whether they replayed or loaded their state. */
struct fsm_frozen *fsm_freeze(struct fsm *fsm);
/* For comparing replicas, and not for loading: it leaves out the wording of refusals, which may
 * differ between releases and has no effect on any later state. */
struct fsm_frozen *fsm_freeze_comparable(struct fsm *fsm);
bool fsm_dump(struct fsm_frozen *frozen, size_t size, struct buffer *chunk, struct buffer *live);
void fsm_thaw(struct fsm_frozen *frozen);
/* Loads a snapshot into a new state machine, chunk by chunk. False for a malformed chunk. */
bool fsm_load(struct fsm *fsm, struct slice chunk);
uint64_t fsm_live_bytes(const struct fsm *fsm);
/* The memory that the state may come to need without another send: when its messages have been
 * retried, have expired or have died, and a snapshot still shares what they were before. */
uint64_t fsm_memory_need(const struct fsm *fsm);
/* The part of that for queues and subscriptions, without their messages and selectors. */
uint64_t fsm_routing_memory(const struct fsm *fsm);

enum { FSM_DELIVERY_MEMORY = 256 }; /* What a delivery adds to that while it is held. */

/* The record to log first after a recovery from one survivor, whose log may have lacked entries:
 * it ends all sessions and moves message ids past any that those entries gave out. */
void fsm_put_recovery(struct buffer *record, uint64_t wall_ms);

#endif
