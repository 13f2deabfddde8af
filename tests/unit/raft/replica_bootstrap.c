/* How nodes find one another, found a cluster and keep strangers out. */
#include "tests/unit/support/toy_cluster.h"

enum { A_WHILE_MS = 5000 };

static void boot_three(struct toy_cluster *cluster)
{
    for (uint32_t id = 1; id <= 3; id++)
        toy_boot(&cluster->nodes[id]);
}

static void stop_three(struct toy_cluster *cluster)
{
    for (uint32_t id = 1; id <= 3; id++)
        machine_stop(cluster->nodes[id].machine, STOP_KILL);
}

static void one_node_leads_alone_and_keeps_its_log(void **state)
{
    (void)state;
    struct toy_cluster *cluster = toy_cluster_found(1, 1);
    toy_write(cluster, 50);
    machine_stop(cluster->nodes[1].machine, STOP_POWER_CUT);
    toy_boot(&cluster->nodes[1]);
    toy_settle(cluster, 1);
    assert_int_equal(cluster->nodes[1].host.count, 50);
    toy_cluster_free(cluster);
}

static void founding_waits_for_every_listed_peer(void **state)
{
    (void)state;
    struct toy_cluster *cluster = toy_cluster_new(1, 3);
    toy_boot(&cluster->nodes[1]);
    toy_boot(&cluster->nodes[2]);
    world_run_for(cluster->world, A_WHILE_MS);
    struct replica_status status = toy_status(&cluster->nodes[1]);
    assert_string_equal(status.role, "founding");
    assert_true(status.members[1].reachable && !status.members[2].reachable);
    assert_non_null(strstr(status.waiting.text, "waiting for node 3"));

    toy_boot(&cluster->nodes[3]);
    toy_settle(cluster, 3);
    assert_int_not_equal(toy_status(&cluster->nodes[1]).cluster_id, 0);
    assert_int_equal(toy_status(&cluster->nodes[1]).cluster_id,
                     toy_status(&cluster->nodes[3]).cluster_id);
    assert_string_equal(toy_status(&cluster->nodes[1]).waiting.text, "");
    assert_false(toy_warned(cluster, "\n"));
    toy_cluster_free(cluster);
}

static void founding_survives_a_power_cut_at_any_write(void **state)
{
    (void)state;
    for (unsigned writes = 1; writes <= 12; writes++) {
        struct toy_cluster *cluster = toy_cluster_new(writes, 3);
        struct toy_node *victim = &cluster->nodes[writes % 3 ? 1 : 2];
        boot_three(cluster);
        machine_stop_after(victim->machine, writes, STOP_POWER_CUT);
        cluster->load_every_ms = 10;
        TOY_AWAIT(cluster, !machine_running(victim->machine));
        toy_boot(victim);
        toy_write(cluster, 5);
        toy_settle(cluster, 3);
        toy_cluster_free(cluster);
    }
}

static void different_peer_lists_found_nothing(void **state)
{
    (void)state;
    struct toy_cluster *cluster = toy_cluster_new(1, 3);
    cluster->nodes[2].config.peer_count = 2;
    boot_three(cluster);
    world_run_for(cluster->world, A_WHILE_MS);
    assert_null(toy_serving(cluster));
    assert_true(toy_warned(cluster, "node 2 lists other ids in --peers"));
    assert_non_null(strstr(toy_status(&cluster->nodes[1]).waiting.text, "node 2 lists other ids"));
    toy_cluster_free(cluster);
}

static void assert_refuses_to_start(struct toy_node *node, const char *words)
{
    assert_false(machine_boot(node->machine));
    assert_non_null(strstr(machine_failure(node->machine), words));
}

static void unsound_peer_list_stops_the_node(void **state)
{
    (void)state;
    struct toy_cluster *cluster = toy_cluster_new(1, 3);
    cluster->nodes[3].config.peer_count = 2;
    assert_refuses_to_start(&cluster->nodes[3], "does not name this node");
    cluster->nodes[1].peers[2].id = 2;
    assert_refuses_to_start(&cluster->nodes[1], "names node 2 twice");
    cluster->nodes[2].peers[0].address[0] = '\0';
    assert_refuses_to_start(&cluster->nodes[2], "node 1 needs an address");
    toy_cluster_free(cluster);
}

static void node_with_another_secret_gets_nothing(void **state)
{
    (void)state;
    struct toy_cluster *cluster = toy_cluster_found(1, 3);
    struct toy_node *node = &cluster->nodes[3];
    struct slice secret = node->config.secret;
    machine_stop(node->machine, STOP_KILL);
    node->config.secret = slice_of("another secret");
    toy_boot(node);
    toy_write(cluster, 10);
    world_run_for(cluster->world, A_WHILE_MS);
    assert_int_equal(node->host.count, 0);
    assert_null(replica_leader(node->host.replica));
    assert_true(toy_warned(cluster, "different secrets"));

    machine_stop(node->machine, STOP_KILL);
    node->config.secret = secret;
    toy_boot(node);
    toy_settle(cluster, 3);
    toy_cluster_free(cluster);
}

