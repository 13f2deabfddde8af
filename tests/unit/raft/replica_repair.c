/* Damage on several nodes at once, which they repair from one another with no leader. */
#include "tests/unit/support/toy_cluster.h"

#include "wire/version.h"

enum { A_WHILE_MS = 5000, FEW = 12, PAST_A_SNAPSHOT = 1000 };

static uint64_t reached(const struct toy_cluster *cluster, const char *name)
{
    return world_reached(cluster->world, name);
}

/* Each record of the last FEW is in a write of its own. */
static struct toy_cluster *cluster_with(size_t records, uint32_t version)
{
    struct toy_cluster *cluster = toy_cluster_new(1, 3);
    cluster->history.keep_every = 1;
    for (uint32_t id = 1; id <= 3; id++) {
        cluster->nodes[id].config.command_version = version;
        toy_boot(&cluster->nodes[id]);
    }
    toy_write(cluster, records);
    for (size_t i = 0; i < FEW; i++) {
        toy_write(cluster, 1);
        toy_settle(cluster, 3);
    }
    world_run_for(cluster->world, A_WHILE_MS);
    return cluster;
}

/* Returns where the node stores the record that is `age` from the end. */
static uint8_t *find_record(struct toy_node *node, size_t age, const struct buffer **file)
{
    const struct toy_history *history = &node->cluster->history;
    const struct toy_item *items = (const void *)history->items.data;
    uint64_t ref = items[toy_history_count(history) - age].ref;
    struct slice record;
    const char *name;
    TOY_AWAIT(node->cluster, replica_record(node->host.replica, ref, &record) == RECORD_READY);
    for (size_t i = 0; (name = disk_file_name(node->machine, i)); i++) {
        *file = disk_file(node->machine, name);
        uint8_t *at = memmem((*file)->data, (*file)->size, record.data + 32, 32);
        if (at)
            return at;
    }
    fail();
    return NULL;
}

static void flip_record(struct toy_node *node, size_t age)
{
    const struct buffer *file;
    *find_record(node, age, &file) ^= 1;
}

static void zero_block_of_record(struct toy_node *node, size_t age)
{
    const struct buffer *file;
    uint8_t *at = find_record(node, age, &file);
    memset(at - (at - file->data) % IO_BLOCK, 0, IO_BLOCK);
}

static void restart_all(struct toy_cluster *cluster)
{
    for (uint32_t id = 1; id <= 3; id++)
        machine_stop(cluster->nodes[id].machine, STOP_POWER_CUT);
    for (uint32_t id = 1; id <= 3; id++)
        toy_boot(&cluster->nodes[id]);
}

static void expect_everything(struct toy_cluster *cluster, uint64_t replaced_nodes)
{
    toy_write(cluster, 1);
    toy_settle(cluster, 3);
    for (uint32_t id = 1; id <= 3; id++)
        toy_read_all(&cluster->nodes[id]);
    assert_int_equal(reached(cluster, "damaged directory quarantined"), replaced_nodes);
    toy_cluster_free(cluster);
}

static void every_node_starts_with_entries_that_only_one_other_has(void **state)
{
    (void)state;
    struct toy_cluster *cluster = cluster_with(0, VERSION_NEWEST);
    for (uint32_t id = 1; id <= 3; id++) {
        flip_record(&cluster->nodes[id], id);
        flip_record(&cluster->nodes[id], id % 3 + 1);
    }
    restart_all(cluster);
    assert_true(toy_has_role(&cluster->nodes[1], "repairing"));
    TOY_AWAIT(cluster, reached(cluster, "repaired at the start") == 3);
    expect_everything(cluster, 0);
}

static void every_node_starts_without_one_of_its_blocks(void **state)
{
    (void)state;
    struct toy_cluster *cluster = cluster_with(0, VERSION_NEWEST);
    for (uint32_t id = 1; id <= 3; id++)
        zero_block_of_record(&cluster->nodes[id], 3 * id - 2);
    restart_all(cluster);
    expect_everything(cluster, 0);
}

static void two_damaged_snapshots_are_replaced_by_the_third(void **state)
{
    (void)state;
    struct toy_cluster *cluster = cluster_with(PAST_A_SNAPSHOT, VERSION_NEWEST);
    for (uint32_t id = 1; id <= 2; id++)
        flip_record(&cluster->nodes[id], id);
    zero_block_of_record(&cluster->nodes[3], 5);
    for (uint32_t id = 1; id <= 2; id++)
        disk_corrupt(cluster->nodes[id].machine, "snapshot", 100);
    restart_all(cluster);
    TOY_AWAIT(cluster, reached(cluster, "repaired from a peer's snapshot") >= 2);
    expect_everything(cluster, 0);
}

static void entry_that_the_peers_have_compacted_comes_with_a_snapshot(void **state)
{
    (void)state;
    struct toy_cluster *cluster = cluster_with(0, VERSION_NEWEST);
    struct toy_node *node = toy_other(cluster, toy_serving(cluster), NULL);
    flip_record(node, 3);
    machine_stop(node->machine, STOP_KILL);
    toy_write(cluster, (size_t)4 * PAST_A_SNAPSHOT);
    toy_boot(node);
    expect_everything(cluster, 0);
}

