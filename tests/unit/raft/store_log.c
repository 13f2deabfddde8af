/* Metadata and the log: what is written, and what a start makes of what it finds. */
#include "tests/unit/support/store_fixture.h"

#include "raft/store/files.h"
#include "wire/version.h"

#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

#define FIRST_SEGMENT "log-0000000001"

static int set_up(void **state)
{
    struct store_fixture *fixture = store_fixture_new(1);
    fixture->workload = (struct store_workload){1, 300, LIVES_FOR_EVER - 1, 0, 0};
    fixture->nodes[0].config.tuning.snapshot_bytes = 1 << 30;
    *state = fixture->nodes;
    return !store_node_boot(fixture->nodes);
}

static int tear_down(void **state)
{
    store_fixture_free(((struct store_node *)*state)->fixture);
    return 0;
}

static void log_and_stop(struct store_node *node, uint64_t count)
{
    store_node_log(node, count);
    machine_stop(node->machine, STOP_POWER_CUT);
}

static void expect_refusal(struct store_node *node, const char *text)
{
    struct disk_counts before = disk_counts(node->machine);
    uint64_t used = disk_used_bytes(node->machine);
    assert_false(store_node_boot(node));
    assert_non_null(strstr(node->problem.text, text));
    assert_int_equal(disk_counts(node->machine).writes, before.writes);
    assert_int_equal(disk_counts(node->machine).syncs, before.syncs);
    assert_int_equal(disk_used_bytes(node->machine), used);
}

static void waiting_entries_share_one_write_and_one_sync(void **state)
{
    struct store_node *node = *state;
    store_node_log(node, 1);
    struct disk_counts before = disk_counts(node->machine);
    store_fixture_extend(node->fixture, 20);
    store_node_catch_up(node);
    assert_int_equal(disk_counts(node->machine).writes, before.writes + 1);
    assert_int_equal(disk_counts(node->machine).syncs, before.syncs + 1);
}

static struct store_node *with_large_segments(struct store_node *node)
{
    machine_stop(node->machine, STOP_POWER_CUT);
    node->config.tuning.segment_bytes = 16 << 20;
    assert_true(store_node_boot(node));
    return node;
}

/* Enough to use up any zeroes. */
static void log_a_burst(struct store_node *node)
{
    uint32_t usual = node->fixture->workload.record_bytes_max;
    node->fixture->workload.record_bytes_max = 20000;
    store_fixture_extend(node->fixture, 600);
    store_node_catch_up(node);
    node->fixture->workload.record_bytes_max = usual;
}

static void lone_entries_land_in_blocks_that_were_written_before(void **state)
{
    struct store_node *node = with_large_segments(*state);
    store_node_log(node, 1);
    uint64_t used = disk_used_bytes(node->machine);
    store_node_log(node, 100);
    assert_int_equal(disk_used_bytes(node->machine), used);
}

static uint64_t next_growth(struct store_node *node, uint64_t pause_ms)
{
    uint64_t used = disk_used_bytes(node->machine);
    while (disk_used_bytes(node->machine) < used + (1 << 20)) {
        used = disk_used_bytes(node->machine);
        world_run_for(node->fixture->world, pause_ms);
        store_node_log(node, 1);
    }
    return disk_used_bytes(node->machine) - used;
}

static void zeroes_that_were_used_up_soon_are_doubled(void **state)
{
    struct store_node *node = with_large_segments(*state);
    disk_settings(node->machine)->job_max_us = disk_settings(node->machine)->job_min_us;
    assert_int_equal(next_growth(node, 0) >> 20, 2);
    assert_int_equal(next_growth(node, 0) >> 20, 4);
    assert_int_equal(next_growth(node, 1) >> 20, 2);
}

static void lone_entries_after_a_burst_soon_stop_growing_the_file(void **state)
{
    struct store_node *node = with_large_segments(*state);
    log_a_burst(node);
    store_node_log(node, 100);
    size_t growths = 0;
    for (int i = 0; i < 400; i++) {
        uint64_t used = disk_used_bytes(node->machine);
        store_node_log(node, 1);
        growths += disk_used_bytes(node->machine) > used;
    }
    assert_in_range(growths, 1, 3);
}

