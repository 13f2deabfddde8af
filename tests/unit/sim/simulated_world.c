/* The simulator proves nothing unless its faults are real and its promises hold. */
#include "tests/sim/world/world.h"

#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>

#include <cmocka.h>

enum { SEEDS = 200, SECTOR = 512, FILE_BYTES = 8 * SECTOR, STREAM_BYTES = 20000 };

static int fill(struct io_file *file, uint64_t offset, uint8_t value)
{
    uint8_t bytes[FILE_BYTES];
    memset(bytes, value, sizeof bytes);
    return io_write(file, offset, &(struct slice){bytes, sizeof bytes}, 1);
}

static struct io_file *durable_file(struct machine *machine, const char *name, uint8_t value)
{
    struct io_file *file;
    assert_int_equal(io_open(machine_io(machine), name, IO_CREATE, &file), 0);
    assert_int_equal(fill(file, 0, value), 0);
    assert_int_equal(io_sync(file), 0);
    assert_int_equal(io_sync_directory(machine_io(machine), "."), 0);
    return file;
}

static void power_cut_tears_only_unsynced_sectors(void **state)
{
    (void)state;
    bool seen_new_sectors[FILE_BYTES / SECTOR + 1] = {false};
    for (uint64_t seed = 0; seed < SEEDS; seed++) {
        struct world *world = world_new(seed);
        struct machine *machine = machine_new(world, "a:1", NULL, NULL);
        durable_file(machine, "kept", 'k');
        assert_int_equal(fill(durable_file(machine, "torn", 'o'), 0, 'n'), 0);
        machine_stop(machine, STOP_POWER_CUT);
        const struct buffer *kept = disk_file(machine, "kept"), *torn = disk_file(machine, "torn");
        assert_int_equal(torn->size, FILE_BYTES);
        size_t new_bytes = 0;
        for (size_t i = 0; i < FILE_BYTES; i++) {
            assert_int_equal(kept->data[i], 'k');
            assert_int_equal(torn->data[i], torn->data[i / SECTOR * SECTOR] == 'n' ? 'n' : 'o');
            new_bytes += torn->data[i] == 'n';
        }
        seen_new_sectors[new_bytes / SECTOR] = true;
        world_free(world);
    }
    assert_true(seen_new_sectors[0] && seen_new_sectors[4] && seen_new_sectors[8]);
}

static void unsynced_renames_are_atomic_and_may_be_reordered(void **state)
{
    (void)state;
    bool seen[2][2] = {{false}};
    for (uint64_t seed = 0; seed < SEEDS; seed++) {
        struct world *world = world_new(seed);
        struct machine *machine = machine_new(world, "a:1", NULL, NULL);
        durable_file(machine, "a", 'a');
        durable_file(machine, "b", 'b');
        assert_int_equal(io_rename(machine_io(machine), "a", "a2"), 0);
        assert_int_equal(io_rename(machine_io(machine), "b", "b2"), 0);
        machine_stop(machine, STOP_POWER_CUT);
        bool a_moved = disk_file(machine, "a2") != NULL, b_moved = disk_file(machine, "b2") != NULL;
        assert_int_equal(disk_file(machine, "a") == NULL, a_moved);
        assert_int_equal(disk_file(machine, "b") == NULL, b_moved);
        seen[a_moved][b_moved] = true;
        world_free(world);
    }
    assert_true(seen[0][0] && seen[0][1] && seen[1][0] && seen[1][1]);
}

static void kill_keeps_the_page_cache_until_the_power_goes(void **state)
{
    (void)state;
    struct world *world = world_new(1);
    struct machine *machine = machine_new(world, "a:1", NULL, NULL);
    disk_settings(machine)->power_loss = LOSE_ALL;
    struct io_file *file = durable_file(machine, "f", 'o');
    assert_int_equal(io_truncate(file, 1), 0);
    assert_int_equal(fill(file, FILE_BYTES, 'n'), 0);
    machine_stop_after(machine, 1, STOP_KILL);
    assert_int_equal(io_sync(file), -EIO);
    assert_true(machine_boot(machine));
    assert_int_equal(disk_file(machine, "f")->size, 2 * FILE_BYTES);
    machine_stop(machine, STOP_POWER_CUT);
    assert_int_equal(disk_file(machine, "f")->size, FILE_BYTES);
    assert_int_equal(disk_file(machine, "f")->data[FILE_BYTES - 1], 'o');
    world_free(world);
}

static void full_disk_refuses_growth_but_not_overwriting(void **state)
{
    (void)state;
    struct world *world = world_new(1);
    struct machine *machine = machine_new(world, "a:1", NULL, NULL);
    disk_settings(machine)->capacity_bytes = FILE_BYTES;
    struct io_file *file = durable_file(machine, "f", 'o');
    assert_int_equal(fill(file, FILE_BYTES, 'n'), -ENOSPC);
    assert_int_equal(fill(file, 0, 'n'), 0);
    world_free(world);
}

struct end {
    struct io_stream *stream;
    size_t received;
    bool drained, closed;
};

static size_t check_received(void *context, struct slice bytes)
{
    struct end *end = context;
    size_t whole_pairs = bytes.size / 2 * 2;
    for (size_t i = 0; i < whole_pairs; i++)
        assert_int_equal(bytes.data[i], end->received++ % 251);
    return whole_pairs;
}

