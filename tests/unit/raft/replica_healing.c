/* Nodes that fall behind, lose their disk or find it damaged. */
#include "tests/unit/support/toy_cluster.h"

enum { A_WHILE_MS = 5000, PAST_A_SNAPSHOT = 1000 };

static uint64_t reached(const struct toy_cluster *cluster, const char *name)
{
    return world_reached(cluster->world, name);
}

static void read_everywhere(struct toy_cluster *cluster)
{
    toy_settle(cluster, 3);
    for (uint32_t id = 1; id <= 3; id++)
        toy_read_all(&cluster->nodes[id]);
}

/* Returns a stopped follower that the leader's log no longer reaches. */
static struct toy_node *leave_behind(struct toy_cluster *cluster)
{
    struct toy_node *node = toy_other(cluster, toy_serving(cluster), NULL);
    machine_stop(node->machine, STOP_KILL);
    toy_write(cluster, PAST_A_SNAPSHOT);
    return node;
}

static void node_far_behind_catches_up_by_snapshot_under_load(void **state)
{
    (void)state;
    struct toy_cluster *cluster = toy_cluster_found(1, 3);
    struct toy_node *node = leave_behind(cluster);
    uint64_t term = toy_status(toy_serving(cluster)).term;
    cluster->load_every_ms = 1;
    toy_boot(node);
    TOY_AWAIT(cluster, node->host.count + 20 > toy_history_count(&cluster->history));
    assert_int_equal(reached(cluster, "snapshot installed"), 1);
    read_everywhere(cluster);
    assert_int_equal(toy_status(node).term, term);
    toy_cluster_free(cluster);
}

static void snapshot_transfer_survives_the_receivers_death(void **state)
{
    (void)state;
    struct toy_cluster *cluster = toy_cluster_found(1, 3);
    struct toy_node *node = leave_behind(cluster);
    for (unsigned writes = 1; node->host.count < PAST_A_SNAPSHOT; writes += 1 + writes / 8) {
        toy_boot(node);
        machine_stop_after(node->machine, writes, writes % 2 ? STOP_POWER_CUT : STOP_KILL);
        TOY_AWAIT(cluster, !machine_running(node->machine) || node->host.count >= PAST_A_SNAPSHOT);
    }
    machine_stop_after(node->machine, 0, STOP_KILL);
    assert_true(reached(cluster, "snapshot send started") > 3);
    read_everywhere(cluster);
    toy_cluster_free(cluster);
}

static void snapshot_transfer_survives_the_senders_death(void **state)
{
    (void)state;
    struct toy_cluster *cluster = toy_cluster_found(1, 3);
    struct toy_node *node = leave_behind(cluster);
    toy_boot(node);
    for (uint64_t attempt = 1; attempt <= 3; attempt++) {
        TOY_AWAIT(cluster, reached(cluster, "snapshot send started") >= attempt);
        world_run_for(cluster->world, attempt);
        assert_int_equal(reached(cluster, "snapshot installed"), 0);
        for (uint32_t id = 1; id <= 3; id++) {
            if (toy_has_role(&cluster->nodes[id], "leader")) {
                machine_stop(cluster->nodes[id].machine, attempt % 2 ? STOP_POWER_CUT : STOP_KILL);
                toy_boot(&cluster->nodes[id]);
            }
        }
    }
    read_everywhere(cluster);
    toy_cluster_free(cluster);
}

static void snapshot_that_finds_no_room_or_stalls_is_sent_again(void **state)
{
    (void)state;
    struct toy_cluster *cluster = toy_cluster_found(1, 3);
    struct toy_node *node = leave_behind(cluster);
    struct disk_settings *disk = disk_settings(node->machine), valid = *disk;
    toy_boot(node);
    disk->capacity_bytes = disk_used_bytes(node->machine);
    TOY_AWAIT(cluster, toy_warned(cluster, "that node could not store it"));
    *disk = valid;
    disk->lane_stalled[IO_LANE_BACKGROUND] = true;
    TOY_AWAIT(cluster, toy_warned(cluster, "it made no progress"));
    *disk = valid;
    read_everywhere(cluster);
    toy_cluster_free(cluster);
}

static void node_that_returns_before_it_is_replaced_stays_a_member(void **state)
{
    (void)state;
    struct toy_cluster *cluster = toy_cluster_found(1, 3);
    struct toy_node *node = leave_behind(cluster), *successor = &cluster->nodes[4];
    successor->config = node->config;
    disk_settings(successor->machine)->lane_stalled[IO_LANE_BACKGROUND] = true;
    toy_boot(successor);
    TOY_AWAIT(cluster, reached(cluster, "snapshot send started") > 0);
    toy_boot(node);
    read_everywhere(cluster);
    assert_int_equal(reached(cluster, "predecessor came back"), 1);
    assert_true(toy_has_role(successor, "joining"));
    toy_cluster_free(cluster);
}

static void each_disk_is_wiped_in_turn(void **state)
{
    (void)state;
    struct toy_cluster *cluster = toy_cluster_found(1, 3);
    for (uint32_t id = 1; id <= 3; id++) {
        toy_write(cluster, PAST_A_SNAPSHOT / 2);
        toy_wipe(&cluster->nodes[id]);
        toy_settle(cluster, 3);
    }
    assert_int_equal(reached(cluster, "predecessor replaced"), 3);
    read_everywhere(cluster);
    toy_cluster_free(cluster);
}

static bool has_files_set_aside(const struct toy_node *node)
{
    const char *name;
    for (size_t i = 0; (name = disk_file_name(node->machine, i)); i++)
        if (strchr(name, '/'))
            return true;
    return false;
}

