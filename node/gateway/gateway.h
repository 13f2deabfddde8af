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
    const char *text; /* The cause of a failure. */
    bool duplicate;   /* A send was not stored, because of its dedupe id. */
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

/* Takes over a new stream. The core sends and empties `output`, and releases it in the end. */
struct gateway_connection *gateway_accept(struct gateway_core *core, struct io_stream *stream,
                                          const struct gateway_protocol *protocol, void *self,
                                          struct buffer *output);
/* Random text that tells this connection from all others. */
const char *gateway_connection_id(const struct gateway_connection *connection);
/* What starts the names of this connection's temporary queues and topics. */
const char *gateway_temporary_prefix(const struct gateway_connection *connection);
/* Zero turns either off. Silence ends the connection as GATEWAY_CLIENT_LOST. */
void gateway_set_heartbeats(struct gateway_connection *connection, uint64_t send_every_ms,
                            uint64_t silence_limit_ms);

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
/* gateway_close for a client's goodbye. It completes last, when the cluster has it all. */
void gateway_logout(struct gateway_connection *connection, struct slice token);

/* ---- Operations ---- */

struct gateway_login {
    const char *client_id; /* How attempts and holders name it. May be NULL. */
    const char *user;      /* NULL or empty for an anonymous client. */
    const char *password;
};

/* At most once. No further frame is read until it completes, and all other operations but the next
 * two need it to have succeeded. */
void gateway_login(struct gateway_session *session, struct slice token,
                   const struct gateway_login *login);
/* Does nothing, in its place among the session's operations. */
void gateway_sync(struct gateway_session *session, struct slice token);
/* Fails, in its place among the session's operations: for a command that the mapping refuses. */
void gateway_refuse(struct gateway_session *session, struct slice token, qc_refusal refusal,
                    const char *text);

/* A temporary queue ends with the connection. */
void gateway_create_temporary(struct gateway_session *session, struct slice token,
                              const char *queue);
/* For a temporary queue, or that of a durable subscription. */
void gateway_delete_queue(struct gateway_session *session, struct slice token, const char *queue);

struct gateway_send {
    struct gateway_destination destination;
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
    /* For a topic, the durable queue that collects from it. NULL makes a temporary one. */
    const char *queue;
    bool only_this_topic; /* That queue stops collecting from any other topic. */
    const char *selector; /* May be NULL. */
    bool text_numbers;    /* The selector compares all text with numbers as a number. */
    uint32_t prefetch;    /* The most that it holds unsettled, written or not. */
    uint64_t credit;      /* How many deliveries may be written. */
    bool auto_ack;        /* A delivery is acked once the client's host has received it. */
    void *owner;
};

/* Deliveries follow its completion. Even if it fails, the consumer lasts until gateway_cancel. */
struct gateway_consumer *gateway_consume(struct gateway_session *session, struct slice token,
                                         const struct gateway_consume *consume);
/* Lets so many more deliveries be written. It takes effect at once, and is no operation. */
void gateway_add_credit(struct gateway_consumer *consumer, uint64_t credit);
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
struct gateway_delivery *gateway_next_copy(const struct gateway_connection *connection,
                                           uint64_t message_id, uint64_t after_tag);
struct gateway_delivery_name gateway_delivery_name(const struct gateway_delivery *delivery);
void *gateway_delivery_owner(const struct gateway_delivery *delivery);

struct gateway_settle {
    struct gateway_delivery *last;
    /* The range takes in the consumer's earlier deliveries from this tag on; 0 for all of them. */
    uint64_t first_tag;
    qc_settlement how;                       /* QC_ACK, QC_ROLLBACK or QC_REJECT. */
    const char *reason;                      /* May be NULL. */
    struct gateway_transaction *transaction; /* Of the consumer's session, or NULL. */
};

/* An operation of the consumer's session. */
void gateway_settle(struct slice token, const struct gateway_settle *settle);

/* It takes effect at once, and is no operation. If one of its operations fails, so does its commit.
 */
struct gateway_transaction *gateway_begin(struct gateway_session *session);

enum gateway_end {
    GATEWAY_COMMIT,
    GATEWAY_ROLLBACK, /* Drops its sends. What it settled has failed an attempt, and comes again. */
    GATEWAY_DISCARD,  /* Drops its sends. What it settled can be found and settled again. */
};

/* The transaction is invalid from now on. `reason` is for a rollback, and may be NULL. */
void gateway_end(struct gateway_transaction *transaction, struct slice token, enum gateway_end how,
                 const char *reason);

#endif
