/* What a start makes of a damaged log or snapshot: a torn write, a repair, or neither. */
#include "tests/unit/support/store_fixture.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

#define FIRST_SEGMENT "log-0000000001"
#define SECOND_SEGMENT "log-0000000002"

/* Each entry takes one block, so entry N lies in block N of the first segment, up to entry 15. */
static int set_up(void **state)
{
    struct store_fixture *fixture = store_fixture_new(1);
    fixture->workload = (struct store_workload){1, 300, LIVES_FOR_EVER - 1, 0, 0};
    fixture->nodes[0].config.tuning.snapshot_bytes = 1 << 30;
    fixture->nodes[1].config.tuning.snapshot_bytes = 1 << 30;
    *state = fixture->nodes;
    return 0;
}

static int tear_down(void **state)
{
    store_fixture_free(((struct store_node *)*state)->fixture);
    return 0;
}

static void log_and_stop(struct store_node *node, uint64_t count, uint64_t idle_ms,
                         enum machine_stop how)
{
    assert_true(store_node_boot(node));
    store_node_log(node, count);
    world_run_for(node->fixture->world, idle_ms);
    disk_settings(node->machine)->power_loss = LOSE_ALL;
    machine_stop(node->machine, how);
}

static void log_and_rest(struct store_node *node, uint64_t count)
{
    log_and_stop(node, count, 2000, STOP_POWER_CUT);
}

static void zero_block(struct store_node *node, const char *name, size_t block)
{
    memset(disk_file(node->machine, name)->data + block * IO_BLOCK, 0, IO_BLOCK);
}

static void cut_file(struct store_node *node, const char *name, uint64_t size)
{
    struct io_file *file;
    assert_int_equal(io_open(machine_io(node->machine), name, 0, &file), 0);
    assert_int_equal(io_truncate(file, size), 0);
    io_file_close(file);
}

static void expect_damage(struct store_node *node, const char *text)
{
    uint64_t writes = disk_counts(node->machine).writes;
    assert_true(store_node_boot(node));
    assert_non_null(store_damage(node->store));
    assert_non_null(strstr(store_damage(node->store), text));
    assert_int_equal(store_last_index(node->store), 0);
    assert_int_equal(store_node_live_count(node), 0);
    world_run_for(node->fixture->world, 2000);
    assert_int_equal(disk_counts(node->machine).writes, writes);
    machine_stop(node->machine, STOP_KILL);
}

static void start_peer(struct store_node *peer)
{
    if (!machine_running(peer->machine))
        assert_true(store_node_boot(peer));
    store_node_follow(peer);
    peer->answers_repairs = true;
    world_run_for(peer->fixture->world, 10000);
}

static void expect_whole(struct store_node *node)
{
    assert_true(!store_damage(node->store) && !store_awaited_repair(node->store));
    assert_int_equal(store_last_index(node->store), node->fixture->last_index);
    store_node_catch_up(node);
    store_node_check(node);
}

static void expect_whole_for_good(struct store_node *node)
{
    expect_whole(node);
    world_run_for(node->fixture->world, 3000);
    node[1].answers_repairs = false;
    machine_stop(node->machine, STOP_POWER_CUT);
    assert_true(store_node_boot(node));
    expect_whole(node);
}

/* Alone, the node must refuse the directory. Booting checks that the log's end is still known. */
static void expect_awaited_repair(struct store_node *node, const char *text)
{
    node->config.has_peers = false;
    expect_damage(node, text);
    node->config.has_peers = true;
    assert_true(store_node_boot(node));
    world_run_for(node->fixture->world, 5000);
    assert_non_null(store_awaited_repair(node->store));
    assert_non_null(strstr(store_awaited_repair(node->store), text));
}

/* The peer has applied nothing, so it serves entries that are not known to be committed. */
static void expect_repair(struct store_node *node, const char *text)
{
    expect_awaited_repair(node, text);
    start_peer(node + 1);
    expect_whole_for_good(node);
}

/* ---- The last write ---- */

