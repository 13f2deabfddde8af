/* The client's side of a protocol that a gateway speaks. The behaviour of such clients is in
 * gateway_worker.h, and is the same for all: a protocol adds only frames, and a row in the table of
 * client_protocols. */
#ifndef TESTS_SIM_CLIENT_PROTOCOL_H
#define TESTS_SIM_CLIENT_PROTOCOL_H

#include "node/gateway/gateway.h"
#include "tests/sim/command_tracker.h"
#include "tests/sim/history.h"

#define LOGOUT_TOKEN ((uint64_t)INT64_MAX)

struct gateway_worker;

enum client_ack_mode { CLIENT_ACK_AUTO, CLIENT_ACK_CUMULATIVE, CLIENT_ACK_INDIVIDUAL };

struct client_subscribe {
    size_t id;
    const char *queue, *selector; /* The selector may be NULL. */
    const char *durable_name;     /* Unless it is NULL, `queue` is a topic. */
    bool no_local;
    enum client_ack_mode mode;
    uint32_t prefetch; /* With 0 the client pulls each message. */
};

struct client_settle {
    qc_settlement how; /* QC_EXTEND only says that the application has seen the message. */
    const char *receipt;
    /* For a client that retries itself: the range that ends there, and how many of it are meant. */
    const char *first_receipt;
    size_t count;
};

/* Where a command's frames go, and how it is to be carried out. */
struct client_command {
    struct buffer *out;
    const struct sim_client *client;
    struct command_tracker *tracker;
    uint64_t token;                  /* If not 0, asks for an answer that names it. */
    struct sim_request *transaction; /* A connection has one open at a time. May be NULL. */
    bool is_branch;                  /* The transaction is an XA branch. */
};

struct client_protocol {
    const char *name; /* Starts the address of each machine that speaks it. */
    /* As in JMS: the client keeps what has failed, holds whole groups and may fail over. It hears
     * of neither an ack's fate nor a duplicate, and can give no time to live. */
    bool retries_itself;
    /* The node's side. */
    void (*accept)(struct gateway_core *core, struct io_stream *stream);

    void (*login)(struct client_command command, bool reconnects);
    /* `last_seen` is the receipt of the last message that the application had: empty for none, and
     * NULL if the client does not say. */
    void (*logout)(struct client_command command, const char *last_seen);
    void (*subscribe)(struct client_command command, const struct client_subscribe *subscribe);
    void (*unsubscribe)(struct client_command command, size_t id, const char *last_seen);
    /* Asks for one message, and waits for ever if the timeout is 0, or not at all if it is
     * negative. NULL if the protocol cannot. */
    void (*pull)(struct client_command command, size_t id, int64_t timeout_ms);
    /* `dead_id` names the dead letter that the message is sent on for, or is NULL. */
    void (*send)(struct client_command command, const struct sim_message *message,
                 const char *dead_id);
    void (*settle)(struct client_command command, const struct client_settle *settle);
    void (*begin)(struct client_command command);
    void (*end)(struct client_command command, bool commits);
    /* The two phases of a branch. NULL if the protocol has none. */
    void (*prepare)(struct client_command command);
    void (*resolve)(struct client_command command, bool commits);
    /* Asks for all prepared branches; and whether the answer names that of a request. */
    void (*recover)(struct client_command command);
    bool (*lists)(struct slice listing, struct sim_request *branch);
    /* Reads the first frame and reports it below. Returns its size, or 0 if it is not whole. */
    size_t (*received)(struct gateway_worker *worker, struct slice bytes);
};

extern const struct client_protocol stomp_client_protocol, openwire_client_protocol;
/* Ends with NULL. */
extern const struct client_protocol *const client_protocols[];

struct command_tracker *gateway_worker_tracker(struct gateway_worker *worker);

/* ---- What a protocol reports ---- */

void gateway_worker_logged_in(struct gateway_worker *worker);
/* `duplicate` matters only for a send outside a transaction. */
void gateway_worker_confirmed(struct gateway_worker *worker, uint64_t token, bool duplicate);
/* A refusal that is sure to have changed nothing. */
void gateway_worker_refused(struct gateway_worker *worker, uint64_t token, qc_refusal refusal,
                            const char *text);
void gateway_worker_recovered(struct gateway_worker *worker, struct slice listing);
void gateway_worker_delivered(struct gateway_worker *worker, size_t subscription_id,
                              const struct shown_message *shown);
void gateway_worker_pulled_nothing(struct gateway_worker *worker, size_t subscription_id);
/* The client exits without a goodbye, after an error that has left its connection open. */
void gateway_worker_gives_up(struct gateway_worker *worker, const char *text);
/* The gateway ends the connection. Without `expected`, that fails the run. */
void gateway_worker_dismissed(struct gateway_worker *worker, bool expected, const char *text);

#endif
