/* Snapshots and what hangs on them: reclaiming disk, holds, transfers, the scrub and repairs. */
#include "tests/unit/support/store_fixture.h"

#include "wire/version.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

enum { WAIT_MS = 10000, SEGMENT_BYTES = 64 << 10 };

static int set_up(void **state)
{
    struct store_fixture *fixture = store_fixture_new(1);
    fixture->workload = (struct store_workload){1, 2000, 10, 20, 0};
    *state = fixture->nodes;
    return 0;
}

static int tear_down(void **state)
{
    store_fixture_free(((struct store_node *)*state)->fixture);
    return 0;
}

static void boot_and_log(struct store_node *node, uint64_t count)
{
    assert_true(store_node_boot(node));
    store_node_log(node, count);
    world_run_for(node->fixture->world, 100);
}

static void restart_and_check(struct store_node *node)
{
    machine_stop(node->machine, STOP_POWER_CUT);
    assert_true(store_node_boot(node));
    assert_null(store_damage(node->store));
    store_node_catch_up(node);
    store_node_check(node);
}

static uint64_t reached(const struct store_node *node, const char *name)
{
    return world_reached(node->fixture->world, name);
}

static void transfer(struct store_node *from)
{
    store_node_start_transfer(from);
    assert_true(world_run_until(from->fixture->world, store_node_transfer_ended, from, WAIT_MS));
}

/* ---- Reclaiming ---- */

static void scattered_survivors_pin_little_disk(void **state)
{
    struct store_node *node = *state;
    boot_and_log(node, 1000);
    world_run_for(node->fixture->world, 10000);
    assert_true(store_node_live_count(node) > 30);
    assert_true(reached(node, "segment reused") > 40);
    assert_true(disk_used_bytes(node->machine) < 8 * SEGMENT_BYTES);
    assert_in_range(store_space(node->store).disk_bytes,
                    disk_used_bytes(node->machine) - 4 * IO_BLOCK, disk_used_bytes(node->machine));
    restart_and_check(node);
}

static void disk_shrinks_after_a_drain_without_further_entries(void **state)
{
    struct store_node *node = *state;
    node->fixture->workload = (struct store_workload){1, 2000, 10, 1, 1};
    boot_and_log(node, 100);
    uint64_t full = disk_used_bytes(node->machine);
    node->live.size = 0;
    store_node_log(node, 1);
    world_run_for(node->fixture->world, 10000);
    assert_true(disk_used_bytes(node->machine) < full / 10);
}

static void dead_record_is_gone_only_after_a_hold_ends(void **state)
{
    struct store_node *node = *state;
    node->fixture->workload.survivor_one_in = 0;
    boot_and_log(node, 2);
    uint64_t ref = store_node_live_ref(node, 0);
    store_hold(node->store);
    store_node_log(node, 100);
    assert_int_equal(store_node_read(node, ref, WAIT_MS), RECORD_READY);
    store_release(node->store);
    store_node_log(node, 100);
    assert_int_equal(store_node_read(node, ref, WAIT_MS), RECORD_GONE);
}

static void snapshot_under_way_waits_for_a_hold(void **state)
{
    struct store_node *node = *state;
    disk_settings(node->machine)->lane_stalled[IO_LANE_BACKGROUND] = true;
    boot_and_log(node, 100);
    store_hold(node->store);
    disk_settings(node->machine)->lane_stalled[IO_LANE_BACKGROUND] = false;
    world_run_for(node->fixture->world, 2000);
    assert_non_null(disk_file(node->machine, "snapshot"));
    assert_int_equal(node->snapshot_count, 0);
    store_release(node->store);
    world_run_for(node->fixture->world, 100);
    assert_true(node->snapshot_count > 0);
}

