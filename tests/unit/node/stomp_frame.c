#include "node/gateway/stomp/destination.h"
#include "node/gateway/stomp/frame.h"
#include "wire/base/alloc.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>

#include <cmocka.h>

#define BYTES(literal) ((struct slice){(const uint8_t *)(literal), sizeof(literal) - 1})

static struct stomp_frame frame;
static struct problem problem;
static size_t used;

static enum stomp_parsed parse_as(enum stomp_version version, struct slice bytes)
{
    struct stomp_parser parser = {.version = version, .body_limit = 16};
    return stomp_parse(&parser, bytes, &frame, &used, &problem);
}

static void assert_malformed(struct slice bytes, const char *cause)
{
    assert_int_equal(parse_as(STOMP_1_2, bytes), STOMP_MALFORMED);
    assert_non_null(strstr(problem.text, cause));
}

static void heart_beats_and_crlf_are_passed_over(void **state)
{
    (void)state;
    struct slice bytes = BYTES("\n\r\nSEND\r\na:1\r\n\r\nbody\0\nNEXT");
    assert_int_equal(parse_as(STOMP_1_2, bytes), STOMP_COMPLETE);
    assert_string_equal(frame.command, "SEND");
    assert_string_equal(stomp_header(&frame, "a"), "1");
    assert_true(slice_is(frame.body, "body"));
    assert_int_equal(used, bytes.size - 5);
    assert_int_equal(parse_as(STOMP_1_2, BYTES("\n\nSE")), STOMP_INCOMPLETE);
    assert_int_equal(used, 2);
}

static void the_first_of_repeated_headers_counts(void **state)
{
    (void)state;
    assert_int_equal(parse_as(STOMP_1_2, BYTES("SEND\na:1\na:2\nb:\n\n\0")), STOMP_COMPLETE);
    assert_string_equal(stomp_header(&frame, "a"), "1");
    assert_string_equal(stomp_header(&frame, "b"), "");
    assert_null(stomp_header(&frame, "c"));
}

static void escapes_and_padding_depend_on_the_version(void **state)
{
    (void)state;
    struct slice bytes = BYTES("SEND\na\\cb: x\\n\\\\:y\n\n\0");
    assert_int_equal(parse_as(STOMP_1_1, bytes), STOMP_COMPLETE);
    assert_string_equal(stomp_header(&frame, "a:b"), " x\n\\:y");
    assert_int_equal(parse_as(STOMP_1_0, bytes), STOMP_COMPLETE);
    assert_string_equal(stomp_header(&frame, "a\\cb"), "x\\n\\\\:y");
    assert_int_equal(parse_as(STOMP_1_2, BYTES("CONNECT\npasscode:a\\b\n\n\0")), STOMP_COMPLETE);
    assert_string_equal(stomp_header(&frame, "passcode"), "a\\b");
}

static void a_frame_may_arrive_a_byte_at_a_time(void **state)
{
    (void)state;
    const struct slice frames[] = {BYTES("SEND\ncontent-length:3\n\na\0c\0"),
                                   BYTES("SEND\nx:y\n\nabc\0")};
    struct stomp_parser parser = {.version = STOMP_1_2, .body_limit = 3};
    for (size_t i = 0; i < COUNT_OF(frames); i++) {
        for (struct slice part = {frames[i].data, 0}; part.size < frames[i].size; part.size++) {
            assert_int_equal(stomp_parse(&parser, part, &frame, &used, &problem), STOMP_INCOMPLETE);
            assert_int_equal(used, 0);
        }
        assert_int_equal(stomp_parse(&parser, frames[i], &frame, &used, &problem), STOMP_COMPLETE);
        assert_int_equal(frame.body.size, 3);
        assert_int_equal(used, frames[i].size);
    }
}

static void faults_are_named(void **state)
{
    (void)state;
    assert_malformed(BYTES("SEND\nreceipt:7\nno colon\n\n\0"), "not NAME:VALUE");
    assert_string_equal(stomp_header(&frame, "receipt"), "7");
    assert_malformed(BYTES("SEND\n:x\n\n\0"), "not NAME:VALUE");
    assert_malformed(BYTES("SEND\na:\\t\n\n\0"), "unknown escape");
    assert_malformed(BYTES("SEND\na:b\\\n\n\0"), "unknown escape");
    assert_malformed(BYTES("SEND\na:b\0"), "blank line");
    assert_malformed(BYTES("SEND\ncontent-length:-1\n\n"), "not a number");
    assert_malformed(BYTES("SEND\ncontent-length:1\n\nab\0"), "no NUL");
}

