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

static uint64_t roll(struct yard *yard, uint64_t low, uint64_t high)
{
    return world_between(yard->world, low, high);
}

static enum machine_stop any_stop(struct yard *yard)
{
    return world_chance(yard->world, 70) ? STOP_POWER_CUT : STOP_KILL;
}

static struct yard *varied_yard(uint64_t seed)
{
    struct yard *yard = yard_new(seed);
    yard->workload.lifetime_max = (uint32_t)roll(yard, 1, 80);
    yard->workload.survivor_one_in = (uint32_t)roll(yard, 0, 40);
    for (size_t i = 0; i < KEEPERS; i++) {
        struct replica_tuning *tuning = &yard->keepers[i].config.tuning;
        tuning->cache_bytes = roll(yard, 0, 64) << 10;
        tuning->segment_bytes = roll(yard, 8, 96) << 10;
        tuning->snapshot_bytes = roll(yard, 8, 128) << 10;
        tuning->trailing_bytes = roll(yard, 0, 32) << 10;
        tuning->scrub_bytes_per_s = roll(yard, 0, 1) << 20;
        disk_settings(yard->keepers[i].machine)->job_max_us = (uint32_t)roll(yard, 100, 5000);
    }
    return yard;
}

static void read_any(struct keeper *keeper)
{
    size_t count = keeper_live_count(keeper);
    if (count == 0 || keeper->installing)
        return;
    store_read_ahead(keeper->store, keeper_live_ref(keeper, roll(keeper->yard, 0, count - 1)));
    keeper_read(keeper, keeper_live_ref(keeper, roll(keeper->yard, 0, count - 1)), 3);
}

static void maybe_transfer(struct yard *yard)
{
    struct keeper *from = &yard->keepers[0], *to = &yard->keepers[1];
    if (from->store != NULL && to->store != NULL && store_snapshot(from->store)->index > 0 &&
        from->sender == NULL && keeper_transfer_ended(from))
        keeper_start_transfer(from);
}

/* The second keeper follows only now and then, so that it often needs a snapshot. */
static void work(struct keeper *keeper)
{
    struct yard *yard = keeper->yard;
    bool leads = keeper == yard->keepers;
    uint64_t action = roll(yard, 0, 99);
    if (action < 40 && (leads || action < 3)) {
        yard_extend(yard, roll(yard, 1, 5));
        keeper_follow(keeper);
    } else if (action >= 40 && action < 45) {
        yard_overwrite(yard, roll(yard, 0, 6));
        if (leads)
            keeper_follow(keeper);
    } else if (action >= 45 && action < 75) {
        keeper_apply(keeper, keeper->applied + roll(yard, 1, 12));
    } else if (action >= 75 && action < 90) {
        read_any(keeper);
    } else if (action >= 95) {
        maybe_transfer(yard);
    }
}

static void heal_and_check(struct keeper *keeper)
{
    struct disk_settings *disk = disk_settings(keeper->machine);
    disk->fail_write_in = disk->fail_sync_in = disk->fail_read_in = 0;
    machine_stop_after(keeper->machine, 0, STOP_KILL);
    for (int round = 0; round < 2; round++) {
        if (round > 0 || !machine_running(keeper->machine)) {
            machine_stop(keeper->machine, STOP_POWER_CUT);
            assert_true(keeper_boot(keeper));
        }
        assert_null(store_damage(keeper->store));
        keeper_catch_up(keeper);
        keeper_check(keeper);
    }
}

