/* Defaults, and the rules that join one setting to another. */
#include "node/config.h"

#include "client/net/login_keys.h"
#include "wire/base/address.h"
#include "wire/base/alloc.h"

#include <unistd.h>

#define DEFAULT_ADDRESS "127.0.0.1:7400"
#define DEFAULT_DATA "raftq-data"

enum { HEARTBEATS_PER_ELECTION = 6, RANDOM_SECRET_BYTES = 32 };

static void default_to(char **text, const char *fallback)
{
    if (*text == NULL)
        *text = must_copy(fallback, strlen(fallback));
}

/* Whether the host stands for every address of a machine, which no peer can connect to. */
static bool is_wildcard(const char *text, struct address *address)
{
    return address_parse(slice_of(text), address, NULL) &&
           (strcmp(address->host, "0.0.0.0") == 0 || strcmp(address->host, "::") == 0);
}

static void make_single_node(struct config *config)
{
    struct replica_peer *self = &config->peers.items[config->peers.count++];
    struct address address;
    default_to(&config->listen, DEFAULT_ADDRESS);
    self->id = config->server.replica.id ? config->server.replica.id : 1;
    if (is_wildcard(config->listen, &address) &&
        gethostname(address.host, sizeof address.host) == 0)
        snprintf(self->address, sizeof self->address, "%s:%s", address.host, address.port);
    else
        snprintf(self->address, sizeof self->address, "%s", config->listen);
}

static bool place_in_cluster(struct config *config, struct problem *problem)
{
    struct replica_config *replica = &config->server.replica;
    if (config->peers.count == 0)
        make_single_node(config);
    replica->peers = config->peers.items;
    replica->peer_count = config->peers.count;
    if (replica->id == 0 && replica->peer_count > 1)
        return problem_set(problem, "--id is missing; say which of the --peers this node is");
    if (replica->id == 0)
        replica->id = replica->peers[0].id;
    const struct replica_peer *self = NULL;
    for (size_t i = 0; i < replica->peer_count; i++) {
        const struct replica_peer *peer = &replica->peers[i];
        if (replica->peer_count > 1 && is_wildcard(peer->address, &(struct address){0}))
            return problem_set(problem, "--peers: no node can connect to %s; give node %u's name",
                               peer->address, peer->id);
        if (peer->id == replica->id)
            self = peer;
    }
    if (self == NULL)
        return problem_set(problem, "--peers lacks this node; add %u=HOST:PORT, or correct --id",
                           replica->id);
    default_to(&config->listen, self->address);
    return true;
}

static void list_servers(struct config *config)
{
    config->servers = (struct embedded_servers){.addresses = config->addresses,
                                                .login_required = !config->server.anonymous,
                                                .gateway = true,
                                                .node = config->server.replica.id};
    struct login_keys keys;
    if (login_keys_derive(config->server.replica.secret, &keys))
        memcpy(config->servers.node_token, keys.node_token, LOGIN_KEY_SIZE);
    snprintf(config->addresses, sizeof config->addresses, "%s", config->listen);
    for (size_t i = 0; i < config->peers.count; i++) {
        const struct replica_peer *peer = &config->peers.items[i];
        size_t size = strlen(config->addresses);
        if (peer->id != config->server.replica.id)
            snprintf(config->addresses + size, sizeof config->addresses - size, ",%s",
                     peer->address);
    }
}

static bool is_loopback(struct config *config, const char *address, bool *loopback,
                        struct problem *problem)
{
    config->lookup_failed = !io_is_loopback(address, loopback, problem);
    return !config->lookup_failed;
}

/* A gateway's clients reach the node from within, and must not inherit the trust in loopback.
 */
static bool check_gateway_exposure(struct config *config, const char *address,
                                   struct problem *problem)
{
    bool loopback = true;
    if (address == NULL || config->anonymous != TOGGLE_UNSET || !config->server.anonymous)
        return true;
    return is_loopback(config, address, &loopback, problem) &&
           (loopback || problem_set(problem,
                                    "other machines can reach %s; give --anonymous to let anyone "
                                    "in, or --anonymous=false to demand a login",
                                    address));
}

