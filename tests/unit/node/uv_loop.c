/* Timers, jobs and files on the real loop. */
#include "tests/unit/node/uv_fixture.h"

#include <errno.h>

struct note {
    struct io_timer *timer, *next;
    struct io_job job;
    struct io *io;
    unsigned fired, order;
    uint64_t at_ms;
    bool worked, cancelled;
};

static unsigned steps;

static void fire(void *context)
{
    struct note *note = context;
    note->fired++;
    note->at_ms = io_monotonic_ms(note->io);
    if (note->next != NULL)
        io_timer_set(note->next, IO_SOON);
}

static void timer_fires_once_at_its_last_setting(void **state)
{
    struct io *io = io_of(state);
    struct note note = {.io = io}, unset = {.io = io};
    note.timer = io_timer_new(io, fire, &note);
    unset.timer = io_timer_new(io, fire, &unset);
    uint64_t due_ms = io_monotonic_ms(io) + 20;
    io_timer_set(note.timer, IO_SOON);
    io_timer_set(note.timer, due_ms);
    io_timer_set(unset.timer, IO_SOON);
    io_timer_set(unset.timer, IO_NEVER);
    RUN_UNTIL(io, note.fired > 0);
    assert_true(note.at_ms >= due_ms);
    assert_int_equal(note.fired, 1);
    assert_int_equal(unset.fired, 0);
    io_timer_free(note.timer);
    io_timer_free(unset.timer);
}

static void timers_that_set_each_other_run_once_a_turn(void **state)
{
    struct io *io = io_of(state);
    struct note first = {.io = io}, second = {.io = io};
    second.next = first.timer = io_timer_new(io, fire, &first);
    first.next = second.timer = io_timer_new(io, fire, &second);
    io_timer_set(first.timer, IO_SOON);
    for (unsigned turn = 1; turn <= 3; turn++) {
        uv_run(io_uv_loop(io), UV_RUN_ONCE);
        assert_int_equal(first.fired, turn);
        assert_int_equal(second.fired, turn);
    }
    io_timer_free(first.timer);
    io_timer_free(second.timer);
}

static void work(struct io_job *job, struct io *io)
{
    (void)io;
    CONTAINER_OF(job, struct note, job)->worked = true;
}

static void done(struct io_job *job, bool cancelled)
{
    struct note *note = CONTAINER_OF(job, struct note, job);
    note->order = ++steps;
    note->cancelled = cancelled;
}

static void lane_keeps_its_order(void **state)
{
    struct note notes[50] = {0};
    steps = 0;
    for (size_t i = 0; i < COUNT_OF(notes); i++) {
        notes[i].job = (struct io_job){.work = work, .done = done};
        io_run(io_of(state), IO_LANE_LOG, &notes[i].job);
    }
    RUN_UNTIL(io_of(state), steps == COUNT_OF(notes));
    for (size_t i = 0; i < COUNT_OF(notes); i++) {
        assert_int_equal(notes[i].order, i + 1);
        assert_true(notes[i].worked && !notes[i].cancelled);
    }
}

static void failure_cancels_jobs_and_ends_all_writing(void **state)
{
    struct io *io = io_of(state);
    struct note before = {.job = {.work = work, .done = done}}, after = before;
    struct io_file *file = NULL;
    assert_int_equal(io_open(io, "log", IO_CREATE, &file), 0);
    io_run(io, IO_LANE_READ, &before.job);
    io_fail(io, "a failure that this test asked for");
    io_run(io, IO_LANE_READ, &after.job);
    assert_int_equal(io_write(file, 0, (struct slice[]){slice_of("late")}, 1), -ECANCELED);
    assert_int_equal(io_remove(io, "log"), -ECANCELED);
    assert_false(io_serve(io));
    assert_true(before.cancelled && after.cancelled && !after.worked);
    assert_int_equal(io_file_size(file), 0);
}

static void file_takes_more_parts_than_one_call_does(void **state)
{
    enum { PARTS = 1500 };
    static struct slice parts[PARTS];
    static char read[3 * PARTS];
    for (size_t i = 0; i < PARTS; i++)
        parts[i] = slice_of(i % 3 == 0 ? "" : i % 3 == 1 ? "ab" : "cde");
    struct io_file *file = NULL;
    assert_int_equal(io_open(io_of(state), "log", 0, &file), -ENOENT);
    assert_int_equal(io_open(io_of(state), "log", IO_CREATE, &file), 0);
    assert_int_equal(io_write(file, 7, parts, PARTS), 0);
    assert_int_equal(io_sync(file), 0);
    assert_int_equal(io_read(file, 7, read, sizeof read), PARTS / 3 * 5);
    for (size_t i = 0; i < PARTS / 3; i++)
        assert_memory_equal(read + 5 * i, "abcde", 5);
    io_file_close(file);
}

static void direct_read_stops_at_an_unaligned_end(void **state)
{
    static _Alignas(IO_BLOCK) uint8_t block[2 * IO_BLOCK] = {42};
    struct io_file *file = NULL;
    assert_int_equal(io_open(io_of(state), "log", IO_CREATE | IO_DIRECT, &file), 0);
    assert_int_equal(io_write(file, 0, &(struct slice){block, sizeof block}, 1), 0);
    assert_int_equal(io_truncate(file, IO_BLOCK + 5), 0);
    block[0] = 0;
    assert_int_equal(io_read(file, 0, block, sizeof block), IO_BLOCK + 5);
    assert_int_equal(block[0], 42);
    io_file_close(file);
}

static void add_name(void *context, const char *name)
{
    put_raw(context, name, strlen(name));
}

static void list_shows_only_the_files_at_the_top(void **state)
{
    struct io *io = io_of(state);
    struct io_file *file = NULL;
    assert_int_equal(io_open(io, "kept", IO_CREATE, &file), 0);
    assert_int_equal(io_open(io, "moved", IO_CREATE, &file), 0);
    assert_int_equal(io_make_directory(io, "aside"), 0);
    assert_int_equal(io_rename(io, "moved", "aside/moved"), 0);
    assert_int_equal(io_sync_directory(io, "aside"), 0);
    struct buffer names = {0};
    assert_int_equal(io_list(io, add_name, &names), 0);
    assert_true(slice_is(buffer_slice(&names), "keptlock") ||
                slice_is(buffer_slice(&names), "lockkept"));
    buffer_release(&names);
}

static void directory_serves_one_node_at_a_time(void **state)
{
    struct fixture *fixture = *state;
    struct problem problem;
    assert_null(io_new(fixture->data, IO_ERROR, &problem));
    assert_non_null(strstr(problem.text, "in use by another qnode"));
    io_free(fixture->io);
    fixture->io = io_new(fixture->data, IO_ERROR, &problem);
    assert_non_null(fixture->io);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        LOOP_TEST(timer_fires_once_at_its_last_setting),
        LOOP_TEST(timers_that_set_each_other_run_once_a_turn),
        LOOP_TEST(lane_keeps_its_order),
        LOOP_TEST(failure_cancels_jobs_and_ends_all_writing),
        LOOP_TEST(file_takes_more_parts_than_one_call_does),
        LOOP_TEST(direct_read_stops_at_an_unaligned_end),
        LOOP_TEST(list_shows_only_the_files_at_the_top),
        LOOP_TEST(directory_serves_one_node_at_a_time),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
