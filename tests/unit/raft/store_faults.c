/* Seeded runs of two stores through crashes and failing disks. STORE_SEEDS=n runs more of them, and
 * STORE_SEED=n starts elsewhere. */
#include "tests/unit/support/store_fixture.h"

#include "wire/base/alloc.h"

#include <inttypes.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>

#include <cmocka.h>

enum { SEEDS = 12, STEPS = 300, WAIT_MS = 10000 };

static uint64_t from_environment(const char *name, uint64_t fallback)
{
    const char *text = getenv(name);
    return text ? strtoull(text, NULL, 10) : fallback;
}

static uint64_t between(struct store_fixture *fixture, uint64_t low, uint64_t high)
{
    return world_between(fixture->world, low, high);
}

static enum machine_stop any_stop(struct store_fixture *fixture)
{
    return world_chance(fixture->world, 70) ? STOP_POWER_CUT : STOP_KILL;
}

static struct store_fixture *varied_fixture(uint64_t seed)
{
    struct store_fixture *fixture = store_fixture_new(seed);
    fixture->workload.lifetime_max = (uint32_t)between(fixture, 1, 80);
    fixture->workload.survivor_one_in = (uint32_t)between(fixture, 0, 40);
    for (size_t i = 0; i < STORE_NODES; i++) {
        struct replica_tuning *tuning = &fixture->nodes[i].config.tuning;
        tuning->cache_bytes = between(fixture, 0, 64) << 10;
        tuning->segment_bytes = between(fixture, 8, 96) << 10;
        tuning->snapshot_bytes = between(fixture, 8, 128) << 10;
        tuning->trailing_bytes = between(fixture, 0, 32) << 10;
        tuning->scrub_bytes_per_s = between(fixture, 0, 1) << 20;
        disk_settings(fixture->nodes[i].machine)->job_max_us =
            (uint32_t)between(fixture, 100, 5000);
    }
    return fixture;
}

static void read_any(struct store_node *node)
{
    size_t count = store_node_live_count(node);
    if (count == 0 || node->installing)
        return;
    store_read_ahead(node->store, store_node_live_ref(node, between(node->fixture, 0, count - 1)));
    store_node_read(node, store_node_live_ref(node, between(node->fixture, 0, count - 1)), 3);
}

static void maybe_transfer(struct store_fixture *fixture)
{
    struct store_node *from = &fixture->nodes[0], *to = &fixture->nodes[1];
    if (from->store != NULL && to->store != NULL && store_snapshot(from->store)->index > 0 &&
        from->sender == NULL && store_node_transfer_ended(from))
        store_node_start_transfer(from);
}

/* The second node follows only now and then, so that it often needs a snapshot. */
static void work(struct store_node *node)
{
    struct store_fixture *fixture = node->fixture;
    bool leads = node == fixture->nodes;
    uint64_t action = between(fixture, 0, 99);
    if (action < 40 && (leads || action < 3)) {
        store_fixture_extend(fixture, between(fixture, 1, 5));
        store_node_follow(node);
    } else if (action >= 40 && action < 45) {
        store_fixture_overwrite(fixture, between(fixture, 0, 6));
        if (leads)
            store_node_follow(node);
    } else if (action >= 45 && action < 75) {
        store_node_apply(node, node->applied + between(fixture, 1, 12));
    } else if (action >= 75 && action < 90) {
        read_any(node);
    } else if (action >= 95) {
        maybe_transfer(fixture);
    }
}

static void heal_and_check(struct store_node *node)
{
    struct disk_settings *disk = disk_settings(node->machine);
    disk->fail_write_in = disk->fail_sync_in = disk->fail_read_in = 0;
    machine_stop_after(node->machine, 0, STOP_KILL);
    for (int round = 0; round < 2; round++) {
        if (round > 0 || !machine_running(node->machine)) {
            machine_stop(node->machine, STOP_POWER_CUT);
            assert_true(store_node_boot(node));
        }
        assert_null(store_damage(node->store));
        store_node_catch_up(node);
        store_node_check(node);
    }
}

static void run_seed(uint64_t seed, void (*fault)(struct store_node *node))
{
    struct store_fixture *fixture = varied_fixture(seed);
    for (size_t step = 0; step < STEPS; step++) {
        struct store_node *node = &fixture->nodes[world_chance(fixture->world, 30)];
        if (world_chance(fixture->world, 5))
            fault(node);
        if (!machine_running(node->machine)) {
            machine_stop(node->machine, any_stop(fixture));
            if (world_chance(fixture->world, 20))
                fault(node);
            if (store_node_boot(node))
                assert_true(!store_damage(node->store) && !store_awaited_repair(node->store));
        }
        if (machine_running(node->machine))
            work(node);
        world_run_for(fixture->world,
                      world_chance(fixture->world, 2) ? 1200 : between(fixture, 0, 6));
    }
    assert_true(
        world_run_until(fixture->world, store_node_transfer_ended, fixture->nodes, WAIT_MS));
    for (size_t i = 0; i < STORE_NODES; i++)
        heal_and_check(&fixture->nodes[i]);
    store_fixture_free(fixture);
}

