/* The client's state, and what its parts ask of each other.
 *
 * A call only queues work: numbered requests in the outbox, all else as queries. A turn
 * (client_work) then connects, writes and times out, and frames that arrive complete the work. */
#ifndef CLIENT_CORE_H
#define CLIENT_CORE_H

#include "client/message/message.h"
#include "client/net/connection.h"
#include "client/net/login_keys.h"
#include "client/net/tls.h"
#include "client/net/transport.h"
#include "client/result.h"
#include "client/session/outbox.h"
#include "client/session/queries.h"

#include <stdatomic.h>

#define NEVER_MS UINT64_MAX

enum {
    /* After this long without a turn, all that has arrived is read before anything is written: a
     * request must not go to a connection that closed meanwhile. */
    STALE_MS = 50,
};

struct qc_options {
    char name[LIMIT_CLIENT_NAME + 1];
    enum login_mode mode;
    char *user, *password;
    struct login_keys keys;
    bool local;
    char *ca_path, *certificate_path, *key_path;
    SSL_CTX *tls_context; /* Never changed once made, since clients share the context. */
    bool tls_failed;      /* TLS was asked for and could not be set up. */
    struct problem problem;
};

struct client_session {
    uint64_t id; /* 0 until the cluster has made one. */
    uint64_t token, attempt, last_tag;
    bool has_queues;   /* May own temporary queues, which last only while it is connected. */
    bool has_claim;    /* May own a client id: see client/session/claim.h. */
    bool has_receipts; /* Some deliveries may now be held by receipt alone. */
};

enum lifetime { CLIENT_OPEN, CLIENT_CLOSE_ASKED, CLIENT_DRAINING, CLIENT_LEAVING, CLIENT_CLOSED };

struct closing {
    bool as_lost;
    qc_done *done;
    void *context;
    uint64_t deadline_ms;
};

struct qc_client {
    struct transport transport;
    /* Waits for I/O, or for this long, and hands what arrived to the client. NULL on a transport
     * that is not the client's own socket, where no call can block. */
    void (*wait)(void *context, uint64_t duration_ms);
    void *context;

    char name[LIMIT_CLIENT_NAME + 1];
    bool gateway;
    enum login_mode login_mode;
    struct buffer login;    /* The whole frame, except for the administrator. */
    struct login_keys keys; /* The administrator has all of them, a gateway only the node token. */
    bool names_source;      /* See client_set_source. */
    struct client_origin origin;
    char source[LOGIN_SOURCE_MAX + 1];
    bool local, login_required;
    uint64_t timeout_ms;

    struct client_connection connection;
    struct client_session session;
    struct outbox outbox;
    struct queries queries;

    struct buffer consumers; /* Pointers, by rising id. */
    uint64_t last_consumer_id;
    size_t started_consumers;
    struct list asking;    /* Consumers with something to ask of the cluster. */
    struct list listening; /* Consumers with something for their listener. */
    struct list unsettled; /* Consumers with a message that is ours to settle. */
    struct list transactions;
    struct message_pool delivered;
    qc_consumer *replies;   /* Of the temporary queue of qc_request, or NULL. */
    uint64_t replies_token; /* Of the session that has that queue. */

    enum lifetime lifetime;
    struct closing closing;
    uint64_t worked_ms;  /* When the last turn was. */
    bool turn_requested; /* A turn has been asked for at once. */
    bool in_callback, in_listener;
    struct failure *run_ended; /* Inside qc_run, where it wants to hear of a consumer's end. */
    atomic_bool stop;

    struct failure unreported_failure; /* The first failure of a request without `done`. */
    qc_done *settle_failed;
    void *settle_failed_context;
    qc_done *on_kicked; /* Set while the client is to stay attached. */
    void *on_kicked_context;
    bool has_lost_claim;
    qc_done *on_claim_lost;
    void *on_claim_lost_context;
    struct buffer last_sent;
    qc_result last;
};

static inline uint64_t client_now(const qc_client *client)
{
    return client->transport.now_ms(client->context);
}

/* The clock is cut to whole milliseconds, so one more keeps a wait from ending early. */
static inline uint64_t time_after(uint64_t now_ms, uint64_t wait_ms)
{
    return wait_ms >= QC_FOREVER ? NEVER_MS : now_ms + wait_ms + (wait_ms > 0);
}

static inline void client_request_turn(qc_client *client)
{
    if (client->turn_requested)
        return;
    client->turn_requested = true;
    client->transport.wake(client->context, 0);
}

/* ---- client.c ---- */

/* Each of the next five sets qc_last, and returns its status. */
__attribute__((format(printf, 3, 4))) qc_status client_fail(qc_client *client, qc_status status,
                                                            const char *format, ...);
qc_status client_refuse(qc_client *client, qc_refusal refusal, const struct problem *problem);
qc_status client_report(qc_client *client, const struct failure *failure);
qc_status client_lack_memory(qc_client *client);
qc_status client_succeed(qc_client *client);

/* Whether the client, which may be NULL, takes calls; and whether it has room for one more. */
qc_status client_check(qc_client *client);
qc_status client_admit(qc_client *client, qc_done *done);
/* Whether the client can make numbered requests, which a local one cannot. */
qc_status client_check_session(qc_client *client);
/* For qc_flush, where no call is there to fail. */
void client_note_lack_of_memory(qc_client *client);
/* Calls `done`, or keeps a failure for qc_flush. */
void client_complete(qc_client *client, qc_done *done, void *context, const qc_result *result);
/* A `done` for requests whose outcome matters to nobody. */
void client_ignore(void *context, const qc_result *result);
/* Why a call has run out of time. */
void client_explain_timeout(const qc_client *client, bool was_sent, struct failure *failure);

/* Runs a turn, and says when the next is due. Without `with_listeners`, no listener is called or
 * makes a turn due. */
void client_work(qc_client *client, bool with_listeners);
uint64_t client_due(const qc_client *client, bool with_listeners);

/* ---- closing.c ---- */

void closing_advance(qc_client *client, uint64_t now_ms);

/* ---- session.c ---- */

/* As client_stay_attached asks. */
static inline bool session_is_kept(const qc_client *client)
{
    return client->on_kicked != NULL && client->lifetime == CLIENT_OPEN;
}

/* Writes ATTACH, if this connection needs one now. */
void session_attach(qc_client *client);
/* Ends the session here: what it has sent is of unknown outcome, and consumers start again. */
void session_forget(qc_client *client, const char *why);
/* The node will not serve this client: fails all that waits. */
void session_refuse(qc_client *client, const struct failure *failure);

/* What a client whose session has ended with its client id answers to every request. */
#define CLAIM_LOST_TEXT                                                                            \
    "another connection has taken over this client id, or the cluster has ended this client's "    \
    "session; connect again"

/* ---- admin.c ---- */

/* qc_admin_step with its arguments, the cursor included, already encoded. */
qc_status admin_step_fields(qc_client *client, const char *verb, struct slice fields);
qc_status admin_step_fields_async(qc_client *client, const char *verb, struct slice fields,
                                  qc_done *done, void *context);

#endif