static void run_seed(uint64_t seed, void (*fault)(struct keeper *keeper))
{
    struct yard *yard = varied_yard(seed);
    for (size_t step = 0; step < STEPS; step++) {
        struct keeper *keeper = &yard->keepers[world_chance(yard->world, 30)];
        if (world_chance(yard->world, 5))
            fault(keeper);
        if (!machine_running(keeper->machine)) {
            machine_stop(keeper->machine, any_stop(yard));
            if (world_chance(yard->world, 20))
                fault(keeper);
            if (keeper_boot(keeper))
                assert_null(store_damage(keeper->store));
        }
        if (machine_running(keeper->machine))
            work(keeper);
        world_run_for(yard->world, world_chance(yard->world, 2) ? 1200 : roll(yard, 0, 6));
    }
    assert_true(world_run_until(yard->world, keeper_transfer_ended, yard->keepers, WAIT_MS));
    for (size_t i = 0; i < KEEPERS; i++)
        heal_and_check(&yard->keepers[i]);
    yard_free(yard);
}

static uint64_t running_seed;

static void run_seeds(void (*fault)(struct keeper *keeper))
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

static void crash(struct keeper *keeper)
{
    struct yard *yard = keeper->yard;
    if (machine_running(keeper->machine) && world_chance(yard->world, 30))
        machine_stop(keeper->machine, any_stop(yard));
    else
        machine_stop_after(keeper->machine, (unsigned)roll(yard, 1, 30), any_stop(yard));
}

static void crashes_lose_nothing_that_was_synced(void **state)
{
    (void)state;
    run_seeds(crash);
}

static void fail_disk(struct keeper *keeper)
{
    struct disk_settings *disk = disk_settings(keeper->machine);
    unsigned *countdowns[] = {&disk->fail_write_in, &disk->fail_sync_in, &disk->fail_read_in};
    *countdowns[roll(keeper->yard, 0, COUNT_OF(countdowns) - 1)] =
        (unsigned)roll(keeper->yard, 1, 20);
}

static void failed_writes_syncs_and_reads_lose_nothing_that_was_synced(void **state)
{
    (void)state;
    run_seeds(fail_disk);
}

/* ---- Rot anywhere ---- */

static void rot_any_byte(struct keeper *keeper)
{
    size_t count = 0;
    while (disk_file_name(keeper->machine, count) != NULL)
        count++;
    const char *name = disk_file_name(keeper->machine, roll(keeper->yard, 0, count - 1));
    const struct buffer *file = disk_file(keeper->machine, name);
    if (file->size == 0)
        return;
    uint64_t offset = roll(keeper->yard, 0, file->size - 1);
    while (offset > 0 && file->data[offset] == 0)
        offset--;
    disk_rot(keeper->machine, name, offset);
}

static void rot_is_repaired_or_reported_and_never_served(void **state)
{
    (void)state;
    unsigned damaged = 0, repaired = 0;
    uint64_t seeds = 3 * from_environment("STORE_SEEDS", SEEDS);
    for (running_seed = 1; running_seed <= seeds; running_seed++) {
        struct yard *yard = varied_yard(running_seed);
        struct keeper *victim = &yard->keepers[0], *peer = &yard->keepers[1];
        assert_true(keeper_boot(victim) && keeper_boot(peer));
        keeper_log(victim, 60);
        keeper_catch_up(peer);
        peer->answers_repairs = true;
        machine_stop(victim->machine, STOP_POWER_CUT);
        rot_any_byte(victim);
        victim->synced_index--; /* Rot in the last write looks like a torn one. */
        assert_true(keeper_boot(victim));
        if (store_damage(victim->store) != NULL) {
            damaged++;
            store_set_aside(victim->store);
            victim->synced_index = 0;
        }
        keeper_catch_up(victim);
        keeper_check(victim);
        repaired += world_reached(yard->world, "damaged entry found") > 0;
        yard_free(yard);
    }
    running_seed = 0;
    assert_true(damaged > 0 && repaired > 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(crashes_lose_nothing_that_was_synced, name_failed_seed),
        cmocka_unit_test_teardown(failed_writes_syncs_and_reads_lose_nothing_that_was_synced,
                                  name_failed_seed),
        cmocka_unit_test_teardown(rot_is_repaired_or_reported_and_never_served, name_failed_seed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
