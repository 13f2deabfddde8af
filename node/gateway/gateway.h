/* The core of the gateways that hold connections. It serves each connection through an ordinary
 * client of the cluster, which has that user's rights and rides out a failover. A protocol adds a
 * codec, and a mapping from its commands to the operations below.
 *
 * An operation owns its arguments, so the frame that asked for it can be dropped at once. It
 * belongs to a session. The operations of a session take effect and complete in order, each exactly
 * once; sessions do not wait for one another. A failed operation ends nothing by itself.
 *
 * Each operation takes a `token`: any bytes, which are copied and given back to `completed`. No
 * call here calls the protocol back. All I/O goes through raft/io.h, so the simulator runs this. */
#ifndef NODE_GATEWAY_GATEWAY_H
#define NODE_GATEWAY_GATEWAY_H

#include "node/gateway/destination.h"
#include "node/server/embedded_client.h"
#include "node/server/server.h"

struct gateway_core;
struct gateway_connection;
struct gateway_session;
struct gateway_consumer;
struct gateway_delivery;
struct gateway_transaction;

/* ---- The protocol ---- */

struct gateway_result {
    qc_status status;
    qc_refusal refusal;
    const char *text;   /* The cause of a failure. */
    bool duplicate;     /* A send was not stored, because of its dedupe id. */
    bool no_copy;       /* A send reached no queue. */
    const char *cursor; /* Of a verb that has more to give, or NULL. */
};

/* Why the core itself ends a connection. */
enum gateway_fault {
    GATEWAY_NO_LOGIN,
    GATEWAY_UNFINISHED_FRAME,
    GATEWAY_NO_HEARTBEAT,
    GATEWAY_EVICTED,
    GATEWAY_UNAVAILABLE, /* The node stops, or the cluster does not answer. */
    GATEWAY_FAULTS,
};

/* Functions named write_* append to the buffer that was given to gateway_accept. */
struct gateway_protocol {
    const char *name;       /* For the log: "STOMP". */
    const char *short_name; /* In the names of clients and temporary queues: "stomp". */
    /* Serves the first frame and returns its size, or 0 if it has not arrived whole. */
    size_t (*received)(void *self, struct slice bytes);
    void (*completed)(void *self, struct slice token, const struct gateway_result *result);
    /* `owner` is what gateway_consume was given. The delivery is NULL with `auto_ack`. */
    void (*write_delivery)(void *self, void *owner, const struct gateway_delivery *delivery,
                           const qc_message *message);
    /* The cluster has ended the consumer. It stays valid until gateway_cancel. */
    void (*consumer_ended)(void *self, void *owner, const struct gateway_result *result);
    void (*write_heartbeat)(void *self);
    /* Comes after the completion of every operation, as the connection's last frame. */
    void (*write_fatal)(void *self, enum gateway_fault fault, const char *text);
    /* These three are only for protocols that use gateway_call, gateway_watch_queues and
     * gateway_set_alarm. */
    void (*row)(void *self, struct slice token, const qc_row *row);
    queue_watcher *queue_changed;
    void (*alarm)(void *self);
    /* The last call. The connection is gone, with all that belonged to it. */
    void (*release)(void *self);
};

/* ---- The node's side ---- */

/* The server and the addresses must outlast the core. */
struct gateway_core *gateway_open(struct io *io, struct server *server,
                                  struct embedded_servers servers);
/* Ends every connection at no cost to its messages, and calls `stopped` within five seconds. */
void gateway_stop(struct gateway_core *core, void (*stopped)(void *context), void *context);
/* Drops all connections. Accepts NULL. */
void gateway_free(struct gateway_core *core);

/* ---- Connections and sessions ---- */

/* Takes over a new stream. The core sends and empties `output`, which may hold a greeting already,
 * and releases it in the end. */
struct gateway_connection *gateway_accept(struct gateway_core *core, struct io_stream *stream,
                                          const struct gateway_protocol *protocol, void *self,
                                          struct buffer *output);
/* Random text that tells this connection from all others. */
const char *gateway_connection_id(const struct gateway_connection *connection);
/* What starts the names of this connection's temporary queues and topics. */
const char *gateway_temporary_prefix(const struct gateway_connection *connection);
/* Zero turns either off. Silence ends the connection as GATEWAY_CLIENT_LOST. Before the login, a
 * limit on silence replaces the time limit for logging in. */
void gateway_set_heartbeats(struct gateway_connection *connection, uint64_t send_every_ms,
                            uint64_t silence_limit_ms);

/* Whether it is logged in, and not closing. */
bool gateway_is_open(const struct gateway_connection *connection);
/* Whether output waits for the client to read. */
bool gateway_is_backed_up(const struct gateway_connection *connection);
/* The monotonic clock, and the cluster's time since 1970, which is 0 until this node knows it. */
uint64_t gateway_now_ms(const struct gateway_connection *connection);
uint64_t gateway_wall_ms(const struct gateway_connection *connection);
/* Has `alarm` called once, at the earliest of the times given since its last call, if the
 * connection is then open. */