static void close_when_drained(void *context)
{
    struct end *end = context;
    end->drained = true;
    io_close(end->stream);
}

static void note_closed(void *context)
{
    ((struct end *)context)->closed = true;
}

static bool is_closed(void *context)
{
    return ((struct end *)context)->closed;
}

static const struct io_handler handler = {check_received, close_when_drained, note_closed};

static void accept_stream(void *context, struct io_stream *stream)
{
    io_set_handler(stream, &handler, context);
}

static uint64_t send_through_a_partition(uint64_t seed)
{
    struct world *world = world_new(seed);
    world_settings(world)->window_bytes = 1000;
    world_settings(world)->split_percent = 50;
    struct end sender = {0}, receiver = {0};
    struct machine *a = machine_new(world, "a:1", NULL, NULL);
    struct machine *b =
        machine_new(world, "b:1", &(struct machine_program){.accept = accept_stream}, &receiver);
    assert_true(machine_boot(a) && machine_boot(b));
    uint8_t bytes[STREAM_BYTES];
    for (size_t i = 0; i < sizeof bytes; i++)
        bytes[i] = (uint8_t)(i % 251);
    sender.stream = io_connect(machine_io(a), "b:1", &handler, &sender);
    io_send(sender.stream, &(struct slice){bytes, sizeof bytes}, 1);
    assert_int_equal(io_unsent(sender.stream), STREAM_BYTES - 1000);
    world_run_for(world, 1);
    net_block(a, b, true);
    assert_false(world_run_until(world, is_closed, &receiver, 1000));
    net_heal(world);
    assert_true(world_run_until(world, is_closed, &receiver, 1000));
    assert_true(sender.drained);
    assert_int_equal(receiver.received, STREAM_BYTES);
    uint64_t trace = world_trace(world);
    world_free(world);
    return trace;
}

static void streams_deliver_in_order_and_seeds_replay(void **state)
{
    (void)state;
    for (uint64_t seed = 0; seed < 20; seed++) {
        assert_int_equal(send_through_a_partition(seed), send_through_a_partition(seed));
        assert_int_not_equal(send_through_a_partition(seed), send_through_a_partition(seed + 1));
    }
}

static void kill_closes_connections_and_power_cut_silences_them(void **state)
{
    (void)state;
    for (enum machine_stop how = STOP_KILL; how <= STOP_POWER_CUT; how++) {
        struct world *world = world_new(1);
        struct end near = {0}, far = {0};
        struct machine *a = machine_new(world, "a:1", NULL, NULL);
        struct machine *b =
            machine_new(world, "b:1", &(struct machine_program){.accept = accept_stream}, &far);
        assert_true(machine_boot(a) && machine_boot(b));
        io_connect(machine_io(a), "b:1", &handler, &near);
        world_run_for(world, 10);
        machine_stop(b, how);
        assert_int_equal(world_run_until(world, is_closed, &near, 1000), how == STOP_KILL);
        assert_true(world_run_until(world, is_closed, &near, world_settings(world)->give_up_ms));
        world_free(world);
    }
}

struct test_job {
    struct io_job job;
    unsigned worked, done, cancelled;
};

static void work(struct io_job *job, struct io *io)
{
    (void)io;
    ((struct test_job *)job)->worked++;
}

static void finish(struct io_job *job, bool cancelled)
{
    struct test_job *task = (struct test_job *)job;
    task->done += !cancelled;
    task->cancelled += cancelled;
}

static void count_firing(void *context)
{
    ++*(unsigned *)context;
}

static void pause_holds_callbacks_and_failure_cancels_them(void **state)
{
    (void)state;
    struct world *world = world_new(1);
    struct machine *machine = machine_new(world, "a:1", NULL, NULL);
    struct io *io = machine_io(machine);
    assert_true(machine_boot(machine));
    struct test_job task = {.job = {work, finish, NULL}};
    unsigned fired = 0;
    struct io_timer *timer = io_timer_new(io, count_firing, &fired);
    io_timer_set(timer, io_monotonic_ms(io) + 5);
    io_run(io, IO_LANE_LOG, &task.job);
    machine_pause(machine, true);
    world_run_for(world, 100);
    assert_int_equal(fired + task.worked, 0);
    machine_pause(machine, false);
    world_run_for(world, 10);
    assert_true(fired == 1 && task.worked == 1 && task.done == 1);
    io_timer_set(timer, IO_SOON);
    io_run(io, IO_LANE_LOG, &task.job);
    io_fail(io, "on purpose");
    world_run_for(world, 10);
    assert_true(fired == 1 && task.worked == 1 && task.cancelled == 1);
    assert_string_equal(machine_failure(machine), "on purpose");
    io_timer_free(timer);
    world_free(world);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(power_cut_tears_only_unsynced_sectors),
        cmocka_unit_test(unsynced_renames_are_atomic_and_may_be_reordered),
        cmocka_unit_test(kill_keeps_the_page_cache_until_the_power_goes),
        cmocka_unit_test(full_disk_refuses_growth_but_not_overwriting),
        cmocka_unit_test(streams_deliver_in_order_and_seeds_replay),
        cmocka_unit_test(kill_closes_connections_and_power_cut_silences_them),
        cmocka_unit_test(pause_holds_callbacks_and_failure_cancels_them),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
