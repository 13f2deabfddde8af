/* What the clients of a run asked for, did and were told, and which faults could have come between
 * them and the cluster. The checker uses nothing else. */
#ifndef TESTS_SIM_HISTORY_H
#define TESTS_SIM_HISTORY_H

#include "client/qclient.h"
#include "tests/sim/destinations.h"
#include "tests/sim/world/world.h"
#include "wire/base/problem.h"
#include "wire/envelope.h"

enum { HISTORY_MESSAGES_MAX = 8192, CLIENT_NAME_SIZE = 32, LABEL_SIZE = 24, SIM_STEP_MS = 5 };

#define SIM_NEVER UINT64_MAX

/* A process that uses the library or a gateway. */
struct sim_client {
    char name[CLIENT_NAME_SIZE]; /* Ends in '#' and its number, so that attempts can be traced. */
    const struct machine *machine;
    bool uses_gateway;
    bool is_durable_subscriber;
    bool was_kicked;   /* The operator has tried to, at least. */
    bool fails_over;   /* The client outlasts its connection to a gateway. */
    bool keeps_failed; /* A rollback or a refused commit leaves its messages with the client. */
    bool settles;      /* The client has had a subscription without auto_ack. */
    uint64_t began_ms;
    uint64_t died_ms; /* When it ended without a goodbye, through no doing of a node's. */
};

/* A consumer of the library, or a subscription at a gateway. */
struct sim_subscription {
    struct sim_client *client;
    const char *queue; /* A literal. */
    bool odd_only, keeps_leases, exclusive;
    bool auto_ack;    /* Its gateway acks what the client's host has received. */
    bool has_settled; /* Kept for a gateway's only. */
    bool ended_by_cluster;
    uint64_t left, left_ms; /* The moment and the time at which its client closed it. */
    uint64_t began_ms;
    uint64_t first_tag; /* Of its first delivery. */
    /* A JMS client may say at the close how far its application has come. */
    bool tells_last_seen;
    bool names_last_seen;                 /* A logout names only the latest of all consumers. */
    const struct sim_delivery *last_seen; /* NULL for none. Later ones were only prefetched. */
};

enum request_outcome { REQUEST_PENDING, REQUEST_DONE, REQUEST_NOT_DONE, REQUEST_UNKNOWN };

/* A send, a settlement or a transaction: it takes effect whole or not at all. Moments come from one
 * counter for the whole run, and order all that clients did and saw. */
struct sim_request {
    struct sim_request *older;
    struct history *history;
    struct sim_client *client; /* Its requests take effect in the order of their moments. */
    enum request_outcome outcome;
    bool answered;  /* By the leader, with a confirm or a refusal. */
    bool commits;   /* A transaction that the client asked to commit. */
    bool aborts;    /* A transaction that the client rolled back, or a listener's failure. */
    bool prepares;  /* It takes effect only when its branch is committed. */
    bool voted;     /* A gateway has said that its branch is prepared. */
    bool decided;   /* Somebody has asked to commit its branch, or to roll it back. */
    bool fails;     /* It rolls back or rejects something. */
    bool dropped;   /* The cluster never heard of it. */
    bool repeated;  /* The request was pending at a failover. */
    bool timed_out; /* The library gave it up. A commit then releases what it settles. */
    uint64_t began, ended, began_ms, ended_ms;
    size_t first_message, message_count, settled_count;
    struct sim_temporary_queue *reply_queue; /* Where its last, unrecorded message goes, or NULL. */
};

struct sim_temporary_queue {
    char name[32];
    uint64_t gone; /* The moment at which a reply was first told of 0 copies, or 0. */
};