static void a_small_write_between_large_ones_adds_no_zeroes(void **state)
{
    struct store_node *node = with_large_segments(*state);
    store_node_log(node, 20);
    log_a_burst(node);
    uint64_t used = disk_used_bytes(node->machine);
    store_node_log(node, 1);
    assert_in_range(disk_used_bytes(node->machine) - used, IO_BLOCK, 6 * IO_BLOCK);
}

static void idle_store_writes_nothing(void **state)
{
    struct store_node *node = *state;
    store_node_log(node, 40);
    world_run_for(node->fixture->world, 2000);
    struct disk_counts before = disk_counts(node->machine);
    world_run_for(node->fixture->world, 60000);
    assert_int_equal(disk_counts(node->machine).writes, before.writes);
    assert_int_equal(disk_counts(node->machine).syncs, before.syncs);
}

static void overwritten_suffix_does_not_come_back(void **state)
{
    struct store_node *node = *state;
    store_node_log(node, 3);
    for (int i = 0; i < 30; i++) {
        store_fixture_extend(node->fixture, 1);
        store_node_follow(node);
        world_run_for(node->fixture->world, 5);
    }
    store_fixture_overwrite(node->fixture, 29);
    store_node_follow(node);
    assert_int_equal(store_synced_index(node->store), 4);
    log_and_stop(node, 1);
    assert_true(store_node_boot(node));
    assert_int_equal(store_last_index(node->store), 6);
}

static void vote_survives_corruption_of_either_copy(void **state)
{
    struct store_node *node = *state;
    for (uint64_t round = 0; round < 4; round++) {
        store_fixture_overwrite(node->fixture, 0);
        log_and_stop(node, 1);
        disk_corrupt(node->machine, "meta", round % 2 * IO_BLOCK + (round < 2 ? 16 : 56));
        assert_true(store_node_boot(node));
        assert_null(store_damage(node->store));
        assert_int_equal(store_meta(node->store)->term, node->fixture->term);
    }
}

static void vote_survives_a_read_error_in_either_copy(void **state)
{
    struct store_node *node = *state;
    for (uint64_t round = 0; round < 4; round++) {
        store_fixture_overwrite(node->fixture, 0);
        log_and_stop(node, 1);
        disk_break_block(node->machine, "meta", round % 2 * IO_BLOCK);
        assert_true(store_node_boot(node));
        assert_null(store_damage(node->store));
        assert_int_equal(store_meta(node->store)->term, node->fixture->term);
    }
}

static void version_of_the_cluster_becomes_the_format_of_the_directory(void **state)
{
    struct store_node *node = *state;
    store_node_log(node, 1);
    assert_int_equal(preamble_version(disk_file(node->machine, "meta")->data), VERSION_1_0);
    store_set_version(node->store, VERSION_1_1);
    for (int round = 0; round < 2; round++) {
        store_fixture_overwrite(node->fixture, 0);
        log_and_stop(node, 1);
        assert_int_equal(preamble_version(disk_file(node->machine, "meta")->data), VERSION_1_1);
        assert_true(store_node_boot(node));
    }
}

/* Booting checks that no synced entry or vote is missing. */
static void power_cut_on_large_sectors_destroys_nothing_that_was_synced(void **state)
{
    struct store_node *node = with_large_segments(*state);
    log_and_stop(node, 2);
    disk_settings(node->machine)->sector_bytes = 16 << 10;
    for (unsigned round = 0; round < 24; round++) {
        assert_true(store_node_boot(node));
        assert_null(store_damage(node->store));
        store_node_log(node, 1);
        machine_stop_after(node->machine, 1 + round % 8, STOP_POWER_CUT);
        store_fixture_overwrite(node->fixture, 0);
        store_node_catch_up(node);
        machine_stop(node->machine, STOP_POWER_CUT);
    }
}

