/* Who leads, and how soon. Times here are the simulated world's, and the same on any machine. */
#include "tests/unit/support/toy_cluster.h"

enum { SEEDS = 12, A_WHILE_MS = 5000 };

/* Until another node confirms a record. */
static uint64_t failover_ms(struct toy_cluster *cluster, const struct toy_node *old)
{
    uint64_t start_us = world_now_us(cluster->world);
    TOY_AWAIT(cluster, toy_serving(cluster) && toy_serving(cluster) != old);
    toy_write(cluster, 1);
    return (world_now_us(cluster->world) - start_us) / 1000;
}

static struct toy_cluster *busy_cluster(uint64_t seed, uint32_t size)
{
    struct toy_cluster *cluster = toy_cluster_found(seed, size);
    cluster->load_every_ms = 2;
    world_run_for(cluster->world, world_between(cluster->world, 50, 100));
    return cluster;
}

static void killed_leader_is_replaced_within_60_ms(void **state)
{
    (void)state;
    for (uint64_t seed = 0; seed < SEEDS; seed++) {
        uint32_t size = seed % 2 ? 3 : 5;
        struct toy_cluster *cluster = busy_cluster(seed, size);
        struct toy_node *leader = toy_serving(cluster);
        machine_stop(leader->machine, STOP_KILL);
        assert_in_range(failover_ms(cluster, leader), 0, 60);
        toy_boot(leader);
        toy_settle(cluster, size);
        toy_cluster_free(cluster);
    }
}

static void split_vote_is_ended_without_a_timeout(void **state)
{
    (void)state;
    uint64_t splits = 0;
    for (uint64_t seed = 0; splits == 0; seed++) {
        assert_true(seed < 5000);
        struct toy_cluster *cluster = toy_cluster_found(seed, 5);
        struct toy_node *leader = toy_serving(cluster);
        world_settings(cluster->world)->latency_max_us = 10000;
        toy_host_submit(&leader->host, TOY_RECORD_BYTES);
        world_run_for(cluster->world, 2);
        machine_stop(leader->machine, STOP_KILL);
        assert_in_range(failover_ms(cluster, leader), 0, 500);
        splits = world_reached(cluster->world, "split vote");
        toy_cluster_free(cluster);
    }
}

static void silent_leader_is_replaced_within_1500_ms(void **state)
{
    (void)state;
    for (uint64_t seed = 0; seed < SEEDS; seed++) {
        uint32_t size = seed % 2 ? 3 : 5;
        struct toy_cluster *cluster = busy_cluster(seed, size);
        struct toy_node *leader = toy_serving(cluster);
        machine_pause(leader->machine, true);
        assert_in_range(failover_ms(cluster, leader), 0, 1500);
        machine_pause(leader->machine, false);
        toy_settle(cluster, size);
        toy_cluster_free(cluster);
    }
}

static void leader_that_is_cut_off_confirms_nothing_and_steps_down(void **state)
{
    (void)state;
    struct toy_cluster *cluster = toy_cluster_found(1, 3);
    struct toy_node *old = toy_serving(cluster);
    net_isolate(old->machine, true);
    assert_true(toy_host_submit(&old->host, TOY_RECORD_BYTES));
    uint64_t ticket = replica_read_ticket(old->host.replica);
    TOY_AWAIT(cluster, replica_serving_term(old->host.replica) == 0);
    assert_int_equal(old->host.count, 0);
    assert_true(replica_read_confirmed(old->host.replica) < ticket);

    toy_write(cluster, 10);
    net_heal(cluster->world);
    toy_settle(cluster, 3);
    assert_int_equal(old->host.count, 10);
    assert_int_equal(world_reached(cluster->world, "log suffix overwritten"), 1);
    toy_cluster_free(cluster);
}

static void follower_that_loses_the_leader_alone_disturbs_nobody(void **state)
{
    (void)state;
    struct toy_cluster *cluster = toy_cluster_found(1, 3);
    struct toy_node *leader = toy_serving(cluster), *follower = toy_other(cluster, leader, NULL);
    uint64_t term = replica_serving_term(leader->host.replica);
    net_cut(leader->machine, follower->machine);
    net_block(leader->machine, follower->machine, true);
    world_run_for(cluster->world, A_WHILE_MS);
    net_heal(cluster->world);
    toy_write(cluster, 10);
    toy_settle(cluster, 3);
    assert_int_equal(replica_serving_term(leader->host.replica), term);
    toy_cluster_free(cluster);
}

