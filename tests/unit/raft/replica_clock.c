/* Cluster time and wall time when clocks are wrong, in a cluster that has an offset between them.
 */
#include "raft/clock.h"
#include "tests/unit/support/toy_cluster.h"
#include "wire/base/alloc.h"

#define HOUR_MS INT64_C(3600000)
#define YEAR_MS (HOUR_MS * 24 * 365)

struct scene {
    struct toy_cluster *cluster;
    uint32_t size;
    struct machine *reference; /* Its clock is right. */
    int64_t offset_ms;         /* What a host would have logged. */
};

static void boot_all(struct scene *scene)
{
    for (uint32_t id = 1; id <= scene->size; id++) {
        toy_boot(&scene->cluster->nodes[id]);
        replica_set_wall_offset(scene->cluster->nodes[id].host.replica, scene->offset_ms);
    }
    toy_settle(scene->cluster, scene->size);
}

static struct scene scene_new(uint32_t size)
{
    struct scene scene = {.cluster = toy_cluster_new(size, size), .size = size};
    scene.reference = scene.cluster->nodes[TOY_NODES_MAX].machine;
    boot_all(&scene);
    toy_write(scene.cluster, 1);
    scene.cluster->version = VERSION_1_1;
    for (uint32_t id = 1; id <= size; id++)
        replica_set_version(scene.cluster->nodes[id].host.replica, VERSION_1_1);
    return scene;
}

static struct replica *leader_of(struct scene *scene)
{
    return toy_await_leader(scene->cluster)->host.replica;
}

/* Gives the leader time to notice, and does a host's part with the offset. */
static void run(struct scene *scene)
{
    world_run_for(scene->cluster->world, 1500);
    scene->offset_ms = replica_wall_offset_ms(leader_of(scene));
    EACH_NODE(node, scene->cluster)
    {
        if (node->host.replica)
            replica_set_wall_offset(node->host.replica, scene->offset_ms);
    }
    toy_write(scene->cluster, 1);
}

static void set_clocks(struct scene *scene, uint32_t count, int64_t skew_ms)
{
    for (uint32_t id = 1; id <= count; id++)
        machine_set_clock(scene->cluster->nodes[id].machine, skew_ms);
}

static void restart_with_clocks(struct scene *scene, int64_t skew_ms)
{
    for (uint32_t id = 1; id <= scene->size; id++)
        machine_stop(scene->cluster->nodes[id].machine, STOP_KILL);
    set_clocks(scene, scene->size, skew_ms);
    boot_all(scene);
}

/* Each is given as a distance from the true time. */
static void assert_times(struct scene *scene, int64_t cluster_ms, int64_t wall_ms)
{
    struct replica *leader = leader_of(scene);
    int64_t true_ms = (int64_t)io_wall_ms(machine_io(scene->reference));
    assert_in_range(replica_time_ms(leader), true_ms + cluster_ms - 1000,
                    true_ms + cluster_ms + 50);
    assert_in_range(replica_wall_ms(leader), true_ms + wall_ms - 100, true_ms + wall_ms + 50);
}

static void majority_that_jumps_moves_wall_time_and_no_wait(void **state)
{
    (void)state;
    static const int64_t skews_ms[] = {YEAR_MS, 0, -YEAR_MS, 5000, 0};
    for (uint32_t size = 1; size <= 5; size += 2) {
        struct scene scene = scene_new(size);
        for (size_t i = 0; i < COUNT_OF(skews_ms); i++) {
            set_clocks(&scene, size / 2 + 1, skews_ms[i]);
            run(&scene);
            assert_times(&scene, 0, skews_ms[i]);
        }
        assert_true(toy_warned(scene.cluster, "clocks of most nodes have jumped by +3153"));
        toy_cluster_free(scene.cluster);
    }
}

static void one_wrong_clock_of_two_moves_nothing_and_is_logged(void **state)
{
    (void)state;
    struct scene scene = scene_new(3);
    machine_stop(scene.cluster->nodes[3].machine, STOP_KILL);
    for (int64_t skew_ms = -YEAR_MS; skew_ms <= YEAR_MS; skew_ms += YEAR_MS) {
        set_clocks(&scene, 1, skew_ms);
        run(&scene);
        assert_times(&scene, 0, 0);
    }
    assert_true(toy_warned(scene.cluster, "this node's clock is -3153"));
    assert_false(toy_warned(scene.cluster, "have jumped"));
    toy_cluster_free(scene.cluster);
}

static void outage_counts_towards_waits_unless_it_is_implausibly_long(void **state)
{
    (void)state;
    struct scene scene = scene_new(3);
    restart_with_clocks(&scene, HOUR_MS);
    assert_times(&scene, HOUR_MS, HOUR_MS);
    run(&scene);
    restart_with_clocks(&scene, YEAR_MS);
    assert_times(&scene, HOUR_MS, YEAR_MS);
    assert_true(toy_warned(scene.cluster, "was down for 364 days"));
    run(&scene);
    set_clocks(&scene, 3, HOUR_MS);
    run(&scene);
    assert_times(&scene, HOUR_MS, HOUR_MS);
    toy_cluster_free(scene.cluster);
}

