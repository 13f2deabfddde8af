/* What the files of the gateway core share. Protocols include only gateway.h.
 *
 * Events only record what happened and wake the connection. Its turn, at the end of that pass of
 * the loop, then starts and completes operations, writes deliveries and sends the output. */
#ifndef NODE_GATEWAY_INTERNAL_H
#define NODE_GATEWAY_INTERNAL_H

#include "client/message/message.h"
#include "fsm/util/btree.h"
#include "node/gateway/gateway.h"
#include "wire/base/alloc.h"
#include "wire/base/invariant.h"
#include "wire/base/list.h"

enum {
    GATEWAY_CLUSTER_TIMEOUT_MS = 30000,
    GATEWAY_LARGE_FRAME = 256 << 10,
    GATEWAY_OUTPUT_BATCH = 256 << 10,
};

struct gateway_core {
    struct io *io;
    struct server *server;
    struct embedded_servers servers;
    struct list connections;

    size_t large_frames;             /* How many connections may receive one now. */
    struct list large_frame_waiters; /* Connections, in the order of their turns. */

    struct list queue_watchers;  /* Connections. */
    struct buffer queue_changes; /* That they have yet to hear of. */
    struct io_timer *queue_timer;

    struct io_timer *stop_timer;
    uint64_t stop_ms; /* When the node began to stop, or IO_NEVER. */
    void (*stopped)(void *context);
    void *stopped_context;
};

enum gateway_phase {
    GATEWAY_GREETING,
    GATEWAY_LOGGING_IN,
    GATEWAY_OPEN,
    GATEWAY_FINISHING,  /* Nothing more is read or delivered, and the operations complete. */
    GATEWAY_RETURNING,  /* The consumers give back what they hold. */
    GATEWAY_LEAVING,    /* The session with the cluster is being closed. */
    GATEWAY_RESTARTING, /* That is done, and the connection is about to await another login. */
    GATEWAY_LINGERING,  /* The client reads the last bytes. */
};

struct gateway_connection {
    struct list link;
    struct gateway_core *core;
    const struct gateway_protocol *protocol;
    void *self;
    struct io_stream *stream;
    qc_client *client;
    enum gateway_phase phase;
    char id[17], temporary_prefix[64];
    uint64_t version_deadline_ms; /* For operation_refuse_newer; 0 until that is first called. */

    struct io_timer *turn;
    bool turn_due;
    bool must_poll;   /* Something waits for a condition that no event announces. */
    uint64_t poll_ms; /* The interval, which grows while nothing happens. */
    uint64_t alarm_ms;
    uint64_t held_up_report_ms; /* When the next is due; IO_NEVER while nothing is held up. */
    struct list watcher_link;

    bool paused, mid_frame, hung_up;
    uint64_t heard_ms, spoke_ms, beat_every_ms, silence_limit_ms;
    uint64_t input_deadline_ms; /* For the login, or for a large frame. */

    /* Offsets count the bytes of all output so far. */
    struct buffer *output;
    uint64_t sent_offset;         /* Given to the stream. */
    uint64_t acknowledged_offset; /* Received by the client's host, when last asked. */
    uint64_t acknowledged_ms;     /* When that last rose. */

    struct list sessions, busy_sessions, transactions;
    size_t operation_count;

    struct list consumers;
    struct list writable_consumers; /* They have a delivery to write, and the credit. */
    struct list stalled_consumers;  /* They may need a sign of life from the client. */
    struct list closing_consumers;  /* They were cancelled, and a transaction kept them open. */
    struct list auto_acks;          /* Deliveries that wait for the client's host, by offset. */
    struct btree deliveries_by_tag, deliveries_by_message;
    bool finds_by_message; /* Few clients need the second tree, so it starts at its first use. */
    uint64_t topic_queues; /* How many temporary queues it has made for topics. */
    bool has_auto_acked;

    /* Memory: the sizes of things, and what the budget has been charged. */
    size_t unwritten_bytes, transaction_bytes;
    size_t frame_charge, request_charge, held_charge;
    struct list large_frame_link;
    bool may_receive_large_frame;

    /* The end. */
    enum gateway_ending ending;
    enum gateway_fault fault;
    const char *fault_text; /* A literal, or NULL if the core did not end the connection. */
    const char *abort_text; /* Why operations that have not started fail; NULL while they may. */
    bool evicted, output_ended, has_logout;
    bool stays; /* Only the login ends. */
    struct buffer logout_token;
    uint64_t closing_ms, linger_deadline_ms;
};

struct gateway_session {
    struct list link, busy_link;
    struct gateway_connection *connection;
    struct list started, waiting; /* Operations, in order. */
    size_t failures;              /* Operations that have failed and not yet completed. */
    bool is_freed;
};

