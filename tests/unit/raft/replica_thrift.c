/* When a follower gets its entries in batches, and what that may cost a commit. */
#include "tests/unit/support/toy_cluster.h"

enum {
    RECORDS = 500,
    HELD_ENTRIES = 5,
    QUICK_US = 50,
    NEXT_BEST_US = 200,
    SLOW_US = 3000,
    PROMPT_US = 1000,  /* More than any commit that was not held back. */
    OVERDUE_US = 3000, /* The longest hold, and a commit. */
    BATCH_MS = 20,
};

struct trio {
    struct toy_cluster *cluster;
    struct toy_node *leader, *needed, *spare;
};

static void set_disk_us(const struct toy_node *node, uint32_t us)
{
    disk_settings(node->machine)->job_min_us = disk_settings(node->machine)->job_max_us = us;
}

static bool has_applied_all(void *context)
{
    const struct toy_node *leader = context;
    return replica_in_flight(leader->host.replica) == 0;
}

/* Commits records one at a time, and returns the longest that any took. */
static uint64_t commit_singly(struct toy_node *leader, size_t count, size_t bytes)
{
    struct world *world = leader->cluster->world;
    uint64_t longest_us = 0;
    for (size_t i = 0; i < count; i++) {
        uint64_t start_us = world_now_us(world);
        assert_true(toy_host_submit(&leader->host, bytes));
        assert_true(world_run_until(world, has_applied_all, leader, TOY_PATIENCE_MS));
        longest_us = greater(longest_us, world_now_us(world) - start_us);
    }
    return longest_us;
}

static uint64_t lag_of(const struct trio *trio, const struct toy_node *follower)
{
    return toy_status(trio->leader).last_index - toy_status(follower).last_index;
}

static uint64_t syncs_for_records(const struct trio *trio, const struct toy_node *node)
{
    uint64_t before = disk_counts(node->machine).syncs;
    commit_singly(trio->leader, RECORDS, TOY_RECORD_BYTES);
    return disk_counts(node->machine).syncs - before;
}

/* A quick cluster, at a moment when several entries are being held back from its spare. */
static struct trio quick_trio(void)
{
    struct trio trio = {.cluster = toy_cluster_new(1, 3)};
    for (uint32_t id = 1; id <= 3; id++) {
        trio.cluster->nodes[id].config.tuning = replica_default_tuning();
        trio.cluster->nodes[id].config.tuning.reserve_bytes = 1 << 20;
        toy_boot(&trio.cluster->nodes[id]);
    }
    toy_settle(trio.cluster, 3);
    /* For a while after an election, those who voted stand back from the next. */
    world_run_for(trio.cluster->world, replica_default_tuning().election_ms);
    trio.leader = toy_serving(trio.cluster);
    trio.needed = toy_other(trio.cluster, trio.leader, NULL);
    trio.spare = toy_other(trio.cluster, trio.leader, trio.needed);
    struct world_settings *network = world_settings(trio.cluster->world);
    network->latency_min_us = network->latency_max_us = QUICK_US;
    network->split_percent = 0;
    set_disk_us(trio.leader, QUICK_US);
    set_disk_us(trio.needed, QUICK_US);
    set_disk_us(trio.spare, NEXT_BEST_US);
    for (size_t i = 0; lag_of(&trio, trio.spare) < HELD_ENTRIES; i++) {
        assert_true(i < RECORDS);
        commit_singly(trio.leader, 1, TOY_RECORD_BYTES);
    }
    return trio;
}

static void spare_syncs_in_batches_and_is_soon_complete(void **state)
{
    (void)state;
    struct trio trio = quick_trio();
    assert_in_range(syncs_for_records(&trio, trio.spare), 1, RECORDS / 10);
    assert_true(syncs_for_records(&trio, trio.needed) >= RECORDS);
    world_run_for(trio.cluster->world, BATCH_MS + 1);
    assert_int_equal(trio.spare->host.count, trio.leader->host.count);
    toy_cluster_free(trio.cluster);
}

static void spare_is_never_more_than_a_batch_of_bytes_behind(void **state)
{
    (void)state;
    struct trio trio = quick_trio();
    for (size_t i = 0; i < 50; i++) {
        commit_singly(trio.leader, 1, 40 << 10);
        assert_true(i < 2 || lag_of(&trio, trio.spare) <= 1);
    }
    toy_cluster_free(trio.cluster);
}

