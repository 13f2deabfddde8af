/* Metadata and the log: what is written, and what a start makes of what it finds. */
#include "tests/unit/support/store_fixture.h"

#include "raft/store/files.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

#define FIRST_SEGMENT "log-0000000001"

static int set_up(void **state)
{
    struct yard *yard = yard_new(1);
    yard->workload = (struct workload){1, 300, LIVES_FOR_EVER - 1, 0, 0};
    yard->keepers[0].config.tuning.snapshot_bytes = 1 << 30;
    *state = yard->keepers;
    return !keeper_boot(yard->keepers);
}

static int tear_down(void **state)
{
    yard_free(((struct keeper *)*state)->yard);
    return 0;
}

static void log_and_stop(struct keeper *keeper, uint64_t count)
{
    keeper_log(keeper, count);
    machine_stop(keeper->machine, STOP_POWER_CUT);
}

static void expect_damage(struct keeper *keeper, const char *text)
{
    assert_true(keeper_boot(keeper));
    assert_non_null(store_damage(keeper->store));
    assert_non_null(strstr(store_damage(keeper->store), text));
    assert_int_equal(store_last_index(keeper->store), 0);
    assert_int_equal(keeper_live_count(keeper), 0);
}

static void expect_refusal(struct keeper *keeper, const char *text)
{
    struct disk_counts before = disk_counts(keeper->machine);
    uint64_t used = disk_used_bytes(keeper->machine);
    assert_false(keeper_boot(keeper));
    assert_non_null(strstr(keeper->problem.text, text));
    assert_int_equal(disk_counts(keeper->machine).writes, before.writes);
    assert_int_equal(disk_counts(keeper->machine).syncs, before.syncs);
    assert_int_equal(disk_used_bytes(keeper->machine), used);
}

static void waiting_entries_share_one_write_and_one_sync(void **state)
{
    struct keeper *keeper = *state;
    keeper_log(keeper, 1);
    struct disk_counts before = disk_counts(keeper->machine);
    yard_extend(keeper->yard, 20);
    keeper_catch_up(keeper);
    assert_int_equal(disk_counts(keeper->machine).writes, before.writes + 1);
    assert_int_equal(disk_counts(keeper->machine).syncs, before.syncs + 1);
}

static struct keeper *with_large_segments(struct keeper *keeper)
{
    machine_stop(keeper->machine, STOP_POWER_CUT);
    keeper->config.tuning.segment_bytes = 16 << 20;
    assert_true(keeper_boot(keeper));
    return keeper;
}

/* Enough to use up any zeroes. */
static void log_a_burst(struct keeper *keeper)
{
    uint32_t usual = keeper->yard->workload.record_bytes_max;
    keeper->yard->workload.record_bytes_max = 20000;
    yard_extend(keeper->yard, 600);
    keeper_catch_up(keeper);
    keeper->yard->workload.record_bytes_max = usual;
}

static void lone_entries_land_in_blocks_that_were_written_before(void **state)
{
    struct keeper *keeper = with_large_segments(*state);
    keeper_log(keeper, 1);
    uint64_t used = disk_used_bytes(keeper->machine);
    keeper_log(keeper, 100);
    assert_int_equal(disk_used_bytes(keeper->machine), used);
}

static void lone_entries_after_a_burst_soon_stop_growing_the_file(void **state)
{
    struct keeper *keeper = with_large_segments(*state);
    log_a_burst(keeper);
    keeper_log(keeper, 100);
    size_t growths = 0;
    for (int i = 0; i < 400; i++) {
        uint64_t used = disk_used_bytes(keeper->machine);
        keeper_log(keeper, 1);
        growths += disk_used_bytes(keeper->machine) > used;
    }
    assert_in_range(growths, 1, 3);
}

static void a_small_write_between_large_ones_adds_no_zeroes(void **state)
{
    struct keeper *keeper = with_large_segments(*state);
    keeper_log(keeper, 20);
    log_a_burst(keeper);
    uint64_t used = disk_used_bytes(keeper->machine);
    keeper_log(keeper, 1);
    assert_in_range(disk_used_bytes(keeper->machine) - used, IO_BLOCK, 6 * IO_BLOCK);
}