static void bad_last_write_that_may_be_torn_is_cut_off(void **state)
{
    struct store_node *node = *state;
    log_and_stop(node, 5, 0, STOP_POWER_CUT);
    store_node_corrupt_record(node, record_ref(5, 0));
    node->synced_index = 4;
    assert_true(store_node_boot(node));
    assert_true(!store_damage(node->store) && !store_awaited_repair(node->store));
    assert_int_equal(store_last_index(node->store), 4);
}

static void last_write_that_stopped_in_its_padding_is_cut_off(void **state)
{
    struct store_node *node = *state;
    log_and_stop(node, 5, 0, STOP_POWER_CUT);
    cut_file(node, FIRST_SEGMENT, 6 * IO_BLOCK - 512);
    node->synced_index = 4;
    assert_true(store_node_boot(node));
    assert_true(!store_damage(node->store) && !store_awaited_repair(node->store));
    assert_int_equal(store_last_index(node->store), 4);
}

static void bad_last_write_is_damage_a_moment_after_its_sync(void **state)
{
    struct store_node *node = *state;
    log_and_stop(node, 5, 20, STOP_KILL);
    store_node_corrupt_record(node, record_ref(5, 0));
    expect_repair(node, FIRST_SEGMENT " has a bad entry");
}

static void last_writes_that_left_no_trace_are_fetched(void **state)
{
    struct store_node *node = *state;
    log_and_rest(node, 5);
    zero_block(node, FIRST_SEGMENT, 4);
    zero_block(node, FIRST_SEGMENT, 5);
    expect_repair(node, FIRST_SEGMENT " has a bad write");
}

static void log_that_is_cut_short_has_no_known_end(void **state)
{
    struct store_node *node = *state;
    log_and_rest(node, 5);
    for (uint64_t size = 5 * IO_BLOCK + 100; size > IO_BLOCK; size -= IO_BLOCK + 50) {
        cut_file(node, FIRST_SEGMENT, size);
        expect_damage(node, FIRST_SEGMENT " is cut short");
    }
}

static void missing_newest_segment_is_damage(void **state)
{
    struct store_node *node = *state;
    log_and_rest(node, 20);
    assert_int_equal(io_remove(machine_io(node->machine), SECOND_SEGMENT), 0);
    expect_damage(node, SECOND_SEGMENT " is missing");
}

static void metadata_from_before_the_newest_segment_is_damage(void **state)
{
    struct store_node *node = *state;
    uint8_t old[2 * IO_BLOCK];
    log_and_rest(node, 5);
    memcpy(old, disk_file(node->machine, "meta")->data, sizeof old);
    log_and_rest(node, 15);
    memcpy(disk_file(node->machine, "meta")->data, old, sizeof old);
    expect_damage(node, "meta is older than the log");
}

static void damaged_sync_mark_costs_nothing(void **state)
{
    struct store_node *node = *state;
    log_and_rest(node, 5);
    disk_corrupt(node->machine, "synced", 45);
    assert_true(store_node_boot(node));
    expect_whole(node);
}

/* ---- Earlier writes ---- */

static void bad_entry_is_fetched(void **state)
{
    struct store_node *node = *state;
    log_and_rest(node, 5);
    store_node_corrupt_record(node, record_ref(4, 0));
    expect_repair(node, FIRST_SEGMENT " has a bad entry");
}

static void unreadable_block_is_fetched(void **state)
{
    struct store_node *node = *state;
    log_and_rest(node, 20);
    disk_break_block(node->machine, FIRST_SEGMENT, (uint64_t)15 * IO_BLOCK);
    expect_repair(node, FIRST_SEGMENT " has a bad write");
}

static void missing_older_segment_is_fetched(void **state)
{
    struct store_node *node = *state;
    log_and_rest(node, 40);
    assert_int_equal(io_remove(machine_io(node->machine), SECOND_SEGMENT), 0);
    expect_repair(node, SECOND_SEGMENT " is missing");
}

