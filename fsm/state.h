/* What the state machine is made of. Each part has up to three kinds of field:
 *
 * - Its own fields are replicated: snapshots hold them, and only apply and load change them.
 * - `derived` follows from replicated fields. Snapshots leave it out, and load rebuilds it.
 * - `local` is this node's alone, and has no bearing on any replicated field.
 *
 * What only the leader keeps is in fsm/leader/. */
#ifndef FSM_STATE_H
#define FSM_STATE_H

#include "fsm/fsm.h"
#include "fsm/policy/changes.h"
#include "fsm/queue/dedupe.h"
#include "fsm/queue/message_index.h"
#include "fsm/queue/retained.h"
#include "fsm/selector/selector.h"
#include "fsm/util/pattern_tree.h"
#include "fsm/util/sorted_array.h"
#include "wire/base/list.h"

#define NEVER UINT64_MAX

enum {
    LIMIT_QUEUES = 100000,
    LIMIT_TOPICS = 100000, /* Topics that remember dedupe ids. */
    LIMIT_SUBSCRIPTIONS = 100000,
    LIMIT_WILDCARD_SUBSCRIPTIONS_1_0 = 4096,
    LIMIT_SESSIONS = 100000,
    LIMIT_CONSUMERS = 100000,     /* A message held without one counts as one. */
    LIMIT_COPIES = 100000,        /* Made by one request. */
    LIMIT_SELECTOR_WORK = 400000, /* Of one request, as selector_work counts it. */
    LIMIT_MIXED = 256,            /* Consumers of a queue that take turns with its selectors. */
    LIMIT_IDLE_GROUPS = 65536,
    LIMIT_HELD_BYTES = 128 << 20, /* A consumer that holds as much gets no more. */
    LIMIT_KEPT_ANSWERS = 4 << 20,
    LIMIT_ENDED_TEMPORARY_QUEUES = 100000,
    LIMIT_PRODUCERS = 100000, /* In each of two generations. */
    LIMIT_BRANCHES = 10000,
    LIMIT_BRANCH_OPERATIONS = 200000, /* Of all branches; each copy counts as one more. */
    LIMIT_COMMITTED_BRANCHES = 100000,
};

/* The work of making one copy, in the units of selector_work. */
enum { COPY_WORK = 3 };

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

/* ---- Queues and topics ---- */

struct destination_local {
    struct policy policy; /* A cache: use destination_policy. */
    struct list changed;  /* In the list for the next review_changes. */
};

/* What queues and topics have in common. A topic is no more than this, and exists only while it
 * remembers dedupe ids. */
struct destination {
    struct slice name;
    uint64_t id;
    struct dedupe *dedupe; /* NULL until its first id. */
    uint64_t due_ms;       /* Of its timer, or NEVER. */
    struct destination_local local;
};

/* How many copies of a group are held by a consumer that takes whole groups. */
struct group_hold {
    struct btree_key key; /* The group, and the consumer's id. */
    uint64_t count;
};

struct queue_derived {
    struct btree timers;      /* (time, sort key) of each copy that is delayed or expires. */
    struct btree members;     /* Packed (group, arrival and class) of each grouped copy. */
    struct btree group_holds; /* struct group_hold. Their copies are not among `members`. */
    struct btree exclusive_candidates; /* Links to the live exclusive consumers. */
    struct btree owners;               /* Links from a group to the consumer that it stays with. */
    struct btree with_credit;      /* Links to the consumers that have room and take any copy. */
    struct btree with_reserved;    /* Links to those of them for which copies are reserved. */
    struct list consumers;         /* By id. */
    struct list passing_consumers; /* The consumers that have copies to pass over. */
    struct list subscriptions;
    struct list session_link;
    uint64_t prepared_count, prepared_bytes; /* What prepared branches have room for. */
    uint64_t consumer_count;                 /* As users see it, without the lost ones. */
    uint64_t selector_count;                 /* How many of those have a selector. */
};