static void candidate_that_returns_with_a_later_term_costs_no_timeout(void **state)
{
    (void)state;
    struct toy_cluster *cluster = toy_cluster_found(1, 3);
    struct toy_node *old = toy_serving(cluster), *transferee = toy_other(cluster, old, NULL);
    uint64_t term = toy_status(transferee).term;
    disk_settings(transferee->machine)->job_min_us =
        disk_settings(transferee->machine)->job_max_us = 10000;
    replica_transfer(old->host.replica, transferee->config.id, NULL);
    TOY_AWAIT(cluster, toy_status(transferee).term > term);
    net_isolate(transferee->machine, true);
    net_cut(transferee->machine, NULL);
    toy_write(cluster, 10);
    world_run_for(cluster->world, A_WHILE_MS);

    net_heal(cluster->world);
    TOY_AWAIT(cluster, !toy_serving(cluster));
    assert_in_range(failover_ms(cluster, NULL), 0, 100);
    toy_cluster_free(cluster);
}

static void leader_that_hears_nobody_is_replaced(void **state)
{
    (void)state;
    struct toy_cluster *cluster = toy_cluster_found(1, 3);
    struct toy_node *leader = toy_serving(cluster);
    EACH_NODE(node, cluster)
    {
        net_block(node->machine, leader->machine, node != leader);
    }
    assert_in_range(failover_ms(cluster, leader), 0, 2500);
    toy_cluster_free(cluster);
}

static void stall_of_every_process_causes_no_election(void **state)
{
    (void)state;
    for (uint64_t seed = 0; seed < SEEDS; seed++) {
        struct toy_cluster *cluster = busy_cluster(seed, 3);
        uint64_t term = toy_status(toy_serving(cluster)).term;
        for (uint32_t id = 1; id <= 3; id++)
            machine_pause(cluster->nodes[id].machine, true);
        world_run_for(cluster->world, 2500);
        for (uint32_t id = 1; id <= 3; id++) {
            machine_pause(cluster->nodes[id].machine, false);
            world_run_for(cluster->world, 20);
        }
        toy_settle(cluster, 3);
        world_run_for(cluster->world, 2000);
        assert_int_equal(toy_status(toy_serving(cluster)).term, term);
        toy_cluster_free(cluster);
    }
}

static void slow_disks_cause_no_election(void **state)
{
    (void)state;
    struct toy_cluster *cluster = busy_cluster(1, 3);
    uint64_t term = toy_status(toy_serving(cluster)).term;
    EACH_NODE(node, cluster)
    {
        disk_settings(node->machine)->job_max_us = 2000000;
    }
    world_run_for(cluster->world, (uint64_t)3 * A_WHILE_MS);
    toy_settle(cluster, 3);
    assert_int_equal(toy_status(toy_serving(cluster)).term, term);
    toy_cluster_free(cluster);
}

static void leader_whose_disk_hangs_makes_way(void **state)
{
    (void)state;
    struct toy_cluster *cluster = busy_cluster(1, 3);
    struct toy_node *leader = toy_serving(cluster);
    disk_settings(leader->machine)->lane_stalled[IO_LANE_LOG] = true;
    assert_in_range(failover_ms(cluster, leader), 0, (uint64_t)2 * A_WHILE_MS);
    assert_true(toy_warned(cluster, "disk"));
    disk_settings(leader->machine)->lane_stalled[IO_LANE_LOG] = false;
    toy_settle(cluster, 3);
    toy_cluster_free(cluster);
}

static void set_sync_ms(struct toy_node *node, uint32_t sync_ms)
{
    disk_settings(node->machine)->job_min_us = sync_ms * 900;
    disk_settings(node->machine)->job_max_us = sync_ms * 1100;
}

static void leader_with_a_slow_disk_makes_way(void **state)
{
    (void)state;
    for (uint32_t sync_ms = 120; sync_ms <= 3000; sync_ms *= 5) {
        struct toy_cluster *cluster = busy_cluster(sync_ms, 3);
        struct toy_node *leader = toy_serving(cluster);
        set_sync_ms(leader, sync_ms);
        assert_in_range(failover_ms(cluster, leader), 4000, 8000);
        assert_true(toy_warned(cluster, "disk is much slower"));
        uint64_t term = toy_status(toy_serving(cluster)).term;
        world_run_for(cluster->world, 15000);
        assert_int_equal(toy_status(toy_serving(cluster)).term, term);
        toy_cluster_free(cluster);
    }
}

static void leader_stays_when_no_majority_of_followers_is_faster(void **state)
{
    (void)state;
    for (uint32_t slow = 2; slow <= 3; slow++) {
        struct toy_cluster *cluster = busy_cluster(slow, 3);
        struct toy_node *leader = toy_serving(cluster), *second = toy_other(cluster, leader, NULL);
        uint64_t term = toy_status(leader).term;
        set_sync_ms(leader, 8000);
        set_sync_ms(second, 5000);
        if (slow == 3)
            set_sync_ms(toy_other(cluster, leader, second), 5000);
        world_run_for(cluster->world, 90000);
        assert_int_equal(toy_status(toy_serving(cluster)).term, term);
        toy_cluster_free(cluster);
    }
}

