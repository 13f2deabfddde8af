/* A JMS consumer or browser, and the dispatches that its client has not finished with. */
#ifndef NODE_GATEWAY_OPENWIRE_CONSUMER_H
#define NODE_GATEWAY_OPENWIRE_CONSUMER_H

#include "node/gateway/openwire/connection.h"

/* What acks that did not cover a dispatch may have meant for it: see ack_range.h. */
enum openwire_doubt { DOUBT_NONE, DOUBT_MAY_BE_ACKED, DOUBT_ACKED_UNLESS_SORTED };

/* A dispatch outlasts a delivery that the cluster takes back, as the client cannot be told. */
struct openwire_dispatch {
    uint64_t sequence;
    uint64_t tag;         /* Of the delivery; 0 for a browser. */
    uint64_t transaction; /* The serial of the one that has acked it, or 0. */
    enum openwire_doubt doubt;
    uint8_t priority;
    bool has_left_window; /* The dispatch no longer counts against the prefetch. */
    bool is_seen;         /* The application has had it, even if its client sorts. */
    bool is_fresh;        /* Its redelivery count is 0, as far as the client has said. */
    bool has_failed;      /* An attempt has been recorded. */
    bool is_rolled_back;  /* That was at a rollback, which the client may yet report in an ack. */
    bool may_be_poisoned; /* The client has given up on messages that could not be identified. */
};

struct openwire_consumer {
    struct openwire_connection *connection;
    struct btree_key key;
    uint64_t serial;
    struct buffer destinations; /* struct gateway_destination: its names and patterns. */
    char *selector;
    char durable_queue[LIMIT_NAME + 1]; /* Empty unless it is a durable subscriber. */
    bool exclusive, no_local, has_topic, has_wildcard, has_ended;

    struct list sources; /* A consumer of the core for each queue, and one for all topics. */
    struct list watching_link, durable_link;

    struct btree dispatches; /* By sequence. */
    uint64_t prefetch, in_window;
    uint64_t acked_in_doubt; /* How many dispatches were acked, and could not be identified. */

    uint64_t pull;        /* The serial of the pull that awaits its answer, or 0. */
    uint64_t pull_end_ms; /* While it is among the pulling consumers. */
    struct list pulling_link;

    bool is_browser, awaits_page;
    size_t browsed; /* How many of its destinations it has gone through. */
    char *cursor;
};

/* ---- consumer.c ---- */

/* NULL if there is none. */
struct openwire_consumer *openwire_find_consumer(const struct openwire_connection *connection,
                                                 struct btree_key key);
/* The consumer that a token was made for, unless it has been closed. */
struct openwire_consumer *openwire_consumer_of(const struct openwire_connection *connection,
                                               const struct openwire_token *token);
/* Asks for more messages, if enough of the prefetch window has become free. */
void openwire_refill(struct openwire_consumer *consumer);
/* Answers a ConsumerInfo, and closes the consumer if it could not start. */
openwire_completion openwire_consumer_started;
/* Has the client close it, and reports why. */
void openwire_end_consumer(struct openwire_consumer *consumer, const struct gateway_result *result);

/* ---- dispatch.c ---- */

/* The first at or after this number, or NULL. The pointer lasts until a dispatch is added or
 * dropped. */
struct openwire_dispatch *openwire_next_dispatch(struct openwire_consumer *consumer,
                                                 uint64_t sequence);
void openwire_leave_window(struct openwire_consumer *consumer, struct openwire_dispatch *dispatch);
void openwire_drop_dispatch(struct openwire_consumer *consumer, struct openwire_dispatch *dispatch);
/* `tag` is 0 for a browser. */
void openwire_dispatch_message(struct openwire_consumer *consumer,
                               const struct gateway_destination *source, uint64_t tag,
                               const qc_message *message);
/* A dispatch without a message, which ends a pull or a browse. */
void openwire_dispatch_nothing(struct openwire_consumer *consumer);
/* Gives the message its id, and writes it. Returns its sequence number. */
uint64_t openwire_write_dispatch(struct openwire_connection *connection,
                                 struct openwire_message_dispatch *dispatch);

/* ---- ack.c ---- */

/* Settles what the application has seen of a consumer that is being closed. `last_seen` is the
 * client's number for the last such message, perhaps of another consumer. */
void openwire_return_seen(struct openwire_consumer *consumer, int64_t last_seen);

enum openwire_outcome { OPENWIRE_COMMITTED, OPENWIRE_ROLLED_BACK };

/* Sees to what a transaction has acked, now that it has ended. A rollback records a failed attempt
 * unless `reason` is NULL, which says that the cluster has done so. */
void openwire_conclude_acks(struct openwire_connection *connection,
                            const struct openwire_transaction *transaction,
                            enum openwire_outcome outcome, const char *reason);

/* ---- transaction.c ---- */

/* `later` has named a message that the transaction with this serial had acked. If that one has
 * ended behind this connection's back, `later` fails and the consumer ends. */
void openwire_check_earlier_branch(struct openwire_consumer *consumer, uint64_t serial,
                                   struct openwire_transaction *later);

/* ---- browser.c ---- */

void openwire_start_browser(struct openwire_consumer *browser, const struct openwire_head *command);
/* Fetches the next page, if the client has room for it. */
void openwire_browse(struct openwire_consumer *browser);

#endif
