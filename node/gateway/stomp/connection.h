/* One STOMP connection, shared by the files of the gateway.
 *
 * Frames are served in order. A command that has to wait leaves its frame in the stream, and is
 * called with it again later; its reply remembers how far it came. */
#ifndef NODE_GATEWAY_STOMP_CONNECTION_H
#define NODE_GATEWAY_STOMP_CONNECTION_H

#include "node/gateway/stomp/destination.h"
#include "node/server/embedded_client.h"
#include "wire/base/list.h"

enum {
    STOMP_LIMIT_ID = 1024, /* Of a receipt, subscription or transaction. */
    STOMP_LIMIT_SUBSCRIPTIONS = 1024,
    STOMP_LIMIT_TRANSACTIONS = 64,
    STOMP_LIMIT_BUFFERED = 64 << 20, /* In all of a connection's transactions. */
    STOMP_LARGE_FRAME = 256 << 10,
    STOMP_LIMIT_LARGE_FRAMES = 16, /* Arriving at once, on all connections together. */
    STOMP_OUTPUT_BATCH = 256 << 10,
};

struct stomp {
    struct io *io;
    struct embedded_servers servers;
    struct list connections;
    size_t large_frames;
    struct list awaiting_room;
    size_t request_bytes, held_bytes; /* The sums of its connections'. */
    struct stomp_frame frame;         /* The one being served, on whichever connection. */
};

/* What a frame is answered with, once the requests made for it are done. */
struct reply {
    struct list link;
    struct connection *connection;
    unsigned requests; /* Still unanswered. */
    unsigned stage;    /* The command's own count of its progress. */
    size_t request_bytes;
    bool duplicate;
    bool missing;          /* A request under reply_done_or_missing did not find its object. */
    struct buffer receipt; /* With its NUL; empty if none was asked for. */
    char *error;
};

enum phase {
    PHASE_GREETING,
    PHASE_OPEN,
    PHASE_FINISHING, /* No more frames are read; earlier ones are being answered. */
    PHASE_LEAVING,   /* The session with the cluster is being closed. */
    PHASE_LEFT,      /* The last bytes are on their way. */
};

struct connection {
    struct list link;
    struct stomp *gateway;
    struct io_stream *stream;
    struct io_timer *turn;
    qc_client *client;
    enum phase phase;
    bool turn_due, paused, progressed, mid_frame, hung_up, failed, said_goodbye;

    size_t request_bytes; /* Of frames that the cluster has yet to answer. */
    size_t held_bytes;    /* Of deliveries, transactions and output, as of its last turn. */
    size_t unwritten_bytes;
    bool evicted;
    struct list room_link;
    bool has_room; /* For a large frame. */
    struct stomp_parser parser;
    struct stomp_writer out;
    struct reply *current; /* Of the frame that is being served. */
    struct list replies, spare_replies;
    size_t reply_count;

    uint64_t heard_ms, spoke_ms, deadline_ms;
    uint64_t beat_every_ms, silence_limit_ms; /* 0 without heart-beats. */

    char session[17];
    char *client_id;
    char created[LIMIT_NAME + 1]; /* The temporary queue last known to exist. */
    struct list subscriptions, transactions, spare_deliveries;
    size_t subscription_count, transaction_count, buffered_bytes;
    uint64_t topic_feeds;
    size_t write_turns;
};

enum outcome {
    SERVED, /* Or refused: the reply says which. */
    WAITING,
};

typedef enum outcome command(struct connection *connection, const struct stomp_frame *frame);

command serve_connect, serve_disconnect, serve_send, serve_subscribe, serve_unsubscribe, serve_ack,
    serve_nack, serve_begin, serve_commit, serve_abort;

/* ---- connection.c ---- */

/* Writes and resumes at the end of this turn of the loop. */
void connection_wake(struct connection *connection);
/* The same, after a request has completed. */
void connection_progressed(struct connection *connection);
bool connection_can_write(const struct connection *connection);

/* ---- room.c ---- */

/* For a large frame. False if the connection has to wait; it is woken when it has the room. */
bool room_take(struct connection *connection);
/* Also ends a wait. */
void room_give_back(struct connection *connection);
/* The current frame's requests hold this much until its reply is written. */
void room_add_request(struct connection *connection, size_t bytes);
void room_end_request(struct connection *connection, size_t bytes);
bool room_for_requests(const struct connection *connection);
/* Takes note of `held_bytes`. It may end this connection or another, but frees none. */
void room_hold(struct connection *connection, size_t bytes);

/* ---- commands.c ---- */

enum outcome serve_frame(struct connection *connection, const struct stomp_frame *frame);
/* NULL if it is absent or too long, and the frame is then refused. */
const char *required_header(struct connection *connection, const struct stomp_frame *frame,
                            const char *name);

/* ---- reply.c ---- */

/* Makes `current` if there is none. `frame` may be NULL. */
void reply_open(struct connection *connection, const struct stomp_frame *frame);
/* Answers the current frame, if any, with ERROR, and ends the connection. Returns SERVED. */
__attribute__((format(printf, 2, 3))) enum outcome refuse(struct connection *connection,
                                                          const char *format, ...);
/* The callbacks of a request whose context is a reply. */
qc_done reply_done, reply_done_or_missing;
/* Takes the status of a request made for the current frame; WAITING means to make it again. */
enum outcome reply_await(struct connection *connection, qc_status status);
/* The same for a step after which the command has more to do. It is called again with the next
 * stage once the request has succeeded. */
enum outcome reply_step(struct connection *connection, qc_status status);
/* A step that runs a verb. */
enum outcome reply_step_verb(struct connection *connection, const char *verb,
                             const char *const *arguments, qc_done *done);
/* Writes those that are due, in order. */
void replies_write(struct connection *connection);
void replies_free(struct list *replies);

/* ---- transaction.c ---- */

/* The one that the frame names; `*tx` is NULL if it names none. False if the frame was refused.
 * `size` is what the frame will add to it. */
bool transaction_of(struct connection *connection, const struct stomp_frame *frame, size_t size,
                    qc_tx **tx);
/* Takes the status of an operation added to a transaction. */
enum outcome transaction_added(struct connection *connection, qc_status status);
/* After qc_free, which frees their client's side. */
void connection_forget_transactions(struct connection *connection);

#endif