struct sim_message {
    struct sim_request *request;
    size_t serial, body_size;
    enum sim_destination target;
    int priority;
    unsigned group, dedupe_key; /* 0 for none. */
    int64_t ttl_ms, delay_ms;
    bool closes_group;
    bool poison; /* Crashes the workers that take it. */
    bool resent; /* A dead letter that is sent on, or a message sent again beside its own ack. */
    bool duplicate, confirmed_new; /* As its sender was told. */
    uint64_t id;                   /* As its sender or a reader was told; 0 until then. */
    uint64_t original_id;          /* Of a duplicate, if its sender was told. */
    bool seen;
    enum { EDIT_NONE, EDIT_TRIED, EDIT_DONE } edit; /* A message is edited once at most. */
    uint64_t edited_id;
    uint64_t emptied_ms; /* By when a change of its subscription had destroyed it, or 0. */
    struct sim_delivery *deliveries; /* By tag. */
    struct sim_delivery *untagged;   /* Deliveries with auto_ack, whose place is unknown. */
};

/* A failed attempt, as a later delivery showed it. */
struct sim_attempt {
    uint64_t time_ms; /* The cluster's. */
    size_t client;    /* Its number. */
    enum outcome outcome;
    bool max_hold, by_close; /* As its reason says. */
};

/* A delivery of a copy. Tags rise with the log, so they order deliveries to different clients. */
struct sim_delivery {
    struct sim_delivery *next;
    struct sim_message *message;
    struct sim_subscription *subscription;
    enum sim_destination home; /* The queue that the copy was made for. */
    bool dead, redelivered, mended;
    bool history_is_full; /* So it may lack older attempts. */
    char cause;           /* The first letter of a dead letter's cause. */
    uint64_t tag, count, moment, at_ms;
    uint64_t time_slack_ms;       /* The history's, at that time. */
    struct sim_attempt *attempts; /* Gateways show none. */
    size_t attempt_count;

    struct sim_request *settlement; /* NULL while none was tried. */
    qc_settlement how;
    int64_t delay_ms;
    bool implied;       /* A cumulative settlement covered it, if it was still held. */
    unsigned retries;   /* At most so many times QC_FAIL was asked for it. */
    bool shared;        /* Its failure was reported with QC_SHARED. */
    bool reported_seen; /* By a JMS client, which never settled it. */
    bool by_receipt;    /* QC_HOLD was asked for it. */
    uint64_t lease_ms;  /* The shortest that its policy or its holder can have given it. */
};

enum disturbance_kind {
    DISTURBANCE_NETWORK = 1,      /* Connections were slow, stalled, blocked or cut. */
    DISTURBANCE_SILENT_NODE = 2,  /* A node was paused or without power, and closed no socket. */
    DISTURBANCE_CLIENT_PAUSE = 4, /* A client did not run, or did not read. */
    DISTURBANCE_OUTAGE = 8,       /* A node stopped, dropped clients or lost its leader. */
};

struct disturbance {
    enum disturbance_kind kind;
    const struct machine *client; /* NULL if it may have reached any. */
    uint64_t from_ms, until_ms;
};

struct history {
    struct world *world;
    bool failed;
    struct problem failure;

    /* How early a wait may end. A node that has just started learns the time from its peers, and
     * is behind by as long as their word took to reach it. */
    uint64_t time_slack_ms;
    uint64_t epoch_ms;    /* The true wall time at which the run began. */
    uint64_t upgraded_ms; /* When the cluster reached version 2, or SIM_NEVER. */
    unsigned max_deliveries;
    bool retries_in_cluster;                 /* The policy, for all queues. */
    bool whole_groups;                       /* Consumers may hold several messages of a group. */
    uint64_t shortest_lease_ms, max_hold_ms; /* The latter is 0 for none. */
    uint64_t moment;
    uint64_t purged_until[2]; /* For even and odd messages: those sent earlier may be gone. */
    uint64_t emptied_until;   /* The same for DURABLE. */
    uint64_t redriven_from;   /* 0 before the first redrive. */
    size_t cold_tried, cold_confirmed;
    bool cold_purged, cold_evicted; /* Unless some were evicted, all is replayed in the end. */
    size_t delivery_count;

    struct buffer clients, subscriptions, temporary_queues; /* Pointers, in the order of making. */
    struct buffer disturbances;
    struct sim_request *requests;
    struct sim_request *last_numbered; /* A confirmed one, to be repeated; or NULL. */
    size_t message_count;
    struct sim_message *messages[HISTORY_MESSAGES_MAX];
};