enum gateway_step {
    STEP_STARTED, /* Its last request is made, or it has failed. */
    STEP_AWAIT,   /* Run it again when its requests have succeeded. */
    STEP_RETRY,   /* Run it again in a later turn. */
};

/* The first member of each kind's own struct. */
struct gateway_operation {
    struct list link;
    const struct gateway_operation_kind *kind;
    struct gateway_session *session;
    struct gateway_transaction *transaction; /* Fails with it. May be NULL. */
    struct slice token;
    unsigned requests; /* Still unanswered. */
    unsigned stage;    /* How many steps it has awaited. */
    bool is_awaiting;
    bool missing; /* A request under operation_done_or_missing did not find its object. */
    size_t charge;
    struct gateway_result result; /* Owns the text and the cursor. */
};

struct gateway_operation_kind {
    size_t size;
    enum gateway_step (*run)(struct gateway_operation *operation);
    /* These may be NULL. `finish` comes just before the protocol's `completed`. `release` comes
     * last, also for an operation that its connection's end has cut off. */
    void (*finish)(struct gateway_operation *operation);
    void (*release)(struct gateway_operation *operation);
};

struct gateway_consumer {
    struct list link, writable_link, stalled_link, closing_link;
    struct gateway_connection *connection;
    struct gateway_session *session; /* Until gateway_cancel. */
    void *owner;
    qc_consumer *consumer; /* NULL until it is started. */
    bool is_starting;      /* The operation that starts it has not completed. */
    bool is_stopped; /* Cancelled or ended: what still arrives is left for the cluster to return. */
    bool auto_ack, is_excused, retries_itself;
    bool is_cancelled;
    /* A drain has taken the consumer's credit back from the cluster, and has not ended. */
    bool is_withdrawing;
    char *temporary_queue; /* Made for its topic, and deleted with it. */
    uint64_t credit;
    struct list unwritten, written; /* Deliveries, by rising tag. */
    size_t settling;                /* Its deliveries that an operation or a transaction has. */
    /* The client can have seen deliveries only up to this offset before it chose to leave. */
    uint64_t seen_offset;
};

struct gateway_delivery {
    struct list link, auto_ack_link;
    struct gateway_consumer *consumer;
    struct gateway_delivery_name name;
    uint64_t token;      /* Of the session that it was delivered to. */
    qc_message *message; /* Until it is written. */
    uint64_t end_offset; /* Of its frame. */
    char *dedupe_id;     /* NULL for none. */
    bool was_seen;       /* The client has named it in a settlement that did not take effect. */
    bool is_indexed;     /* The protocol can look it up. */
};

struct gateway_transaction {
    struct list link;
    struct gateway_connection *connection;
    struct gateway_session *session; /* Until gateway_end. */
    qc_tx *tx;
    struct list deliveries; /* That it has settled. */
    size_t bytes;
    bool keeps_deliveries;
    struct gateway_result failure; /* Of its first operation that failed. It owns the text. */
};

static inline struct gateway_delivery *gateway_delivery_at(struct list *link)
{
    return CONTAINER_OF(link, struct gateway_delivery, link);
}

/* What a message counts for in the memory budget. */
static inline size_t gateway_message_size(const qc_message *message)
{
    size_t size = sizeof *message + message->parts.body.size + message->parts.properties.size;
    for (size_t i = 0; i < HEADER_COUNT; i++)
        size += message->parts.headers[i].size;
    return size;
}

static inline char *gateway_copy_text(const char *text)
{
    return text ? must_copy(text, strlen(text)) : NULL;
}

/* Whether the client's further commands are ignored. */
static inline bool gateway_is_ending(const struct gateway_connection *connection)
{
    return connection->phase >= GATEWAY_FINISHING && !connection->stays;
}

/* ---- connection.c ---- */

enum { GATEWAY_LOGIN_TIMEOUT_MS = 30000 };

/* Asks for a turn. */
void gateway_wake(struct gateway_connection *connection);
/* Asks the kernel how much of the output the client's host has received. */
uint64_t gateway_acknowledged(struct gateway_connection *connection);

/* ---- queues.c ---- */

void queues_open(struct gateway_core *core);
void queues_close(struct gateway_core *core);
/* Tells the watching connections of the changes so far. */
void queues_announce(void *core);

/* ---- closing.c ---- */

/* Closes for a reason of the core's own. `text` is a literal. */
void closing_begin(struct gateway_connection *connection, enum gateway_ending ending,
                   enum gateway_fault fault, const char *text);
