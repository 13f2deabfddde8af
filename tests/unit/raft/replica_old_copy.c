/* Nodes that are started on an older copy of their data directory. */
#include "tests/sim/disk_image.h"
#include "tests/unit/support/toy_cluster.h"
#include "wire/base/alloc.h"

struct scene {
    struct toy_cluster *cluster;
    struct toy_node *leader, *stale, *third;
    struct buffer image; /* Of the stale node's disk. */
};

static struct scene scene_new(uint64_t seed)
{
    struct scene scene = {.cluster = toy_cluster_new(seed, 3)};
    scene.cluster->version = VERSION_1_1;
    for (uint32_t id = 1; id <= 3; id++)
        toy_boot(&scene.cluster->nodes[id]);
    toy_write(scene.cluster, 10);
    toy_settle(scene.cluster, 3);
    scene.leader = toy_serving(scene.cluster);
    scene.stale = toy_other(scene.cluster, scene.leader, NULL);
    scene.third = toy_other(scene.cluster, scene.leader, scene.stale);
    disk_image_take(&scene.image, scene.stale->machine);
    return scene;
}

static void scene_free(struct scene *scene)
{
    buffer_release(&scene->image);
    toy_cluster_free(scene->cluster);
}

static void roll_back(struct scene *scene, struct toy_node *node)
{
    machine_stop(node->machine, STOP_KILL);
    disk_image_restore(&scene->image, node->machine);
    toy_boot(node);
}

static uint64_t rejoins(const struct scene *scene)
{
    return world_reached(scene->cluster->world, "rolled-back directory recognised");
}

static void rolled_back_follower_rejoins_as_new(void **state)
{
    (void)state;
    for (size_t records = 1; records < 10000; records *= 50) {
        struct scene scene = scene_new(records);
        toy_write(scene.cluster, records);
        toy_settle(scene.cluster, 3);
        roll_back(&scene, scene.stale);
        TOY_AWAIT(scene.cluster, world_reached(scene.cluster->world, "predecessor replaced"));
        assert_true(toy_warned(scene.cluster, "older copy"));
        toy_settle(scene.cluster, 3);

        machine_stop(scene.stale->machine, STOP_POWER_CUT);
        toy_boot(scene.stale);
        machine_stop(scene.leader->machine, STOP_KILL);
        toy_write(scene.cluster, 10);
        toy_read_all(scene.stale);
        assert_int_equal(rejoins(&scene), 1);
        scene_free(&scene);
    }
}

/* The third node lacks the entries too, so with the stale node's vote it would be elected. */
static void follower_that_saw_further_denies_it_a_vote(void **state)
{
    (void)state;
    struct scene scene = scene_new(1);
    struct world *world = scene.cluster->world;
    net_block(scene.leader->machine, scene.third->machine, true);
    toy_write(scene.cluster, 20);
    world_run_for(world, 300);
    net_isolate(scene.leader->machine, true);
    roll_back(&scene, scene.stale);
    world_run_for(world, 5000);
    assert_int_equal(rejoins(&scene), 1);
    assert_null(toy_serving(scene.cluster));
    net_heal(world);
    toy_settle(scene.cluster, 3);
    scene_free(&scene);
}

static void forgotten_term_is_recognised_without_any_lost_entry(void **state)
{
    (void)state;
    struct scene scene = scene_new(1);
    disk_settings(scene.third->machine)->job_min_us = 20000;
    disk_settings(scene.third->machine)->job_max_us = 20000;
    uint64_t term = toy_status(scene.stale).term, last = toy_status(scene.stale).last_index;
    machine_stop(scene.leader->machine, STOP_KILL);
    TOY_AWAIT(scene.cluster, toy_status(scene.third).term > term);
    TOY_AWAIT(scene.cluster, toy_status(scene.stale).term > term);
    world_run_for(scene.cluster->world, 5);
    net_block(scene.third->machine, scene.stale->machine, true);
    world_run_for(scene.cluster->world, 300);
    assert_int_equal(toy_status(scene.stale).commit_index, last);
    net_heal(scene.cluster->world);
    roll_back(&scene, scene.stale);
    TOY_AWAIT(scene.cluster, rejoins(&scene) == 1);
    scene_free(&scene);
}

