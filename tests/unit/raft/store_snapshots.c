/* Snapshots and what hangs on them: reclaiming disk, holds, transfers, the scrub and repairs. */
#include "tests/unit/support/store_fixture.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

enum { WAIT_MS = 10000, SEGMENT_BYTES = 64 << 10 };

static int set_up(void **state)
{
    struct yard *yard = yard_new(1);
    yard->workload = (struct workload){1, 2000, 10, 20, 0};
    *state = yard->keepers;
    return 0;
}

static int tear_down(void **state)
{
    yard_free(((struct keeper *)*state)->yard);
    return 0;
}

static void boot_and_log(struct keeper *keeper, uint64_t count)
{
    assert_true(keeper_boot(keeper));
    keeper_log(keeper, count);
    world_run_for(keeper->yard->world, 100);
}

static void restart_and_check(struct keeper *keeper)
{
    machine_stop(keeper->machine, STOP_POWER_CUT);
    assert_true(keeper_boot(keeper));
    assert_null(store_damage(keeper->store));
    keeper_catch_up(keeper);
    keeper_check(keeper);
}

static uint64_t reached(const struct keeper *keeper, const char *name)
{
    return world_reached(keeper->yard->world, name);
}

static void transfer(struct keeper *from)
{
    keeper_start_transfer(from);
    assert_true(world_run_until(from->yard->world, keeper_transfer_ended, from, WAIT_MS));
}

/* ---- Reclaiming ---- */

static void scattered_survivors_pin_little_disk(void **state)
{
    struct keeper *keeper = *state;
    boot_and_log(keeper, 1000);
    world_run_for(keeper->yard->world, 10000);
    assert_true(keeper_live_count(keeper) > 30);
    assert_true(reached(keeper, "segment reused") > 40);
    assert_true(disk_used_bytes(keeper->machine) < 8 * SEGMENT_BYTES);
    assert_in_range(store_space(keeper->store).disk_bytes,
                    disk_used_bytes(keeper->machine) - 4 * IO_BLOCK,
                    disk_used_bytes(keeper->machine));
    restart_and_check(keeper);
}

static void disk_shrinks_after_a_drain_without_further_entries(void **state)
{
    struct keeper *keeper = *state;
    keeper->yard->workload = (struct workload){1, 2000, 10, 1, 1};
    boot_and_log(keeper, 100);
    uint64_t full = disk_used_bytes(keeper->machine);
    keeper->live.size = 0;
    keeper_log(keeper, 1);
    world_run_for(keeper->yard->world, 10000);
    assert_true(disk_used_bytes(keeper->machine) < full / 10);
}

static void dead_record_is_gone_only_after_a_hold_ends(void **state)
{
    struct keeper *keeper = *state;
    keeper->yard->workload.survivor_one_in = 0;
    boot_and_log(keeper, 2);
    uint64_t ref = keeper_live_ref(keeper, 0);
    store_hold(keeper->store);
    keeper_log(keeper, 100);
    assert_int_equal(keeper_read(keeper, ref, WAIT_MS), RECORD_READY);
    store_release(keeper->store);
    keeper_log(keeper, 100);
    assert_int_equal(keeper_read(keeper, ref, WAIT_MS), RECORD_GONE);
}

static void snapshot_under_way_waits_for_a_hold(void **state)
{
    struct keeper *keeper = *state;
    disk_settings(keeper->machine)->lane_stalled[IO_LANE_BACKGROUND] = true;
    boot_and_log(keeper, 100);
    store_hold(keeper->store);
    disk_settings(keeper->machine)->lane_stalled[IO_LANE_BACKGROUND] = false;
    world_run_for(keeper->yard->world, 2000);
    assert_non_null(disk_file(keeper->machine, "snapshot"));
    assert_int_equal(keeper->snapshot_count, 0);
    store_release(keeper->store);
    world_run_for(keeper->yard->world, 100);
    assert_true(keeper->snapshot_count > 0);
}

static void snapshot_waits_for_its_entries_to_be_synced(void **state)
{
    struct keeper *keeper = *state;
    boot_and_log(keeper, 1);
    disk_settings(keeper->machine)->lane_stalled[IO_LANE_LOG] = true;
    yard_extend(keeper->yard, 100);
    keeper_follow(keeper);
    keeper_apply(keeper, 101);
    world_run_for(keeper->yard->world, 2000);
    assert_null(disk_file(keeper->machine, "snapshot"));
    disk_settings(keeper->machine)->lane_stalled[IO_LANE_LOG] = false;
    world_run_for(keeper->yard->world, 100);
    assert_int_equal(store_snapshot(keeper->store)->index, 101);
}

