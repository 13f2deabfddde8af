/* What the files of the server share. */
#ifndef NODE_SERVER_INTERNAL_H
#define NODE_SERVER_INTERNAL_H

#include "client/net/login_keys.h"
#include "fsm/leader/planner.h"
#include "node/server/server.h"
#include "wire/base/alloc.h"
#include "wire/base/list.h"
#include "wire/password_hash.h"

enum connection_state {
    CONNECTION_NEW,     /* Nothing is known of it. */
    CONNECTION_CLIENT,  /* HELLO is next. */
    CONNECTION_GREETED, /* LOGIN is next, or waits for a leader. */
    CONNECTION_LOCAL,   /* Asks this node about itself. */
    CONNECTION_SERVED,  /* By this node as the leader. */
    CONNECTION_RELAYED, /* To the leader. */
    CONNECTION_CLOSING, /* Its last bytes are going out. */
    CONNECTION_CLOSED,  /* Freed at the end of the turn. */
};

/* One connection's part of the memory budget. */
struct memory_share {
    struct list link;
    size_t bytes;
    size_t reviewed_bytes; /* At the last review; 0 if none has seen it. */
};

struct connection {
    struct server *server;
    struct list link;
    enum connection_state state;
    struct io_stream *stream, *upstream;
    struct io_timer *deadline;

    struct caller caller;
    struct password_attempt *password_attempt; /* While its password is being checked. */
    char *user;                    /* NULL for the administrator, and for an anonymous client. */
    struct password_hash password; /* What that user logged in against. */
    bool administrator;
    bool may_be_anonymous; /* This node allows it, and so does any that relays it. */
    bool from_relay;
    struct io_source source; /* What its failed logins count against. */
    struct client_origin origin;
    bool has_challenge;
    bool awaits_leaders_challenge; /* Its relay has yet to log in for it. */
    uint8_t challenge[LOGIN_CHALLENGE_SIZE];
    bool client_gone; /* The client's own socket has closed, or will. */
    bool attached;    /* An attach has been logged, so a detach must be. */
    bool gateway;     /* Its attach said that it is a gateway's. */
    uint64_t next_number;
    struct list attaching_link;

    struct list waiting_link;  /* While its input is not being read. */
    uint64_t held_up_ms;       /* Since when its next request has waited for the log, or 0. */
    uint64_t caught_up_number; /* Requests below it may have piled up in a long wait. */
    struct buffer admin;       /* The payload of an ADMIN request that had to wait. */
    struct list admin_link;
    uint64_t pong_ms;
    size_t query_count;
    uint64_t audited; /* A hash of the last query that was logged. */

    /* Frames that wait, each after two u64: the references of its message and attempts, or 0. */
    struct buffer outbox;
    size_t outbox_start;
    uint64_t stalled_tag; /* Of the delivery that waits for its body or for memory, or 0. */
    uint64_t late_index;  /* The last entry whose deliveries were reported as late. */

    struct list outbox_link;

    struct memory_share input, output;
};

struct memory_guard {
    uint64_t configured_limit; /* 0 for none. */
    struct replica_memory own;
    uint64_t need_bytes;
    struct replica_voters_memory voters;
    struct io_timer *timer;
    uint64_t reviews_since_freed;
    uint32_t interval_ms;
    uint32_t attempts_bytes;      /* As attempts_memory in struct log_host: what fills an entry. */
    uint64_t measured_need_bytes; /* At the last measurement. */
    uint64_t peak_need_bytes,
        released_used_bytes; /* Since memory was last released, and just after. */
};

struct check;

struct server {
    struct io *io;
    struct replica *replica;
    struct fsm *fsm;
    queue_watcher *queue_watcher;
    void *queue_watcher_context;
    uint64_t backlog_bytes;
    const char *(*check_state)(const struct fsm *fsm);
    struct io_timer *turn;
    uint32_t id;
    struct replica_peer leader; /* As connections were last told. */