struct queue_local {
    /* Scratch of the request that is being checked, valid while a stamp is that request's. */
    uint64_t route_stamp, plan_stamp, planned_count, planned_bytes;
    uint64_t fan_out_copies; /* See queue_count_fan_out. */
};

struct queue {
    struct destination base;
    struct message_index messages;
    struct retained retained;
    struct session *session; /* The session that a temporary queue ends with; otherwise NULL. */
    bool paused;
    bool dispatchable; /* The queue may have something to deliver. */
    uint64_t counters[COUNTER_COUNT];
    uint64_t last_arrival;
    uint64_t turn;               /* The id of the consumer that was served last. */
    uint64_t isolation_consumer; /* The id of the one that is starved for an isolated copy, or 0. */
    uint64_t exclusive_consumer; /* The id of the only consumer that is served, or 0. */
    struct queue_derived derived;
    struct queue_local local;
};

struct subscription {
    struct slice topic; /* A pattern. */
    struct queue *queue;
    struct selector *selector; /* NULL for all. */
    uint64_t skipped_session;  /* The id of one whose publications it leaves out, or 0. */
    bool no_local;             /* Unlike that id, this is kept in backups. */
    struct list queue_link;
};

/* ---- Consumers ---- */

/* The latest SETTLE_FAIL of a delivery. Snapshots hold these numbers. */
enum lease_failure {
    LEASE_NOT_FAILED,
    LEASE_FAILED_ALONE, /* The copy's count takes in the consumer's next try. */
    LEASE_FAILED_SHARED,
    LEASE_FAILED_EXCUSED, /* The cluster had refused its commit. */
};

/* A delivery. It ends `lease_ms` after the latest renewal of itself or any delivery before it. */
struct lease {
    uint64_t tag, sort_key, renewed_ms;
    uint64_t lease_ms; /* NEVER for the policy's. */
    uint64_t size;     /* The copy's, which snapshots do not repeat. */
    enum lease_failure failure;
};

/* Why a consumer has no queue. */
enum consumer_ending { ENDING_QUEUE_DELETED, ENDING_DENIED, ENDING_MAX_HOLD, ENDING_BACKLOG };

struct consumer_derived {
    uint64_t held_bytes;
    struct btree reserved; /* Sort keys of the copies of its groups that wait for it. */
    struct list queue_link, passing_link;
    bool scanned; /* The leader chooses its copies: see fsm/leader/selector_scan.h. */
    bool has_credit, has_reserved, counted; /* Whether its queue's indexes and count have it. */
    bool is_candidate;                      /* Whether exclusive_candidates has it. */
};

/* The client that took a message with a receipt, which may outlast its session. */
struct taker {
    uint64_t id;
    struct slice user;
    struct client_origin origin;
};

struct consumer {
    uint64_t id;
    uint64_t number; /* Its session's name for it. */
    /* NULL once it is cancelled, and for the stand-in that holds a message taken with a receipt. */
    struct session *session;
    struct taker *taker; /* For such a stand-in, from version 1.1; otherwise NULL. */
    struct queue *queue; /* NULL once it has ended, for the reason in `ending`. */
    enum consumer_ending ending;
    struct slice name;
    /* A stand-in holds a prepared branch's deliveries, which came from the consumer with this id.
     */
    struct branch *branch;
    uint64_t origin;
    struct selector *selector;
    uint64_t prefetch, credit; /* The credit is NEVER if it is not limited. */
    uint64_t renewed_ms;       /* Of all its leases. */
    uint64_t check_ms;         /* No lease ends earlier; NEVER while none runs. */
    uint64_t due_ms;           /* Of its timer, or NEVER. */
    uint64_t oldest_since_ms;  /* When its oldest delivery became the oldest. */
    uint64_t pause_until_ms;   /* While not 0, its session's other consumers get nothing. */
    bool once, proxy, keeps_leases, exclusive, whole_groups; /* As in enum consume_flags. */
    bool stalled;         /* A lease has lapsed, and it gets nothing until it speaks. */
    bool lost;            /* Its session has been away for too long. */
    bool isolating;       /* The consumer gets nothing more until it holds nothing. */
    bool pause_timed_out; /* The next isolated copy does not wait for its session to drain. */
    bool releasing;       /* Its groups are being handed back. */
    struct btree held;    /* struct lease, by tag. */
    struct btree groups;  /* The groups that stay with it. */
    struct btree seen;    /* With `once`, the sort keys of the copies that it has had. */
    struct consumer_derived derived;
};