static void write_to_a_full_disk_waits_for_room(void **state)
{
    struct store_node *node = *state;
    struct disk_settings *disk = disk_settings(node->machine);
    for (uint64_t spare_blocks = 0; spare_blocks < 4; spare_blocks++) {
        disk->capacity_bytes = disk_used_bytes(node->machine) + spare_blocks * IO_BLOCK;
        while (!store_space(node->store).full) {
            store_fixture_extend(node->fixture, 12);
            store_node_follow(node);
            world_run_for(node->fixture->world, 2500);
        }
        assert_true(store_space(node->store).short_of_disk);
        assert_true(node->synced_index < node->fixture->last_index);
        disk->capacity_bytes = 1 << 30;
        store_node_catch_up(node);
        assert_true(machine_running(node->machine));
        assert_false(store_space(node->store).full);
    }
    machine_stop(node->machine, STOP_POWER_CUT);
    assert_true(store_node_boot(node));
    store_node_catch_up(node);
    store_node_check(node);
}

static void sync_that_finds_no_room_is_repeated_with_its_write(void **state)
{
    struct store_node *node = *state;
    struct disk_settings *disk = disk_settings(node->machine);
    disk->fails_as_full = true;
    disk->power_loss = LOSE_ALL;
    for (int round = 0; round < 20; round++) {
        disk->fail_sync_in = 1;
        store_node_log(node, 1);
    }
    uint64_t waited = world_reached(node->fixture->world, "write waits for room");
    uint64_t handed = world_reached(node->fixture->world, "synced write handed to a job");
    assert_true(waited > 0 && handed > 0 && waited + handed >= 10);
    disk->fail_sync_in = 0;
    machine_stop(node->machine, STOP_POWER_CUT);
    assert_true(store_node_boot(node));
    store_node_catch_up(node);
    store_node_check(node);
}

static bool waits_for_room(void *context)
{
    return store_space(((struct store_node *)context)->store).full;
}

/* A change of term comes with a new segment. One of their syncs finds no room, and the power fails
 * at one of the changes of the retry. False if there are not so many syncs. */
static bool cut_power_in_a_retry(struct store_node *node, unsigned sync, unsigned change)
{
    struct disk_settings *disk = disk_settings(node->machine);
    disk->fail_sync_in = sync;
    store_fixture_overwrite(node->fixture, 0);
    store_node_follow(node);
    bool waits = world_run_until(node->fixture->world, waits_for_room, node, 100);
    disk->fail_sync_in = 0;
    machine_stop_after(node->machine, change, STOP_POWER_CUT);
    store_node_catch_up(node);
    machine_stop(node->machine, STOP_POWER_CUT);
    assert_true(store_node_boot(node));
    assert_null(store_damage(node->store));
    assert_null(store_awaited_repair(node->store));
    store_node_catch_up(node);
    return waits;
}

static void power_cut_in_the_retry_of_a_new_segment_leaves_no_damage(void **state)
{
    struct store_node *node = *state;
    machine_stop(node->machine, STOP_POWER_CUT);
    node->config.tuning.segment_bytes = 2 * (uint64_t)IO_BLOCK;
    disk_settings(node->machine)->sector_bytes = 16 << 10;
    disk_settings(node->machine)->fails_as_full = true;
    assert_true(store_node_boot(node));
    unsigned retries = 0;
    for (unsigned change = 1; change <= 16; change++)
        for (unsigned sync = 1; cut_power_in_a_retry(node, sync, change); sync++)
            retries++;
    assert_true(retries >= 16 * 8);
    store_node_check(node);
}

static void start_and_vote_need_no_free_space(void **state)
{
    struct store_node *node = *state;
    log_and_stop(node, 3);
    disk_settings(node->machine)->capacity_bytes = disk_used_bytes(node->machine);
    assert_true(store_node_boot(node));
    assert_true(store_space(node->store).short_of_disk);
    node->fixture->term++;
    store_node_catch_up(node);
    assert_int_equal(node->synced_term, node->fixture->term);
}

static void failed_sync_stops_the_node_and_promises_nothing(void **state)
{
    struct store_node *node = *state;
    store_node_log(node, 3);
    disk_settings(node->machine)->fail_sync_in = 1;
    store_node_log(node, 1);
    assert_non_null(strstr(machine_failure(node->machine), "cannot write the log"));
    assert_int_equal(node->synced_index, 3);
}