static void snapshot_that_meets_damage_at_its_source_is_fetched_again(void **state)
{
    (void)state;
    struct toy_cluster *cluster = cluster_with(0, VERSION_NEWEST);
    struct toy_node *node = toy_other(cluster, toy_serving(cluster), NULL);
    flip_record(node, 3);
    machine_stop(node->machine, STOP_KILL);
    toy_write(cluster, (size_t)4 * PAST_A_SNAPSHOT);
    for (uint32_t id = 1; id <= 3; id++)
        if (&cluster->nodes[id] != node)
            flip_record(&cluster->nodes[id], (size_t)id * PAST_A_SNAPSHOT);
    toy_boot(node);
    expect_everything(cluster, 0);
}

static void damaged_entry_that_was_never_committed_is_superseded(void **state)
{
    (void)state;
    struct toy_cluster *cluster = cluster_with(0, VERSION_NEWEST);
    struct toy_node *node = toy_serving(cluster);
    static const char text[] = "a record that only the old leader has";
    const char *name;
    net_isolate(node->machine, true);
    assert_true(replica_begin(node->host.replica, 1, sizeof text));
    replica_add(node->host.replica, slice_of(text), (struct slice){0});
    world_run_for(cluster->world, A_WHILE_MS);
    machine_stop(node->machine, STOP_KILL);
    for (size_t i = 0; (name = disk_file_name(node->machine, i)); i++) {
        const struct buffer *file = disk_file(node->machine, name);
        const uint8_t *at = memmem(file->data, file->size, text, sizeof text - 1);
        if (at)
            disk_corrupt(node->machine, name, (uint64_t)(at - file->data));
    }
    net_heal(cluster->world);
    toy_boot(node);
    TOY_AWAIT(cluster, reached(cluster, "repaired from a peer's snapshot") == 1);
    expect_everything(cluster, 0);
}

static void node_waits_and_says_so_while_the_only_good_copy_is_away(void **state)
{
    (void)state;
    struct toy_cluster *cluster = cluster_with(0, VERSION_NEWEST);
    for (uint32_t id = 1; id <= 2; id++)
        flip_record(&cluster->nodes[id], 1);
    restart_all(cluster);
    machine_stop(cluster->nodes[3].machine, STOP_KILL);
    world_run_for(cluster->world, (uint64_t)4 * A_WHILE_MS);
    assert_null(toy_serving(cluster));
    struct replica_status status = toy_status(&cluster->nodes[1]);
    assert_non_null(strstr(status.waiting.text, "has a bad entry"));
    toy_boot(&cluster->nodes[3]);
    expect_everything(cluster, 0);
}

static void peers_of_the_first_version_supply_entries_but_no_snapshot(void **state)
{
    (void)state;
    struct toy_cluster *cluster = cluster_with(PAST_A_SNAPSHOT, VERSION_1_0);
    flip_record(&cluster->nodes[1], 1);
    restart_all(cluster);
    TOY_AWAIT(cluster, reached(cluster, "repaired at the start") == 1);
    toy_settle(cluster, 3);
    world_run_for(cluster->world, A_WHILE_MS);
    disk_corrupt(cluster->nodes[1].machine, "snapshot", 100);
    restart_all(cluster);
    TOY_AWAIT(cluster, reached(cluster, "repair given up") == 1);
    expect_everything(cluster, 1);
}

static void majority_that_waits_for_a_peer_of_the_first_version_heals_with_its_upgrade(void **state)
{
    (void)state;
    struct toy_cluster *cluster = cluster_with(0, VERSION_1_0);
    for (uint32_t id = 1; id <= 2; id++) {
        flip_record(&cluster->nodes[id], 1);
        cluster->nodes[id].config.command_version = VERSION_NEWEST;
    }
    restart_all(cluster);
    world_run_for(cluster->world, (uint64_t)4 * A_WHILE_MS);
    assert_true(toy_has_role(&cluster->nodes[1], "repairing"));
    machine_stop(cluster->nodes[3].machine, STOP_KILL);
    cluster->nodes[3].config.command_version = VERSION_NEWEST;
    toy_boot(&cluster->nodes[3]);
    expect_everything(cluster, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_node_starts_with_entries_that_only_one_other_has),
        cmocka_unit_test(every_node_starts_without_one_of_its_blocks),
        cmocka_unit_test(two_damaged_snapshots_are_replaced_by_the_third),
        cmocka_unit_test(entry_that_the_peers_have_compacted_comes_with_a_snapshot),
        cmocka_unit_test(snapshot_that_meets_damage_at_its_source_is_fetched_again),
        cmocka_unit_test(damaged_entry_that_was_never_committed_is_superseded),
        cmocka_unit_test(node_waits_and_says_so_while_the_only_good_copy_is_away),
        cmocka_unit_test(peers_of_the_first_version_supply_entries_but_no_snapshot),
        cmocka_unit_test(
            majority_that_waits_for_a_peer_of_the_first_version_heals_with_its_upgrade),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
