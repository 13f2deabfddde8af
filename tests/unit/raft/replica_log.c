/* What a host is promised: durability, batches, bounds, reads, time and notes. */
#include "tests/unit/support/toy_cluster.h"

enum { A_WHILE_MS = 5000, DAY_MS = 24 * 3600 * 1000 };

static void stall_log(const struct toy_node *node, bool stalled)
{
    disk_settings(node->machine)->lane_stalled[IO_LANE_LOG] = stalled;
}

static uint64_t disk_changes(struct toy_cluster *cluster)
{
    uint64_t changes = 0;
    EACH_NODE(node, cluster)
    {
        changes += disk_counts(node->machine).writes + disk_counts(node->machine).syncs;
    }
    return changes;
}

static void nothing_is_applied_before_a_majority_has_synced_it(void **state)
{
    (void)state;
    struct toy_cluster *cluster = toy_cluster_found(1, 3);
    struct toy_node *leader = toy_serving(cluster), *follower = toy_other(cluster, leader, NULL);
    stall_log(leader, true);
    stall_log(follower, true);
    assert_true(toy_host_submit(&leader->host, TOY_RECORD_BYTES));
    world_run_for(cluster->world, 1000);
    assert_int_equal(toy_history_count(&cluster->history), 0);
    stall_log(follower, false);
    TOY_AWAIT(cluster, leader->host.count == 1);
    toy_cluster_free(cluster);
}

static void power_cut_on_all_nodes_loses_nothing_applied(void **state)
{
    (void)state;
    struct toy_cluster *cluster = toy_cluster_found(1, 3);
    for (int round = 0; round < 10; round++) {
        cluster->load_every_ms = 1;
        toy_write(cluster, world_between(cluster->world, 1, 200));
        for (uint32_t id = 1; id <= 3; id++)
            machine_stop(cluster->nodes[id].machine, STOP_POWER_CUT);
        for (uint32_t id = 1; id <= 3; id++)
            toy_boot(&cluster->nodes[id]);
        toy_settle(cluster, 3);
    }
    for (uint32_t id = 1; id <= 3; id++)
        toy_read_all(&cluster->nodes[id]);
    toy_cluster_free(cluster);
}

static void records_share_entries_and_their_backlog_is_bounded(void **state)
{
    (void)state;
    struct toy_cluster *cluster = toy_cluster_found(1, 3);
    struct toy_node *leader = toy_serving(cluster);
    const struct replica_tuning *tuning = &leader->config.tuning;
    uint64_t first_index = toy_status(leader).last_index;
    size_t count = 0;
    while (toy_host_submit(&leader->host, TOY_RECORD_BYTES))
        count++;
    assert_in_range(count * TOY_RECORD_BYTES, tuning->backlog_bytes / 2,
                    tuning->backlog_bytes + tuning->entry_bytes);
    toy_settle(cluster, 3);
    assert_int_equal(leader->host.count, count);
    assert_in_range(toy_status(leader).last_index - first_index, 2, count / 10);
    assert_true(toy_host_submit(&leader->host, TOY_RECORD_BYTES));
    toy_cluster_free(cluster);
}

static void entries_do_not_wait_for_the_round_trip_before(void **state)
{
    (void)state;
    enum { ONE_WAY_MS = 50 };
    struct toy_cluster *cluster = toy_cluster_found(1, 3);
    struct toy_node *leader = toy_serving(cluster);
    struct world_settings *settings = world_settings(cluster->world);
    settings->latency_min_us = settings->latency_max_us = ONE_WAY_MS * 1000;
    settings->split_percent = 0;
    for (int i = 0; i < 10; i++) {
        assert_true(toy_host_submit(&leader->host, TOY_RECORD_BYTES));
        world_run_for(cluster->world, 5);
    }
    world_run_for(cluster->world, 2 * ONE_WAY_MS + 10);
    assert_int_equal(leader->host.count, 10);
    toy_cluster_free(cluster);
}

static void idle_cluster_and_its_reads_write_nothing(void **state)
{
    (void)state;
    struct toy_cluster *cluster = toy_cluster_found(1, 3);
    struct replica *leader = toy_serving(cluster)->host.replica;
    toy_write(cluster, 10);
    world_run_for(cluster->world, A_WHILE_MS);
    uint64_t changes = disk_changes(cluster);
    for (int i = 0; i < 12; i++) {
        uint64_t ticket = replica_read_ticket(leader);
        assert_true(replica_read_confirmed(leader) < ticket);
        world_run_for(cluster->world, 10);
        assert_true(replica_read_confirmed(leader) >= ticket);
        world_run_for(cluster->world, A_WHILE_MS);
    }
    assert_int_equal(disk_changes(cluster), changes);
    toy_cluster_free(cluster);
}

static void deposed_leader_confirms_no_read(void **state)
{
    (void)state;
    struct toy_cluster *cluster = toy_cluster_found(1, 3);
    struct toy_node *old = toy_serving(cluster);
    replica_read_ticket(old->host.replica);
    world_run_for(cluster->world, 10);
    machine_pause(old->machine, true);
    TOY_AWAIT(cluster, toy_serving(cluster) != old);
    toy_write(cluster, 1);

    machine_pause(old->machine, false);
    assert_int_not_equal(replica_serving_term(old->host.replica), 0);
    uint64_t ticket = replica_read_ticket(old->host.replica);
    toy_settle(cluster, 3);
    assert_true(replica_read_confirmed(old->host.replica) < ticket);
    toy_cluster_free(cluster);
}

