/* What the state machine is made of. Only apply and load change it, except where a field is said
 * to be this node's own. "Derived" fields are left out of snapshots and rebuilt by load. */
#ifndef FSM_STATE_H
#define FSM_STATE_H

#include "fsm/fsm.h"
#include "fsm/policy/changes.h"
#include "fsm/policy/policies.h"
#include "fsm/queue/dedupe.h"
#include "fsm/queue/message_index.h"
#include "fsm/selector/selector.h"
#include "fsm/util/sorted_array.h"
#include "wire/base/list.h"

#define NEVER UINT64_MAX

enum {
    LIMIT_QUEUES = 100000,
    LIMIT_TOPICS = 100000, /* Those that remember dedupe ids. */
    LIMIT_SUBSCRIPTIONS = 100000,
    LIMIT_WILDCARD_SUBSCRIPTIONS = 4096,
    LIMIT_SESSIONS = 100000,
    LIMIT_CONSUMERS = 100000, /* A message held without one counts as one. */
    LIMIT_COPIES = 100000,    /* Made by one request. */
    LIMIT_MIXED = 256,        /* Consumers of a queue that take turns with its selectors. */
    LIMIT_IDLE_GROUPS = 65536,
    LIMIT_HELD_BYTES = 128 << 20, /* A consumer that holds as much gets no more. */
    LIMIT_KEPT_ANSWERS = 4 << 20,
    LIMIT_ENDED_TEMPORARY_QUEUES = 100000,
};

/* Snapshots hold these numbers. */
enum counter {
    COUNTER_SENT,
    COUNTER_ACKED,
    COUNTER_REDELIVERED,
    COUNTER_DUPLICATES,
    COUNTER_EXPIRED,
    COUNTER_DEAD_LETTERED,
    COUNTER_DISCARDED,
    COUNTER_DEAD_RECEIVED,
    COUNTER_COUNT,
};

/* What queues and topics have in common. A topic is no more than this, and exists only while it
 * remembers dedupe ids. */
struct destination {
    struct slice name;
    uint64_t id;
    struct dedupe *dedupe; /* NULL until its first id. */
    uint64_t due_ms;       /* Of its timer, or NEVER. */
    struct policy policy;  /* A cache: use destination_policy. */
    struct list changed;   /* In fsm->changed_queues or changed_topics. */
};

struct queue {
    struct destination base;
    struct message_index messages;
    struct session *session; /* The one that a temporary queue ends with; otherwise NULL. */
    bool paused;
    bool dispatchable; /* It may have something to deliver. */
    uint64_t counters[COUNTER_COUNT];
    uint64_t last_arrival;
    uint64_t turn;               /* The consumer that was fed last. */
    uint64_t isolation_consumer; /* The consumer that is starved to make way for a copy that goes
                                    alone. */

    /* Derived. */
    struct btree timers;            /* (time, place) */
    struct btree members;           /* (group, arrival and rank) */
    struct btree owners;            /* Links from group to consumer. */
    struct btree with_credit;       /* Links to the consumers that have room and take any copy. */
    struct btree with_reserved;     /* Those of them for which copies are reserved. */
    struct list consumers;          /* By id. */
    struct list scanning_consumers; /* The consumers for which the leader chooses. */
    struct list subscriptions;
    struct list session_link;
    uint64_t consumer_count; /* As users see it. */
    uint64_t selector_count; /* Those of them that have a selector. */

    /* Scratch of the request that is being checked. */
    uint64_t route_stamp, plan_stamp, planned_count, planned_bytes;

    /* This node's own. */
    struct list unscanned; /* In fsm->unsearched. */
    struct btree proposed; /* Places that the leader has named in commands still in flight. */
};

struct subscription {
    struct slice topic; /* A pattern. */
    struct queue *queue;
    struct selector *selector; /* NULL for all. */
    struct list queue_link;
};

/* One delivery. It ends `lease_ms` after the latest renewal of itself or any before it. */
struct lease {
    uint64_t tag, sort_key, renewed_ms;
    uint64_t lease_ms; /* NEVER for the policy's. */
    uint64_t size;     /* The copy's; derived. */
};

/* How far the leader has searched a queue for one consumer. */
struct selector_scan {
    uint64_t from[PRIORITY_CLASSES]; /* By rank, the first arrival not yet looked at. */
    struct btree again;              /* Earlier places that have since become available. */
    uint64_t named;                  /* Deliveries in flight. */
};

/* Why a consumer has no queue. */
enum consumer_ending { ENDING_QUEUE_DELETED, ENDING_DENIED, ENDING_MAX_HOLD };