/* ---- Sessions ---- */

/* A client id, which only one session in the cluster has. */
struct client_claim {
    struct slice client_id;
    struct slice instance; /* Tells a client that has reconnected from another with the same id. */
    struct session *session;
};

struct session_derived {
    struct btree consumers;             /* Links, by number. */
    struct list queues;                 /* Its temporary queues, by id. */
    uint64_t stalled_count, held_count; /* Over its consumers. */
    size_t refusal_text_bytes;          /* What the wording of refusals adds to `answers`. */
    struct consumer *isolated_holder;   /* The consumer that holds an isolated copy, or NULL. */
    struct consumer *paused_for;        /* The consumer whose pause_until_ms is set, or NULL. */
};

struct session_local {
    void *owner;            /* The host's handle for its connection, if that is on this node. */
    struct buffer may_send; /* The name that its user was last found to have that right on. */
};

struct session {
    uint64_t id, token, attempt;
    uint64_t epoch;      /* Counts attachments, and fences the requests of earlier ones. */
    uint64_t connection; /* 0 while detached. */
    uint64_t detached_ms;
    uint64_t due_ms;  /* Of its timer, or NEVER. */
    bool closed;      /* Detached by its own socket closing, and not by a node's loss. */
    bool shared_loss; /* The session held several deliveries when it was detached. */
    bool gateway;     /* A gateway reports its client's loss, so its own loss is no failure. */
    bool kicked;      /* The session is empty, and stays only to tell its client so. */
    struct slice name, user;
    struct client_origin origin; /* Of its latest connection. */
    struct client_claim *claim;  /* NULL for none. */
    uint64_t next_number, first_kept;
    struct buffer answers; /* From `answers_start`, put_bytes of each from `first_kept` on. */
    size_t answers_start;
    struct session_derived derived;
    struct session_local local;
};

/* ---- Prepared transactions ---- */

enum { BRANCH_POSITION_BITS = 17 };

/* A copy that enters its queue when its branch commits. It has no history. */
struct prepared_copy {
    uint64_t key; /* The id of its queue, above BRANCH_POSITION_BITS of its order. */
    struct copy copy;
};

/* See fsm/queue/branch.h. */
struct branch {
    struct slice xid;
    struct slice user, client; /* The names of those who prepared it. */
    uint64_t prepared_ms;      /* In wall time. */
    uint64_t fingerprint;      /* Of its user and its sends. */
    uint64_t sends, weight;    /* The weight is what it counts for in LIMIT_BRANCH_OPERATIONS. */
    struct buffer dedupe_ids;  /* To be remembered at its commit. */
    struct btree copies;       /* struct prepared_copy */
    struct btree holders;      /* Derived: links to its stand-ins, by their `origin`. */
};

/* ---- The whole ---- */

enum timer_kind { TIMER_CONSUMER, TIMER_SESSION, TIMER_QUEUE, TIMER_TOPIC, TIMER_KINDS };

struct fsm_timer {
    struct btree_key when; /* Time and id. */
    void *target;
};

/* How the leader's selector scans hear of the changes that concern them. */
struct fsm_observer {
    /* A consumer that is scanned has changed, or has just ceased to be scanned. */
    void (*consumer_changed)(void *context, const struct consumer *consumer);
    void (*queue_changed)(void *context, const struct queue *queue);
    void (*queue_deleted)(void *context, const struct queue *queue);
    void (*copy_available)(void *context, const struct queue *queue, uint64_t sort_key);
    /* A proposed delivery has come through the log. The consumer may have ended meanwhile. */
    void (*proposal_applied)(void *context, const struct queue *queue, uint64_t consumer_id,
                             uint64_t sort_key);
};