void gateway_set_alarm(struct gateway_connection *connection, uint64_t at_ms);

/* While the connection is open, `queue_changed` hears of each queue that is created or deleted,
 * perhaps twice. This is the node's own view, which may lag the leader's. */
void gateway_watch_queues(struct gateway_connection *connection);
/* Tells at once of the queues in that view whose names start with `prefix`. */
void gateway_list_queues(const struct gateway_connection *connection, struct slice prefix,
                         queue_watcher *each, void *context);

struct gateway_session *gateway_session_new(struct gateway_connection *connection);
/* Cancel its consumers and end its transactions first. Its operations still complete. */
void gateway_session_free(struct gateway_session *session);

/* Who ends a connection or a consumer, which decides what that costs the messages it holds. */
enum gateway_ending {
    /* Nothing is charged: the cause lies with this node or the cluster. */
    GATEWAY_SERVER_CLOSED,
    /* A consumer that has settled nothing is charged for its oldest message, so that a poison whose
     * consumers leave politely still dies. All else returns uncounted. */
    GATEWAY_CLIENT_CLOSED,
    /* Each consumer that was written a message is a lost consumer. */
    GATEWAY_CLIENT_LOST,
};

/* Stops reading and delivering, finishes the operations, returns what is held and closes so that
 * the client can read to the end. GATEWAY_SERVER_CLOSED replaces an earlier GATEWAY_CLIENT_CLOSED;
 * otherwise the first call decides. */
void gateway_close(struct gateway_connection *connection, enum gateway_ending ending);
/* As gateway_close, but operations that have not started fail as QC_NOT_DONE. Called from the
 * `completed` of a failure, this covers all that still waited behind it in its session. */
void gateway_abort(struct gateway_connection *connection, enum gateway_ending ending);
/* True after gateway_abort, and once the cluster has ended the connection's session. A refusal may
 * then be for that alone. */
bool gateway_is_aborted(const struct gateway_connection *connection);
/* gateway_close for a client's goodbye. It completes last, when the cluster has it all. */
void gateway_logout(struct gateway_connection *connection, struct slice token);
/* The same, but the socket stays open and another login may follow. */
void gateway_logout_and_stay(struct gateway_connection *connection, struct slice token);

/* ---- Operations ---- */

struct gateway_login {
    const char *client_id; /* How attempts and holders name it. May be NULL. */
    const char *user;      /* NULL or empty for an anonymous client. */
    const char *password;
    /* Unless NULL, the client id is claimed for this instance of a program, which replaces its own
     * earlier connection. If another has the id, the login fails with QC_REFUSAL_CONFLICT and may
     * be tried again. A cluster that is too old for this refuses it with QC_REFUSAL_PROTOCOL. */
    const char *instance;
};

/* No further frame is read until it completes, and all other operations but the next
 * two need it to have succeeded. */
void gateway_login(struct gateway_session *session, struct slice token,
                   const struct gateway_login *login);
/* Does nothing, in its place among the session's operations. */
void gateway_sync(struct gateway_session *session, struct slice token);
/* Fails, in its place among the session's operations: for a command that the mapping refuses. */
void gateway_refuse(struct gateway_session *session, struct slice token, qc_refusal refusal,
                    const char *text);

/* One step of a verb, whose rows go to `row` before it completes. `cursor` may be NULL. */
void gateway_call(struct gateway_session *session, struct slice token, const char *verb,
                  const char *const *arguments, const char *cursor);

/* A temporary queue ends with the connection. */
void gateway_create_temporary(struct gateway_session *session, struct slice token,
                              const char *queue);
/* For a temporary queue, or that of a durable subscription. */
void gateway_delete_queue(struct gateway_session *session, struct slice token, const char *queue);

struct gateway_send {
    const struct gateway_destination *destination;
    qc_message *message; /* The operation frees it. */
    /* Since 1970, or 0. They are read against the cluster's time, and replace the message's delay
     * and time to live. */
    uint64_t deliver_at_ms, expires_at_ms;
    struct gateway_transaction *transaction; /* Of the same session, or NULL. */
};

void gateway_send(struct gateway_session *session, struct slice token,
                  const struct gateway_send *send);

#define GATEWAY_UNLIMITED_CREDIT UINT64_MAX

