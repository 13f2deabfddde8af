/* One OpenWire connection, shared by the files that map its commands to the core's operations.
 *
 * All its JMS sessions share one session of the core. Clients rely on that order: a consumer's
 * close asks for no answer, and must still come before the unsubscribe that follows it. */
#ifndef NODE_GATEWAY_OPENWIRE_CONNECTION_H
#define NODE_GATEWAY_OPENWIRE_CONNECTION_H

#include "fsm/util/btree.h"
#include "node/gateway/gateway.h"
#include "node/gateway/openwire/destination.h"
#include "wire/base/alloc.h"
#include "wire/base/list.h"

struct openwire_connection {
    struct gateway_connection *gateway;
    struct gateway_session *session;
    struct buffer out;
    bool has_greeted;    /* WireFormatInfo has come. */
    bool fault_tolerant; /* Its client connects again by itself, and repeats what is unanswered. */
    bool reconnects;     /* This is such a later connection. */
    bool may_replay;     /* The client may still be replaying its state after a failover. */
    bool has_sent;       /* A message has come, so the client has replayed its producers. */
    bool is_silenced;    /* No more answers are written. */
    uint64_t inactivity_ms;
    char *name, *client_id; /* Of the JMS connection, from its login until its removal. */

    /* Dispatches are numbered from a random start, so that an ack which was meant for an earlier
     * connection names none of them. */
    uint64_t sequence_start, last_sequence;
    uint64_t last_serial; /* Of consumers, pulls and transactions. */

    struct btree consumers; /* By session and number. */
    struct list watching_consumers, pulling_consumers, durable_subscribers;
    size_t source_count;
    struct btree windowed_producers; /* The keys of those that await a ProducerAck. */
    struct gateway_last_destination last_destination;
    struct list transactions, replayed_transactions;
    size_t transaction_count;

    /* The consumer that hears of temporary destinations, and those that it has been told of
     * although this node did not know them. */
    struct openwire_id advisory_consumer;
    struct buffer presumed_names;

    /* The first failure among the earlier operations of the command that completes next. */
    struct gateway_result step_failure;
    struct problem step_problem;
};

struct openwire_token;
typedef void openwire_completion(struct openwire_connection *connection,
                                 const struct openwire_token *token,
                                 const struct gateway_result *result);

/* Travels with an operation. The empty token ignores the result. */
struct openwire_token {
    openwire_completion *completed;
    void (*row)(struct openwire_connection *connection, const struct openwire_token *token,
                const qc_row *row);
    struct openwire_head command;
    struct btree_key key; /* Of a consumer or producer. */
    uint64_t serial;      /* Finds a consumer, pull or transaction, which may have ended since. */
    uint64_t earlier;     /* The serial of a branch that the transaction asks about. */
    int32_t window_bytes; /* For a ProducerAck, or 0. */
    bool to_temporary;
};

#define OPENWIRE_TOKEN(token)                                                                      \
    ((struct slice){(const uint8_t *)(token), sizeof(struct openwire_token)})
#define OPENWIRE_NO_TOKEN ((struct slice){0})

/* One command while it is served. */
struct openwire_command {
    struct openwire_connection *connection;
    const union openwire_object *is;
    struct openwire_token token; /* For its last operation. It answers unless it is changed. */
    qc_refusal refusal;
    struct problem problem;
    bool is_broken; /* The refusal ends the connection. */
};

/* Submits the command's operations, or returns false with a problem. */
typedef bool openwire_handler(struct openwire_command *command);

static inline struct btree_key openwire_key(const struct openwire_id *id)
{
    return (struct btree_key){(uint64_t)id->session, (uint64_t)id->number};
}

static inline bool openwire_key_is_within(struct btree_key key, struct btree_key last)
{
    return key.high < last.high || (key.high == last.high && key.low <= last.low);
}

static inline struct openwire_id openwire_id_of(const struct openwire_connection *connection,
                                                uint8_t type, struct btree_key key)
{
    return (struct openwire_id){type, slice_of(connection->name), (int64_t)key.high,
                                (int64_t)key.low};
}

/* ---- connection.c ---- */

/* Answers the command if it asks for that, and otherwise reports only a failure. */
openwire_completion openwire_answer;
/* The same for a failure, as an exception of this class. */
void openwire_throw(struct openwire_connection *connection, const struct openwire_head *command,
                    const char *class_name, const char *text);
const char *openwire_exception_for(const struct gateway_result *result);
/* For an earlier operation of a command, whose failure becomes that of the last. */
struct slice openwire_step_token(void);
/* Completes the command after all operations so far. Returns true. */
bool openwire_finish(struct openwire_command *command);

/* ---- send.c ---- */

openwire_handler openwire_add_producer, openwire_send;
/* These remove what has a key from `first` to `last`. */
void openwire_remove_producers(struct openwire_connection *connection, struct btree_key first,
                               struct btree_key last);

/* ---- consumer.c ---- */

openwire_handler openwire_add_consumer, openwire_control_consumer, openwire_pull,
    openwire_unsubscribe;
void openwire_remove_consumers(struct openwire_connection *connection, struct btree_key first,
                               struct btree_key last, int64_t last_seen);
/* For a connection that is gone. */
void openwire_free_consumers(struct openwire_connection *connection);
void openwire_follow_wildcards(struct openwire_connection *connection, struct slice queue,
                               bool temporary, bool exists);
void openwire_end_due_pulls(void *self);
void openwire_write_delivery(void *self, void *owner, const struct gateway_delivery *delivery,
                             const qc_message *message);
void openwire_consumer_ended(void *self, void *owner, const struct gateway_result *result);

/* ---- ack.c ---- */

openwire_handler openwire_acknowledge;

/* ---- temporary.c ---- */

openwire_handler openwire_change_destination, openwire_add_advisory_consumer;
/* Whether this is the connection's own consumer of advisories. */
bool openwire_watches_temporaries(const struct openwire_consumer_info *info);
/* Tells the client that a queue of ours has come or gone, if it stands for a temporary destination.
 */
queue_watcher openwire_advise;
/* The client refuses to send to a temporary destination of which it has not heard. */
void openwire_advise_of_reply_to(struct openwire_connection *connection, struct slice reply_to);

/* ---- transaction.c ---- */

struct openwire_transaction {
    struct list link;
    uint64_t serial;
    int64_t number;                   /* Of a local one. */
    char *xid;                        /* NULL for a local one. */
    struct gateway_transaction *open; /* NULL once it is being ended, or is prepared. */
    bool has_work, is_prepared;
    /* If it may have begun on an earlier connection: the id of its BEGIN, how many commands with
     * later ids this connection has had, and how far their ids reach. The last to arrive need not
     * have the highest, as the client's threads overtake each other. */
    struct list replayed_link;
    uint32_t begin_id, later_commands, later_ids;
    struct buffer acked;  /* struct openwire_acked. */
    struct buffer listed; /* For a recovery scan, which is kept as a transaction: encoded ids. */
    size_t listed_count;  /* Also of the earlier branches that a transaction has asked about. */
};

struct openwire_acked {
    struct btree_key consumer;
    uint64_t sequence;
};

openwire_handler openwire_step_transaction;
/* Call it for every command, before that is served. */
void openwire_count_command(struct openwire_connection *connection,
                            const struct openwire_head *command);
/* The open transaction that a command names, or NULL if it names none. False with a problem. */
bool openwire_transaction_of(struct openwire_command *command,
                             const struct openwire_transaction_id *id,
                             struct openwire_transaction **transaction);
/* The core discards those that are open when the login ends. */
void openwire_free_transactions(struct openwire_connection *connection);

#endif
