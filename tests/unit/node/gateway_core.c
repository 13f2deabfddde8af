/* The gateway core on a simulated node, driven by a protocol that only records what it is told:
 * what STOMP never asks of it, such as several sessions, credit, and going on after an error. */
#include "node/gateway/gateway.h"
#include "tests/sim/world/world.h"
#include "wire/base/alloc.h"
#include "wire/frame.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include <cmocka.h>

enum { WITHIN_MS = 5000, QUIET_MS = 500, TAGS_KEPT = 16 };

#define NODE_ADDRESS "node:1"
#define NO_TOKEN ((struct slice){0})

static struct {
    struct world *world;
    struct machine *node, *client;
    struct server *server;
    struct gateway_core *core;
    struct gateway_connection *connection;
    struct gateway_session *session;
    struct buffer output;
    char completions[128]; /* The tokens in order, with a '!' after each failure. */
    uint64_t tags[TAGS_KEPT];
    size_t deliveries, consumers_ended;
    bool last_redelivered;
    char last_text[128], client_id[32];
} site;

static size_t ignore_bytes(void *self, struct slice bytes)
{
    (void)self;
    return bytes.size;
}

static void ignore(void *self)
{
    (void)self;
}

static void ignore_fatal(void *self, enum gateway_fault fault, const char *text)
{
    (void)self, (void)fault, (void)text;
}

static void completed(void *self, struct slice token, const struct gateway_result *result)
{
    (void)self;
    size_t size = strlen(site.completions);
    snprintf(site.completions + size, sizeof site.completions - size, "%.*s%s", SLICE_ARGS(token),
             result->status == QC_OK ? "" : "!");
    if (token.size > 0)
        snprintf(site.last_text, sizeof site.last_text, "%s", result->text ? result->text : "");
}

static void take_row(void *self, struct slice token, const qc_row *row)
{
    (void)self, (void)token;
    snprintf(site.client_id, sizeof site.client_id, "%s", qc_row_string(row, "client"));
}

static void write_delivery(void *self, void *owner, const struct gateway_delivery *delivery,
                           const qc_message *message)
{
    (void)self, (void)owner;
    site.last_redelivered = qc_message_redelivered(message);
    if (delivery && site.deliveries < TAGS_KEPT)
        site.tags[site.deliveries] = gateway_delivery_name(delivery).tag;
    site.deliveries++;
    put_u8(&site.output, 'm');
}

static void consumer_ended(void *self, void *owner, const struct gateway_result *result)
{
    (void)self, (void)owner, (void)result;
    site.consumers_ended++;
}

static void start_node(void *context, struct io *io)
{
    (void)context;
    struct replica_peer self = {1, NODE_ADDRESS};
    struct server_config config = {
        .replica = {.id = 1, .peers = &self, .peer_count = 1, .tuning = replica_default_tuning()},
        .anonymous = true};
    config.replica.tuning.segment_bytes = 256 << 10;
    site.server = server_open(io, &config, NULL);
    site.core = gateway_open(io, site.server, (struct embedded_servers){.addresses = NODE_ADDRESS});
}

/* The first connection is the test's client, and the others are the gateway's own. */
static void accept_stream(void *context, struct io_stream *stream)
{
    static const struct gateway_protocol protocol = {.name = "test",
                                                     .short_name = "test",
                                                     .received = ignore_bytes,
                                                     .completed = completed,
                                                     .row = take_row,
                                                     .write_fatal = ignore_fatal,
                                                     .write_delivery = write_delivery,
                                                     .consumer_ended = consumer_ended,
                                                     .release = ignore};
    if (site.connection) {
        server_accept(site.server, stream);
        return;
    }
    site.connection = gateway_accept(site.core, stream, &protocol, context, &site.output);
    site.session = gateway_session_new(site.connection);
    gateway_login(site.session, slice_of("login"), &(struct gateway_login){0});
}