struct gateway_consume {
    struct gateway_destination source;
    /* If the source is a topic, the topics among these are read with it, through one queue. So a
     * message that several of them match comes once. */
    const struct gateway_destination *composite;
    size_t composite_count;
    /* For a topic, the durable queue that collects from it. NULL makes a temporary one. */
    const char *queue;
    bool only_this_topic; /* `queue` stops collecting from any other topic. */
    bool starts_afresh;   /* `queue` is emptied if its topic, selector or no_local changes. */
    bool shares_queue;    /* `queue` gets all, and the selector is this consumer's alone. */
    bool no_local;        /* For a topic: what this connection publishes is left out. */
    bool exclusive;
    /* The client keeps a message whose work has failed, and tries it again. So its leases are kept,
     * it may hold several messages of a group, and before gateway_cancel the protocol settles what
     * the application has seen; the rest returns untouched. */
    bool retries_itself;
    const char *selector; /* May be NULL. */
    bool text_numbers;    /* The selector compares all text with numbers as a number. */
    uint32_t prefetch;    /* The most that it holds unsettled, written or not. */
    uint64_t credit;      /* How many deliveries the cluster may make. */
    bool auto_ack;        /* A delivery is acked once the client's host has received it. */
    void *owner;
};

/* Deliveries follow its completion. Even if it fails, the consumer lasts until gateway_cancel. */
struct gateway_consumer *gateway_consume(struct gateway_session *session, struct slice token,
                                         const struct gateway_consume *consume);
/* Lets so many more deliveries be written. It takes effect at once, and is no operation. */
void gateway_add_credit(struct gateway_consumer *consumer, uint64_t credit);
/* How many more may be written. */
uint64_t gateway_credit(const struct gateway_consumer *consumer);
/* Lets the leader search the whole queue, then withdraws the credit. What is left of that on
 * completion is for deliveries that are about to be written. */
void gateway_drain(struct gateway_consumer *consumer, struct slice token);
/* Its end as GATEWAY_CLIENT_CLOSED will charge no message. */
void gateway_excuse(struct gateway_consumer *consumer);
/* Ends it as GATEWAY_CLIENT_CLOSED; the consumer and its deliveries are invalid from now on. If an
 * open transaction has settled some of them, the others return when that ends. */
void gateway_cancel(struct gateway_consumer *consumer, struct slice token);

/* A delivery can be found from when it is written until it is settled, cancelled or taken back by
 * the cluster. Do not keep the pointer: look it up for each frame. */
struct gateway_delivery_name {
    uint64_t tag;        /* Unique in the cluster, and rising on a connection. */
    uint64_t message_id; /* The copies of a publication share it. */
};

struct gateway_delivery *gateway_find_delivery(const struct gateway_connection *connection,
                                               uint64_t tag);
/* The oldest delivery of this message with a tag above `after_tag`, or NULL. */
struct gateway_delivery *gateway_next_copy(struct gateway_connection *connection,
                                           uint64_t message_id, uint64_t after_tag);
struct gateway_delivery_name gateway_delivery_name(const struct gateway_delivery *delivery);
void *gateway_delivery_owner(const struct gateway_delivery *delivery);

struct gateway_settle {
    struct gateway_delivery *last;
    /* The range takes in the consumer's earlier deliveries from this tag on; 0 for all of them. */
    uint64_t first_tag;
    qc_settlement how;                       /* Any that ends a delivery. */
    const char *reason;                      /* May be NULL. */
    struct gateway_transaction *transaction; /* Of the consumer's session, or NULL. */
    bool at_once;                            /* A rollback is retried without the policy's delay. */
};

/* An operation of the consumer's session. */
void gateway_settle(struct slice token, const struct gateway_settle *settle);
/* Records a failed attempt, and leaves the delivery as it is. */
void gateway_note_failure(const struct gateway_delivery *delivery, struct slice token,
                          const char *reason);
/* For a delivery that the commit of a prepared transaction has ended. It is no operation. */
void gateway_forget(struct gateway_delivery *delivery);

/* It takes effect at once, and is no operation. If one of its operations fails, so does its commit.
 */
struct gateway_transaction *gateway_begin(struct gateway_session *session);
/* These take effect at once too. The first makes a commit that fails end as GATEWAY_DISCARD. */
void gateway_keep_deliveries(struct gateway_transaction *transaction);
/* A commit with a number that the producer has committed before stores nothing. */
void gateway_set_sequence(struct gateway_transaction *transaction, const char *producer,
                          uint64_t number);
/* The client has acked a delivery that has ended. The cluster then refuses the transaction, unless
 * it repeats one that is prepared. */
void gateway_add_stale_ack(struct gateway_transaction *transaction);
/* The mapping has refused one of its commands, so its commit fails. */
void gateway_fail_transaction(struct gateway_transaction *transaction, const char *text);

enum gateway_end {
    GATEWAY_COMMIT,
    GATEWAY_ROLLBACK, /* Drops its sends. What it settled has failed an attempt, and comes again. */
    GATEWAY_DISCARD,  /* Drops its sends. What it settled can be found and settled again. */
    /* Needs gateway_keep_deliveries. What it settled can be found again, for gateway_forget or for
     * the case that the branch is rolled back. */
    GATEWAY_PREPARE,
};

/* The transaction is invalid from now on. `text` is a branch's id, or a rollback's reason or NULL.
 */
void gateway_end(struct gateway_transaction *transaction, struct slice token, enum gateway_end how,
                 const char *text);

#endif
