/* A client of the library whose ack is kept from the log for longer than its lease. */
#include "node/server/embedded_client.h"
#include "node/server/server.h"
#include "tests/sim/world/world.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

#define NODE_ADDRESS "node:1"

static struct {
    struct world *world;
    struct machine *node, *host;
    struct server *server;
    qc_client *client;
    qc_message *held;
    qc_status acked;
} site;

static void start_node(void *context, struct io *io)
{
    (void)context;
    struct replica_peer self = {1, NODE_ADDRESS};
    struct server_config config = {
        .replica = {.id = 1, .peers = &self, .peer_count = 1, .tuning = replica_default_tuning()},
        .anonymous = true};
    config.replica.tuning.segment_bytes = 256 << 10;
    config.replica.tuning.entry_bytes = 256;
    config.replica.tuning.backlog_bytes = 512;
    site.server = server_open(io, &config, NULL);
}

static void accept_stream(void *context, struct io_stream *stream)
{
    (void)context;
    server_accept(site.server, stream);
}

static void stop_node(void *context)
{
    (void)context;
    server_free(site.server);
}

static const char *keep(void *context, qc_message *message, qc_tx *tx)
{
    (void)context, (void)tx;
    if (!site.held)
        site.held = qc_message_keep(message);
    return NULL;
}

static void send_to(const char *queue)
{
    static const char body[300];
    qc_message *message = qc_message_new(body, sizeof body);
    assert_int_equal(qc_send_async(site.client, queue, message, NULL, NULL), QC_OK);
    qc_message_free(message);
}

static int set_up(void **state)
{
    static const struct machine_program program = {start_node, accept_stream, stop_node};
    (void)state;
    memset(&site, 0, sizeof site);
    site.world = world_new(1);
    site.node = machine_new(site.world, NODE_ADDRESS, &program, NULL);
    site.host = machine_new(site.world, "client:1", NULL, NULL);
    assert_true(machine_boot(site.node) && machine_boot(site.host));
    struct world_settings *network = world_settings(site.world);
    network->latency_min_us = network->latency_max_us = 10000;
    qc_options *options = qc_options_new();
    site.client = embedded_client_open(
        machine_io(site.host), (struct embedded_servers){.addresses = NODE_ADDRESS}, options);
    qc_options_free(options);
    qc_admin_step_async(site.client, "policy.set", QC_ARGS("pattern", "q", "lease", "2s"), NULL,
                        NULL, NULL);
    send_to("q");
    qc_listen(qc_consumer_new(site.client, "q", QC_MANUAL), keep, NULL, NULL);
    world_run_for(site.world, 500);
    return site.held == NULL;
}

static int tear_down(void **state)
{
    (void)state;
    qc_message_free(site.held);
    qc_free(site.client);
    world_free(site.world);
    return 0;
}

static void note_status(void *context, const qc_result *result)
{
    (void)context;
    site.acked = qc_result_status(result);
}

static void ack(void)
{
    site.acked = QC_UNKNOWN;
    qc_ack_async(site.client, site.held, note_status, NULL);
}

static void stall_log(uint64_t duration_ms)
{
    disk_settings(site.node)->lane_stalled[IO_LANE_LOG] = true;
    world_run_for(site.world, duration_ms);
    disk_settings(site.node)->lane_stalled[IO_LANE_LOG] = false;
}

static void a_lease_does_not_run_while_the_attach_is_being_stored(void **state)
{
    (void)state;
    machine_stop(site.node, STOP_KILL);
    assert_true(machine_boot(site.node));
    ack();
    world_run_for(site.world, 10);
    stall_log(3000);
    assert_int_equal(site.acked, QC_UNKNOWN);
    world_run_for(site.world, 500);
    assert_int_equal(site.acked, QC_OK);
}

static void a_lease_does_not_run_while_a_client_catches_up_after_a_stall(void **state)
{
    (void)state;
    disk_settings(site.node)->job_min_us = disk_settings(site.node)->job_max_us = 10000;
    for (int i = 0; i < 600; i++)
        send_to("other");
    ack();
    stall_log(200);
    world_run_for(site.world, 2500);
    assert_int_equal(site.acked, QC_UNKNOWN);
    world_run_for(site.world, 7000);
    assert_int_equal(site.acked, QC_OK);
}

static void a_lease_does_not_run_for_a_client_that_reconnects_during_a_stall(void **state)
{
    (void)state;
    for (int i = 0; i < 20; i++)
        send_to("other");
    ack();
    stall_log(500);
    net_cut(site.node, site.host);
    stall_log(3000);
    assert_int_equal(site.acked, QC_UNKNOWN);
    world_run_for(site.world, 1000);
    assert_int_equal(site.acked, QC_OK);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(a_lease_does_not_run_while_the_attach_is_being_stored),
        TEST(a_lease_does_not_run_while_a_client_catches_up_after_a_stall),
        TEST(a_lease_does_not_run_for_a_client_that_reconnects_during_a_stall),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