/* The lost write replaced entry 4, whose first version is still intact on the disk. */
static void log_and_lose_an_overwrite(struct store_node *node)
{
    log_and_rest(node, 3);
    assert_true(store_node_boot(node));
    store_fixture_extend(node->fixture, 1);
    store_node_follow(node);
    world_run_for(node->fixture->world, 100);
    store_fixture_overwrite(node->fixture, 1);
    store_node_follow(node);
    world_run_for(node->fixture->world, 100);
    store_fixture_extend(node->fixture, 1);
    store_node_follow(node);
    world_run_for(node->fixture->world, 2000);
    machine_stop(node->machine, STOP_POWER_CUT);
    zero_block(node, FIRST_SEGMENT, 5);
}

static void gap_between_two_terms_is_filled_from_a_log_that_has_the_entry_after(void **state)
{
    log_and_lose_an_overwrite(*state);
    expect_repair(*state, FIRST_SEGMENT " has a bad write");
}

static void gap_between_two_terms_is_not_filled_from_another_log(void **state)
{
    struct store_node *node = *state, *peer = node + 1;
    log_and_lose_an_overwrite(node);
    expect_awaited_repair(node, "has a bad write");
    store_fixture_overwrite(node->fixture, 2);
    assert_true(store_node_boot(peer));
    store_node_catch_up(peer);
    start_peer(peer);
    assert_int_equal(store_term(node->store, 4), 0);
}

static void entry_of_another_term_repairs_nothing(void **state)
{
    struct store_node *node = *state;
    struct store_snapshot_request request;
    log_and_rest(node, 5);
    store_node_corrupt_record(node, record_ref(4, 0));
    node->fixture->committed_index = 0;
    store_fixture_overwrite(node->fixture, 2);
    expect_awaited_repair(node, "has a bad entry");
    assert_false(store_needs_snapshot(node->store, &request));
    struct entry *other = store_fixture_entry(node->fixture, 4);
    assert_false(store_repair(node->store, other->encoded, 2));
    entry_release(other);
    start_peer(node + 1);
    assert_true(store_needs_snapshot(node->store, &request));
}

static void bad_tables_and_headers_are_made_up_for_without_peers(void **state)
{
    struct store_node *node = *state;
    node->config.has_peers = false;
    log_and_rest(node, 20);
    disk_corrupt(node->machine, FIRST_SEGMENT, 45);
    disk_corrupt(node->machine, SECOND_SEGMENT, 45);
    disk_corrupt(node->machine, SECOND_SEGMENT, 2 * IO_BLOCK + 9);
    disk_corrupt(node->machine, SECOND_SEGMENT, 5 * IO_BLOCK + 30);
    assert_true(store_node_boot(node));
    expect_whole(node);
}

static void table_of_many_small_and_large_entries_is_rebuilt(void **state)
{
    struct store_node *node = *state;
    node->fixture->workload.large_one_in = 10;
    node->config.tuning.segment_bytes = 16 << 20;
    store_fixture_extend(node->fixture, 99);
    log_and_rest(node, 3);
    disk_corrupt(node->machine, FIRST_SEGMENT, IO_BLOCK + 3000);
    assert_true(store_node_boot(node));
    expect_whole(node);
}

/* ---- What takes a peer's snapshot ---- */

static void take_snapshots_often(struct store_node *node)
{
    node->config.tuning.snapshot_bytes = (uint64_t)10 * IO_BLOCK;
    node->config.tuning.trailing_bytes = 0;
}

static void send_snapshot(struct store_node *peer)
{
    start_peer(peer);
    store_node_start_transfer(peer);
    assert_true(world_run_until(peer->fixture->world, store_node_transfer_ended, peer, 10000));
    start_peer(peer);
}

static void
gap_that_the_peer_has_compacted_takes_its_snapshot_and_keeps_the_entries_after(void **state)
{
    struct store_node *node = *state, *peer = node + 1;
    log_and_rest(node, 5);
    store_fixture_overwrite(node->fixture, 0);
    log_and_rest(node, 6);
    take_snapshots_often(peer);
    assert_true(store_node_boot(peer));
    store_node_catch_up(peer);
    log_and_rest(node, 3);
    zero_block(node, FIRST_SEGMENT, 5);
    expect_awaited_repair(node, "has a bad write");
    send_snapshot(peer);
    assert_int_equal(store_snapshot(node->store)->index, 12);
    expect_whole_for_good(node);
}

