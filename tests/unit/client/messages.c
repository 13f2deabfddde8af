/* Messages and rows as users read them, and as JSON, which Jansson checks. */
#include "client/message/message.h"
#include "tests/unit/support/mock_transport.h"
#include "wire/base/text.h"

#include <jansson.h>
#include <stdlib.h>

static void assert_json(char *json, const char *expected)
{
    assert_string_equal(json, expected);
    free(json);
}

static void put_dead_letter(struct buffer *copy)
{
    struct buffer history = {0}, properties = {0};
    attempt_put(&history, &(struct attempt){1500, OUTCOME_CONSUMER_LOST, slice_of("me"), {0}});
    field_put_string(&properties, "dead_cause", slice_of("forged"));
    envelope_put(copy, &(struct envelope){.id = 0xab,
                                          .timestamp_ms = 1709251199007,
                                          .deliveries = 1,
                                          .dead_cause = DEAD_EXPIRED,
                                          .dead_origin = slice_of("q"),
                                          .dead_ms = 2000,
                                          .history = buffer_slice(&history)});
    put_bytes(copy, slice_of("t"));
    struct message parts = {.properties = buffer_slice(&properties), .body = slice_of("hi")};
    for (unsigned h = 0; h < HEADER_COUNT; h++)
        parts.headers[h] = (struct slice){(const uint8_t *)&"012345"[h], 1};
    message_put(copy, &parts);
    buffer_release(&history);
    buffer_release(&properties);
}

static void dead_letter_tells_its_story(void **state)
{
    (void)state;
    struct buffer copy = {0};
    qc_message *message;
    put_dead_letter(&copy);
    assert_int_equal(message_from_copy(slice_of("DLQ.q"), buffer_slice(&copy), &message), DECODED);
    buffer_release(&copy);
    message->tag = 0x1f;
    const qc_row *properties = qc_message_properties(message);
    assert_string_equal(qc_row_string(properties, "dead_cause"), "expired");
    assert_string_equal(qc_row_string(properties, "_AMQ_ORIG_ADDRESS"), "q");
    assert_null(qc_row_name(properties, 4));
    assert_string_equal(qc_message_header(message, QC_GROUP), "4");
    assert_string_equal(qc_row_string(qc_message_attempt(message, 0), "reason"), "consumer lost");
    assert_null(qc_message_attempt(message, 1));
    assert_json(qc_message_json(message),
                "{\"id\":\"ab\",\"queue\":\"DLQ.q\",\"topic\":\"t\",\"body\":\"hi\","
                "\"properties\":{\"dead_cause\":\"forged\"},\"deliveries\":1,\"priority\":0,"
                "\"correlation_id\":\"0\",\"reply_to\":\"1\",\"type\":\"2\",\"content_type\":\"3\","
                "\"group\":\"4\",\"dedupe_id\":\"5\",\"timestamp\":\"2024-02-29T23:59:59.007Z\","
                "\"receipt\":\"1f-ab\",\"dead\":{\"origin\":\"q\",\"cause\":\"expired\"},"
                "\"dead_since\":\"1970-01-01T00:00:02.000Z\","
                "\"dead_reason\":\"consumer lost\",\"history\":[{\"time\":"
                "\"1970-01-01T00:00:01.500Z\",\"consumer\":\"me\",\"outcome\":\"consumer lost\","
                "\"reason\":\"consumer lost\"}]}");
    qc_message_free(message);
}

static void setters_replace_and_may_borrow_from_the_message(void **state)
{
    (void)state;
    qc_message *message = qc_message_new("hello", 5);
    qc_message_set_body(message, qc_message_body(message, NULL), 4);
    qc_message_set_body(message, qc_message_body(message, NULL), 2);
    qc_message_set_header(message, QC_TYPE, "gone");
    qc_message_set_header(message, QC_TYPE, NULL);
    qc_message_set_integer(message, "a", 1);
    qc_message_set_string(message, "a", "text");
    qc_message_set_string(message, "b", qc_row_string(qc_message_properties(message), "a"));
    qc_message_set_integer(message, "a", INT64_MIN);
    qc_message_set_boolean(message, "c", true);
    qc_message_set_ttl(message, 0);
    qc_message_set_delay(message, 5);
    qc_message_set_persistent(message, false);
    qc_message_free(qc_message_keep(message));
    assert_int_equal(qc_row_type(qc_message_properties(message), "a"), QC_INTEGER);
    assert_null(qc_row_string(qc_message_properties(message), "a"));
    assert_null(qc_message_id(message));
    assert_json(qc_message_json(message),
                "{\"body\":\"he\",\"properties\":{\"a\":-9223372036854775808,\"b\":\"text\","
                "\"c\":true},\"priority\":4,\"ttl_ms\":0,\"delay_ms\":5,\"non_persistent\":true}");
    qc_message_free(message);
}

