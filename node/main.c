/* qnode: puts a server on the real loop, and runs it until a signal or a failure. */
#include "client/qclient.h"
#include "node/gateway/http/http.h"
#include "node/gateway/openwire/openwire.h"
#include "node/gateway/stomp/stomp.h"
#include "node/listener.h"
#include "node/options.h"
#include "node/salvage.h"
#include "node/uv/loop.h"
#include "wire/base/alloc.h"

#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

enum { EXIT_USAGE = 2 };

static const int stop_signals[] = {SIGTERM, SIGINT};

struct node {
    const struct config *config;
    struct io *io;
    struct server *server;
    struct node_listener listener;
    struct gateway_core *gateways;
    struct http *http;
    uv_signal_t signals[COUNT_OF(stop_signals)];
    uv_signal_t hang_up;
    bool stopping;
    unsigned stopping_gateways; /* The server stops after them, since they are its clients. */
};

static int complain(const struct problem *problem, int status)
{
    fprintf(stderr, "qnode: %s\n", problem->text);
    return status;
}

static void stop_loop(void *context)
{
    io_stop(((struct node *)context)->io);
}

static void stop_server(void *context)
{
    struct node *node = context;
    if (--node->stopping_gateways == 0)
        server_stop(node->server, stop_loop, node);
}

static void begin_to_stop(uv_signal_t *handle, int number)
{
    struct node *node = handle->data;
    if (node->stopping || io_stopped(node->io))
        return;
    node->stopping = true;
    io_log(node->io, IO_INFO, "stopping on %s", number == SIGINT ? "SIGINT" : "SIGTERM");
    node->stopping_gateways = 2;
    http_stop(node->http, stop_server, node);
    gateway_stop(node->gateways, stop_server, node);
}

static bool load_tls(struct node *node, struct problem *problem)
{
    const struct config *config = node->config;
    struct io_tls tls = {config->tls_cert, config->tls_key, config->tls_ca,
                         config->tls_client_certs == TOGGLE_ON, config->tls_mode};
    return config->tls_cert == NULL || io_secure(node->io, &tls, problem);
}

static void reload(uv_signal_t *handle, int number)
{
    (void)number;
    struct node *node = handle->data;
    struct problem problem;
    if (config_secrets_changed(node->config))
        io_log(node->io, IO_WARNING,
               "a secret's file has changed, which takes effect only at a start; see "
               "docs/security.md");
    if (!io_is_secure(node->io))
        io_log(node->io, IO_INFO, "SIGHUP reloads the TLS files, and TLS is off");
    else if (load_tls(node, &problem))
        io_log(node->io, IO_INFO, "reloaded the TLS files");
    else
        io_log(node->io, IO_ERROR, "kept the old TLS files: %s", problem.text);
}

static void watch_signals(struct node *node)
{
    uv_signal_init(io_uv_loop(node->io), &node->hang_up);
    node->hang_up.data = node;
    uv_signal_start(&node->hang_up, reload, SIGHUP);
    for (size_t i = 0; i < COUNT_OF(stop_signals); i++) {
        uv_signal_init(io_uv_loop(node->io), &node->signals[i]);
        node->signals[i].data = node;
        uv_signal_start(&node->signals[i], begin_to_stop, stop_signals[i]);
    }
}

static void admit_stomp(void *context, struct io_stream *stream, bool crowded)
{
    if (crowded)
        stomp_turn_away(stream);
    else
        stomp_accept(((struct node *)context)->gateways, stream);
}

static void admit_openwire(void *context, struct io_stream *stream, bool crowded)
{
    if (crowded)
        openwire_turn_away(stream);
    else
        openwire_accept(((struct node *)context)->gateways, stream);
}

static bool start_gateway(struct node *node, const char *name, const char *address,
                          void (*admit)(void *context, struct io_stream *stream, bool crowded),
                          struct problem *problem)
{
    if (address == NULL)
        return true;
    if (!io_listen(node->io, address, admit, node, problem))
        return false;
    io_log(node->io, IO_INFO, "%s listens on %s", name, address);
    return true;
}

static bool start_http(struct node *node, struct problem *problem)
{
    const struct config *config = node->config;
    struct http_config http = {config->http, config->servers, config->listen, config->http_hosts,
                               server_memory(node->server)};
    if (config->http == NULL)
        return true;
    node->http = http_open(node->io, &http, server_replica(node->server), problem);
    return node->http != NULL;
}