struct consumer {
    uint64_t id;
    uint64_t number; /* Its session's name for it. */
    /* NULL once it is cancelled, and for the stand-in that holds a message taken with a receipt. */
    struct session *session;
    struct queue *queue; /* NULL once that is deleted. */
    struct slice name;
    struct selector *selector;
    uint64_t prefetch, credit; /* The credit is NEVER if it is not limited. */
    uint64_t renewed_ms;       /* Of all its leases. */
    uint64_t check_ms;         /* No lease ends earlier; NEVER while it holds nothing. */
    uint64_t due_ms;
    uint64_t oldest_since_ms; /* When its oldest delivery became the oldest. */
    uint64_t pause_until_ms;  /* While not 0, its session's other consumers get nothing. */
    enum consumer_ending ending;
    bool once, proxy, keeps_leases, stalled, lost;
    bool pause_timed_out; /* The next isolated copy does not wait for its session to drain. */
    bool isolating;       /* It gets nothing more until it holds nothing. */
    bool releasing;       /* Its groups are being handed back. */
    struct btree held;    /* struct lease */
    struct btree groups;  /* Those that stay with it. */
    struct btree seen;    /* With `once`, the places that it has had. */

    /* Derived. */
    uint64_t held_bytes;
    struct btree reserved; /* Places. */
    struct list queue_link, scanning_link;
    bool has_credit, has_reserved, counted;

    struct selector_scan *scan; /* This node's own, while it is among the searchers. */
};

struct session {
    uint64_t id, token, attempt;
    uint64_t epoch;      /* Counts attachments, and fences the requests of earlier ones. */
    uint64_t connection; /* 0 while detached. */
    uint64_t detached_ms;
    bool closed;      /* Its own socket closed, rather than a node being lost. */
    bool gateway;     /* It reports the loss of its client itself, so its own loss is no failure. */
    bool shared_loss; /* It held several deliveries then. */
    struct slice name, user;
    uint64_t next_number, first_kept;
    struct buffer answers; /* From `answers_start`, put_bytes of each from `first_kept` on. */
    size_t answers_start;

    uint64_t due_ms;

    /* Derived. */
    struct btree consumers; /* Links, by number. */
    struct list queues;     /* Temporary ones, by id. */
    uint64_t stalled_count, held_count;
    size_t refusal_text_bytes;        /* What the wording of refusals adds to `answers`. */
    struct consumer *paused_for;      /* The consumer whose pause_until_ms is set, or NULL. */
    struct consumer *isolated_holder; /* The one that holds a copy that goes alone, or NULL. */

    /* This node's own. */
    void *owner;
    struct buffer may_send; /* The name that its user was last found to have that right on. */
};

enum timer_kind { TIMER_CONSUMER, TIMER_SESSION, TIMER_QUEUE, TIMER_TOPIC, TIMER_KINDS };

struct fsm {
    struct fsm_host host;
    void *context;
    uint64_t hash_seed;

    enum cluster_version version;
    uint64_t now_ms; /* Of the entry last applied. */
    uint64_t ref;    /* Of the record last applied. */
    uint64_t id_offset;
    uint64_t last_id; /* Of queues, topics, sessions and consumers. */
    uint64_t last_tag;
    uint64_t leader_ms;         /* When leases were last restarted. */
    uint64_t last_served_queue; /* The queue that was served last. */
    uint64_t garbage;           /* Items discarded, for which sweeps are still owed. */
    /* The session that is restoring a backup, or 0. Meanwhile nothing is sent, consumed or timed
     * out. */
    uint64_t restoring;
    uint64_t unrouted_publications;
    struct dedupe *ended_temporary_queues; /* Their names, each with the time of its end. */
    struct policies *policies;
    struct policy_changes policy_changes;
    struct sorted_array users;            /* By name. */
    struct sorted_array queues, topics;   /* struct queue and struct destination, by name. */
    struct sorted_array subscriptions[2]; /* Without and with wildcards; by topic, then queue. */
    struct btree sessions, consumers;     /* Links, by id. */

    /* Derived. */
    struct btree queue_ids, connections; /* Links to queues, and to sessions. */
    struct btree holders;                /* Links from tag to consumer. */
    struct btree dispatchable;           /* Links to queues. */
    struct btree timers[TIMER_KINDS];
    uint64_t stored_count, stored_bytes;

    /* This node's own. */
    struct list changed_queues, changed_topics; /* Empty between entries. */
    struct list unscanned;                      /* Queues whose searchers may find something. */
    struct btree_trash trash;
    struct queue *last_queue;
    struct session *last_session;
    uint64_t stamp, ticks, passwords_ended;
    struct buffer frame, answer, routes, operations, scratch;
};

/* The id of the message in that record. */
static inline uint64_t fsm_message_id(const struct fsm *fsm, uint64_t ref)
{
    return ref + fsm->id_offset;
}

/* Moves ids past `last_id`, past any that lost entries could have given out after it, and past
 * those of any cluster that has run until `wall_ms`. */
void fsm_jump_ids(struct fsm *fsm, uint64_t last_id, uint64_t wall_ms);
/* Refuses sends and new consumers during a restore. */
enum refusal fsm_check_not_restoring(const struct fsm *fsm, struct problem *problem);
/* The refusal of a feature that the cluster's version does not have yet. */
enum refusal fsm_refuse_newer(const char *feature, struct problem *problem);
/* Call it after changing fsm->policies: leases and timers follow at once. */
void fsm_policies_changed(struct fsm *fsm);
/* Tells the host, if the session's connection is on this node. */
__attribute__((format(printf, 4, 5))) void fsm_event(struct fsm *fsm, const struct session *session,
                                                     bool warning, const char *format, ...);

#endif