static void follower_that_falls_silent_delays_one_commit_briefly(void **state)
{
    (void)state;
    struct trio trio = quick_trio();
    machine_pause(trio.needed->machine, true);
    assert_in_range(commit_singly(trio.leader, 1, TOY_RECORD_BYTES), PROMPT_US, OVERDUE_US);
    assert_true(commit_singly(trio.leader, RECORDS, TOY_RECORD_BYTES) < PROMPT_US);
    toy_cluster_free(trio.cluster);
}

static void stalled_disk_of_the_leader_delays_a_commit_briefly(void **state)
{
    (void)state;
    struct trio trio = quick_trio();
    disk_settings(trio.leader->machine)->lane_stalled[IO_LANE_LOG] = true;
    assert_in_range(commit_singly(trio.leader, 1, TOY_RECORD_BYTES), PROMPT_US, OVERDUE_US);
    toy_cluster_free(trio.cluster);
}

static void follower_that_has_become_the_slower_becomes_the_spare(void **state)
{
    (void)state;
    struct trio trio = quick_trio();
    set_disk_us(trio.needed, 3 * NEXT_BEST_US);
    commit_singly(trio.leader, RECORDS, TOY_RECORD_BYTES);
    assert_in_range(syncs_for_records(&trio, trio.needed), 1, RECORDS / 10);
    toy_cluster_free(trio.cluster);
}

static void nothing_is_held_back_where_commits_are_slow(void **state)
{
    (void)state;
    struct trio trio = quick_trio();
    set_disk_us(trio.needed, SLOW_US);
    set_disk_us(trio.spare, SLOW_US + QUICK_US);
    commit_singly(trio.leader, 2, TOY_RECORD_BYTES);
    uint64_t held = world_reached(trio.cluster->world, "entry held back from a spare");
    commit_singly(trio.leader, RECORDS, TOY_RECORD_BYTES);
    assert_int_equal(world_reached(trio.cluster->world, "entry held back from a spare"), held);
    toy_cluster_free(trio.cluster);
}

static void status_does_not_show_held_entries_as_lag(void **state)
{
    (void)state;
    struct trio trio = quick_trio();
    size_t row = trio.spare->config.id - 1;
    assert_int_equal(toy_status(trio.leader).members[row].peer.id, trio.spare->config.id);
    assert_int_equal(toy_status(trio.leader).members[row].lag, 0);
    machine_pause(trio.spare->machine, true);
    world_run_for(trio.cluster->world, BATCH_MS + 1);
    assert_true(toy_status(trio.leader).members[row].lag >= HELD_ENTRIES);
    toy_cluster_free(trio.cluster);
}

static void spare_can_be_made_leader_at_once(void **state)
{
    (void)state;
    struct trio trio = quick_trio();
    replica_transfer(trio.leader->host.replica, trio.spare->config.id, NULL);
    world_run_for(trio.cluster->world, BATCH_MS / 4);
    assert_ptr_equal(toy_serving(trio.cluster), trio.spare);
    toy_cluster_free(trio.cluster);
}

static void loss_of_the_leader_loses_nothing_that_was_held_back(void **state)
{
    (void)state;
    struct trio trio = quick_trio();
    size_t committed = trio.leader->host.count;
    machine_stop(trio.leader->machine, STOP_KILL);
    world_run_for(trio.cluster->world, BATCH_MS / 4);
    assert_ptr_equal(toy_serving(trio.cluster), trio.needed);
    TOY_AWAIT(trio.cluster, trio.spare->host.count == committed);
    toy_cluster_free(trio.cluster);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(spare_syncs_in_batches_and_is_soon_complete),
        cmocka_unit_test(spare_is_never_more_than_a_batch_of_bytes_behind),
        cmocka_unit_test(follower_that_falls_silent_delays_one_commit_briefly),
        cmocka_unit_test(stalled_disk_of_the_leader_delays_a_commit_briefly),
        cmocka_unit_test(follower_that_has_become_the_slower_becomes_the_spare),
        cmocka_unit_test(nothing_is_held_back_where_commits_are_slow),
        cmocka_unit_test(status_does_not_show_held_entries_as_lag),
        cmocka_unit_test(spare_can_be_made_leader_at_once),
        cmocka_unit_test(loss_of_the_leader_loses_nothing_that_was_held_back),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
