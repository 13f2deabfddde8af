/* qnode's settings. A flag wins over its QNODE_* variable, and that over its key in the INI file.
 * A new setting is a field here, a row in options.c and a row in docs/configuration.md. */
#ifndef NODE_CONFIG_H
#define NODE_CONFIG_H

#include "client/secret.h"
#include "node/server/embedded_client.h"
#include "node/server/server.h"

enum toggle { TOGGLE_UNSET, TOGGLE_OFF, TOGGLE_ON };

struct peer_list {
    struct replica_peer items[REPLICA_MEMBERS_MAX];
    size_t count;
};

/* Text is owned, and NULL while unset. */
struct config {
    char *file, *data, *listen, *stomp, *http, *http_hosts, *secret_file, *salvage;
    char *tls_cert, *tls_key, *tls_ca;
    struct peer_list peers;
    enum io_level log_level;
    enum toggle anonymous, tls_client_certs, recover, help, version;

    /* config_complete failed on a host name, which may resolve at the next start. */
    bool lookup_failed;

    /* `server` points into this struct once config_complete has run. */
    struct secret secret;
    struct server_config server;
    /* For the gateways' clients: this node first, then the others. */
    struct embedded_servers servers;
    char addresses[REPLICA_MEMBERS_MAX * REPLICA_ADDRESS_MAX];
};

/* Reads flags, variables and the file. Whatever it returns, config_release follows. */
bool config_read(struct config *config, int argc, char **argv, struct problem *problem);
/* Fills in the defaults, reads the secret, and checks the settings against one another. */
bool config_complete(struct config *config, struct problem *problem);
void config_release(struct config *config);

#endif