/* A message as any protocol shows it. */
struct shown_message {
    const qc_message *content; /* Its body, properties and headers. */
    const char *queue, *id;
    const char *dead_origin, *dead_cause; /* NULL unless it is a dead letter. */
    const char *receipt;                  /* NULL with auto_ack. */
    uint64_t count;
    bool redelivered;
};

struct history *history_new(struct world *world);
void history_free(struct history *history);
/* Keeps the first failure of the run. Always false. */
__attribute__((format(printf, 2, 3))) bool history_fail(struct history *history, const char *format,
                                                        ...);
uint64_t history_now_ms(const struct history *history);
/* From now until then. */
void history_disturb(struct history *history, enum disturbance_kind kind,
                     const struct machine *client, uint64_t until_ms);

struct sim_client *history_add_client(struct history *history, const struct machine *machine);
/* NULL if there is none of that number. */
struct sim_client *history_client(const struct history *history, size_t number);
struct sim_subscription *history_add_subscription(struct history *history,
                                                  struct sim_client *client, const char *queue);
void subscription_leave(struct history *history, struct sim_subscription *subscription);
void history_add_temporary_queue(struct history *history, const char *name);
/* A random one, or NULL. */
struct sim_temporary_queue *history_any_temporary_queue(const struct history *history);

struct sim_request *request_begin(struct history *history, struct sim_client *client);
/* The request that began at that moment, or NULL. */
struct sim_request *history_request(const struct history *history, uint64_t began);
/* A request's messages are added with no other request's between them. */
struct sim_message *request_add(struct sim_request *request, enum sim_destination target);
/* The callback of a request; also takes the status of a call that did not accept it. */
qc_done request_done;
void request_started(struct sim_request *request, qc_status status);
/* A branch that is to be rolled back is not done, whatever became of its prepare. */
void request_end(struct sim_request *request, enum request_outcome outcome);
/* Ends a request with the leader's answer. */
void request_answer(struct sim_request *request, qc_refusal refusal, const char *text);
/* Notes what a confirm said of one message. */
void message_confirm(struct sim_message *message, bool duplicate);

struct shown_message shown_by_library(const qc_message *message);
/* Notes the id that an edit gave. */
bool message_learn_edited_id(struct sim_message *message, const char *text);
/* Checks a message that a client was shown against what was sent. NULL after a failure. */
struct sim_message *history_saw(struct history *history, const struct shown_message *shown);
/* The same for a message that it was given. */
struct sim_delivery *history_delivered(struct history *history,
                                       struct sim_subscription *subscription,
                                       const struct shown_message *shown);
void delivery_settle(struct sim_delivery *delivery, struct sim_request *request, qc_settlement how,
                     int64_t delay_ms);

/* What the history records for a client that retries by itself, and gives up. */
static inline qc_settlement giving_up(const struct history *history)
{
    return history->retries_in_cluster ? QC_GIVE_UP : QC_REJECT;
}

static inline bool is_odd(const struct sim_message *message)
{
    return message->serial % 2 == 1;
}

static inline bool is_told_of_kick(const struct sim_client *client, const qc_result *result)
{
    return client->was_kicked && qc_result_refusal(result) == QC_REFUSAL_DENIED;
}

static inline bool history_upgraded(const struct history *history)
{
    return history->upgraded_ms != SIM_NEVER;
}

/* ---- content.c ---- */

/* The message that stands for `sent`, to free. */
qc_message *content_make(const struct sim_message *sent);
/* Turns another message into that one, but leaves its dedupe id. */
void content_replace(qc_message *message, const struct sim_message *sent);
/* The changes of an edit of `sent`, to free; and whether a message shows them. */
qc_message *content_changes(const struct sim_message *sent);
bool content_is_mended(const struct sim_message *sent, const qc_message *message);
/* SIZE_MAX if it has none. */
size_t content_serial(const qc_message *message);
/* What differs from that message, or NULL. */
const char *content_difference(const struct sim_message *sent, const qc_message *message);
/* The dedupe id of `sent` in `text`, or NULL. */
const char *content_dedupe_id(const struct sim_message *sent, char text[LABEL_SIZE]);

#endif