static void idle_store_writes_nothing(void **state)
{
    struct keeper *keeper = *state;
    keeper_log(keeper, 40);
    struct disk_counts before = disk_counts(keeper->machine);
    world_run_for(keeper->yard->world, 60000);
    assert_int_equal(disk_counts(keeper->machine).writes, before.writes);
    assert_int_equal(disk_counts(keeper->machine).syncs, before.syncs);
}

static void overwritten_suffix_does_not_come_back(void **state)
{
    struct keeper *keeper = *state;
    keeper_log(keeper, 3);
    for (int i = 0; i < 30; i++) {
        yard_extend(keeper->yard, 1);
        keeper_follow(keeper);
        world_run_for(keeper->yard->world, 5);
    }
    yard_overwrite(keeper->yard, 29);
    keeper_follow(keeper);
    assert_int_equal(store_synced_index(keeper->store), 4);
    log_and_stop(keeper, 1);
    assert_true(keeper_boot(keeper));
    assert_int_equal(store_last_index(keeper->store), 6);
}

static void bad_last_write_is_cut_off(void **state)
{
    struct keeper *keeper = *state;
    log_and_stop(keeper, 5);
    keeper_rot_record(keeper, record_ref(5, 0));
    keeper->synced_index = 4;
    assert_true(keeper_boot(keeper));
    assert_null(store_damage(keeper->store));
    assert_int_equal(store_last_index(keeper->store), 4);
}

static void bad_entry_before_the_last_write_is_damage(void **state)
{
    struct keeper *keeper = *state;
    log_and_stop(keeper, 5);
    keeper_rot_record(keeper, record_ref(4, 0));
    expect_damage(keeper, FIRST_SEGMENT " has a bad entry");
}

static void bad_table_before_the_last_write_is_damage(void **state)
{
    struct keeper *keeper = *state;
    log_and_stop(keeper, 5);
    disk_rot(keeper->machine, FIRST_SEGMENT, 3 * IO_BLOCK);
    expect_damage(keeper, FIRST_SEGMENT " has a bad write");
}

static void bad_last_write_of_an_older_segment_is_damage(void **state)
{
    struct keeper *keeper = *state;
    log_and_stop(keeper, 20);
    disk_rot(keeper->machine, FIRST_SEGMENT, keeper->config.tuning.segment_bytes - IO_BLOCK);
    expect_damage(keeper, FIRST_SEGMENT " has a bad write");
}

static void missing_newest_segment_is_damage(void **state)
{
    struct keeper *keeper = *state;
    log_and_stop(keeper, 20);
    assert_int_equal(io_remove(machine_io(keeper->machine), "log-0000000002"), 0);
    expect_damage(keeper, "log-0000000002 is missing");
    assert_int_equal(store_meta(keeper->store)->term, keeper->yard->term);
}

static void vote_survives_rot_in_either_copy(void **state)
{
    struct keeper *keeper = *state;
    for (uint64_t round = 0; round < 4; round++) {
        yard_overwrite(keeper->yard, 0);
        log_and_stop(keeper, 1);
        disk_rot(keeper->machine, "meta", round % 2 * IO_BLOCK + (round < 2 ? 16 : 56));
        assert_true(keeper_boot(keeper));
        assert_null(store_damage(keeper->store));
        assert_int_equal(store_meta(keeper->store)->term, keeper->yard->term);
    }
}

static void start_and_vote_need_no_free_space(void **state)
{
    struct keeper *keeper = *state;
    log_and_stop(keeper, 3);
    disk_settings(keeper->machine)->capacity_bytes = disk_used_bytes(keeper->machine);
    assert_true(keeper_boot(keeper));
    assert_true(store_space(keeper->store).short_of_disk);
    keeper->yard->term++;
    keeper_catch_up(keeper);
    assert_int_equal(keeper->synced_term, keeper->yard->term);
}

static void failed_sync_stops_the_node_and_promises_nothing(void **state)
{
    struct keeper *keeper = *state;
    keeper_log(keeper, 3);
    disk_settings(keeper->machine)->fail_sync_in = 1;
    keeper_log(keeper, 1);
    assert_non_null(strstr(machine_failure(keeper->machine), "cannot write the log"));
    assert_int_equal(keeper->synced_index, 3);
}