static uint64_t running_seed;

static void run_seeds(void (*fault)(struct store_node *node))
{
    uint64_t first = from_environment("STORE_SEED", 1);
    uint64_t end = first + from_environment("STORE_SEEDS", SEEDS);
    for (running_seed = first; running_seed < end; running_seed++)
        run_seed(running_seed, fault);
    running_seed = 0;
}

static int name_failed_seed(void **state)
{
    (void)state;
    if (running_seed != 0)
        print_error("STORE_SEED=%" PRIu64 " failed\n", running_seed);
    return 0;
}

static void crash(struct store_node *node)
{
    struct store_fixture *fixture = node->fixture;
    if (machine_running(node->machine) && world_chance(fixture->world, 30))
        machine_stop(node->machine, any_stop(fixture));
    else
        machine_stop_after(node->machine, (unsigned)between(fixture, 1, 30), any_stop(fixture));
}

static void crashes_lose_nothing_that_was_synced(void **state)
{
    (void)state;
    run_seeds(crash);
}

static void fail_disk(struct store_node *node)
{
    struct disk_settings *disk = disk_settings(node->machine);
    unsigned *countdowns[] = {&disk->fail_write_in, &disk->fail_sync_in, &disk->fail_read_in};
    *countdowns[between(node->fixture, 0, COUNT_OF(countdowns) - 1)] =
        (unsigned)between(node->fixture, 1, 20);
}

static void failed_writes_syncs_and_reads_lose_nothing_that_was_synced(void **state)
{
    (void)state;
    run_seeds(fail_disk);
}

/* ---- Corruption anywhere ---- */

static void corrupt_any_byte(struct store_node *node)
{
    size_t count = 0;
    while (disk_file_name(node->machine, count) != NULL)
        count++;
    const char *name = disk_file_name(node->machine, between(node->fixture, 0, count - 1));
    const struct buffer *file = disk_file(node->machine, name);
    if (file->size == 0)
        return;
    uint64_t offset = between(node->fixture, 0, file->size - 1);
    while (offset > 0 && file->data[offset] == 0)
        offset--;
    disk_corrupt(node->machine, name, offset);
}

static void corruption_is_repaired_or_reported_and_never_served(void **state)
{
    (void)state;
    unsigned awaited = 0, repaired = 0;
    uint64_t seeds = 3 * from_environment("STORE_SEEDS", SEEDS);
    for (running_seed = 1; running_seed <= seeds; running_seed++) {
        struct store_fixture *fixture = varied_fixture(running_seed);
        struct store_node *victim = &fixture->nodes[0], *peer = &fixture->nodes[1];
        assert_true(store_node_boot(victim) && store_node_boot(peer));
        store_node_log(victim, 60);
        store_node_catch_up(peer);
        peer->answers_repairs = true;
        world_run_for(fixture->world, 2000); /* Until the sync mark is durable. */
        machine_stop(victim->machine, STOP_POWER_CUT);
        corrupt_any_byte(victim);
        assert_true(store_node_boot(victim));
        awaited += store_awaited_repair(victim->store) != NULL;
        world_run_for(fixture->world, 5000);
        if (store_awaited_repair(victim->store) != NULL && store_snapshot(peer->store)->index > 0) {
            store_node_start_transfer(peer);
            world_run_for(fixture->world, 5000);
        }
        if (store_awaited_repair(victim->store) != NULL)
            assert_true(store_abandon(victim->store, "the peer cannot help"));
        if (store_damage(victim->store) != NULL)
            store_node_quarantine(victim);
        store_node_catch_up(victim);
        store_node_check(victim);
        repaired += world_reached(fixture->world, "damaged entry found") > 0;
        store_fixture_free(fixture);
    }
    running_seed = 0;
    assert_true(awaited > 0 && repaired > 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(crashes_lose_nothing_that_was_synced, name_failed_seed),
        cmocka_unit_test_teardown(failed_writes_syncs_and_reads_lose_nothing_that_was_synced,
                                  name_failed_seed),
        cmocka_unit_test_teardown(corruption_is_repaired_or_reported_and_never_served,
                                  name_failed_seed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