    bool anonymous, has_secret, has_second_secret;
    struct login_keys keys, second_keys;
    struct password_checker *password_checker; /* NULL until the first password comes. */
    uint64_t passwords_ended;                  /* When connections were last looked through. */

    /* While this node serves as the leader. */
    struct planner *planner;
    uint64_t term, connection_serial;
    uint64_t late_index; /* Of the entry being applied, if it was slow to commit; otherwise 0. */
    bool outboxes_await_apply; /* A stalled outbox waits for a delivery to be withdrawn. */
    struct list attaching, departures, queries, admins;

    struct list connections, closed;
    size_t connection_count;
    /* Connections that wait for room in the log. The starved had no frame taken from their last
     * read, and are resumed first. */
    struct list waiting_starved, waiting_progressed;
    /* Outboxes with frames to send now, and those that wait for a record or for memory. */
    struct list outboxes, stalled_outboxes;
    struct buffer scratch, frame;

    struct memory_guard memory_guard;
    struct memory_budget memory;
    struct list input_shares, output_shares; /* All but the small ones. */
    struct list large_frame_waiters;
    struct connection *large_frame_owner; /* May finish its large frame beyond the budget. */
    struct io_timer *review_timer;
    bool review_is_due, output_was_refused;

    struct check *check;

    uint64_t warning_second, warning_count;

    struct io_timer *stop_timer;
    uint64_t stop_by_ms;
    void (*stopped)(void *context);
    void *stopped_context;
};

/* server.c */
void server_wake(struct server *server);

/* leading.c: the planner's term, and sessions' owners. */
extern const struct fsm_host leading_fsm_host;
void leading_start(struct server *server, uint64_t term);
void leading_stop(struct server *server);
void leading_reattach_gateways(struct server *server);
void leading_admit(struct connection *connection);
/* False while the log has no room. */
bool leading_attach(struct connection *connection, const struct attach *attach);
void leading_depart(struct connection *connection);
void leading_log_departures(struct server *server);

/* Writes a line to the log of events, after the name of the connection's user. */
void leading_audit(const struct connection *connection, const char *text);
/* Whether one more warning that a client has caused may be logged. */
bool leading_may_warn(struct server *server);

/* connection.c */
void connection_close(struct connection *connection);
/* Closes the connection once the other end has had time to read what it was sent. */
void connection_finish(struct connection *connection);
__attribute__((format(printf, 3, 4))) void
connection_refuse(struct connection *connection, enum refusal refusal, const char *format, ...);
void connection_send(struct connection *connection, struct slice bytes);
void connection_pong(struct connection *connection);
/* Stops reading the connection, and puts it in `list` until connections_resume of that list. */
void connection_wait(struct connection *connection, struct list *list);
void connection_resume(struct connection *connection);
void connections_resume(struct list *list);
void connections_free_closed(struct server *server);

/* input.c */
size_t input_received(struct connection *connection, struct slice bytes);
void input_retry_admins(struct server *server);
/* Restarts the leases of clients whose settlements may be waiting for room in the log. */
void input_report_held_up(struct server *server);
/* Restarts the leases of a closed connection, since a client hangs up when its PINGs wait too. */
void input_report_closed(struct connection *connection);

/* login.c */
void login_configure(struct server *server, const struct server_config *config);
void login_hello(struct connection *connection, struct slice payload);
void login_welcome(struct connection *connection);
/* False if the frame is not consumed: it waits for a leader or a check, or is to be relayed. */
bool login_frame(struct connection *connection, struct slice payload);

/* password_check.c */
enum login_result { LOGIN_PENDING, LOGIN_RIGHT, LOGIN_WRONG, LOGIN_LIMITED };
/* With LOGIN_RIGHT the connection has become the user's, and with LOGIN_LIMITED `problem` is set. A
 * pending connection is resumed when it should ask again. */
enum login_result password_check(struct connection *connection, const struct login *login,
                                 struct problem *problem);