static void disk_that_is_slow_for_whoever_leads_causes_ever_fewer_transfers(void **state)
{
    (void)state;
    struct toy_cluster *cluster = busy_cluster(1, 3);
    uint64_t term = toy_status(toy_serving(cluster)).term;
    cluster->load_every_ms = 200;
    for (int step = 0; step < 3000; step++) {
        for (uint32_t id = 1; id <= 3; id++)
            set_sync_ms(&cluster->nodes[id], &cluster->nodes[id] == toy_serving(cluster) ? 500 : 1);
        world_run_for(cluster->world, 100);
    }
    /* With constant patience there would be about 60 in these five minutes. */
    assert_in_range(toy_status(toy_await_leader(cluster)).term - term, 3, 15);
    toy_cluster_free(cluster);
}

static void large_entries_on_a_slow_link_cause_no_election(void **state)
{
    (void)state;
    struct toy_cluster *cluster = toy_cluster_found(1, 3);
    struct toy_node *leader = toy_serving(cluster);
    struct world_settings *settings = world_settings(cluster->world);
    uint64_t term = toy_status(leader).term, start_us = world_now_us(cluster->world);
    cluster->history.keep_every = 0;
    settings->latency_min_us = settings->latency_max_us = 50000;
    settings->window_bytes = 256 << 10;
    assert_true(toy_host_submit(&leader->host, 16 << 20));
    toy_settle(cluster, 3);
    assert_true(world_now_us(cluster->world) - start_us > 3000000);
    assert_int_equal(toy_status(leader).term, term);
    assert_int_equal(leader->host.count, 1);
    toy_cluster_free(cluster);
}

static enum replica_change transfer(struct toy_node *asked, uint32_t id, struct problem *problem)
{
    enum replica_change change;
    TOY_AWAIT(asked->cluster,
              (change = replica_transfer(asked->host.replica, id, problem)) != CHANGE_PENDING);
    return change;
}

static void transfer_under_load_loses_no_record(void **state)
{
    (void)state;
    struct toy_cluster *cluster = busy_cluster(1, 3);
    for (uint32_t round = 0; round < 9; round++) {
        struct toy_node *transferee = &cluster->nodes[round % 3 + 1];
        uint64_t start_us = world_now_us(cluster->world);
        assert_int_equal(transfer(&cluster->nodes[round / 3 + 1], transferee->config.id, NULL),
                         CHANGE_DONE);
        toy_write(cluster, 20);
        assert_ptr_equal(toy_serving(cluster), transferee);
        assert_in_range(world_now_us(cluster->world) - start_us, 0, 200000);
    }
    toy_settle(cluster, 3);
    assert_int_equal(toy_history_count(&cluster->history), cluster->history.last_value);
    toy_cluster_free(cluster);
}

static void transfer_to_a_node_that_cannot_lead_is_refused(void **state)
{
    (void)state;
    struct toy_cluster *cluster = toy_cluster_found(1, 3);
    struct toy_node *leader = toy_serving(cluster), *transferee = toy_other(cluster, leader, NULL);
    struct problem problem;
    assert_int_equal(transfer(leader, 5, &problem), CHANGE_REFUSED);
    assert_non_null(strstr(problem.text, "not a member"));

    machine_stop(transferee->machine, STOP_POWER_CUT);
    assert_int_equal(transfer(leader, transferee->config.id, &problem), CHANGE_REFUSED);
    assert_non_null(strstr(problem.text, "does not answer"));
    toy_write(cluster, 10);
    assert_int_equal(transfer(leader, 0, &problem), CHANGE_DONE);
    assert_ptr_equal(toy_await_leader(cluster), toy_other(cluster, leader, transferee));
    toy_cluster_free(cluster);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(killed_leader_is_replaced_within_60_ms),
        cmocka_unit_test(split_vote_is_ended_without_a_timeout),
        cmocka_unit_test(silent_leader_is_replaced_within_1500_ms),
        cmocka_unit_test(leader_that_is_cut_off_confirms_nothing_and_steps_down),
        cmocka_unit_test(follower_that_loses_the_leader_alone_disturbs_nobody),
        cmocka_unit_test(candidate_that_returns_with_a_later_term_costs_no_timeout),
        cmocka_unit_test(leader_that_hears_nobody_is_replaced),
        cmocka_unit_test(stall_of_every_process_causes_no_election),
        cmocka_unit_test(slow_disks_cause_no_election),
        cmocka_unit_test(leader_whose_disk_hangs_makes_way),
        cmocka_unit_test(leader_with_a_slow_disk_makes_way),
        cmocka_unit_test(leader_stays_when_no_majority_of_followers_is_faster),
        cmocka_unit_test(disk_that_is_slow_for_whoever_leads_causes_ever_fewer_transfers),
        cmocka_unit_test(large_entries_on_a_slow_link_cause_no_election),
        cmocka_unit_test(transfer_under_load_loses_no_record),
        cmocka_unit_test(transfer_to_a_node_that_cannot_lead_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