static bool reports_lost_writes(const struct toy_node *node, const struct toy_node *holder)
{
    return toy_status(node).members[holder->config.id - 1].lost_writes;
}

/* Leaves the old leader as the only node with its last entries, and another leading without them.
 * The history is cut back, so that the toy hosts accept what the new leader commits. */
static void lose_writes(struct scene *scene, bool leader_restarts, size_t later_records)
{
    struct toy_cluster *cluster = scene->cluster;
    size_t kept_bytes = cluster->history.items.size;
    machine_stop(scene->third->machine, STOP_KILL);
    toy_write(cluster, 100);
    world_run_for(cluster->world, 500);
    net_isolate(scene->leader->machine, true);
    TOY_AWAIT(cluster, !toy_serving(cluster));
    if (leader_restarts)
        machine_stop(scene->leader->machine, STOP_KILL);
    cluster->history.items.size = kept_bytes;
    roll_back(scene, scene->stale);
    toy_boot(scene->third);
    toy_write(cluster, later_records);
    toy_await_leader(cluster);
    net_heal(cluster->world);
    if (leader_restarts)
        toy_boot(scene->leader);
}

static void last_copy_of_lost_writes_is_kept_and_reported(void **state)
{
    (void)state;
    static const size_t later_records[] = {0, 200, 3000};
    for (unsigned i = 0; i < 2 * COUNT_OF(later_records); i++) {
        struct scene scene = scene_new(i);
        struct toy_cluster *cluster = scene.cluster;
        struct toy_node *holder = scene.leader;
        lose_writes(&scene, i % 2, later_records[i / 2]);
        TOY_AWAIT(cluster, !machine_running(holder->machine));
        assert_non_null(strstr(machine_failure(holder->machine), "the cluster has lost"));
        TOY_AWAIT(cluster, reports_lost_writes(toy_await_leader(cluster), holder));

        uint64_t kept_bytes = disk_used_bytes(holder->machine);
        toy_boot(holder);
        toy_settle(cluster, 3);
        assert_non_null(disk_file(holder->machine, "damaged-1/meta"));
        assert_true(disk_used_bytes(holder->machine) > kept_bytes);
        TOY_AWAIT(cluster, reports_lost_writes(scene.third, holder));

        machine_stop(holder->machine, STOP_KILL);
        assert_int_equal(io_remove(machine_io(holder->machine), "lost-writes"), 0);
        toy_boot(holder);
        TOY_AWAIT(cluster, !reports_lost_writes(scene.third, holder));
        assert_int_equal(rejoins(&scene), 0);
        scene_free(&scene);
    }
}

static void recovery_from_the_last_copy_keeps_its_files_in_use(void **state)
{
    (void)state;
    struct scene scene = scene_new(1);
    struct toy_node *holder = scene.leader;
    struct problem summary;
    uint64_t before = toy_status(holder).last_index;
    lose_writes(&scene, true, 0);
    TOY_AWAIT(scene.cluster, !machine_running(holder->machine));
    assert_true(
        replica_recover(machine_io(holder->machine), &holder->config, slice_of("new"), &summary));
    toy_boot(holder);
    assert_true(toy_status(holder).last_index > before + 2);
    assert_null(disk_file(holder->machine, "damaged-1/meta"));
    scene_free(&scene);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(rolled_back_follower_rejoins_as_new),
        cmocka_unit_test(follower_that_saw_further_denies_it_a_vote),
        cmocka_unit_test(forgotten_term_is_recognised_without_any_lost_entry),
        cmocka_unit_test(last_copy_of_lost_writes_is_kept_and_reported),
        cmocka_unit_test(recovery_from_the_last_copy_keeps_its_files_in_use),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
