/* One STOMP connection, shared by the files that map its frames to the core's operations. */
#ifndef NODE_GATEWAY_STOMP_CONNECTION_H
#define NODE_GATEWAY_STOMP_CONNECTION_H

#include "node/gateway/gateway.h"
#include "node/gateway/stomp/destination.h"
#include "wire/base/list.h"

enum { STOMP_LIMIT_ID = 1024 }; /* Of a receipt, subscription or transaction. */

/* Things that the client has named, for tsearch. Each starts with a `const char *`, its name. */
struct stomp_names {
    void *root;
    size_t count;
};

struct stomp_connection {
    struct gateway_connection *gateway;
    struct gateway_session *session;
    struct stomp_parser parser;
    struct stomp_writer out;
    bool has_greeted; /* CONNECT has come. */
    bool is_open;     /* CONNECTED has been written. */
    bool has_failed;  /* ERROR has been written, and nothing may follow it. */
    uint64_t client_beat_ms, our_beat_ms;
    char *client_id, *request_id;
    char created[LIMIT_NAME + 1]; /* The temporary queue that was created last. */
    struct gateway_last_destination last_destination;
    struct stomp_names subscriptions, transactions;
    struct list subscription_list;
    size_t source_count;
    uint64_t browser_count; /* Those that have ended too. */
};

/* The tokens of the mapping's own operations start with a NUL, as no receipt's does, and then one
 * of these. */
enum stomp_token_kind { STOMP_TOKEN_MATCH = 1, STOMP_TOKEN_PAGE };

/* One frame while it is served. */
struct stomp_command {
    struct stomp_connection *connection;
    const struct stomp_frame *frame;
    /* For the frame's last operation: the receipt with its NUL, or empty. */
    struct slice token;
    /* For an earlier one, of which only a failure is reported: the receipt without its NUL. */
    struct slice step_token;
    qc_refusal refusal;
    struct problem problem;
};

/* Submits the frame's operations, or returns false with a problem. */
typedef bool stomp_handler(struct stomp_command *command);

stomp_handler stomp_send, stomp_begin, stomp_commit, stomp_abort, stomp_subscribe,
    stomp_unsubscribe, stomp_ack, stomp_nack;

/* ---- connection.c ---- */

/* NULL with a problem if it is absent or too long. */
const char *stomp_required_header(struct stomp_command *command, const char *name);
/* NULL if there is none. */
void *stomp_names_find(const struct stomp_names *names, const char *name);
void stomp_names_add(struct stomp_names *names, void *item);
/* Frees the item too. */
void stomp_names_remove(struct stomp_names *names, void *item);

/* ---- send.c ---- */

/* The transaction that the frame names, or NULL if it names none. False with a problem. */
bool stomp_transaction_of(struct stomp_command *command, struct gateway_transaction **transaction);

/* ---- subscription.c ---- */

void stomp_write_delivery(void *self, void *owner, const struct gateway_delivery *delivery,
                          const qc_message *message);
void stomp_consumer_ended(void *self, void *owner, const struct gateway_result *result);
void stomp_free_subscriptions(struct stomp_connection *connection);

/* ---- sources.c ---- */

queue_watcher stomp_follow_wildcards;
/* Whether the token is that of a source which a wildcard has found. */
bool stomp_is_match_token(struct slice token);

/* ---- browser.c ---- */

void stomp_browser_row(void *self, struct slice token, const qc_row *row);
/* Returns whether the operation was a browser's, and needs no further answer. */
bool stomp_browser_completed(struct stomp_connection *connection, struct slice token,
                             const struct gateway_result *result);
void stomp_resume_browsers(void *self);

#endif