static void read_ahead_spares_the_wait(void **state)
{
    struct keeper *keeper = *state;
    boot_and_log(keeper, 200);
    uint64_t ref = keeper_live_ref(keeper, 0);
    struct slice record;
    store_read_ahead(keeper->store, ref);
    world_run_for(keeper->yard->world, 10);
    assert_int_equal(store_record(keeper->store, ref, &record), RECORD_READY);
    assert_int_equal(store_record(keeper->store, keeper_live_ref(keeper, 1), &record),
                     RECORD_PENDING);
}

/* ---- A small disk ---- */

static void full_disk_can_be_drained_and_then_has_room_again(void **state)
{
    struct keeper *keeper = *state;
    keeper->yard->workload = (struct workload){1, 2000, 1, 1, 2};
    keeper->config.tuning.reserve_bytes = 1 << 30;
    keeper->config.tuning.segment_bytes = keeper->config.tuning.snapshot_bytes = 1 << 30;
    disk_settings(keeper->machine)->capacity_bytes = 2 << 20;
    assert_true(keeper_boot(keeper));
    while (!store_space(keeper->store).short_of_disk)
        keeper_log(keeper, 1);
    assert_true(disk_used_bytes(keeper->machine) > 1 << 20);
    machine_stop(keeper->machine, STOP_POWER_CUT);
    assert_true(keeper_boot(keeper));
    assert_true(store_space(keeper->store).short_of_disk);
    keeper_catch_up(keeper);
    keeper_check(keeper);

    keeper->yard->workload = (struct workload){1, 10, 1, 0, 0};
    keeper_log(keeper, 1000);
    keeper->live.size = 0;
    keeper_log(keeper, 1);
    world_run_for(keeper->yard->world, 3000);
    assert_true(machine_running(keeper->machine));
    assert_false(store_space(keeper->store).short_of_disk);
}

static void snapshot_without_room_is_tried_again(void **state)
{
    struct keeper *keeper = *state;
    struct disk_settings *disk = disk_settings(keeper->machine);
    disk->lane_stalled[IO_LANE_BACKGROUND] = true;
    boot_and_log(keeper, 100);
    disk->capacity_bytes = disk_used_bytes(keeper->machine);
    disk->lane_stalled[IO_LANE_BACKGROUND] = false;
    world_run_for(keeper->yard->world, 5000);
    assert_in_range(reached(keeper, "no room for a snapshot"), 1, 10);
    disk->capacity_bytes *= 10;
    world_run_for(keeper->yard->world, 5000);
    assert_int_equal(store_snapshot(keeper->store)->index, 100);
    restart_and_check(keeper);
}

/* ---- Transfers ---- */

static void transfer_brings_the_state_and_its_records(void **state)
{
    struct keeper *from = *state, *to = from + 1;
    from->yard->workload = (struct workload){8, 600, 100, 20, 20};
    boot_and_log(to, 60);
    boot_and_log(from, 200);
    transfer(from);
    assert_int_equal(to->applied, store_snapshot(from->store)->index);
    assert_int_equal(store_last_index(to->store), to->applied);
    keeper_check(to);
    restart_and_check(to);
}

static void install_is_atomic_through_any_crash(void **state)
{
    struct keeper *from = *state, *to = from + 1;
    boot_and_log(to, 60);
    boot_and_log(from, 100);
    for (unsigned changes = 1; to->applied <= 60; changes++) {
        machine_stop_after(to->machine, changes, STOP_POWER_CUT);
        transfer(from);
        machine_stop(to->machine, STOP_POWER_CUT);
        assert_true(keeper_boot(to));
        assert_null(store_damage(to->store));
        keeper_check(to);
    }
    assert_int_equal(to->applied, store_snapshot(from->store)->index);
}