static void damaged_snapshot_is_replaced_by_an_older_one_and_the_entries_between(void **state)
{
    struct store_node *node = *state, *peer = node + 1;
    take_snapshots_often(node);
    take_snapshots_often(peer);
    log_and_rest(node, 12);
    assert_true(store_node_boot(peer));
    store_node_catch_up(peer);
    store_fixture_overwrite(node->fixture, 0);
    log_and_rest(node, 50);
    disk_corrupt(node->machine, "snapshot", 100);
    expect_awaited_repair(node, "snapshot has a bad chunk");
    send_snapshot(peer);
    expect_whole_for_good(node);
}

static void damaged_snapshot_is_not_missed_while_the_log_is_whole(void **state)
{
    struct store_node *node = *state;
    take_snapshots_often(node);
    node->config.has_peers = false;
    log_and_rest(node, 20);
    disk_corrupt(node->machine, "snapshot", 100);
    assert_true(store_node_boot(node));
    expect_whole_for_good(node);
    assert_int_equal(store_snapshot(node->store)->index, 20);
}

static void missing_snapshot_with_no_log_after_it_is_damage(void **state)
{
    struct store_node *node = *state, *peer = node + 1;
    take_snapshots_often(peer);
    assert_true(store_node_boot(node) && store_node_boot(peer));
    store_node_log(peer, 12);
    send_snapshot(peer);
    machine_stop(node->machine, STOP_POWER_CUT);
    assert_int_equal(io_remove(machine_io(node->machine), "snapshot"), 0);
    expect_damage(node, "does not join the snapshot");
}

static void lost_block_under_the_snapshot_costs_only_its_records(void **state)
{
    struct store_node *node = *state;
    node->config.tuning.snapshot_bytes = (uint64_t)10 * IO_BLOCK;
    node->config.has_peers = false;
    log_and_rest(node, 14);
    zero_block(node, FIRST_SEGMENT, 8);
    assert_true(store_node_boot(node));
    store_node_catch_up(node);
    for (size_t i = 0; i < store_node_live_count(node); i++) {
        uint64_t ref = store_node_live_ref(node, i);
        assert_int_equal(store_node_read(node, ref, 10000),
                         record_index(ref) == 8 ? RECORD_DAMAGED : RECORD_READY);
    }
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(bad_last_write_that_may_be_torn_is_cut_off),
        TEST(last_write_that_stopped_in_its_padding_is_cut_off),
        TEST(bad_last_write_is_damage_a_moment_after_its_sync),
        TEST(last_writes_that_left_no_trace_are_fetched),
        TEST(log_that_is_cut_short_has_no_known_end),
        TEST(missing_newest_segment_is_damage),
        TEST(metadata_from_before_the_newest_segment_is_damage),
        TEST(damaged_sync_mark_costs_nothing),
        TEST(bad_entry_is_fetched),
        TEST(unreadable_block_is_fetched),
        TEST(missing_older_segment_is_fetched),
        TEST(gap_between_two_terms_is_filled_from_a_log_that_has_the_entry_after),
        TEST(gap_between_two_terms_is_not_filled_from_another_log),
        TEST(entry_of_another_term_repairs_nothing),
        TEST(bad_tables_and_headers_are_made_up_for_without_peers),
        TEST(table_of_many_small_and_large_entries_is_rebuilt),
        TEST(gap_that_the_peer_has_compacted_takes_its_snapshot_and_keeps_the_entries_after),
        TEST(damaged_snapshot_is_replaced_by_an_older_one_and_the_entries_between),
        TEST(damaged_snapshot_is_not_missed_while_the_log_is_whole),
        TEST(missing_snapshot_with_no_log_after_it_is_damage),
        TEST(lost_block_under_the_snapshot_costs_only_its_records),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