static void another_clusters_directory_stops_the_node(void **state)
{
    (void)state;
    struct toy_cluster *cluster = toy_cluster_found(1, 3);
    struct toy_node *stranger = &cluster->nodes[4];
    stranger->config.id = stranger->peers[0].id = 3;
    stranger->config.peer_count = 1;
    toy_boot(stranger);
    TOY_AWAIT(cluster, toy_has_role(stranger, "leader"));
    machine_stop(stranger->machine, STOP_KILL);

    machine_stop(cluster->nodes[3].machine, STOP_KILL);
    machine_set_address(stranger->machine, machine_address(cluster->nodes[3].machine));
    machine_set_address(cluster->nodes[3].machine, "gone:1");
    stranger->config = cluster->nodes[3].config;
    toy_boot(stranger);
    TOY_AWAIT(cluster, !machine_running(stranger->machine));
    assert_non_null(strstr(machine_failure(stranger->machine), "another cluster"));
    toy_write(cluster, 10);
    toy_cluster_free(cluster);
}

static void names_that_lead_to_the_wrong_nodes_are_tried_again(void **state)
{
    (void)state;
    struct toy_cluster *cluster = toy_cluster_found(1, 3);
    toy_write(cluster, 10);
    stop_three(cluster);
    for (uint32_t id = 1; id <= 3; id++)
        machine_set_address(cluster->nodes[id].machine, cluster->nodes[id].peers[id % 3].address);
    boot_three(cluster);
    TOY_AWAIT(cluster, toy_warned(cluster, "looked for node 2 and found node 1"));

    for (uint32_t id = 1; id <= 3; id++)
        machine_set_address(cluster->nodes[id].machine, cluster->nodes[id].peers[id - 1].address);
    toy_write(cluster, 10);
    toy_settle(cluster, 3);
    toy_cluster_free(cluster);
}

static void peer_whose_name_does_not_resolve_delays_nothing(void **state)
{
    (void)state;
    struct toy_cluster *cluster = toy_cluster_found(1, 3);
    struct toy_node *third = &cluster->nodes[3];
    stop_three(cluster);
    machine_set_address(third->machine, "gone:1");
    uint64_t start_us = world_now_us(cluster->world);
    toy_boot(&cluster->nodes[1]);
    toy_boot(&cluster->nodes[2]);
    toy_write(cluster, 10);
    assert_in_range(world_now_us(cluster->world) - start_us, 0, 300000);

    machine_set_address(third->machine, third->peers[2].address);
    toy_boot(third);
    toy_settle(cluster, 3);
    toy_cluster_free(cluster);
}

static size_t swallow(void *context, struct slice bytes)
{
    (void)context;
    return bytes.size;
}

static void note_close(void *context)
{
    *(bool *)context = true;
}

static void malformed_greeting_ends_only_that_connection(void **state)
{
    (void)state;
    static const struct io_handler handler = {swallow, NULL, note_close};
    static const char greetings[][13] = {REPLICA_MAGIC "\x09\0\0\0\0\0\0\0",
                                         REPLICA_MAGIC "\x01\0\0\0\xff\xff\xff\x7f",
                                         REPLICA_MAGIC "\x01\0\0\0\0\0\0\0"};
    static const char *const reasons[] = {"upgrade the older", "too long", "malformed"};
    struct toy_cluster *cluster = toy_cluster_found(1, 3);
    struct machine *caller = machine_new(cluster->world, "caller:1", NULL, NULL);
    uint64_t term = toy_status(&cluster->nodes[1]).term;
    assert_true(machine_boot(caller));
    for (size_t i = 0; i < 3; i++) {
        bool closed = false;
        struct io_stream *stream = io_connect(machine_io(caller), "node1:7400", &handler, &closed);
        io_send(stream, &(struct slice){(const uint8_t *)greetings[i], 12}, 1);
        TOY_AWAIT(cluster, closed);
        io_close(stream);
        assert_true(toy_warned(cluster, reasons[i]));
    }
    toy_write(cluster, 10);
    assert_int_equal(toy_status(&cluster->nodes[1]).term, term);
    toy_cluster_free(cluster);
}

static void connections_that_prove_nothing_are_bounded_and_time_out(void **state)
{
    (void)state;
    enum { CALLS = 70, KEPT = 64 };
    static const struct io_handler handler = {swallow, NULL, note_close};
    struct toy_cluster *cluster = toy_cluster_found(1, 3);
    struct machine *caller = machine_new(cluster->world, "caller:1", NULL, NULL);
    bool closed[CALLS] = {false};
    struct io_stream *streams[CALLS];
    assert_true(machine_boot(caller));
    for (size_t i = 0; i < CALLS; i++) {
        streams[i] = io_connect(machine_io(caller), "node1:7400", &handler, &closed[i]);
        world_run_for(cluster->world, 5);
    }
    for (size_t i = 0; i < CALLS; i++)
        assert_int_equal(closed[i], i < CALLS - KEPT);
    toy_wipe(&cluster->nodes[2]);
    toy_settle(cluster, 3);
    TOY_AWAIT(cluster, closed[CALLS - 1]);
    for (size_t i = 0; i < CALLS; i++)
        io_close(streams[i]);
    toy_cluster_free(cluster);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(one_node_leads_alone_and_keeps_its_log),
        cmocka_unit_test(founding_waits_for_every_listed_peer),
        cmocka_unit_test(founding_survives_a_power_cut_at_any_write),
        cmocka_unit_test(different_peer_lists_found_nothing),
        cmocka_unit_test(unsound_peer_list_stops_the_node),
        cmocka_unit_test(node_with_another_secret_gets_nothing),
        cmocka_unit_test(another_clusters_directory_stops_the_node),
        cmocka_unit_test(names_that_lead_to_the_wrong_nodes_are_tried_again),
        cmocka_unit_test(peer_whose_name_does_not_resolve_delays_nothing),
        cmocka_unit_test(malformed_greeting_ends_only_that_connection),
        cmocka_unit_test(connections_that_prove_nothing_are_bounded_and_time_out),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