static void warn_of_rollout(const struct node *node)
{
    struct replica_rollout rollout = node->config->server.replica.rollout;
    if (rollout.second_secret)
        io_log(node->io, IO_WARNING,
               "a second secret also admits peers and the administrator; drop --second-secret-file "
               "once all use the new one");
    if (rollout.accepts_plain)
        io_log(node->io, IO_WARNING,
               "callers without TLS are admitted; go on to --tls-mode %s once every node has this "
               "mode",
               rollout.dials_plain ? "dial" : "require");
}

static bool start(struct node *node, struct problem *problem)
{
    const struct config *config = node->config;
    watch_signals(node);
    if (!listener_open(&node->listener, node->io, config->listen, problem) ||
        !load_tls(node, problem) ||
        !start_gateway(node, "STOMP", config->stomp, admit_stomp, problem) ||
        !start_gateway(node, "OpenWire", config->openwire, admit_openwire, problem))
        return false;
    node->listener.server = node->server = server_open(node->io, &config->server, problem);
    if (node->server == NULL)
        return false;
    node->gateways = gateway_open(node->io, node->server, config->servers);
    if (!start_http(node, problem))
        return false;
    io_log(node->io, IO_INFO, "qnode %s, node %u, listens on %s with its data in %s; clients %s",
           QC_VERSION, config->server.replica.id, config->listen, config->data,
           config->server.anonymous ? "need no login" : "must log in");
    warn_of_rollout(node);
    return true;
}

/* Undoes `start`, however far that came. */
static void finish(struct node *node)
{
    for (size_t i = 0; i < COUNT_OF(stop_signals); i++) {
        uv_close((uv_handle_t *)&node->signals[i], NULL);
        signal(stop_signals[i], SIG_IGN);
    }
    uv_close((uv_handle_t *)&node->hang_up, NULL);
    signal(SIGHUP, SIG_IGN);
    listener_close(&node->listener);
    gateway_free(node->gateways);
    http_free(node->http);
    if (node->server != NULL)
        server_free(node->server);
}

static int serve(const struct config *config)
{
    struct problem problem;
    struct node node = {.config = config, .io = io_new(config->data, config->log_level, &problem)};
    if (node.io == NULL)
        return complain(&problem, EXIT_FAILURE);
    bool started = start(&node, &problem);
    if (!started)
        io_stop(node.io);
    bool sound = io_serve(node.io);
    finish(&node);
    io_free(node.io);
    if (!started)
        return complain(&problem, EXIT_FAILURE);
    return sound ? EXIT_SUCCESS : EXIT_FAILURE;
}

/* --recover and --salvage exit when done, since --recover left in a unit file would split the
 * cluster at each start. */
static int run_offline(const struct config *config)
{
    struct problem summary;
    if (access(config->data, F_OK) != 0) {
        problem_set(&summary, "there is no data directory %s; check --data", config->data);
        return complain(&summary, EXIT_FAILURE);
    }
    struct io *io = io_new(config->data, config->log_level, &summary);
    bool done =
        io != NULL && (config->salvage != NULL ? salvage_directory(io, config->salvage, &summary)
                                               : server_recover(io, &config->server, &summary));
    io_free(io);
    if (!done)
        return complain(&summary, EXIT_FAILURE);
    if (config->salvage == NULL)
        printf("Recovered: %s.\nNow start this node without --recover.\n", summary.text);
    return EXIT_SUCCESS;
}

static int run(struct config *config, int argc, char **argv)
{
    struct problem problem;
    if (!config_read(config, argc, argv, &problem))
        return complain(&problem, EXIT_USAGE);
    if (config->help == TOGGLE_ON) {
        options_print_help();
        return EXIT_SUCCESS;
    }
    if (config->version == TOGGLE_ON) {
        puts("qnode " QC_VERSION);
        return EXIT_SUCCESS;
    }
    if (!config_complete(config, &problem))
        return complain(&problem, config->lookup_failed ? EXIT_FAILURE : EXIT_USAGE);
    return config->recover == TOGGLE_ON || config->salvage != NULL ? run_offline(config)
                                                                   : serve(config);
}

/* A file or socket would take the number of a closed one, and log lines would be written into it.
 */
static bool open_standard_descriptors(void)
{
    for (int descriptor = STDIN_FILENO; descriptor <= STDERR_FILENO; descriptor++)
        if (fcntl(descriptor, F_GETFD) < 0 && open("/dev/null", O_RDWR) != descriptor)
            return false;
    return true;
}

int main(int argc, char **argv)
{
    if (!open_standard_descriptors())
        return EXIT_FAILURE;
    struct config config;
    int status = run(&config, argc, argv);
    config_release(&config);
    return status;
}