static json_t *parse_and_free(qc_message *message)
{
    char *text = qc_message_json(message);
    assert_true(text_is_printable(slice_of(text)));
    json_t *object = json_loads(text, JSON_ALLOW_NUL, NULL);
    assert_non_null(object);
    free(text);
    qc_message_free(message);
    return object;
}

static void assert_body_survives(const uint8_t *body, size_t size)
{
    json_t *object = parse_and_free(qc_message_new(body, size));
    json_t *expected = json_stringn((const char *)body, size);
    if (expected)
        assert_true(json_equal(expected, json_object_get(object, "body")));
    else
        assert_int_equal(json_string_length(json_object_get(object, "body_base64")),
                         (size + 2) / 3 * 4);
    json_decref(expected);
    json_decref(object);
}

static void every_byte_in_every_place_survives_json(void **state)
{
    (void)state;
    static const uint8_t leads[] = {'a', '"', '\\', 0x7f, 0xc2, 0xdf, 0xff};
    for (size_t lead = 0; lead < sizeof leads; lead++)
        for (size_t at = 0; at < 18; at++)
            for (unsigned byte = 0; byte < 256; byte++) {
                uint8_t body[] = "0123456789abcdefghi";
                body[at] = leads[lead];
                body[at + 1] = (uint8_t)byte;
                assert_body_survives(body, sizeof body - 1);
            }
    assert_body_survives((const uint8_t *)"\xf0\x9f\x90\x87\xe2\x82\xac", 7);
}

static void floats_stay_exact_and_stay_floats(void **state)
{
    (void)state;
    static const double values[] = {0, -3, 0.1, 0.1 + 0.2, 1e21, -2.5e-300, 1.7976931348623157e308};
    for (size_t i = 0; i < sizeof values / sizeof *values; i++) {
        qc_message *message = qc_message_new(NULL, 0);
        qc_message_set_float(message, "x", values[i]);
        json_t *object = parse_and_free(message);
        json_t *value = json_object_get(json_object_get(object, "properties"), "x");
        assert_true(json_is_real(value) && json_real_value(value) == values[i]);
        json_decref(object);
    }
}

static void row_nests_rows_and_messages_and_passes_over_later_types(void **state)
{
    (void)state;
    struct buffer child = {0}, children = {0}, message = {0}, fields = {0};
    field_put_string(&child, "k\"", slice_of("\xff"));
    put_bytes(&children, buffer_slice(&child));
    put_bytes(&children, (struct slice){0});
    put_bytes(&message, slice_of("q"));
    envelope_put(&message, &(struct envelope){.id = 1});
    put_bytes(&message, (struct slice){0});
    message_put(&message, &(struct message){0});
    field_put_bytes(&fields, "message", FIELD_MESSAGE, buffer_slice(&message));
    field_put_bytes(&fields, "later", (enum field_type)9, slice_of("x"));
    field_put_bytes(&fields, "rows", FIELD_ROWS, buffer_slice(&children));
    field_put_bytes(&fields, "raw", FIELD_BYTES, slice_of("ab"));
    qc_row *row;
    assert_int_equal(row_decode(buffer_slice(&fields), &row), DECODED);
    assert_string_equal(qc_message_queue(qc_row_message(row, "message")), "q");
    assert_null(qc_row_child(row, "rows", 2));
    assert_json(qc_row_json(row),
                "{\"id\":\"1\",\"queue\":\"q\",\"body\":\"\",\"properties\":{},\"deliveries\":0,"
                "\"priority\":0,\"rows\":[{\"k\\\"\":\"\\ufffd\"},{}],\"raw\":\"YWI=\"}");
    rows_free(row);
    assert_int_equal(row_decode((struct slice){fields.data, fields.size - 1}, &row),
                     DECODED_MALFORMED);
    buffer_release(&child);
    buffer_release(&children);
    buffer_release(&message);
    buffer_release(&fields);
}

static void endless_nesting_is_malformed(void **state)
{
    (void)state;
    struct buffer fields = {0}, rows = {0};
    for (int depth = 0; depth < 100; depth++) {
        rows.size = 0;
        put_bytes(&rows, buffer_slice(&fields));
        fields.size = 0;
        field_put_bytes(&fields, "inner", FIELD_ROWS, buffer_slice(&rows));
    }
    qc_row *row;
    assert_int_equal(row_decode(buffer_slice(&fields), &row), DECODED_MALFORMED);
    buffer_release(&fields);
    buffer_release(&rows);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(dead_letter_tells_its_story),
        cmocka_unit_test(setters_replace_and_may_borrow_from_the_message),
        cmocka_unit_test(every_byte_in_every_place_survives_json),
        cmocka_unit_test(floats_stay_exact_and_stay_floats),
        cmocka_unit_test(row_nests_rows_and_messages_and_passes_over_later_types),
        cmocka_unit_test(endless_nesting_is_malformed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