static void assert_time_follows(struct toy_cluster *cluster, const struct toy_node *clock)
{
    world_run_for(cluster->world, 1000);
    toy_write(cluster, 1);
    uint64_t wall_ms = io_wall_ms(machine_io(clock->machine));
    assert_in_range(toy_serving(cluster)->host.time_ms, wall_ms - 100, wall_ms + 10);
}

static void one_wrong_clock_neither_hurries_nor_freezes_time(void **state)
{
    (void)state;
    struct toy_cluster *cluster = toy_cluster_found(1, 3);
    struct toy_node *leader = toy_serving(cluster), *wrong = toy_other(cluster, leader, NULL);
    struct toy_node *right = toy_other(cluster, leader, wrong);
    machine_set_clock(leader->machine, DAY_MS);
    assert_time_follows(cluster, right);
    machine_set_clock(leader->machine, -DAY_MS);
    assert_time_follows(cluster, right);

    machine_stop(leader->machine, STOP_KILL);
    machine_set_clock(wrong->machine, DAY_MS);
    assert_time_follows(cluster, right);
    machine_set_clock(wrong->machine, -DAY_MS);
    assert_time_follows(cluster, right);
    toy_cluster_free(cluster);
}

static void time_steps_forward_with_a_majority_and_never_back(void **state)
{
    (void)state;
    struct toy_cluster *cluster = toy_cluster_found(1, 3);
    for (uint32_t id = 1; id <= 2; id++)
        machine_set_clock(cluster->nodes[id].machine, DAY_MS);
    assert_time_follows(cluster, &cluster->nodes[1]);

    uint64_t time_ms = toy_serving(cluster)->host.time_ms;
    for (uint32_t id = 1; id <= 3; id++) {
        machine_stop(cluster->nodes[id].machine, STOP_KILL);
        machine_set_clock(cluster->nodes[id].machine, 0);
        toy_boot(&cluster->nodes[id]);
    }
    toy_await_leader(cluster);
    world_run_for(cluster->world, 1000);
    toy_write(cluster, 1);
    assert_in_range(toy_serving(cluster)->host.time_ms, time_ms + 1000, time_ms + 2000);
    toy_cluster_free(cluster);
}

static void restarted_follower_with_a_wrong_clock_knows_the_time(void **state)
{
    (void)state;
    for (uint32_t version = VERSION_1_0; version <= VERSION_NEWEST; version++) {
        struct toy_cluster *cluster = toy_cluster_found(1, 3);
        struct toy_node *leader = toy_serving(cluster), *wrong = toy_other(cluster, leader, NULL);
        wrong->config.command_version = version;
        for (int64_t skew_ms = -DAY_MS; skew_ms <= DAY_MS; skew_ms += 2 * (int64_t)DAY_MS) {
            machine_stop(wrong->machine, STOP_KILL);
            world_run_for(cluster->world, 10000);
            machine_set_clock(wrong->machine, skew_ms);
            toy_boot(wrong);
            world_run_for(cluster->world, 500);
            uint64_t time_ms = replica_time_ms(leader->host.replica);
            assert_in_range(replica_time_ms(wrong->host.replica), time_ms - 20, time_ms + 20);
        }
        toy_cluster_free(cluster);
    }
}

static void leader_learns_which_voter_is_short_of_disk(void **state)
{
    (void)state;
    struct toy_cluster *cluster = toy_cluster_found(1, 3);
    struct toy_node *leader = toy_serving(cluster), *full = toy_other(cluster, leader, NULL);
    struct disk_settings *disk = disk_settings(full->machine);
    uint64_t capacity_bytes = disk->capacity_bytes;
    assert_int_equal(replica_short_of_disk(leader->host.replica), 0);
    disk->capacity_bytes = disk_used_bytes(full->machine) + 1;
    TOY_AWAIT(cluster, replica_short_of_disk(leader->host.replica) == full->config.id);
    disk->capacity_bytes = capacity_bytes;
    TOY_AWAIT(cluster, replica_short_of_disk(leader->host.replica) == 0);
    toy_cluster_free(cluster);
}

static void note_reaches_the_peers_host(void **state)
{
    (void)state;
    struct toy_cluster *cluster = toy_cluster_found(1, 3);
    const struct toy_host *host = &cluster->nodes[3].host;
    replica_send_note(cluster->nodes[2].host.replica, 3, slice_of("hello"));
    TOY_AWAIT(cluster, host->note_from == 2);
    assert_true(slice_is(buffer_slice(&host->note), "hello"));
    toy_cluster_free(cluster);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(nothing_is_applied_before_a_majority_has_synced_it),
        cmocka_unit_test(power_cut_on_all_nodes_loses_nothing_applied),
        cmocka_unit_test(records_share_entries_and_their_backlog_is_bounded),
        cmocka_unit_test(entries_do_not_wait_for_the_round_trip_before),
        cmocka_unit_test(idle_cluster_and_its_reads_write_nothing),
        cmocka_unit_test(deposed_leader_confirms_no_read),
        cmocka_unit_test(one_wrong_clock_neither_hurries_nor_freezes_time),
        cmocka_unit_test(time_steps_forward_with_a_majority_and_never_back),
        cmocka_unit_test(restarted_follower_with_a_wrong_clock_knows_the_time),
        cmocka_unit_test(leader_learns_which_voter_is_short_of_disk),
        cmocka_unit_test(note_reaches_the_peers_host),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