static void stop_node(void *context)
{
    (void)context;
    gateway_free(site.core);
    assert_int_equal(server_memory(site.server)->used[MEMORY_GATEWAY_REQUESTS], 0);
    server_free(site.server);
}

static bool has_completed(void *expected)
{
    return strlen(site.completions) >= strlen(expected);
}

static void await(const char *completions)
{
    world_run_until(site.world, has_completed, (void *)completions, WITHIN_MS);
    assert_string_equal(site.completions, completions);
    site.completions[0] = '\0';
}

static void expect_deliveries(size_t count)
{
    world_run_for(site.world, QUIET_MS);
    assert_int_equal(site.deliveries, count);
}

static int set_up(void **state)
{
    static const struct machine_program node = {start_node, accept_stream, stop_node};
    static const struct io_handler client = {.received = ignore_bytes, .closed = ignore};
    (void)state;
    memset(&site, 0, sizeof site);
    site.world = world_new(1);
    site.node = machine_new(site.world, NODE_ADDRESS, &node, NULL);
    site.client = machine_new(site.world, "client:1", NULL, NULL);
    assert_true(machine_boot(site.node) && machine_boot(site.client));
    io_connect(machine_io(site.client), NODE_ADDRESS, &client, NULL);
    await("login");
    return 0;
}

static int tear_down(void **state)
{
    (void)state;
    world_free(site.world);
    return 0;
}

static void send_to(struct gateway_session *session, const char *queue, const char *token,
                    struct gateway_transaction *transaction)
{
    struct gateway_destination destination = {0};
    snprintf(destination.name, sizeof destination.name, "%s", queue);
    struct gateway_send send = {&destination, qc_message_new("x", 1), .transaction = transaction};
    gateway_send(session, slice_of(token), &send);
}

static struct gateway_consumer *consume(const char *queue, uint64_t credit, bool auto_ack)
{
    struct gateway_consume consume = {.prefetch = 100, .credit = credit, .auto_ack = auto_ack};
    snprintf(consume.source.name, sizeof consume.source.name, "%s", queue);
    return gateway_consume(site.session, NO_TOKEN, &consume);
}

static struct gateway_delivery *delivery_number(size_t number)
{
    return gateway_find_delivery(site.connection, site.tags[number]);
}

static void operations_complete_in_order_and_go_on_after_a_failure(void **state)
{
    (void)state;
    consume("q", GATEWAY_UNLIMITED_CREDIT, false);
    send_to(site.session, "q", "a", NULL);
    send_to(site.session, "bad..name", "b", NULL);
    gateway_sync(site.session, slice_of("c"));
    gateway_refuse(site.session, slice_of("d"), QC_REFUSAL_INVALID, "no");
    gateway_delete_queue(site.session, slice_of("e"), "missing");
    send_to(site.session, "q", "f", NULL);
    await("ab!cd!e!f");
    expect_deliveries(2);
}

static void a_failed_operation_fails_the_commit_of_its_transaction(void **state)
{
    (void)state;
    consume("q", GATEWAY_UNLIMITED_CREDIT, false);
    struct gateway_transaction *transaction = gateway_begin(site.session);
    send_to(site.session, "q", "a", transaction);
    send_to(site.session, "bad..name", "b", transaction);
    gateway_end(transaction, slice_of("c"), GATEWAY_COMMIT, NULL);
    await("ab!c!");
    expect_deliveries(0);
}

static void a_session_that_waits_holds_up_no_other(void **state)
{
    (void)state;
    struct gateway_consumer *consumer = consume("q", GATEWAY_UNLIMITED_CREDIT, true);
    net_block(site.node, site.client, true);
    send_to(site.session, "q", "a", NULL);
    await("a");
    expect_deliveries(1);
    /* This waits until the client's host has the delivery, and then acks it. */
    gateway_cancel(consumer, slice_of("b"));
    gateway_sync(site.session, slice_of("c"));
    struct gateway_session *other = gateway_session_new(site.connection);
    send_to(other, "other", "d", NULL);
    gateway_session_free(other);
    await("d");
    net_block(site.node, site.client, false);
    await("bc");
    consume("q", GATEWAY_UNLIMITED_CREDIT, false);
    expect_deliveries(1);
}