void password_check_cancel(struct connection *connection);
/* Closes the connections whose password has been changed or removed. */
void password_close_outdated(struct server *server);
void password_checker_free(struct password_checker *password_checker);

/* relay.c */
/* With LOGIN_CHALLENGE the relay logs in by itself, and the client's LOGIN must not be forwarded.
 */
void relay_start(struct connection *connection, enum login_mode mode);
void relay_forward(struct connection *connection, struct slice frames);
void relay_client_closed(struct connection *connection);

/* outbox.c */
void outbox_put(struct connection *connection, struct slice frame, uint64_t ref,
                uint64_t attempts_ref);
void outbox_drained(struct connection *connection);
/* Whether so much output waits that the client's requests should wait too. */
bool outbox_is_full(const struct connection *connection);
void outboxes_flush(struct server *server);
void outboxes_retry(struct server *server);

/* connection_budget.c */
void budget_start(struct server *server);
/* Accounts for the bytes that its stream keeps; `large` if they are part of one large frame. It may
 * make the connection wait, or close it. */
void budget_hold_input(struct connection *connection, size_t bytes, bool large);
void budget_note_output(struct connection *connection);
/* After a refusal, outboxes_retry is called when there is memory again. */
bool budget_allows_output(struct server *server);
void budget_forget(struct connection *connection);
void budget_review_soon(struct server *server);

/* memory_guard.c */
/* Learns the limit, and cuts the connections' budget and the sizes in `tuning` down to suit it. */
void memory_guard_start(struct server *server, uint64_t configured_limit,
                        struct replica_tuning *tuning);
/* After the state or the peers have changed. */
void memory_guard_update(struct server *server);
/* As check_room in struct log_host, for memory alone. */
enum refusal memory_guard_check(const struct server *server, size_t bytes, struct problem *problem);
/* How much of a limit the state may come to need before sends are refused. */
uint64_t memory_guard_allowance(uint64_t limit_bytes);

/* query.c */
void query_take(struct connection *connection, struct slice payload);
/* Returns the monotonic time at which to call again at the latest. */
uint64_t queries_answer(struct server *server);
void queries_forget(struct connection *connection);

/* The server's own verbs append a refusal and its text, or a report. Once `overdue`, one that waits
 * for a goal answers with a cursor. */
struct own_call {
    struct slice arguments;
    bool local, overdue;
    struct buffer *answer;
};

/* node/admin/report.c */
enum plan report_refuse(const struct own_call *call, enum refusal refusal,
                        const struct problem *problem);
/* `row` may be NULL, and is released. */
enum plan report_row(const struct own_call *call, const char *cursor, struct buffer *row);
/* Appends `row` to `rows`, and empties it. */
void report_nest(struct buffer *rows, struct buffer *row);
/* Appends `rows` to `row` under this name, and releases them. */
void report_put_rows(struct buffer *row, const char *name, struct buffer *rows);
void report_put_count(struct buffer *row, const char *name, uint64_t count);
void report_put_hex(struct buffer *row, const char *name, uint64_t value);

/* status.c, cluster.c and check.c, in node/admin/ */
enum plan status_verb(struct server *server, const struct own_call *call);
enum plan cluster_add_verb(struct server *server, const struct own_call *call);
enum plan cluster_remove_verb(struct server *server, const struct own_call *call);
enum plan cluster_transfer_verb(struct server *server, const struct own_call *call);
enum plan check_verb(struct server *server, const struct own_call *call);

/* node/admin/check.c */
struct check *check_new(struct server *server);
void check_free(struct check *check);
void check_logged(struct check *check, uint64_t token);
void check_entry_applied(struct check *check, uint64_t index);
void check_note(struct check *check, uint32_t from, struct slice note);

/* node/admin/digest.c: a hash of a frozen state, a piece at a time. */
struct digest;
struct digest *digest_start(struct fsm *fsm);
/* False after the last piece. */
bool digest_step(struct digest *digest);
/* Returns the hash, and frees the digest. */
uint64_t digest_end(struct digest *digest);

#endif
