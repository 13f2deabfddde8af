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

static void start(struct io *io, struct probe *probe, uint64_t offset)
{
    if (!io_can_write_synced(io)) {
        print_error("this machine forbids io_uring, so its use cannot be tested here\n");
        assert_null(getenv("CI"));
        skip();
    }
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

int main(void)
{
    const struct CMUnitTest tests[] = {
        LOOP_TEST(write_asks_for_a_sync_and_reports_when_it_is_whole),
        LOOP_TEST(failed_write_is_left_to_a_job),
        LOOP_TEST(stopping_waits_for_the_write),
        LOOP_TEST(written_file_stays_locked_until_it_is_closed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