static void an_operation_that_a_kick_cuts_off_names_the_kick(void **state)
{
    (void)state;
    struct gateway_consumer *consumer = consume("q", GATEWAY_UNLIMITED_CREDIT, true);
    net_block(site.node, site.client, true);
    send_to(site.session, "q", "a", NULL);
    gateway_call(site.session, slice_of("b"), "consumers", NULL, NULL);
    await("ab");
    expect_deliveries(1);
    gateway_cancel(consumer, slice_of("c"));
    qc_options *options = qc_options_new();
    qc_client *admin = embedded_client_open(
        machine_io(site.node), (struct embedded_servers){.addresses = NODE_ADDRESS}, options);
    qc_admin_step_async(admin, "kick", QC_ARGS("client", site.client_id), NULL, NULL, NULL);
    await("c!");
    assert_string_equal(site.last_text, KICKED_TEXT);
    qc_free(admin);
    qc_options_free(options);
}

static void hold_two_messages(void)
{
    gateway_call(site.session, NO_TOKEN, "policy.set", QC_ARGS("pattern", "q", "max-hold", "1s"),
                 NULL);
    consume("q", GATEWAY_UNLIMITED_CREDIT, false);
    send_to(site.session, "q", "", NULL);
    send_to(site.session, "q", "", NULL);
    expect_deliveries(2);
}

static void ack_the_first(void)
{
    gateway_settle(slice_of("a"), &(struct gateway_settle){delivery_number(0), site.tags[0], QC_ACK,
                                                           .transaction = NULL});
}

static void an_ack_that_waits_behind_a_slow_commit_does_not_pass_max_hold(void **state)
{
    (void)state;
    hold_two_messages();
    bool *is_stalled = &disk_settings(site.node)->lane_stalled[IO_LANE_LOG];
    *is_stalled = true;
    send_to(site.session, "unread", "", NULL);
    world_run_for(site.world, 10);
    consume("other", GATEWAY_UNLIMITED_CREDIT, false);
    ack_the_first();
    world_run_for(site.world, 800);
    *is_stalled = false;
    await("a");

    /* Answers that come in time excuse nothing. */
    for (int i = 0; i < 3; i++) {
        assert_int_equal(site.consumers_ended, i == 2);
        send_to(site.session, "unread", "", NULL);
        world_run_for(site.world, 600);
    }
}

static void an_ack_that_waits_behind_many_quick_commits_does_not_pass_max_hold(void **state)
{
    (void)state;
    hold_two_messages();
    disk_settings(site.node)->job_min_us = disk_settings(site.node)->job_max_us = 10000;
    for (int i = 0; i < 100; i++)
        consume("other", GATEWAY_UNLIMITED_CREDIT, false);
    ack_the_first();
    await("a");
}

static void credit_paces_deliveries_and_a_discard_leaves_them_held(void **state)
{
    (void)state;
    struct gateway_consumer *consumer = consume("q", 2, false);
    for (int i = 0; i < 5; i++)
        send_to(site.session, "q", "", NULL);
    expect_deliveries(2);
    gateway_add_credit(consumer, 2);
    expect_deliveries(4);

    struct gateway_transaction *transaction = gateway_begin(site.session);
    gateway_settle(slice_of("a"), &(struct gateway_settle){delivery_number(2), site.tags[1], QC_ACK,
                                                           .transaction = transaction});
    assert_true(delivery_number(0) && !delivery_number(1) && !delivery_number(2));
    gateway_end(transaction, slice_of("b"), GATEWAY_DISCARD, NULL);
    await("ab");
    gateway_settle(slice_of("c"),
                   &(struct gateway_settle){.last = delivery_number(1), .how = QC_ACK});
    await("c");
    assert_true(!delivery_number(0) && delivery_number(2) && delivery_number(3));

    gateway_cancel(consumer, NO_TOKEN);
    consume("q", GATEWAY_UNLIMITED_CREDIT, false);
    expect_deliveries(4 + 3);
}