static void snapshot_waits_for_its_entries_to_be_synced(void **state)
{
    struct store_node *node = *state;
    boot_and_log(node, 1);
    disk_settings(node->machine)->lane_stalled[IO_LANE_LOG] = true;
    store_fixture_extend(node->fixture, 100);
    store_node_follow(node);
    store_node_apply(node, 101);
    world_run_for(node->fixture->world, 2000);
    assert_null(disk_file(node->machine, "snapshot"));
    disk_settings(node->machine)->lane_stalled[IO_LANE_LOG] = false;
    world_run_for(node->fixture->world, 100);
    assert_int_equal(store_snapshot(node->store)->index, 101);
}

static void read_ahead_spares_the_wait(void **state)
{
    struct store_node *node = *state;
    boot_and_log(node, 200);
    uint64_t ref = store_node_live_ref(node, 0);
    struct slice record;
    store_read_ahead(node->store, ref);
    world_run_for(node->fixture->world, 10);
    assert_int_equal(store_record(node->store, ref, &record), RECORD_READY);
    assert_int_equal(store_record(node->store, store_node_live_ref(node, 1), &record),
                     RECORD_PENDING);
}

/* ---- A small disk ---- */

static void full_disk_can_be_drained_and_then_has_room_again(void **state)
{
    struct store_node *node = *state;
    node->fixture->workload = (struct store_workload){1, 2000, 1, 1, 2};
    node->config.tuning.reserve_bytes = 1 << 30;
    node->config.tuning.segment_bytes = node->config.tuning.snapshot_bytes = 1 << 30;
    disk_settings(node->machine)->capacity_bytes = 2 << 20;
    assert_true(store_node_boot(node));
    while (!store_space(node->store).short_of_disk)
        store_node_log(node, 1);
    assert_true(disk_used_bytes(node->machine) > 1 << 20);
    machine_stop(node->machine, STOP_POWER_CUT);
    assert_true(store_node_boot(node));
    assert_true(store_space(node->store).short_of_disk);
    store_node_catch_up(node);
    store_node_check(node);

    node->fixture->workload = (struct store_workload){1, 10, 1, 0, 0};
    store_node_log(node, 1000);
    node->live.size = 0;
    store_node_log(node, 1);
    world_run_for(node->fixture->world, 3000);
    assert_true(machine_running(node->machine));
    assert_false(store_space(node->store).short_of_disk);
}

static void snapshot_without_room_is_tried_again(void **state)
{
    struct store_node *node = *state;
    struct disk_settings *disk = disk_settings(node->machine);
    disk->lane_stalled[IO_LANE_BACKGROUND] = true;
    boot_and_log(node, 100);
    disk->capacity_bytes = disk_used_bytes(node->machine);
    disk->lane_stalled[IO_LANE_BACKGROUND] = false;
    world_run_for(node->fixture->world, 5000);
    assert_in_range(reached(node, "no room for a snapshot"), 1, 10);
    disk->capacity_bytes *= 10;
    world_run_for(node->fixture->world, 5000);
    assert_int_equal(store_snapshot(node->store)->index, 100);
    restart_and_check(node);
}

/* ---- Transfers ---- */

static void transfer_brings_the_state_and_its_records(void **state)
{
    struct store_node *from = *state, *to = from + 1;
    from->fixture->workload = (struct store_workload){8, 600, 100, 20, 20};
    boot_and_log(to, 60);
    boot_and_log(from, 200);
    transfer(from);
    assert_int_equal(to->applied, store_snapshot(from->store)->index);
    assert_int_equal(store_last_index(to->store), to->applied);
    store_node_check(to);
    restart_and_check(to);
}

static void install_is_atomic_through_any_crash(void **state)
{
    struct store_node *from = *state, *to = from + 1;
    boot_and_log(to, 60);
    boot_and_log(from, 100);
    for (unsigned changes = 1; to->applied <= 60; changes++) {
        machine_stop_after(to->machine, changes, STOP_POWER_CUT);
        transfer(from);
        machine_stop(to->machine, STOP_POWER_CUT);
        assert_true(store_node_boot(to));
        assert_null(store_damage(to->store));
        store_node_check(to);
    }
    assert_int_equal(to->applied, store_snapshot(from->store)->index);
}