static bool protect(struct config *config, struct problem *problem)
{
    struct secret *secret = &config->secret;
    bool loopback = false;
    if (!is_loopback(config, config->listen, &loopback, problem))
        return false;
    config->server.anonymous =
        config->anonymous == TOGGLE_UNSET ? loopback : config->anonymous == TOGGLE_ON;
    if (config->secret_file != NULL)
        return secret_read(config->secret_file, secret, problem);
    if (!loopback && (config->peers.count > 1 || !config->server.anonymous))
        return problem_set(problem,
                           "other machines can reach %s, so it needs protection; make a secret "
                           "(openssl rand -hex 32 >FILE) and give every node --secret-file FILE",
                           config->listen);
    if (!config->server.anonymous)
        return problem_set(problem, "nobody could log in; give --secret-file FILE, with which "
                                    "qctl makes the first user");
    if (loopback)
        return true;
    /* Alone on an open address: with a secret that nobody knows, nobody passes for a peer. */
    secret->size = RANDOM_SECRET_BYTES;
    return getentropy(secret->bytes, secret->size) == 0 ||
           problem_set(problem, "the kernel gives no random numbers; give --secret-file FILE");
}

static struct slice bytes_of(const struct secret *secret)
{
    return (struct slice){secret->bytes, secret->size};
}

static bool read_second_secret(struct config *config, struct problem *problem)
{
    if (config->second_secret_file == NULL)
        return true;
    if (config->secret_file == NULL)
        return problem_set(problem, "--second-secret-file needs a first; give --secret-file too");
    if (!secret_read(config->second_secret_file, &config->second_secret, problem))
        return false;
    config->server.replica.rollout.second_secret = true;
    return !slice_equal(bytes_of(&config->secret), bytes_of(&config->second_secret)) ||
           problem_set(problem, "--second-secret-file holds the same secret as --secret-file; give "
                                "the old secret in one and the new in the other");
}

static bool has_changed(const char *path, const struct secret *secret)
{
    struct secret now;
    bool changed = path != NULL && (!secret_read(path, &now, &(struct problem){0}) ||
                                    !slice_equal(bytes_of(&now), bytes_of(secret)));
    explicit_bzero(&now, sizeof now);
    return changed;
}

bool config_secrets_changed(const struct config *config)
{
    return has_changed(config->secret_file, &config->secret) ||
           has_changed(config->second_secret_file, &config->second_secret);
}

static bool check_tls(struct config *config, struct problem *problem)
{
    bool demands = config->tls_client_certs == TOGGLE_ON;
    if (config->tls_cert == NULL)
        return (!config->tls_key && !config->tls_ca && !demands && !config->tls_mode) ||
               problem_set(problem, "TLS is off without a certificate; give --tls-cert FILE too");
    default_to(&config->tls_key, config->tls_cert);
    if (!config->tls_mode)
        config->tls_mode = IO_TLS_REQUIRE;
    if (demands && config->tls_mode != IO_TLS_REQUIRE)
        return problem_set(problem, "a caller without TLS shows no certificate; add "
                                    "--tls-client-certs only with --tls-mode require");
    config->server.replica.rollout.accepts_plain = config->tls_mode != IO_TLS_REQUIRE;
    config->server.replica.rollout.dials_plain = config->tls_mode == IO_TLS_ACCEPT;
    return !demands || config->tls_ca != NULL ||
           problem_set(problem, "anyone can get a certificate that the system trusts; give "
                                "--tls-ca FILE with --tls-client-certs");
}

bool config_complete(struct config *config, struct problem *problem)
{
    struct replica_config *replica = &config->server.replica;
    default_to(&config->data, DEFAULT_DATA);
    if (config->salvage != NULL)
        return config->recover != TOGGLE_ON ||
               problem_set(problem, "--salvage and --recover exclude each other; give one");
    replica->tuning.heartbeat_ms = replica->tuning.election_ms / HEARTBEATS_PER_ELECTION;
    if (!place_in_cluster(config, problem) || !check_tls(config, problem))
        return false;
    if (config->recover != TOGGLE_ON &&
        (!protect(config, problem) || !read_second_secret(config, problem)))
        return false;
    replica->secret = bytes_of(&config->secret);
    replica->second_secret = bytes_of(&config->second_secret);
    list_servers(config);
    return check_gateway_exposure(config, config->stomp, problem) &&
           check_gateway_exposure(config, config->openwire, problem) &&
           check_gateway_exposure(config, config->http, problem);
}
