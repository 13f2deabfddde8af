/* Synced writes on the kernel's io_uring. strace cannot see into it, so these tests do. */
#include "tests/unit/node/uv_fixture.h"

#include "node/uv/internal.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

struct probe {
    struct io_synced_write write;
    struct slice parts[2];
    bool done, cancelled;
};

static void on_done(struct io_job *job, bool cancelled)
{
    struct probe *probe = CONTAINER_OF(job, struct probe, write.job);
    probe->done = true;
    probe->cancelled = cancelled;
}

static void require(bool available, const char *what)
{
    if (available)
        return;
    print_error("this machine forbids %s, so its use cannot be tested here\n", what);
    assert_null(getenv("CI"));
    skip();
}

static void start(struct io *io, struct probe *probe, uint64_t offset)
{
    require(io_can_write_synced(io), "io_uring");
    *probe = (struct probe){.parts = {slice_of("ab"), slice_of("cde")}};
    probe->write = (struct io_synced_write){
        .job.done = on_done, .offset = offset, .parts = probe->parts, .count = 2};
    assert_int_equal(io_open(io, "log", IO_CREATE, &probe->write.file), 0);
    io_write_synced(io, &probe->write);
    assert_false(probe->done);
}

static void expect_written(const struct probe *probe)
{
    char read[8];
    assert_int_equal(probe->write.error, 0);
    assert_int_equal(io_read(probe->write.file, probe->write.offset, read, sizeof read), 5);
    assert_memory_equal(read, "abcde", 5);
}

static void write_asks_for_a_sync_and_reports_when_it_is_whole(void **state)
{
    struct io *io = io_of(state);
    struct probe probe;
    start(io, &probe, 7);
    assert_int_equal(io->ring.queues.sq.sqes[0].rw_flags, RWF_DSYNC);
    RUN_UNTIL(io, probe.done);
    assert_false(probe.cancelled);
    expect_written(&probe);
    assert_true(io_can_write_synced(io));
}

static void failed_write_is_left_to_a_job(void **state)
{
    struct io *io = io_of(state);
    struct probe probe;
    start(io, &probe, INT64_MAX);
    RUN_UNTIL(io, probe.done);
    assert_int_equal(probe.write.error, -EAGAIN);
    assert_false(io_can_write_synced(io));
}

static void stopping_waits_for_the_write(void **state)
{
    struct io *io = io_of(state);
    struct probe probe;
    start(io, &probe, 0);
    io_stop(io);
    assert_true(io_serve(io));
    assert_true(probe.cancelled);
    expect_written(&probe);
}

static void written_file_stays_locked_until_it_is_closed(void **state)
{
    struct io *io = io_of(state);
    struct probe probe;
    start(io, &probe, 0);
    int other = openat(io->directory, "log", O_RDWR);
    assert_int_equal(flock(other, LOCK_EX | LOCK_NB), -1);
    RUN_UNTIL(io, probe.done);
    io_file_close(probe.write.file);
    assert_int_equal(flock(other, LOCK_EX), 0);
    close(other);
}

/* Writes `size` bytes as if the previous write had begun `ago_s` before this clock tick. */
static bool starts_on_loop(struct io *io, struct io_file *file, bool urgent, size_t size, int ago_s)
{
    static _Alignas(IO_BLOCK) uint8_t bytes[16 * IO_BLOCK];
    struct timespec tick;
    do {
        struct probe probe = {.parts = {{bytes, size}}};
        probe.write = (struct io_synced_write){
            .job.done = on_done, .file = file, .parts = probe.parts, .count = 1, .urgent = urgent};
        clock_gettime(CLOCK_REALTIME_COARSE, &tick);
        io->ring.tick = (struct timespec){tick.tv_sec - ago_s, tick.tv_nsec};
        io_write_synced(io, &probe.write);
        RUN_UNTIL(io, probe.done);
        assert_int_equal(probe.write.error, 0);
    } while (io->ring.tick.tv_nsec != tick.tv_nsec);
    assert_int_equal(io->ring.queues.sq.sqes[0].rw_flags, RWF_DSYNC);
    return !(io->ring.queues.sq.sqes[0].flags & IOSQE_ASYNC);
}

static void loop_starts_only_a_small_urgent_direct_write_in_the_same_tick(void **state)
{
    struct io *io = io_of(state);
    struct io_file *direct, *cached;
    require(io_can_write_synced(io), "io_uring");
    assert_int_equal(io_open(io, "direct", IO_CREATE | IO_DIRECT, &direct), 0);
    assert_int_equal(io_open(io, "cached", IO_CREATE, &cached), 0);
    io->direct_is_asynchronous = true;
    require(file_writes_asynchronously(direct), "direct I/O");
    assert_false(starts_on_loop(io, direct, true, (size_t)16 * IO_BLOCK, 0));
    assert_true(starts_on_loop(io, direct, true, IO_BLOCK, 0));
    assert_false(starts_on_loop(io, direct, false, IO_BLOCK, 0));
    assert_false(starts_on_loop(io, direct, true, IO_BLOCK, 1));
    assert_false(starts_on_loop(io, cached, true, IO_BLOCK, 0));
    io->direct_is_asynchronous = false;
    assert_false(starts_on_loop(io, direct, true, IO_BLOCK, 0));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        LOOP_TEST(write_asks_for_a_sync_and_reports_when_it_is_whole),
        LOOP_TEST(failed_write_is_left_to_a_job),
        LOOP_TEST(stopping_waits_for_the_write),
        LOOP_TEST(written_file_stays_locked_until_it_is_closed),
        LOOP_TEST(loop_starts_only_a_small_urgent_direct_write_in_the_same_tick),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