static void install_waits_for_room(void **state)
{
    struct store_node *from = *state, *to = from + 1;
    struct disk_settings *disk = disk_settings(to->machine);
    boot_and_log(to, 1);
    boot_and_log(from, 100);
    disk->fails_as_full = true;
    disk->power_loss = LOSE_ALL;
    for (unsigned syncs = 1; to->applied == 1; syncs++) {
        disk->fail_sync_in = syncs;
        transfer(from);
    }
    assert_true(machine_running(to->machine));
    assert_int_equal(reached(to, "write waits for room"), 1);
    restart_and_check(to);
}

static void failed_staging_leaves_nothing_behind(void **state)
{
    struct store_node *from = *state, *to = from + 1;
    boot_and_log(to, 1);
    boot_and_log(from, 400);
    uint64_t used = disk_used_bytes(to->machine);
    from->corrupt_chunk_in = 6;
    transfer(from);
    world_run_for(from->fixture->world, 100);
    assert_int_equal(disk_used_bytes(to->machine), used);

    disk_settings(to->machine)->capacity_bytes = used + SEGMENT_BYTES;
    transfer(from);
    world_run_for(from->fixture->world, 100);
    assert_int_equal(reached(to, "no room to stage a snapshot"), 1);
    assert_int_equal(disk_used_bytes(to->machine), used);
    assert_int_equal(to->applied, 1);
}

static void ignore_chunk(void *context, struct slice chunk, bool last)
{
    (void)context, (void)chunk, (void)last;
}

static void log_keeps_its_start_while_a_sender_is_open(void **state)
{
    struct store_node *node = *state;
    boot_and_log(node, 100);
    uint64_t first = store_first_index(node->store);
    struct store_sender *sender = store_sender_open(node->store, 2, ignore_chunk, NULL);
    store_node_log(node, 100);
    assert_int_equal(store_first_index(node->store), first);
    store_sender_close(sender);
    world_run_for(node->fixture->world, 100);
    assert_true(store_first_index(node->store) > first);
}

/* ---- Corruption ---- */

static uint64_t corrupt_oldest_record(struct store_node *node)
{
    boot_and_log(node, 200);
    boot_and_log(node + 1, 1);
    world_run_for(node->fixture->world, 10000);
    store_node_corrupt_record(node, store_node_live_ref(node, 0));
    return store_node_live_ref(node, 0);
}

static void damaged_record_waits_for_a_peer_and_stays_repaired(void **state)
{
    struct store_node *node = *state, *peer = node + 1;
    uint64_t ref = corrupt_oldest_record(node);
    assert_int_equal(store_node_read(node, ref, 2000), RECORD_PENDING);
    assert_int_equal(store_node_read(node, ref, 3000), RECORD_DAMAGED);
    store_node_log(node, 200);
    peer->answers_repairs = true;
    world_run_for(node->fixture->world, 2000);
    assert_int_equal(store_node_read(node, ref, 3000), RECORD_READY);
    peer->answers_repairs = false;
    world_run_for(node->fixture->world, 2000);
    restart_and_check(node);
}

static void scrub_repairs_a_record_that_nobody_reads(void **state)
{
    struct store_node *node = *state, *peer = node + 1;
    node->config.tuning.scrub_bytes_per_s = 100 << 10;
    peer->answers_repairs = true;
    corrupt_oldest_record(node);
    world_run_for(node->fixture->world, 10000);
    assert_int_equal(reached(node, "damaged entry found"), 1);
    peer->answers_repairs = false;
    restart_and_check(node);
}

static void scrub_replaces_a_damaged_snapshot_file(void **state)
{
    struct store_node *node = *state;
    node->config.tuning.scrub_bytes_per_s = 100 << 10;
    boot_and_log(node, 200);
    disk_corrupt(node->machine, "snapshot", disk_file(node->machine, "snapshot")->size / 2);
    world_run_for(node->fixture->world, 10000);
    restart_and_check(node);
}