static void clocks_put_right_during_an_outage_end_no_wait_early(void **state)
{
    (void)state;
    for (int64_t skew_ms = -24 * HOUR_MS; skew_ms <= 24 * HOUR_MS; skew_ms += 48 * HOUR_MS) {
        struct scene scene = scene_new(3);
        set_clocks(&scene, 3, skew_ms);
        run(&scene);
        restart_with_clocks(&scene, HOUR_MS);
        assert_times(&scene, HOUR_MS, HOUR_MS);
        toy_cluster_free(scene.cluster);
    }
}

/* Version 1.0 let cluster time jump with the clocks, and its log may still say so. */
static void time_that_an_older_version_left_ahead_heals(void **state)
{
    (void)state;
    struct scene scene = scene_new(3);
    scene.cluster->version = VERSION_1_0;
    restart_with_clocks(&scene, YEAR_MS);
    run(&scene);
    scene.cluster->version = VERSION_1_1;
    restart_with_clocks(&scene, 0);
    assert_times(&scene, YEAR_MS, 0);
    toy_cluster_free(scene.cluster);
}

static void rolling_restart_with_wrong_clocks_keeps_cluster_time(void **state)
{
    (void)state;
    struct scene scene = scene_new(3);
    for (uint32_t id = 1; id <= 3; id++) {
        struct toy_node *node = &scene.cluster->nodes[id];
        machine_stop(node->machine, STOP_KILL);
        machine_set_clock(node->machine, HOUR_MS);
        toy_boot(node);
        replica_set_wall_offset(node->host.replica, scene.offset_ms);
        run(&scene);
    }
    assert_times(&scene, 0, HOUR_MS);
    toy_cluster_free(scene.cluster);
}

static void small_jump_is_made_up_gradually(void **state)
{
    (void)state;
    struct scene scene = scene_new(3);
    run(&scene);
    set_clocks(&scene, 3, 400);
    uint64_t began_ms = replica_time_ms(leader_of(&scene));
    world_run_for(scene.cluster->world, 1000);
    assert_in_range(replica_time_ms(leader_of(&scene)) - began_ms, 1000, 1120);
    world_run_for(scene.cluster->world, 9000);
    assert_in_range(replica_time_ms(leader_of(&scene)) - began_ms, 10380, 10420);
    toy_cluster_free(scene.cluster);
}

/* As one that counted an outage by wrong clocks, and lost its leadership before anybody heard. */
static void follower_that_is_ahead_returns_to_the_leaders_time(void **state)
{
    (void)state;
    struct scene scene = scene_new(3);
    run(&scene);
    struct replica *leader = leader_of(&scene), *first = scene.cluster->nodes[1].host.replica;
    struct replica *follower = first != leader ? first : scene.cluster->nodes[2].host.replica;
    clock_observe(follower, replica_time_ms(leader) + 1500);
    run(&scene);
    assert_in_range(replica_time_ms(follower), replica_time_ms(leader) - 50,
                    replica_time_ms(leader) + 50);
    toy_cluster_free(scene.cluster);
}

static struct toy_node *elected(struct toy_cluster *cluster)
{
    EACH_NODE(node, cluster)
    {
        if (node->host.replica && strcmp(toy_status(node).role, "leader") == 0)
            return node;
    }
    return NULL;
}

static bool has_elected(void *cluster)
{
    return elected(cluster) != NULL;
}

/* The follower goes after it has stored the leader's first entry, and its clock with it. */
static void leader_does_not_serve_before_it_has_counted_the_outage(void **state)
{
    (void)state;
    struct scene scene = scene_new(3);
    struct toy_node *nodes = scene.cluster->nodes;
    run(&scene);
    for (uint32_t id = 1; id <= 3; id++)
        machine_stop(nodes[id].machine, STOP_KILL);
    set_clocks(&scene, 3, HOUR_MS);
    toy_boot(&nodes[1]);
    toy_boot(&nodes[2]);
    assert_true(world_run_until(scene.cluster->world, has_elected, scene.cluster, 10000));
    struct toy_node *leader = elected(scene.cluster),
                    *follower = &nodes[leader == &nodes[1] ? 2 : 1];
    uint64_t index = toy_status(leader).applied_index;
    disk_settings(leader->machine)->lane_stalled[IO_LANE_LOG] = true;
    world_run_for(scene.cluster->world, 20);
    machine_stop(follower->machine, STOP_KILL);
    world_run_for(scene.cluster->world, 5);
    disk_settings(leader->machine)->lane_stalled[IO_LANE_LOG] = false;
    world_run_for(scene.cluster->world, 20);
    assert_true(toy_status(leader).applied_index > index);
    assert_int_equal(replica_serving_term(leader->host.replica), 0);
    toy_boot(follower);
    assert_times(&scene, HOUR_MS, HOUR_MS);
    toy_cluster_free(scene.cluster);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(majority_that_jumps_moves_wall_time_and_no_wait),
        cmocka_unit_test(one_wrong_clock_of_two_moves_nothing_and_is_logged),
        cmocka_unit_test(outage_counts_towards_waits_unless_it_is_implausibly_long),
        cmocka_unit_test(clocks_put_right_during_an_outage_end_no_wait_early),
        cmocka_unit_test(time_that_an_older_version_left_ahead_heals),
        cmocka_unit_test(rolling_restart_with_wrong_clocks_keeps_cluster_time),
        cmocka_unit_test(leader_does_not_serve_before_it_has_counted_the_outage),
        cmocka_unit_test(small_jump_is_made_up_gradually),
        cmocka_unit_test(follower_that_is_ahead_returns_to_the_leaders_time),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
