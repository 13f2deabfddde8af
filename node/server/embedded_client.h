/* A client of the cluster that runs by itself on a node's loop, for gateways and the simulator. */
#ifndef NODE_SERVER_EMBEDDED_CLIENT_H
#define NODE_SERVER_EMBEDDED_CLIENT_H

#include "client/qclient.h"
#include "raft/io.h"
#include "wire/handshake.h"

/* How such a client reaches the cluster. */
struct embedded_servers {
    const char *addresses;
    bool login_required; /* Its node takes no anonymous clients, whatever the leader allows. */
    bool gateway;        /* The client stands in for one that came in by another protocol. */
    uint32_t node;
    uint8_t node_token[LOGIN_KEY_SIZE];
};

/* As qc_open. Only the calls that never block work on it; qc_free releases it. */
qc_client *embedded_client_open(struct io *io, struct embedded_servers servers,
                                const qc_options *options);
/* Names the gateway's caller, so that lists of clients show it and failed logins count against it.
 */
void embedded_client_set_source(qc_client *client, const struct embedded_servers *servers,
                                const char *protocol, struct io_source source);

#endif