static void transfer_that_meets_corruption_succeeds_after_the_repair(void **state)
{
    struct store_node *from = *state, *to = from + 1;
    boot_and_log(from, 200);
    assert_true(store_node_boot(to));
    disk_corrupt(from->machine, "snapshot", 100);
    transfer(from);
    assert_int_equal(to->applied, 0);
    world_run_for(from->fixture->world, 2000);

    uint64_t ref = store_node_live_ref(from, 0);
    store_node_corrupt_record(from, ref);
    transfer(from);
    assert_int_equal(to->applied, 0);
    struct entry *copy = store_fixture_entry(from->fixture, record_index(ref));
    assert_false(store_repair(from->store, (struct slice){copy->encoded.data, 60}, 2));
    assert_true(store_repair(from->store, copy->encoded, 2));
    assert_false(store_repair(from->store, copy->encoded, 2));
    entry_release(copy);
    transfer(from);
    assert_int_equal(to->applied, 200);
    store_node_check(to);
}

static void transfer_skips_an_entry_that_nobody_has_and_the_receiver_goes_on_asking(void **state)
{
    struct store_node *from = *state, *to = from + 1;
    boot_and_log(from, 200);
    world_run_for(from->fixture->world, 10000);
    assert_true(store_node_boot(to));
    uint64_t ref = store_node_live_ref(from, 0);
    store_node_corrupt_record(from, ref);
    to->answers_repairs = from->answers_repairs = true;
    assert_int_equal(store_node_read(from, ref, 100), RECORD_DAMAGED);
    transfer(from);
    assert_int_equal(to->applied, 0);

    store_set_version(from->store, VERSION_1_1);
    transfer(from);
    assert_int_equal(to->applied, store_snapshot(from->store)->index);
    assert_int_equal(store_node_read(to, ref, 100), RECORD_DAMAGED);
    struct entry *copy = store_fixture_entry(from->fixture, record_index(ref));
    assert_true(store_repair(from->store, copy->encoded, 3));
    entry_release(copy);
    world_run_for(from->fixture->world, 3000);
    store_node_check(to);
}

static void damaged_entry_that_no_peer_has_leaves_the_log(void **state)
{
    struct store_node *node = *state;
    node->fixture->workload = (struct store_workload){1, 300, 1, 0, 0};
    boot_and_log(node, 10);
    world_run_for(node->fixture->world, 10000);
    store_node_corrupt_record(node, record_ref(5, 0));
    assert_int_equal(store_node_read(node, record_ref(5, 0), WAIT_MS), RECORD_GONE);
    assert_int_equal(store_first_index(node->store), 6);
    restart_and_check(node);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(scattered_survivors_pin_little_disk),
        TEST(disk_shrinks_after_a_drain_without_further_entries),
        TEST(dead_record_is_gone_only_after_a_hold_ends),
        TEST(snapshot_under_way_waits_for_a_hold),
        TEST(snapshot_waits_for_its_entries_to_be_synced),
        TEST(read_ahead_spares_the_wait),
        TEST(full_disk_can_be_drained_and_then_has_room_again),
        TEST(snapshot_without_room_is_tried_again),
        TEST(transfer_brings_the_state_and_its_records),
        TEST(install_is_atomic_through_any_crash),
        TEST(install_waits_for_room),
        TEST(failed_staging_leaves_nothing_behind),
        TEST(log_keeps_its_start_while_a_sender_is_open),
        TEST(damaged_record_waits_for_a_peer_and_stays_repaired),
        TEST(scrub_repairs_a_record_that_nobody_reads),
        TEST(scrub_replaces_a_damaged_snapshot_file),
        TEST(transfer_that_meets_corruption_succeeds_after_the_repair),
        TEST(transfer_skips_an_entry_that_nobody_has_and_the_receiver_goes_on_asking),
        TEST(damaged_entry_that_no_peer_has_leaves_the_log),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