static void each_disk_is_damaged_in_turn(void **state)
{
    (void)state;
    struct toy_cluster *cluster = toy_cluster_found(1, 3);
    for (uint32_t id = 1; id <= 3; id++) {
        struct toy_node *node = &cluster->nodes[id];
        toy_write(cluster, PAST_A_SNAPSHOT / 2);
        machine_stop(node->machine, STOP_KILL);
        toy_ruin(node);
        net_isolate(node->machine, true);
        toy_boot(node);
        world_run_for(cluster->world, 2000);
        assert_false(has_files_set_aside(node));
        net_heal(cluster->world);
        toy_settle(cluster, 3);
        assert_true(has_files_set_aside(node));
    }
    read_everywhere(cluster);
    toy_cluster_free(cluster);
}

static void wiped_node_does_not_help_a_stale_one_to_lead(void **state)
{
    (void)state;
    struct toy_cluster *cluster = toy_cluster_found(1, 3);
    struct toy_node *holder = toy_serving(cluster), *stale = toy_other(cluster, holder, NULL);
    struct toy_node *wiped = toy_other(cluster, holder, stale);
    machine_stop(stale->machine, STOP_KILL);
    toy_write(cluster, 10);
    machine_stop(holder->machine, STOP_KILL);
    toy_wipe(wiped);
    toy_boot(stale);
    world_run_for(cluster->world, (uint64_t)2 * A_WHILE_MS);
    assert_null(toy_serving(cluster));
    assert_true(toy_has_role(wiped, "joining"));

    toy_boot(holder);
    toy_settle(cluster, 3);
    assert_int_equal(stale->host.count, 10);
    toy_cluster_free(cluster);
}

static void two_wiped_nodes_found_no_second_cluster(void **state)
{
    (void)state;
    struct toy_cluster *cluster = toy_cluster_found(1, 3);
    toy_write(cluster, 10);
    machine_stop(cluster->nodes[3].machine, STOP_KILL);
    toy_wipe(&cluster->nodes[1]);
    toy_wipe(&cluster->nodes[2]);
    world_run_for(cluster->world, A_WHILE_MS);
    toy_boot(&cluster->nodes[3]);
    world_run_for(cluster->world, A_WHILE_MS);
    assert_null(toy_serving(cluster));
    assert_int_equal(toy_status(&cluster->nodes[1]).last_index, 0);
    toy_cluster_free(cluster);
}

static void power_cut_in_two_snapshots_loses_nothing(void **state)
{
    (void)state;
    struct toy_cluster *cluster = toy_cluster_found(1, 3);
    for (unsigned writes = 1; writes <= 16; writes += 3) {
        for (uint32_t id = 1; id <= 2; id++)
            disk_settings(cluster->nodes[id].machine)->lane_stalled[IO_LANE_BACKGROUND] = true;
        toy_write(cluster, PAST_A_SNAPSHOT / 2);
        toy_settle(cluster, 3);
        for (uint32_t id = 1; id <= 2; id++) {
            machine_stop_after(cluster->nodes[id].machine, writes + id, STOP_POWER_CUT);
            disk_settings(cluster->nodes[id].machine)->lane_stalled[IO_LANE_BACKGROUND] = false;
        }
        world_run_for(cluster->world, 200);
        for (uint32_t id = 1; id <= 2; id++) {
            machine_stop(cluster->nodes[id].machine, STOP_POWER_CUT);
            toy_boot(&cluster->nodes[id]);
        }
    }
    read_everywhere(cluster);
    toy_cluster_free(cluster);
}

/* Flips a bit of the stored record, which it finds by its bytes. */
static void rot_record(struct toy_node *node, size_t position)
{
    const struct toy_item *item = (const void *)node->cluster->history.items.data;
    struct slice record;
    const char *name;
    TOY_AWAIT(node->cluster,
              replica_record(node->host.replica, item[position].ref, &record) == RECORD_READY);
    for (size_t i = 0; (name = disk_file_name(node->machine, i)); i++) {
        const struct buffer *file = disk_file(node->machine, name);
        const uint8_t *at = memmem(file->data, file->size, record.data + 32, 32);
        if (at)
            disk_corrupt(node->machine, name, (uint64_t)(at - file->data));
    }
}

static void rotten_record_is_fetched_from_a_peer(void **state)
{
    (void)state;
    struct toy_cluster *cluster = toy_cluster_new(1, 3);
    cluster->history.keep_every = 1;
    for (uint32_t id = 1; id <= 3; id++)
        toy_boot(&cluster->nodes[id]);
    toy_write(cluster, PAST_A_SNAPSHOT);
    world_run_for(cluster->world, A_WHILE_MS);
    for (uint32_t id = 1; id <= 3; id++)
        rot_record(&cluster->nodes[id], (size_t)100 * id);
    read_everywhere(cluster);
    TOY_AWAIT(cluster, reached(cluster, "entry repaired from a peer") >= 3);
    assert_int_equal(reached(cluster, "node admitted"), 0);
    toy_cluster_free(cluster);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(node_far_behind_catches_up_by_snapshot_under_load),
        cmocka_unit_test(snapshot_transfer_survives_the_receivers_death),
        cmocka_unit_test(snapshot_transfer_survives_the_senders_death),
        cmocka_unit_test(snapshot_that_finds_no_room_or_stalls_is_sent_again),
        cmocka_unit_test(node_that_returns_before_it_is_replaced_stays_a_member),
        cmocka_unit_test(each_disk_is_wiped_in_turn),
        cmocka_unit_test(each_disk_is_damaged_in_turn),
        cmocka_unit_test(wiped_node_does_not_help_a_stale_one_to_lead),
        cmocka_unit_test(two_wiped_nodes_found_no_second_cluster),
        cmocka_unit_test(power_cut_in_two_snapshots_loses_nothing),
        cmocka_unit_test(rotten_record_is_fetched_from_a_peer),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
