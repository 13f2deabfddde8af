/* Connections over loopback, and in memory. */
#include "tests/unit/node/uv_fixture.h"

#include <unistd.h>

struct end {
    struct io_stream *stream;
    struct buffer got;
    size_t unit; /* Consumes only whole multiples of this. */
    size_t offered;
    unsigned drained, closed;
    struct end *heir; /* Is given the stream after the first unit. */
    bool close_on_receipt;
};

static const struct io_handler handler;

static size_t received(void *context, struct slice bytes)
{
    struct end *end = context;
    size_t size = end->heir ? end->unit : bytes.size - bytes.size % end->unit;
    end->offered = bytes.size;
    if (end->heir != NULL)
        io_set_handler(end->stream, &handler, end->heir);
    if (end->close_on_receipt)
        io_close(end->stream);
    put_raw(&end->got, bytes.data, size);
    return size;
}

static void drained(void *context)
{
    ((struct end *)context)->drained++;
}

static void closed(void *context)
{
    ((struct end *)context)->closed++;
}

static const struct io_handler handler = {received, drained, closed};
static struct end near, far;

static void accept_far(void *context, struct io_stream *stream, bool crowded)
{
    assert_false(crowded);
    far.stream = stream;
    io_set_handler(stream, &handler, context);
}

/* Bound and not listening, so that nothing else is given its port. */
static int reserve_port(const char *host, char address[32])
{
    struct sockaddr_in bound = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    socklen_t size = sizeof bound;
    int descriptor = socket(AF_INET, SOCK_STREAM, 0);
    setsockopt(descriptor, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
    assert_int_equal(bind(descriptor, (struct sockaddr *)&bound, size), 0);
    assert_int_equal(getsockname(descriptor, (struct sockaddr *)&bound, &size), 0);
    snprintf(address, 32, "%s:%u", host, ntohs(bound.sin_port));
    return descriptor;
}

static void reset_ends(void)
{
    buffer_release(&near.got);
    buffer_release(&far.got);
    near = far = (struct end){.unit = 1};
}

static bool joins_in_memory;

static void join(struct io *io, const char *host)
{
    static char address[32];
    int reserved = reserve_port(host, address);
    reset_ends();
    if (joins_in_memory)
        io_listen_locally(io, address, accept_far, &far);
    else
        assert_true(io_listen(io, address, accept_far, &far, NULL));
    close(reserved);
    near.stream = io_connect(io, address, &handler, &near);
}

static void say(struct end *end, const char *text)
{
    io_send(end->stream, (struct slice[]){slice_of(text)}, 1);
}

static void bytes_sent_before_a_name_resolves_arrive(void **state)
{
    join(io_of(state), "localhost");
    say(&near, "early");
    assert_int_equal(io_unsent(near.stream), 5);
    RUN_UNTIL(io_of(state), far.got.size == 5 && near.drained == 1);
    assert_true(slice_is(buffer_slice(&far.got), "early"));
}

static void large_stream_arrives_whole_whatever_the_handler_leaves(void **state)
{
    static const size_t units[] = {1, 1000, 100000, 3000000};
    static uint8_t bytes[12000000];
    for (size_t i = 0; i < sizeof bytes; i += 4)
        store_u32(bytes + i, (uint32_t)i);
    join(io_of(state), "127.0.0.1");
    RUN_UNTIL(io_of(state), far.stream != NULL);
    for (size_t i = 0; i < COUNT_OF(units); i++) {
        far.unit = units[i];
        far.got.size = 0;
        for (size_t at = 0; at < sizeof bytes; at += 1000000)
            io_send(near.stream, (struct slice[]){{bytes + at, 7}, {bytes + at + 7, 999993}}, 2);
        RUN_UNTIL(io_of(state), far.got.size == sizeof bytes);
        assert_int_equal(memcmp(far.got.data, bytes, sizeof bytes), 0);
        assert_int_equal(io_unsent(near.stream), 0);
    }
    RUN_UNTIL(io_of(state), near.drained > 0);
}

static void new_owner_is_offered_the_rest(void **state)
{
    struct end heir = {.unit = 1};
    join(io_of(state), "127.0.0.1");
    far.heir = &heir;
    say(&near, "abc");
    RUN_UNTIL(io_of(state), heir.got.size == 2);
    assert_true(slice_is(buffer_slice(&heir.got), "bc"));
    buffer_release(&heir.got);
}

static void paused_stream_gets_its_bytes_before_the_end(void **state)
{
    join(io_of(state), "127.0.0.1");
    far.unit = 100;
    say(&near, "left");
    RUN_UNTIL(io_of(state), far.offered == 4);
    io_pause(far.stream, true);
    say(&near, " over");
    io_close(near.stream);
    uv_run(io_uv_loop(io_of(state)), UV_RUN_NOWAIT);
    assert_true(far.offered == 4 && far.closed == 0);
    far.unit = 1;
    io_pause(far.stream, false);
    RUN_UNTIL(io_of(state), far.closed == 1);
    assert_true(slice_is(buffer_slice(&far.got), "left over"));
    assert_int_equal(near.closed, 0);
}

static void stream_may_be_closed_while_it_offers(void **state)
{
    join(io_of(state), "127.0.0.1");
    far.close_on_receipt = true;
    say(&near, "bye");
    RUN_UNTIL(io_of(state), near.closed == 1);
    assert_true(slice_is(buffer_slice(&far.got), "bye"));
    assert_int_equal(far.closed, 0);
}

static void writing_to_a_closed_end_ends_a_paused_stream(void **state)
{
    join(io_of(state), "127.0.0.1");
    RUN_UNTIL(io_of(state), far.stream != NULL);
    io_pause(near.stream, true);
    io_close(far.stream);
    while (near.closed == 0) {
        say(&near, "anyone?");
        uv_run(io_uv_loop(io_of(state)), UV_RUN_NOWAIT);
    }
    assert_int_equal(near.closed, 1);
}

static void connection_that_is_never_made_is_reported_later(void **state)
{
    char address[32];
    int reserved = reserve_port("localhost", address);
    reset_ends();
    near.stream = io_connect(io_of(state), address, &handler, &near);
    far.stream = io_connect(io_of(state), "no port", &handler, &far);
    assert_int_equal(near.closed + far.closed, 0);
    RUN_UNTIL(io_of(state), near.closed == 1 && far.closed == 1);
    io_close(io_connect(io_of(state), address, &handler, &near));
    close(reserved);
}

static void stopping_silences_streams_and_lets_owners_close_them(void **state)
{
    join(io_of(state), "127.0.0.1");
    RUN_UNTIL(io_of(state), far.stream != NULL);
    say(&near, "unheard");
    io_stop(io_of(state));
    assert_true(io_serve(io_of(state)));
    say(&far, "ignored");
    io_close(far.stream);
    assert_int_equal(far.got.size + near.closed + far.closed, 0);
}

static void ending_the_output_keeps_what_was_acknowledged_and_drops_what_waits(void **state)
{
    static uint8_t bytes[32 << 20];
    join(io_of(state), "127.0.0.1");
    RUN_UNTIL(io_of(state), far.stream != NULL);
    io_pause(far.stream, true);
    io_send(near.stream, (struct slice[]){{bytes, sizeof bytes}}, 1);
    while (io_acknowledged(near.stream) == 0)
        uv_run(io_uv_loop(io_of(state)), UV_RUN_NOWAIT);
    uint64_t acknowledged = io_acknowledged(near.stream);
    assert_true(acknowledged < sizeof bytes - io_unsent(near.stream));
    io_end_output(near.stream);
    say(&far, "a heart-beat");
    RUN_UNTIL(io_of(state), near.got.size > 0 && io_unsent(near.stream) == 0);
    io_pause(far.stream, false);
    RUN_UNTIL(io_of(state), far.closed == 1);
    assert_in_range(far.got.size, acknowledged, sizeof bytes - 1);
    assert_int_equal(near.closed, 0);
}

static void sender_waits_for_a_paused_end_and_hears_of_its_close(void **state)
{
    static uint8_t bytes[32 << 20];
    join(io_of(state), "127.0.0.1");
    RUN_UNTIL(io_of(state), far.stream != NULL);
    io_pause(far.stream, true);
    io_send(near.stream, (struct slice[]){{bytes, sizeof bytes}}, 1);
    uv_run(io_uv_loop(io_of(state)), UV_RUN_NOWAIT);
    assert_true(io_unsent(near.stream) > 0 && near.drained == 0);
    io_pause(near.stream, true);
    io_close(far.stream);
    RUN_UNTIL(io_of(state), near.closed == 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        LOOP_TEST(bytes_sent_before_a_name_resolves_arrive),
        LOOP_TEST(connection_that_is_never_made_is_reported_later),
        LOOP_TEST(ending_the_output_keeps_what_was_acknowledged_and_drops_what_waits),
    };
    const struct CMUnitTest either_way[] = {
        LOOP_TEST(large_stream_arrives_whole_whatever_the_handler_leaves),
        LOOP_TEST(new_owner_is_offered_the_rest),
        LOOP_TEST(paused_stream_gets_its_bytes_before_the_end),
        LOOP_TEST(stream_may_be_closed_while_it_offers),
        LOOP_TEST(writing_to_a_closed_end_ends_a_paused_stream),
        LOOP_TEST(sender_waits_for_a_paused_end_and_hears_of_its_close),
        LOOP_TEST(stopping_silences_streams_and_lets_owners_close_them),
    };
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    failures += cmocka_run_group_tests(either_way, NULL, NULL);
    joins_in_memory = true;
    return failures + cmocka_run_group_tests(either_way, NULL, NULL);
}