static void a_delivery_of_a_discarded_transaction_comes_again_marked(void **state)
{
    (void)state;
    struct gateway_consumer *consumer = gateway_consume(
        site.session, NO_TOKEN,
        &(struct gateway_consume){
            .source.name = "q", .prefetch = 1, .credit = 1, .retries_itself = true});
    send_to(site.session, "q", "a", NULL);
    expect_deliveries(1);
    struct gateway_transaction *transaction = gateway_begin(site.session);
    gateway_settle(NO_TOKEN, &(struct gateway_settle){.last = delivery_number(0),
                                                      .first_tag = site.tags[0],
                                                      .how = QC_ACK,
                                                      .transaction = transaction});
    gateway_end(transaction, slice_of("b"), GATEWAY_DISCARD, NULL);
    await("ab");
    gateway_cancel(consumer, NO_TOKEN);
    consume("q", GATEWAY_UNLIMITED_CREDIT, false);
    expect_deliveries(2);
    assert_true(site.last_redelivered);
}

static void a_connection_carries_thousands_of_consumers(void **state)
{
    enum { CONSUMERS = 2000 };
    (void)state;
    for (int i = 0; i < CONSUMERS; i++) {
        site.session = i % 10 == 0 ? gateway_session_new(site.connection) : site.session;
        consume("q", 1, false);
    }
    world_run_for(site.world, WITHIN_MS);
    for (int i = 0; i < CONSUMERS; i++)
        send_to(site.session, "q", "", NULL);
    world_run_for(site.world, WITHIN_MS);
    expect_deliveries(CONSUMERS);
    gateway_logout(site.connection, slice_of("bye"));
    await("bye");
}

static void every_use_of_memory_gives_way_when_the_node_is_short(void **state)
{
    (void)state;
    struct memory_budget budget = {0};
    size_t http = 0, held = 0;
    memory_budget_charge(&budget, MEMORY_HTTP_BODIES, &http, 90 << 20);
    assert_true(memory_budget_allows(&budget, MEMORY_HTTP_BODIES));
    memory_budget_charge(&budget, MEMORY_GATEWAY_HELD, &held, 300 << 20);
    assert_false(memory_budget_allows(&budget, MEMORY_HTTP_BODIES));
    assert_false(memory_budget_allows(&budget, MEMORY_GATEWAY_HELD));
    assert_true(memory_budget_allows(&budget, MEMORY_SERVER_INPUT));
    memory_budget_charge(&budget, MEMORY_HTTP_BODIES, &http, 0);
    assert_true(memory_budget_allows(&budget, MEMORY_GATEWAY_HELD));
}

#define CORE_TEST(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        CORE_TEST(operations_complete_in_order_and_go_on_after_a_failure),
        CORE_TEST(a_failed_operation_fails_the_commit_of_its_transaction),
        CORE_TEST(a_session_that_waits_holds_up_no_other),
        CORE_TEST(a_delivery_of_a_discarded_transaction_comes_again_marked),
        CORE_TEST(an_operation_that_a_kick_cuts_off_names_the_kick),
        CORE_TEST(an_ack_that_waits_behind_a_slow_commit_does_not_pass_max_hold),
        CORE_TEST(an_ack_that_waits_behind_many_quick_commits_does_not_pass_max_hold),
        CORE_TEST(credit_paces_deliveries_and_a_discard_leaves_them_held),
        CORE_TEST(a_connection_carries_thousands_of_consumers),
        cmocka_unit_test(every_use_of_memory_gives_way_when_the_node_is_short),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
