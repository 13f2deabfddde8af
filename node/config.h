/* qnode's settings. A flag wins over its QNODE_* variable, and that over its key in the INI file.
 * A new setting is a field here, a row in options.c and a row in docs/configuration.md. */
#ifndef NODE_CONFIG_H
#define NODE_CONFIG_H

#include "client/secret.h"
#include "node/server/embedded_client.h"
#include "node/server/server.h"
#include "node/uv/loop.h"

enum toggle { TOGGLE_UNSET, TOGGLE_OFF, TOGGLE_ON };

struct peer_list {
    struct replica_peer items[REPLICA_MEMBERS_MAX];
    size_t count;
};

/* Text is owned, and NULL while unset. */
struct config {
    char *file, *data, *listen, *stomp, *openwire, *http, *http_hosts, *secret_file, *salvage;
    char *second_secret_file, *tls_cert, *tls_key, *tls_ca;
    enum io_tls_mode tls_mode; /* 0 while unset. */
    struct peer_list peers;
    enum io_level log_level;
    enum toggle anonymous, tls_client_certs, recover, help, version;

    /* config_complete failed on a host name, which may resolve at the next start. */
    bool lookup_failed;

    /* `server` points into this struct once config_complete has run. */
    struct secret secret, second_secret;
    struct server_config server;
    /* For the gateways' clients: this node first, then the others. */
    struct embedded_servers servers;
    char addresses[REPLICA_MEMBERS_MAX * REPLICA_ADDRESS_MAX];
};

/* Reads flags, variables and the file. Whatever it returns, config_release follows. */
bool config_read(struct config *config, int argc, char **argv, struct problem *problem);
/* Fills in the defaults, reads the secret, and checks the settings against one another. */
bool config_complete(struct config *config, struct problem *problem);
/* Whether the secrets' files no longer hold what config_complete read. */
bool config_secrets_changed(const struct config *config);
void config_release(struct config *config);

#endif