struct fsm_derived {
    struct btree queue_ids, connections; /* Links to queues, and to sessions. */
    struct btree holders;                /* Links from tag to consumer. */
    struct btree dispatchable;           /* Links to queues. */
    struct pattern_tree routes; /* For each topic pattern, a selector_index of its subscriptions. */
    struct btree timers[TIMER_KINDS];    /* struct fsm_timer */
    uint64_t branch_weight;              /* Of all branches. */
    uint64_t stored_count, stored_bytes; /* Of all copies, with their attempts in the log. */
    uint64_t attempts_memory;            /* What their other attempts take. */
    struct retained_totals retained;
    struct btree retaining; /* (When its oldest retained copy ended, id) of queues that have any. */
    uint64_t selector_memory; /* Of consumers and subscriptions. */
    uint64_t dedupe_bytes;    /* The memory of all remembered ids. */
};

struct fsm_local {
    struct fsm_host host;
    void *context;
    const struct fsm_observer *observer; /* NULL but on the leader. */
    void *observer_context;
    uint64_t hash_seed;
    struct list changed_queues, changed_topics; /* Empty between entries. */
    struct btree_trash trash;
    struct btree histories;    /* The pool of fsm/queue/history.h. */
    uint64_t fan_out_copies;   /* The sum over all queues. */
    uint64_t attempts_records; /* How many have been applied. */
    uint64_t storing_verbs;    /* How many verbs with messages have come through the log. */
    uint64_t acks_in_runs;     /* How many have come through the log in a COMMAND_ACKS. */
    uint64_t evictions;        /* How many have been applied. */
    bool eviction_unfinished;  /* The last of those left some of its work undone. */
    struct queue *last_queue;  /* These two save a look-up when the next request names the same. */
    struct session *last_session;
    uint64_t work; /* Done by fan-out and timers since fsm_take_work. */
    uint64_t stamp, ticks, passwords_ended;
    struct buffer frame, answer, routes, operations, scratch;
};

struct fsm {
    enum cluster_version version;
    uint64_t now_ms; /* Of the entry last applied. Deadlines are kept in this time. */
    /* Wall time less `now_ms`. Timestamps are kept in wall time, and deadlines are shown in it. */
    int64_t wall_offset_ms;
    uint64_t ref; /* Of the record last applied. */
    uint64_t id_offset;
    uint64_t last_id; /* Of queues, topics, sessions and consumers. */
    uint64_t last_tag;
    uint64_t leader_ms;         /* When all leases were last restarted. */
    uint64_t last_served_queue; /* Its id. */
    uint64_t garbage;           /* Items discarded, for which sweeps are still owed. */
    /* The session that is restoring a backup, or 0. Meanwhile nothing is sent, consumed or timed
     * out. */
    uint64_t restoring;
    uint64_t unrouted_publications;
    struct dedupe *ended_temporary_queues; /* Their names, each with the time of its end. */
    struct dedupe *committed_branches;     /* Their xids, each with its fingerprint. */
    struct btree producers[2];    /* The newer generation first: see fsm/queue/producers.h. */
    struct sorted_array branches; /* By xid. */
    struct policies *policies;
    struct policy_changes policy_changes;
    struct sorted_array users;            /* By name. */
    struct sorted_array claims;           /* struct client_claim, by client id. */
    struct sorted_array queues, topics;   /* struct queue and struct destination, by name. */
    struct sorted_array subscriptions[2]; /* Without and with wildcards; by topic, then queue. */
    struct btree sessions, consumers;     /* Links, by id. */
    struct fsm_derived derived;
    struct fsm_local local;
};

/* The wall time of the entry last applied. */
static inline uint64_t fsm_wall_ms(const struct fsm *fsm)
{
    return time_shift(fsm->now_ms, fsm->wall_offset_ms);
}

/* The id of the message in that record. */
static inline uint64_t fsm_message_id(const struct fsm *fsm, uint64_t ref)
{
    return ref + fsm->id_offset;
}

#endif