static void entry_that_rots_before_it_is_applied_stops_the_node(void **state)
{
    struct keeper *keeper = *state;
    log_and_stop(keeper, 5);
    assert_true(keeper_boot(keeper));
    keeper_rot_record(keeper, record_ref(3, 0));
    keeper_catch_up(keeper);
    assert_non_null(strstr(machine_failure(keeper->machine), "entry 3 in " FIRST_SEGMENT));
}

static void directory_of_another_node_is_refused_untouched(void **state)
{
    struct keeper *keeper = *state;
    log_and_stop(keeper, 3);
    keeper->config.node_id = 7;
    expect_refusal(keeper, "belongs to node 1, not to node 7");
}

static void swap_version(struct keeper *keeper, const char *name, uint64_t version)
{
    uint8_t *preamble = disk_file(keeper->machine, name)->data;
    store_u64(preamble + 16, version);
    region_seal(preamble + 8, PREAMBLE_BYTES - 8, 0);
}

static void newer_format_is_refused_untouched(void **state)
{
    struct keeper *keeper = *state;
    machine_stop(keeper->machine, STOP_KILL);
    keeper->config.tuning.snapshot_bytes = 4 * IO_BLOCK;
    assert_true(keeper_boot(keeper));
    log_and_stop(keeper, 12);
    static const char *const names[] = {"meta", "snapshot", FIRST_SEGMENT};
    for (size_t i = 0; i < 3; i++) {
        swap_version(keeper, names[i], STORE_FORMAT_VERSION + 1);
        expect_refusal(keeper, "newer format");
        swap_version(keeper, names[i], STORE_FORMAT_VERSION);
    }
    keeper->refuses_state = true;
    expect_refusal(keeper, "snapshot in the data directory is of a newer format");
}

static void unreadable_directory_is_refused_untouched(void **state)
{
    struct keeper *keeper = *state;
    log_and_stop(keeper, 3);
    disk_settings(keeper->machine)->fail_read_in = 1;
    expect_refusal(keeper, "cannot read meta");
}

static void setting_aside_keeps_the_old_files_through_any_crash(void **state)
{
    struct keeper *keeper = *state;
    log_and_stop(keeper, 20);
    keeper_rot_record(keeper, record_ref(4, 0));
    keeper->synced_index = keeper->synced_term = 0;
    for (unsigned changes = 1; keeper->synced_index < 20; changes++) {
        assert_true(keeper_boot(keeper));
        if (store_damage(keeper->store) != NULL)
            store_set_aside(keeper->store);
        machine_stop_after(keeper->machine, changes, STOP_POWER_CUT);
        keeper_catch_up(keeper);
        machine_stop(keeper->machine, STOP_POWER_CUT);
    }
    size_t old_files = 0;
    for (size_t i = 0; disk_file_name(keeper->machine, i) != NULL; i++)
        old_files += strncmp(disk_file_name(keeper->machine, i), "damaged-", 8) == 0;
    assert_int_equal(old_files, 3);
    assert_true(keeper_boot(keeper));
    assert_null(store_damage(keeper->store));
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(waiting_entries_share_one_write_and_one_sync),
        TEST(lone_entries_land_in_blocks_that_were_written_before),
        TEST(lone_entries_after_a_burst_soon_stop_growing_the_file),
        TEST(a_small_write_between_large_ones_adds_no_zeroes),
        TEST(idle_store_writes_nothing),
        TEST(overwritten_suffix_does_not_come_back),
        TEST(bad_last_write_is_cut_off),
        TEST(bad_entry_before_the_last_write_is_damage),
        TEST(bad_table_before_the_last_write_is_damage),
        TEST(bad_last_write_of_an_older_segment_is_damage),
        TEST(missing_newest_segment_is_damage),
        TEST(vote_survives_rot_in_either_copy),
        TEST(start_and_vote_need_no_free_space),
        TEST(failed_sync_stops_the_node_and_promises_nothing),
        TEST(entry_that_rots_before_it_is_applied_stops_the_node),
        TEST(directory_of_another_node_is_refused_untouched),
        TEST(newer_format_is_refused_untouched),
        TEST(unreadable_directory_is_refused_untouched),
        TEST(setting_aside_keeps_the_old_files_through_any_crash),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
