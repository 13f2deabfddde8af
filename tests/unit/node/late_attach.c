/* A client of the library that returns to a node whose disk is slow. */
#include "node/server/embedded_client.h"
#include "node/server/server.h"
#include "tests/sim/world/world.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

#define NODE_ADDRESS "node:1"

static void start_node(void *context, struct io *io)
{
    struct replica_peer self = {1, NODE_ADDRESS};
    struct server_config config = {
        .replica = {.id = 1, .peers = &self, .peer_count = 1, .tuning = replica_default_tuning()},
        .anonymous = true};
    config.replica.tuning.segment_bytes = 256 << 10;
    *(struct server **)context = server_open(io, &config, NULL);
}

static void accept_stream(void *context, struct io_stream *stream)
{
    server_accept(*(struct server **)context, stream);
}

static void stop_node(void *context)
{
    server_free(*(struct server **)context);
}

static const char *keep(void *context, qc_message *message, qc_tx *tx)
{
    (void)tx;
    assert_null(*(qc_message **)context);
    *(qc_message **)context = qc_message_keep(message);
    return NULL;
}

static void note_status(void *context, const qc_result *result)
{
    *(qc_status *)context = qc_result_status(result);
}

static void a_lease_does_not_run_while_the_attach_is_being_stored(void **state)
{
    static const struct machine_program program = {start_node, accept_stream, stop_node};
    (void)state;
    struct server *server = NULL;
    struct world *world = world_new(1);
    struct machine *node = machine_new(world, NODE_ADDRESS, &program, &server);
    struct machine *host = machine_new(world, "client:1", NULL, NULL);
    assert_true(machine_boot(node) && machine_boot(host));
    world_settings(world)->latency_min_us = world_settings(world)->latency_max_us = 10000;
    qc_options *options = qc_options_new();
    qc_client *client = embedded_client_open(
        machine_io(host), (struct embedded_servers){.addresses = NODE_ADDRESS}, options);
    qc_message *sent = qc_message_new("x", 1), *held = NULL;
    qc_admin_step_async(client, "policy.set", QC_ARGS("pattern", "q", "lease", "2s"), NULL, NULL,
                        NULL);
    qc_send_async(client, "q", sent, NULL, NULL);
    qc_listen(qc_consumer_new(client, "q", QC_MANUAL), keep, NULL, &held);
    world_run_for(world, 500);
    assert_non_null(held);

    machine_stop(node, STOP_KILL);
    assert_true(machine_boot(node));
    qc_status acked = QC_UNKNOWN;
    qc_ack_async(client, held, note_status, &acked);
    world_run_for(world, 10);
    disk_settings(node)->lane_stalled[IO_LANE_LOG] = true;
    world_run_for(world, 3000);
    assert_int_equal(acked, QC_UNKNOWN);
    disk_settings(node)->lane_stalled[IO_LANE_LOG] = false;
    world_run_for(world, 500);
    assert_int_equal(acked, QC_OK);

    qc_message_free(sent);
    qc_message_free(held);
    qc_free(client);
    qc_options_free(options);
    world_free(world);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_lease_does_not_run_while_the_attach_is_being_stored),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