static void failed_staging_leaves_nothing_behind(void **state)
{
    struct keeper *from = *state, *to = from + 1;
    boot_and_log(to, 1);
    boot_and_log(from, 400);
    uint64_t used = disk_used_bytes(to->machine);
    from->spoil_chunk_in = 6;
    transfer(from);
    world_run_for(from->yard->world, 100);
    assert_int_equal(disk_used_bytes(to->machine), used);

    disk_settings(to->machine)->capacity_bytes = used + SEGMENT_BYTES;
    transfer(from);
    world_run_for(from->yard->world, 100);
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
    struct keeper *keeper = *state;
    boot_and_log(keeper, 100);
    uint64_t first = store_first_index(keeper->store);
    struct store_sender *sender = store_sender_open(keeper->store, ignore_chunk, NULL);
    keeper_log(keeper, 100);
    assert_int_equal(store_first_index(keeper->store), first);
    store_sender_close(sender);
    world_run_for(keeper->yard->world, 100);
    assert_true(store_first_index(keeper->store) > first);
}

/* ---- Rot ---- */

static uint64_t rot_oldest_record(struct keeper *keeper)
{
    boot_and_log(keeper, 200);
    boot_and_log(keeper + 1, 1);
    world_run_for(keeper->yard->world, 10000);
    keeper_rot_record(keeper, keeper_live_ref(keeper, 0));
    return keeper_live_ref(keeper, 0);
}

static void damaged_record_waits_for_a_peer_and_stays_repaired(void **state)
{
    struct keeper *keeper = *state, *peer = keeper + 1;
    uint64_t ref = rot_oldest_record(keeper);
    assert_int_equal(keeper_read(keeper, ref, 3000), RECORD_PENDING);
    keeper_log(keeper, 200);
    peer->answers_repairs = true;
    assert_int_equal(keeper_read(keeper, ref, 3000), RECORD_READY);
    peer->answers_repairs = false;
    world_run_for(keeper->yard->world, 2000);
    restart_and_check(keeper);
}

static void scrub_repairs_a_record_that_nobody_reads(void **state)
{
    struct keeper *keeper = *state, *peer = keeper + 1;
    keeper->config.tuning.scrub_bytes_per_s = 100 << 10;
    peer->answers_repairs = true;
    rot_oldest_record(keeper);
    world_run_for(keeper->yard->world, 10000);
    assert_int_equal(reached(keeper, "damaged entry found"), 1);
    peer->answers_repairs = false;
    restart_and_check(keeper);
}

static void scrub_replaces_a_damaged_snapshot_file(void **state)
{
    struct keeper *keeper = *state;
    keeper->config.tuning.scrub_bytes_per_s = 100 << 10;
    boot_and_log(keeper, 200);
    disk_rot(keeper->machine, "snapshot", disk_file(keeper->machine, "snapshot")->size / 2);
    world_run_for(keeper->yard->world, 10000);
    restart_and_check(keeper);
}

static void transfer_that_meets_rot_succeeds_once_it_is_mended(void **state)
{
    struct keeper *from = *state, *to = from + 1;
    boot_and_log(from, 200);
    assert_true(keeper_boot(to));
    disk_rot(from->machine, "snapshot", 100);
    transfer(from);
    assert_int_equal(to->applied, 0);
    world_run_for(from->yard->world, 2000);

    uint64_t ref = keeper_live_ref(from, 0);
    keeper_rot_record(from, ref);
    transfer(from);
    assert_int_equal(to->applied, 0);
    struct entry *copy = yard_entry(from->yard, record_index(ref));
    assert_false(store_repair(from->store, (struct slice){copy->encoded.data, 60}));
    assert_true(store_repair(from->store, copy->encoded));
    assert_false(store_repair(from->store, copy->encoded));
    entry_release(copy);
    transfer(from);
    assert_int_equal(to->applied, 200);
    keeper_check(to);
}

static void damaged_entry_that_no_peer_has_leaves_the_log(void **state)
{
    struct keeper *keeper = *state;
    keeper->yard->workload = (struct workload){1, 300, 1, 0, 0};
    boot_and_log(keeper, 10);
    world_run_for(keeper->yard->world, 10000);
    keeper_rot_record(keeper, record_ref(5, 0));
    assert_int_equal(keeper_read(keeper, record_ref(5, 0), WAIT_MS), RECORD_GONE);
    assert_int_equal(store_first_index(keeper->store), 6);
    restart_and_check(keeper);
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
        TEST(failed_staging_leaves_nothing_behind),
        TEST(log_keeps_its_start_while_a_sender_is_open),
        TEST(damaged_record_waits_for_a_peer_and_stays_repaired),
        TEST(scrub_repairs_a_record_that_nobody_reads),
        TEST(scrub_replaces_a_damaged_snapshot_file),
        TEST(transfer_that_meets_rot_succeeds_once_it_is_mended),
        TEST(damaged_entry_that_no_peer_has_leaves_the_log),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
