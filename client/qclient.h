/* libqclient: the C client of RaftQ.
 *
 *     qc_client *client = qc_open("127.0.0.1:7400", NULL);
 *     qc_message *message = qc_message_new("hello", 5);
 *     if (qc_send(client, "greetings", message) != QC_OK)
 *         fprintf(stderr, "%s\n", qc_error(client));
 *     qc_message_free(message);
 *     qc_close(client);
 *
 * The client finds the leader and rides out failovers; each request takes effect at most once, and
 * in the order of the calls. It starts no thread, prints nothing and raises no SIGPIPE. One thread
 * at a time may use a client and what belongs to it.
 *
 * Strings are UTF-8 and are copied. Returned pointers are borrowed from the object asked, and last
 * until it is changed or freed. Destructors accept NULL, and a call that returns a status answers
 * a NULL object, as left by a failed constructor, with QC_NO_MEMORY.
 *
 * A call that blocks does so for the client's timeout at most. Its `_async` twin returns at once:
 * with QC_OK, after which `done` is called exactly once, later and within the timeout; or with
 * another status, and then never. `done` may be NULL, which leaves failures to qc_flush. */
#ifndef QCLIENT_H
#define QCLIENT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C++" {
#include <initializer_list>
}

extern "C" {
#endif

#define QC_VERSION "1.1.0"
/* As a time to wait. */
#define QC_FOREVER INT64_MAX
/* As a delay, lease or time to live: what the queue's policy says. */
#define QC_BY_POLICY (-1)

typedef struct qc_options qc_options;
typedef struct qc_client qc_client;
typedef struct qc_result qc_result;
typedef struct qc_message qc_message;
typedef struct qc_consumer qc_consumer;
typedef struct qc_tx qc_tx;
typedef struct qc_row qc_row;

/* Later versions only add to these enums. */
typedef enum qc_status {
    QC_OK = 0,
    QC_REFUSED = 1,   /* Nothing changed, and trying again will not help; qc_result_refusal. */
    QC_INVALID = 2,   /* The call itself is wrong. Nothing was sent. */
    QC_EMPTY = 3,     /* No message came in time. */
    QC_NOT_DONE = 4,  /* The cluster could not be reached in time. Nothing changed. */
    QC_UNKNOWN = 5,   /* It was sent and no answer came in time: it may take effect, once. */
    QC_NO_MEMORY = 6, /* Nothing was sent. */
    QC_BUSY = 7,      /* From an _async call: too much waits already. Step or flush, then retry. */
} qc_status;

typedef enum qc_refusal {
    QC_REFUSAL_NONE = 0,
    QC_REFUSAL_INVALID = 1, /* A bad name, value or selector, or a message past a limit. */
    QC_REFUSAL_NOT_FOUND = 2,
    QC_REFUSAL_QUEUE_FULL = 3,
    QC_REFUSAL_DISK_FULL = 4,
    QC_REFUSAL_NOT_HELD = 5, /* The delivery has ended already. */
    QC_REFUSAL_LOGIN = 6,
    QC_REFUSAL_DENIED = 7,
    QC_REFUSAL_CONFLICT = 8, /* The cluster's present state forbids it. */
    QC_REFUSAL_LIMIT = 9,    /* Too many of something. */
    QC_REFUSAL_PROTOCOL = 10,
} qc_refusal;

typedef enum qc_type {
    QC_ABSENT = 0,
    QC_STRING = 1,
    QC_INTEGER = 2,
    QC_FLOAT = 3,
    QC_BOOLEAN = 4,
    QC_BYTES = 5,
    QC_ROWS = 6,
    QC_MESSAGE = 7,
} qc_type;

/* The version of the library in use. */
const char *qc_version(void);
const char *qc_status_name(qc_status status);
/* Reads "250ms", "1.5s", "1h30m" and the like, as policies and qctl do. */
bool qc_parse_duration(const char *text, int64_t *ms);

/* ---- Clients ---- */

qc_options *qc_options_new(void);
void qc_options_free(qc_options *options);
/* How lists and attempts name this client; the default is PROGRAM:PID@HOST. Up to 128 bytes. */
qc_status qc_options_set_name(qc_options *options, const char *name);
qc_status qc_options_set_user(qc_options *options, const char *user, const char *password);
/* Logs in as the administrator, with the file that the nodes get as --secret-file. */
qc_status qc_options_set_secret_file(qc_options *options, const char *path);
/* Uses TLS. A node's certificate must name the host that was dialled, and be signed by one in
 * `ca_file` (PEM), or with NULL by one that the system trusts. After this or the next has failed,
 * clients opened with these options answer every call with QC_INVALID. */
qc_status qc_options_set_tls(qc_options *options, const char *ca_file);
/* Uses TLS, and shows this certificate to nodes that demand one. With a NULL `key_file` the key is
 * in the same file. */
qc_status qc_options_set_tls_certificate(qc_options *options, const char *certificate_file,
                                         const char *key_file);
/* Talks to the first node that answers about itself, leader or not. Only the verbs "status" and
 * "queue.list" work then, and may show old state. */
qc_status qc_options_set_local(qc_options *options, bool local);
/* Why the last setter failed. */
const char *qc_options_error(const qc_options *options);

/* `servers` is "HOST:PORT,...", and NULL means ports 7400 to 7402 of 127.0.0.1. Any one node is
 * enough. NULL `options` are the defaults. Nothing is connected until a call needs it, and bad
 * `servers` make every call QC_INVALID. NULL only when out of memory. */
qc_client *qc_open(const char *servers, const qc_options *options);
/* For the calls that follow; 10 seconds at first. */
void qc_set_timeout(qc_client *client, int64_t timeout_ms);
/* Connects and logs in now, for those who want to know early. */
qc_status qc_connect(qc_client *client);
/* Closes the consumers, rolls back open transactions, waits for what is in flight and ends the
 * session, all within the timeout; then does qc_free. Returns what qc_flush would. */
qc_status qc_close(qc_client *client);
/* Frees the client with its consumers and transactions at once; to the cluster it is lost. Requests
 * in flight complete as QC_NOT_DONE or QC_UNKNOWN. Messages stay readable. */
void qc_free(qc_client *client);

/* ---- Results ---- */

/* Runs inside a later call on the client. It may make any call but a blocking one or qc_free. The
 * result lasts until it returns. */
typedef void qc_done(void *context, const qc_result *result);

/* The result of the last call that blocked or failed, until the next. */
const qc_result *qc_last(const qc_client *client);
/* The text of qc_last. */
const char *qc_error(const qc_client *client);

qc_status qc_result_status(const qc_result *result);
qc_refusal qc_result_refusal(const qc_result *result);
/* One printable line with the cause and the next step; empty for QC_OK. */
const char *qc_result_text(const qc_result *result);
/* How many messages were confirmed: one for a send, and for a commit its sends, in order. */
size_t qc_result_sent(const qc_result *result);
/* For a duplicate, the id of the first message. It lasts until the next qc_result_id. */
const char *qc_result_id(const qc_result *result, size_t index);
bool qc_result_duplicate(const qc_result *result, size_t index);
/* How many queues got a copy. */
uint64_t qc_result_copies(const qc_result *result, size_t index);

/* Waits for all requests in flight. Returns the first failure, since the last flush, among those
 * that have no `done`. */
qc_status qc_flush(qc_client *client);
/* Requests accepted and not yet completed. */
size_t qc_in_flight(const qc_client *client);

/* ---- Messages ---- */

typedef enum qc_header {
    QC_CORRELATION_ID = 0,
    QC_REPLY_TO = 1,
    QC_TYPE = 2,
    QC_CONTENT_TYPE = 3,
    QC_GROUP = 4,
    QC_DEDUPE_ID = 5,
} qc_header;

/* A message belongs to no client. Sending copies it, so it can be changed and sent again; a
 * received one can be sent on. Limits are checked when it is sent, and a setter that failed makes
 * the send fail too, so that one check is enough. */
qc_message *qc_message_new(const void *body, size_t size);
/* Another reference to the same message, to be freed as well. */
qc_message *qc_message_keep(qc_message *message);
void qc_message_free(qc_message *message);

qc_status qc_message_set_body(qc_message *message, const void *body, size_t size);
/* NULL removes it. */
qc_status qc_message_set_header(qc_message *message, qc_header header, const char *text);
/* From 0 to 9, where 9 goes first; the default is 4. */
qc_status qc_message_set_priority(qc_message *message, int priority);
/* Starts when the delay ends. 0 expires it at once; the default is QC_BY_POLICY. */
qc_status qc_message_set_ttl(qc_message *message, int64_t ttl_ms);
qc_status qc_message_set_delay(qc_message *message, int64_t delay_ms);
/* A non-persistent message is stored like any other; a policy can discard it when it dies. */
qc_status qc_message_set_persistent(qc_message *message, bool persistent);
/* Each replaces a property of the same name. */
qc_status qc_message_set_string(qc_message *message, const char *name, const char *value);
qc_status qc_message_set_integer(qc_message *message, const char *name, int64_t value);
qc_status qc_message_set_float(qc_message *message, const char *name, double value);
qc_status qc_message_set_boolean(qc_message *message, const char *name, bool value);
/* A string that came by a protocol without types, as STOMP headers do. A selector that compares it
 * with a number or a boolean reads it as one. */
qc_status qc_message_set_untyped(qc_message *message, const char *name, const char *text);
/* Marks the message as a resend of that dead letter, so that it is stored although its dedupe id is
 * known; a second resend of the same dead letter is a duplicate. A dead letter that was received or
 * peeked has the mark already. NULL or a change of the dedupe id removes it, so call this last. */
qc_status qc_message_set_resent_from(qc_message *message, const char *dead_letter_id);

/* A NUL follows the body, so text can be used as a string. `size` may be NULL. */
const void *qc_message_body(const qc_message *message, size_t *size);
/* NULL if absent. */
const char *qc_message_header(const qc_message *message, qc_header header);
int qc_message_priority(const qc_message *message);
int64_t qc_message_ttl(const qc_message *message);
int64_t qc_message_delay(const qc_message *message);
bool qc_message_persistent(const qc_message *message);
/* Read with the qc_row calls. A dead letter also has dead_origin, dead_cause, _HQ_ORIG_ADDRESS and
 * _AMQ_ORIG_ADDRESS, which are not sent on with it; a sender's own of these names are hidden. Like
 * an attempt, it is decoded when first asked for, and NULL if there is no memory for that. */
const qc_row *qc_message_properties(const qc_message *message);
bool qc_message_untyped(const qc_message *message, const char *name);

/* What the cluster adds; NULL or 0 where it does not apply. Times are milliseconds since 1970. */
const char *qc_message_id(const qc_message *message);
const char *qc_message_queue(const qc_message *message);
const char *qc_message_topic(const qc_message *message);
int64_t qc_message_timestamp(const qc_message *message);
int64_t qc_message_expires(const qc_message *message);
/* In this queue; 1 at the first delivery. */
uint64_t qc_message_deliveries(const qc_message *message);
/* Whether an application may have seen it before, also in a delivery that was not counted. */
bool qc_message_redelivered(const qc_message *message);
/* Names this delivery to qc_settle, in any process. */
const char *qc_message_receipt(const qc_message *message);
const char *qc_message_dead_origin(const qc_message *message);
/* "max-deliveries", "rejected" or "expired". */
const char *qc_message_dead_cause(const qc_message *message);
/* Why a dead letter's last delivery failed; NULL if none did. */
const char *qc_message_dead_reason(const qc_message *message);
int64_t qc_message_dead_time(const qc_message *message);
/* The latest 16 failed attempts and edits, oldest first; NULL past the last. Each has "time_ms",
 * "consumer", "outcome" (such as "rolled back" or "consumer lost") and "reason", which is the
 * outcome again where none was given. */
const qc_row *qc_message_attempt(const qc_message *message, size_t index);

/* ---- Rows: named, typed values. NULL is an empty row. ---- */

/* The name of each value in turn; NULL past the last. */
const char *qc_row_name(const qc_row *row, size_t index);
qc_type qc_row_type(const qc_row *row, const char *name);
/* NULL, 0 or false if it is absent or of another type. */
const char *qc_row_string(const qc_row *row, const char *name);
int64_t qc_row_integer(const qc_row *row, const char *name);
double qc_row_float(const qc_row *row, const char *name);
bool qc_row_boolean(const qc_row *row, const char *name);
const void *qc_row_bytes(const qc_row *row, const char *name, size_t *size);
/* One of the rows nested under `name`; NULL past the last. */
const qc_row *qc_row_child(const qc_row *row, const char *name, size_t index);
/* Borrowed from the row: do not free it, and qc_message_keep it to have it for longer. */
qc_message *qc_row_message(const qc_row *row, const char *name);

/* One JSON object on one line, as qctl --json prints it; release it with free(). A message in a row
 * gives its members to the row's object. NULL when out of memory. */
char *qc_row_json(const qc_row *row);
char *qc_message_json(const qc_message *message);

/* ---- Sending. QC_OK, or `done` with it, means that a majority has it on disk. ---- */

qc_status qc_send(qc_client *client, const char *queue, const qc_message *message);
qc_status qc_send_async(qc_client *client, const char *queue, const qc_message *message,
                        qc_done *done, void *context);
/* One copy to each queue subscribed to the topic, or to none if one is full. */
qc_status qc_publish(qc_client *client, const char *topic, const qc_message *message);
qc_status qc_publish_async(qc_client *client, const char *topic, const qc_message *message,
                           qc_done *done, void *context);

/* ---- Receiving ---- */

typedef enum qc_mode {
    QC_MANUAL = 0,     /* You settle each message. */
    QC_AUTO = 1,       /* Acked at the next receive, a listener's success or a clean close. */
    QC_TRANSACTED = 2, /* Received through qc_tx_receive, or by a listener in a transaction. */
} qc_mode;

/* It starts at the first receive, qc_listen or qc_consumer_start; the setters work until then,
 * and one that failed makes the start fail too. */
qc_consumer *qc_consumer_new(qc_client *client, const char *queue, qc_mode mode);
/* A JMS selector. With `text_numbers`, text compares with numbers as a number. */
qc_status qc_consumer_set_selector(qc_consumer *consumer, const char *selector, bool text_numbers);
/* The most that it holds unsettled, from 1 to 65535; the default is 100. A transaction that is to
 * receive more before it commits needs more. */
qc_status qc_consumer_set_prefetch(qc_consumer *consumer, uint32_t prefetch);
/* The most that it is ever given. */
qc_status qc_consumer_set_limit(qc_consumer *consumer, uint64_t limit);
/* Whether it passes over messages that it has had before. */
qc_status qc_consumer_set_once(qc_consumer *consumer, bool once);
/* With this, what the consumer holds stays its own for as long as the client's connection is open,
 * however long the work takes and without qc_extend. Only the policy max-hold ends a hang. */
qc_status qc_consumer_set_keep_leases(qc_consumer *consumer, bool keep);
/* While a queue has exclusive consumers, the oldest of them gets all its messages and no other
 * consumer gets any. The next takes over when that one closes, is lost or lets a lease lapse. */
qc_status qc_consumer_set_exclusive(qc_consumer *consumer, bool exclusive);
/* A consumer whose lease has lapsed gets nothing until it shows life, which a listener does by
 * itself. With this, for one that passes messages on to another program, it takes a settlement or
 * qc_consumer_wake. A proxy must keep its client running: after the loss of a node it has ten
 * seconds to reconnect, where others have their lease, and is then a lost consumer. */
qc_status qc_consumer_set_proxy(qc_consumer *consumer, bool proxy);
void qc_consumer_wake(qc_consumer *consumer);
qc_status qc_consumer_start(qc_consumer *consumer);
qc_status qc_consumer_start_async(qc_consumer *consumer, qc_done *done, void *context);
/* Rolls back what you saw and left unsettled, returns the rest uncounted, and frees the consumer
 * whatever the result. */
qc_status qc_consumer_close(qc_consumer *consumer);
qc_status qc_consumer_close_async(qc_consumer *consumer, qc_done *done, void *context);

/* Gives you the next message, to free. QC_EMPTY comes after `wait_ms`, and only once the leader has
 * searched the whole queue, so 0 is a reliable poll. QC_REFUSED if the consumer was ended, as by
 * the deletion of its queue. */
qc_status qc_receive(qc_consumer *consumer, int64_t wait_ms, qc_message **message);
/* Messages that qc_receive would give without any I/O. */
size_t qc_consumer_buffered(const qc_consumer *consumer);

/* Returns NULL for success, or the reason for a rollback. Success acks in QC_AUTO, commits `tx` in
 * QC_TRANSACTED (it is NULL otherwise) and leaves settling to you in QC_MANUAL. The message is
 * borrowed: qc_message_keep it for later. Runs only inside qc_run and qc_step, and may make any
 * call but those, qc_close and qc_free. */
typedef const char *qc_listener(void *context, qc_message *message, qc_tx *tx);

/* Never blocks. `ended`, which may be NULL, is called once if the cluster refuses or ends the
 * consumer; qc_run reports that too. */
qc_status qc_listen(qc_consumer *consumer, qc_listener *listener, qc_done *ended, void *context);
/* `refused` is called as soon as an ack, rollback or commit that the library made for one of the
 * client's listeners or QC_AUTO consumers has failed. Its message will come again. qc_flush still
 * reports the first such failure. */
void qc_on_settle_failed(qc_client *client, qc_done *refused, void *context);
/* For a listener: `done` comes once the leader has searched the whole queue, and the listener has
 * had what it found. */
qc_status qc_consumer_poll_async(qc_consumer *consumer, qc_done *done, void *context);
/* Runs listeners and callbacks for this long, or until qc_stop. It outlasts any outage. */
qc_status qc_run(qc_client *client, int64_t duration_ms);
/* Ends the present or next qc_run, qc_receive (with QC_EMPTY), or qc_backup or qc_restore (with
 * QC_NOT_DONE, after the step in progress). Safe in a signal handler. */
void qc_stop(qc_client *client);

/* ---- Settling. A delivery that has ended already is refused with QC_REFUSAL_NOT_HELD. ---- */

typedef enum qc_settlement {
    QC_ACK = 1,
    QC_ROLLBACK = 2, /* A failed attempt; it is retried after `time_ms`, or dead-lettered. */
    QC_REJECT = 3,   /* Dead-letter it now. */
    QC_EXTEND = 4,   /* Its lease now ends in `time_ms`. */
    QC_RELEASE = 5,  /* Give it back uncounted. */
    QC_HOLD = 6,     /* Let it outlive its consumer: its lease alone holds it, for its receipt. */

    /* These are for a consumer that retries by itself, as JMS clients do. */
    QC_FAIL = 7,    /* A failed attempt, after which it stays held with a fresh lease. */
    QC_EXPIRE = 8,  /* The message expired while it was held. */
    QC_GIVE_UP = 9, /* QC_REJECT, or QC_ROLLBACK under the policy retry-in-cluster. */
    /* Either may be added to QC_FAIL or QC_GIVE_UP. */
    QC_SHARED = 64,        /* Other messages failed with it, so it may be innocent. */
    QC_SAME_ATTEMPT = 128, /* Gives the reason for the last QC_FAIL, and is no new attempt. */
} qc_settlement;

qc_status qc_ack(qc_client *client, const qc_message *message);
qc_status qc_ack_async(qc_client *client, const qc_message *message, qc_done *done, void *context);
/* Reasons may be NULL, and are cut at 256 bytes. Times may be QC_BY_POLICY. */
qc_status qc_rollback(qc_client *client, const qc_message *message, const char *reason,
                      int64_t delay_ms);
qc_status qc_reject(qc_client *client, const qc_message *message, const char *reason);
qc_status qc_extend(qc_client *client, const qc_message *message, int64_t lease_ms);
/* All of these, by receipt. */
qc_status qc_settle(qc_client *client, const char *receipt, qc_settlement how, const char *reason,
                    int64_t time_ms);
qc_status qc_settle_async(qc_client *client, const char *receipt, qc_settlement how,
                          const char *reason, int64_t time_ms, qc_done *done, void *context);

/* ---- Request and reply ---- */

/* Sends a request and gives you its reply, to free. It sets the request's reply-to and correlation
 * id for this send, so both must be absent. After QC_EMPTY the request is stored but no reply came
 * in `wait_ms`; a late one is dropped. After QC_UNKNOWN the request may be served too. */
qc_status qc_request(qc_client *client, const char *queue, qc_message *request, int64_t wait_ms,
                     qc_message **reply);
/* Sends `reply` to the request's reply-to, with the request's correlation id, or else its id. It is
 * no failure if the requester has gone. */
qc_status qc_reply(qc_client *client, const qc_message *request, qc_message *reply);

/* ---- Transactions ----
 *
 * Up to 10,000 operations and 32 MiB, kept in the client until the commit, which takes effect whole
 * or not at all. Several may be open. After an operation fails, so does the commit. */

qc_tx *qc_tx_begin(qc_client *client);
qc_status qc_tx_send(qc_tx *tx, const char *queue, const qc_message *message);
qc_status qc_tx_publish(qc_tx *tx, const char *topic, const qc_message *message);
/* qc_receive, then qc_tx_ack. */
qc_status qc_tx_receive(qc_tx *tx, qc_consumer *consumer, int64_t wait_ms, qc_message **message);
qc_status qc_tx_ack(qc_tx *tx, const qc_message *message);
/* QC_ACK, QC_ROLLBACK or QC_REJECT, at the commit. */
qc_status qc_tx_settle(qc_tx *tx, const char *receipt, qc_settlement how, const char *reason,
                       int64_t time_ms);
/* These end and free the transaction, unless they return QC_BUSY. A commit that fails returns
 * what it received: as a failed attempt, unless the cause was lack of room or an outage. */
qc_status qc_tx_commit(qc_tx *tx);
qc_status qc_tx_commit_async(qc_tx *tx, qc_done *done, void *context);
/* The first of two phases, for a transaction that only sends and acks. It ends the transaction as a
 * commit does, but nothing takes effect until the verb xa.commit, which cannot fail for lack of
 * room; or xa.rollback undoes it. `xid` is up to 300 printable ASCII characters, without spaces. */
qc_status qc_tx_prepare(qc_tx *tx, const char *xid);
qc_status qc_tx_prepare_async(qc_tx *tx, const char *xid, qc_done *done, void *context);
/* Drops its sends and rolls back what it received. */
qc_status qc_tx_rollback(qc_tx *tx, const char *reason);
qc_status qc_tx_rollback_async(qc_tx *tx, const char *reason, qc_done *done, void *context);
/* Frees it and tells nobody: what it received stays held. */
void qc_tx_discard(qc_tx *tx);

/* ---- Administration: all that qctl does, as the verbs of docs/verbs.md ---- */

/* Names and values in turn: QC_ARGS("queue", "orders"). A pair with a NULL value is left out. */
#ifdef __cplusplus /* C++ has no compound literals. The list lasts to the end of the statement. */
#define QC_ARGS(...) (std::initializer_list<const char *>{__VA_ARGS__, nullptr}.begin())
#else
#define QC_ARGS(...) ((const char *const[]){__VA_ARGS__, NULL})
#endif

/* Runs a verb to its end, each step within the timeout. `arguments` may be NULL. The rows of all
 * steps are in qc_last; for verbs that may give very many, take steps yourself. */
qc_status qc_admin(qc_client *client, const char *verb, const char *const *arguments);
/* One bounded step. While qc_result_cursor is not NULL there is more: call again with it. */
qc_status qc_admin_step(qc_client *client, const char *verb, const char *const *arguments,
                        const char *cursor);
qc_status qc_admin_step_async(qc_client *client, const char *verb, const char *const *arguments,
                              const char *cursor, qc_done *done, void *context);
/* NULL past the last. */
const qc_row *qc_result_row(const qc_result *result, size_t index);
const char *qc_result_cursor(const qc_result *result);

/* The verb "edit": puts a mended message in the place of a stored one. `changes`, which may be
 * NULL, has what is new: properties, the correlation id, reply-to, type or content type, and a body
 * unless that is empty. `arguments` has "queue" and "id". The row has the new "id". */
qc_status qc_edit(qc_client *client, const qc_message *changes, const char *const *arguments);
qc_status qc_edit_async(qc_client *client, const qc_message *changes, const char *const *arguments,
                        qc_done *done, void *context);

/* qc_admin of "policy.set" and "subscribe". `selector` may be NULL. */
qc_status qc_set_policy(qc_client *client, const char *pattern, const char *key, const char *value);
qc_status qc_subscribe(qc_client *client, const char *topic, const char *queue,
                       const char *selector);

/* ---- Backup. Each step is within the timeout; trouble with the file is QC_REFUSED. ---- */

/* Told after each step how many messages are done. At the end `done` equals `total`. It must
 * make no call on the client. */
typedef void qc_progress(void *context, uint64_t done, uint64_t total);

/* Writes the state of one moment, while the cluster keeps serving. `path` is replaced only by a
 * whole backup that is on disk. If messages are damaged and no node has a good copy, the file is
 * written without them, and the result is QC_REFUSAL_CONFLICT. `progress` may be NULL. */
qc_status qc_backup(qc_client *client, const char *path, qc_progress *progress, void *context);
/* Checks the whole file, then fills an empty cluster from it. The cluster serves nothing until
 * the end, and is empty again if this fails or is interrupted. */
qc_status qc_restore(qc_client *client, const char *path, qc_progress *progress, void *context);
/* As qc_backup, to a blocking descriptor, which stays open. A stream cannot begin again, so a
 * failover fails the call. A backup that was not finished passes no check. */
qc_status qc_backup_fd(qc_client *client, int fd, qc_progress *progress, void *context);
/* As qc_restore, from a descriptor. The backup is checked as it passes, and the restore is undone
 * unless it was whole. `total` is 0 until the end. */
qc_status qc_restore_fd(qc_client *client, int fd, qc_progress *progress, void *context);
/* Reads a backup to its end and verifies its checksum. Connects to no node. `name` is for errors.
 */
qc_status qc_check_backup(qc_client *client, int fd, const char *name, uint64_t *messages);

/* ---- In your own event loop ----
 *
 * Before each wait ask for the descriptor, its events and the time; after it call qc_step. Use only
 * calls that do not block. Looking up a host name is the one step that can. */

enum { QC_READABLE = 1, QC_WRITABLE = 2 };

/* -1 while there is none. It changes at each reconnection. */
int qc_fd(const qc_client *client);
int qc_events(const qc_client *client);
/* Milliseconds until qc_step is due without any event, or -1; as poll() takes it. */
int qc_wait_ms(const qc_client *client);
/* Reads, writes and runs callbacks and listeners, without waiting. */
void qc_step(qc_client *client);
/* `closing` is told of each descriptor just before it is closed: stop watching it there. */
void qc_on_fd_closing(qc_client *client, void (*closing)(void *context, int fd), void *context);
qc_status qc_connect_async(qc_client *client, qc_done *done, void *context);
/* qc_close without its qc_free, which is yours to call after `done` has returned. */
qc_status qc_close_async(qc_client *client, qc_done *done, void *context);

#ifdef __cplusplus
}
#endif

#endif