static void limits_are_enforced_before_the_frame_ends(void **state)
{
    (void)state;
    assert_malformed(BYTES("SEND\ncontent-length:17\n\n"), "larger than");
    assert_malformed(BYTES("SEND\n\n12345678901234567"), "larger than");
    struct buffer bytes = {0};
    put_raw(&bytes, "SEND\n", 5);
    for (int i = 0; i <= STOMP_LIMIT_HEADERS; i++)
        put_raw(&bytes, "a:b\n", 4);
    assert_malformed(buffer_slice(&bytes), "more than 1024 headers");
    for (bytes.size = 7; bytes.size < STOMP_LIMIT_HEAD;)
        put_u8(&bytes, 'x');
    assert_malformed(buffer_slice(&bytes), "larger than 80 KiB");
    buffer_release(&bytes);
}

static void written_text_cannot_forge_a_header(void **state)
{
    (void)state;
    const char *text = "a\nforged:\\b";
    for (enum stomp_version version = STOMP_1_0; version <= STOMP_1_2; version++) {
        struct stomp_writer out = {.version = version};
        stomp_put_command(&out, "MESSAGE");
        stomp_put_property(&out, text, text);
        stomp_put_number(&out, "lowest", INT64_MIN);
        stomp_put_body(&out, BYTES("\0x"));
        assert_int_equal(parse_as(version, buffer_slice(&out.bytes)), STOMP_COMPLETE);
        assert_int_equal(frame.header_count, 3);
        assert_string_equal(stomp_header(&frame, "lowest"), "-9223372036854775808");
        assert_int_equal(frame.body.size, 2);
        if (version != STOMP_1_0)
            assert_string_equal(stomp_header(&frame, text), text);
        buffer_release(&out.bytes);
    }
}

static void assert_reply_to_reads(const char *sent, const char *reader, const char *expected)
{
    struct gateway_destination destination;
    char stored[STOMP_REPLY_TO_SIZE];
    assert_true(stomp_destination_parse(sent, "temp.stomp.mine", &destination, &problem));
    stomp_destination_as_reply_to(&destination, stored);
    struct stomp_writer out = {.version = STOMP_1_2};
    stomp_put_reply_to(&out, reader, stored);
    put_u8(&out.bytes, '\0');
    assert_string_equal((const char *)out.bytes.data, expected);
    buffer_release(&out.bytes);
}

static void a_temporary_queue_has_another_name_for_others(void **state)
{
    (void)state;
    assert_reply_to_reads("/temp-queue/a", "temp.stomp.mine", "reply-to:/temp-queue/a\n");
    assert_reply_to_reads("/temp-queue/a", "temp.stomp.other",
                          "reply-to:/remote-temp-queue/temp.stomp.mine.a\n");
    assert_reply_to_reads("/topic/a", "temp.stomp.other", "reply-to:/topic/a\n");
    assert_reply_to_reads("a", "temp.stomp.other", "reply-to:/queue/a\n");
}

static void durable_subscriptions_never_share_a_queue(void **state)
{
    (void)state;
    char first[LIMIT_NAME + 1], second[LIMIT_NAME + 1];
    assert_true(gateway_durable_queue("a.b", "c", first, &problem));
    assert_true(gateway_durable_queue("a", "b.c", second, &problem));
    assert_string_equal(first, "durable.a%2Eb.c");
    assert_string_equal(second, "durable.a.b%2Ec");
    memset(second, '.', 100);
    second[100] = '\0';
    assert_false(gateway_durable_queue(second, "c", first, &problem));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(heart_beats_and_crlf_are_passed_over),
        cmocka_unit_test(the_first_of_repeated_headers_counts),
        cmocka_unit_test(escapes_and_padding_depend_on_the_version),
        cmocka_unit_test(a_frame_may_arrive_a_byte_at_a_time),
        cmocka_unit_test(faults_are_named),
        cmocka_unit_test(limits_are_enforced_before_the_frame_ends),
        cmocka_unit_test(written_text_cannot_forge_a_header),
        cmocka_unit_test(a_temporary_queue_has_another_name_for_others),
        cmocka_unit_test(durable_subscriptions_never_share_a_queue),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
