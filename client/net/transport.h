/* The seam under the client. Its session logic takes bytes and time and does no I/O; qc_open wraps
 * it in a socket, and a node's gateways and the simulator wrap it in their own streams. Not
 * installed. Only the calls that never block work on a client made here. */
#ifndef CLIENT_NET_TRANSPORT_H
#define CLIENT_NET_TRANSPORT_H

#include "client/qclient.h"
#include "wire/base/bytes.h"
#include "wire/client_origin.h"

/* None of these calls back into the client. There is one connection at a time. */
struct transport {
    uint64_t (*now_ms)(void *context); /* Monotonic. */
    uint64_t (*random)(void *context);
    /* Starts to connect; bytes may be sent at once. A failure comes as client_disconnected. */
    void (*connect)(void *context, const char *address);
    /* Returns how many bytes it took. After fewer than all, client_turn comes when there is room.
     */
    size_t (*send)(void *context, struct slice bytes);
    /* Drops the connection, also after client_disconnected. Allowed inside client_received. */
    void (*disconnect)(void *context);
    /* Asks for client_turn at this time, in place of any earlier wish: 0 is the end of this turn of
     * the loop, and UINT64_MAX never. */
    void (*wake)(void *context, uint64_t at_ms);
    /* The last call, from qc_free. May be NULL. */
    void (*release)(void *context);
};

/* As qc_open. Freed with qc_free, but not from inside one of its own callbacks. */
qc_client *client_new(const char *servers, const qc_options *options,
                      const struct transport *transport, void *context);
/* For a gateway: even a node that lets anonymous clients in is to check this one's login. */
void client_set_login_required(qc_client *client, bool login_required);
/* Marks the session as a gateway's, whose own disappearance costs its messages no attempt. */
void client_set_gateway(qc_client *client, bool gateway);
/* For a gateway that may be keeping its client's settlements waiting: the leader restarts the
 * session's leases. */
void client_report_held_up(qc_client *client);
/* For a gateway whose client settles in batches: the consumer may hold several messages of one
 * group. They come in order, and what returns comes again before the rest of its group. */
qc_status consumer_set_whole_groups(qc_consumer *consumer, bool whole);
/* For a gateway whose client has died: the qc_close_async that follows cancels no consumer, so what
 * they hold fails as it does for a lost consumer. */
void client_close_as_lost(qc_client *client);
/* For a gateway: a failure of this client's first login counts against `source`, as struct hello
 * describes. Once a login has succeeded, reconnecting is not limited. */
void client_set_source(qc_client *client, const uint8_t *node_token, const char *source,
                       const struct client_origin *origin);
/* For a gateway: the client has a session even while it is idle, so that it is listed and can be
 * kicked. `kicked` is called at most once, before its consumers end and its requests fail. */
void client_stay_attached(qc_client *client, qc_done *kicked, void *context);
/* Whether any node has accepted this client's login. */
bool client_has_logged_in(const qc_client *client);
/* Returns how many bytes it consumed; the rest must be offered again, with those that follow. */
size_t client_received(qc_client *client, struct slice bytes);
void client_disconnected(qc_client *client);
/* Handles what time makes due, calls listeners and writes what waits. */
void client_turn(qc_client *client);

#endif