static void entry_corrupted_before_it_is_applied_stops_the_node(void **state)
{
    struct store_node *node = *state;
    log_and_stop(node, 5);
    assert_true(store_node_boot(node));
    store_node_corrupt_record(node, record_ref(3, 0));
    store_node_catch_up(node);
    assert_non_null(strstr(machine_failure(node->machine), "entry 3 in " FIRST_SEGMENT));
}

static void directory_of_another_node_is_refused_untouched(void **state)
{
    struct store_node *node = *state;
    log_and_stop(node, 3);
    node->config.node_id = 7;
    expect_refusal(node, "belongs to node 1, not to node 7");
}

static void swap_version(struct store_node *node, const char *name, uint64_t version)
{
    uint8_t *preamble = disk_file(node->machine, name)->data;
    store_u64(preamble + 16, version);
    region_seal(preamble + 8, PREAMBLE_BYTES - 8, 0);
}

static void newer_format_is_refused_untouched(void **state)
{
    struct store_node *node = *state;
    machine_stop(node->machine, STOP_KILL);
    node->config.tuning.snapshot_bytes = 4 * IO_BLOCK;
    assert_true(store_node_boot(node));
    log_and_stop(node, 12);
    static const char *const names[] = {"meta", "snapshot", FIRST_SEGMENT};
    for (size_t i = 0; i < 3; i++) {
        swap_version(node, names[i], VERSION_NEWEST + 1);
        expect_refusal(node, "newer format");
        swap_version(node, names[i], STORE_FORMAT_VERSION);
    }
    node->refuses_state = true;
    expect_refusal(node, "snapshot in the data directory is of a newer format");
}

static void unreadable_directory_is_refused_untouched(void **state)
{
    struct store_node *node = *state;
    log_and_stop(node, 3);
    disk_settings(node->machine)->read_error = -EACCES;
    expect_refusal(node, "cannot read meta");
}

static void quarantine_keeps_the_old_files_through_any_crash(void **state)
{
    struct store_node *node = *state;
    log_and_stop(node, 20);
    store_node_corrupt_record(node, record_ref(4, 0));
    node->config.has_peers = false;
    node->synced_index = node->synced_term = 0;
    for (unsigned changes = 1; node->synced_index < 20; changes++) {
        assert_true(store_node_boot(node));
        if (store_damage(node->store) != NULL)
            store_node_quarantine(node);
        machine_stop_after(node->machine, changes, STOP_POWER_CUT);
        store_node_catch_up(node);
        machine_stop(node->machine, STOP_POWER_CUT);
    }
    size_t old_files = 0;
    for (size_t i = 0; disk_file_name(node->machine, i) != NULL; i++)
        old_files += strncmp(disk_file_name(node->machine, i), "damaged-", 8) == 0;
    assert_int_equal(old_files, 3);
    assert_true(store_node_boot(node));
    assert_null(store_damage(node->store));
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(waiting_entries_share_one_write_and_one_sync),
        TEST(lone_entries_land_in_blocks_that_were_written_before),
        TEST(zeroes_that_were_used_up_soon_are_doubled),
        TEST(lone_entries_after_a_burst_soon_stop_growing_the_file),
        TEST(a_small_write_between_large_ones_adds_no_zeroes),
        TEST(idle_store_writes_nothing),
        TEST(overwritten_suffix_does_not_come_back),
        TEST(vote_survives_corruption_of_either_copy),
        TEST(vote_survives_a_read_error_in_either_copy),
        TEST(version_of_the_cluster_becomes_the_format_of_the_directory),
        TEST(power_cut_on_large_sectors_destroys_nothing_that_was_synced),
        TEST(write_to_a_full_disk_waits_for_room),
        TEST(sync_that_finds_no_room_is_repeated_with_its_write),
        TEST(power_cut_in_the_retry_of_a_new_segment_leaves_no_damage),
        TEST(start_and_vote_need_no_free_space),
        TEST(failed_sync_stops_the_node_and_promises_nothing),
        TEST(entry_corrupted_before_it_is_applied_stops_the_node),
        TEST(directory_of_another_node_is_refused_untouched),
        TEST(newer_format_is_refused_untouched),
        TEST(unreadable_directory_is_refused_untouched),
        TEST(quarantine_keeps_the_old_files_through_any_crash),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