/* The cluster has ended the connection's session, so no further operation can start. */
void closing_dismissed(struct gateway_connection *connection, const char *text);
qc_done closing_kicked;
/* Goes through the phases from GATEWAY_FINISHING to GATEWAY_LINGERING, as far as it can. */
void closing_continue(struct gateway_connection *connection);
/* For a connection whose output is all given to its stream: when to free it. */
uint64_t closing_linger(struct gateway_connection *connection);
/* Whether to wait longer for the client's host to receive what has been written since then. */
bool closing_may_wait(const struct gateway_connection *connection, uint64_t since_ms);

/* ---- operation.c ---- */

/* A zeroed operation of this kind, for operation_submit. `bytes` is the size of its arguments. */
void *operation_new(struct gateway_session *session, const struct gateway_operation_kind *kind,
                    struct slice token, size_t bytes);
void operation_submit(struct gateway_operation *operation);
void operation_charge(struct gateway_operation *operation, size_t bytes);
enum gateway_step operation_fail(struct gateway_operation *operation, qc_status status,
                                 qc_refusal refusal, const char *text);
/* For a feature that 1.0.0 lacks, while this node takes that for the cluster's version. */
enum gateway_step operation_refuse_newer(struct gateway_operation *operation, const char *feature);
/* Fails with the result of the client's last call. */
enum gateway_step operation_fail_last(struct gateway_operation *operation);
/* The callbacks of a request whose context is an operation. */
qc_done operation_done, operation_done_or_missing;
/* These take the status of such a request: the operation's last, or a step to await. */
enum gateway_step operation_request(struct gateway_operation *operation, qc_status status);
enum gateway_step operation_await(struct gateway_operation *operation, qc_status status);
/* Runs a verb as such a request. */
qc_status operation_verb(struct gateway_operation *operation, const char *verb,
                         const char *const *arguments, qc_done *done);
/* Starts and completes what is due. */
void operations_advance(struct gateway_connection *connection);
/* Whether any operation has yet to make its last request. */
bool operations_are_waiting(const struct gateway_connection *connection);
/* Frees the sessions too. */
void operations_free(struct gateway_connection *connection);

/* ---- consumer.c ---- */

/* The client has shown life, so consumers whose leases lapsed may get messages again. */
void consumers_revive(struct gateway_connection *connection);
/* Closes the cancelled consumers whose transactions have ended. */
void consumers_close_deferred(struct gateway_connection *connection);
/* For a connection that ends. False if it has to be called again. */
bool consumers_return(struct gateway_connection *connection);
/* Stops all delivery, and frees the messages that were not written. */
void consumers_stop(struct gateway_connection *connection);
/* After qc_free, and after the operations and transactions are freed. */
void consumers_forget(struct gateway_connection *connection);

/* ---- delivery.c ---- */

qc_listener delivery_arrived;
/* Frees the deliveries whose tags the cluster does not list as held any more. */
void deliveries_keep_only(struct gateway_consumer *consumer, struct reader tags);
/* Puts the consumer among the writable ones, or takes it out. */
void deliveries_schedule(struct gateway_consumer *consumer);
/* Writes one batch, if the client keeps up. */
void deliveries_write(struct gateway_connection *connection);
/* Acks the auto_ack deliveries that the client's host has received. */
void deliveries_auto_ack(struct gateway_connection *connection);
/* Returns the written deliveries that may have been seen, but one, uncounted. False if it has to be
 * called again. */
bool deliveries_release(struct gateway_consumer *consumer, uint64_t kept_tag);
/* The protocol can no longer look up the consumer's deliveries. */
void deliveries_hide(struct gateway_consumer *consumer);
void deliveries_free(struct list *deliveries);
/* These empty a list of deliveries that were being settled: they are held again, or are gone. */
void deliveries_restore(struct list *settling);
void deliveries_settled(struct list *settling);

/* ---- transaction.c ---- */

/* Makes room for an operation of this size in its transaction, or fails the operation. */
bool transaction_reserve(struct gateway_operation *operation, size_t bytes);
/* Ends the open transactions as GATEWAY_DISCARD. */
void transactions_discard(struct gateway_connection *connection);

/* ---- memory.c ---- */

/* Takes note of a frame that has not arrived whole. A large one may have to wait for its turn. */
void memory_note_unfinished_frame(struct gateway_connection *connection, size_t bytes);
/* Also ends a wait. */
void memory_end_frame(struct gateway_connection *connection);
void memory_charge_requests(struct gateway_connection *connection, size_t bytes);
bool memory_allows_reading(const struct gateway_connection *connection);
/* At the end of a turn. It may evict this connection or another, but frees none. */
void memory_review(struct gateway_connection *connection);
void memory_forget(struct gateway_connection *connection);

#endif
