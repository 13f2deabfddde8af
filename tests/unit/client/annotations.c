/* Untyped properties and the mark of a resend, as messages are made, received and sent on. */
#include "client/message/message.h"
#include "tests/unit/support/mock_transport.h"
#include "wire/annotation.h"

#include <stdlib.h>

/* Frees `sent`, and returns what a consumer gets of it. */
static qc_message *pass_through_queue(qc_message *sent, uint64_t id, enum dead_cause cause)
{
    struct buffer copy = {0};
    qc_message *received;
    assert_true(message_check(&sent->parts, NULL));
    envelope_put(&copy,
                 &(struct envelope){.id = id, .dead_cause = cause, .dead_origin = slice_of("q")});
    put_bytes(&copy, (struct slice){0});
    message_put(&copy, &sent->parts);
    assert_int_equal(message_from_copy(slice_of("q"), buffer_slice(&copy), &received), DECODED);
    buffer_release(&copy);
    qc_message_free(sent);
    return received;
}

static void untyped_properties_stay_so_until_they_are_set(void **state)
{
    (void)state;
    qc_message *message = qc_message_new("", 0);
    qc_message_set_string(message, "zip", "0150");
    qc_message_set_untyped(message, "amount", "5000");
    qc_message_set_untyped(message, "rush", "true");
    message = pass_through_queue(message, 1, DEAD_NOT);
    qc_message_set_string(message, "rush", "false");
    message = pass_through_queue(message, 2, DEAD_NOT);
    assert_true(qc_message_untyped(message, "amount"));
    assert_false(qc_message_untyped(message, "rush") || qc_message_untyped(message, "zip"));
    assert_string_equal(qc_row_string(qc_message_properties(message), "amount"), "5000");
    assert_null(qc_row_name(qc_message_properties(message), 3));
    char *json = qc_message_json(message);
    assert_non_null(strstr(json, "\"properties\":{\"amount\":\"5000\",\"zip\":\"0150\","
                                 "\"rush\":\"false\"},\"untyped\":[\"amount\"],"));
    free(json);
    qc_message_set_integer(message, "amount", 1);
    assert_int_equal(properties_split(message->parts.properties).typed.size,
                     message->parts.properties.size);
    qc_message_free(message);
}

static void only_a_dead_letter_with_its_own_dedupe_id_is_a_resend(void **state)
{
    (void)state;
    qc_message *message = pass_through_queue(qc_message_new("", 0), 1, DEAD_REJECTED);
    assert_int_equal(message->parts.properties.size, 0);
    qc_message_set_header(message, QC_DEDUPE_ID, "order-17");
    message = pass_through_queue(message, 0xa2, DEAD_REJECTED);
    qc_message_set_body(message, "mended", 6);
    qc_message_set_header(message, QC_DEDUPE_ID, "order-17");
    assert_int_equal(message_resent_from(&message->parts), 0xa2);
    message = pass_through_queue(message, 0xa3, DEAD_EXPIRED);
    assert_int_equal(message_resent_from(&message->parts), 0xa3);
    message = pass_through_queue(message, 4, DEAD_NOT);
    assert_int_equal(message->parts.properties.size, 0);

    message = pass_through_queue(message, 5, DEAD_REJECTED);
    qc_message_set_header(message, QC_DEDUPE_ID, NULL);
    assert_int_equal(message_resent_from(&message->parts), 0);
    qc_message_set_untyped(message, "_AMQ_DUPL_ID", "order-18");
    message = pass_through_queue(message, 6, DEAD_REJECTED);
    assert_int_equal(message_resent_from(&message->parts), 6);
    qc_message_set_string(message, "_AMQ_DUPL_ID", "order-19");
    assert_int_equal(message_resent_from(&message->parts), 0);
    qc_message_free(message);
}

static void annotations_of_later_releases_are_kept_and_hidden(void **state)
{
    (void)state;
    struct buffer properties = {0};
    field_put_string(&properties, ANNOTATION_PROPERTY, slice_of("kmap r7  w4"));
    qc_message *message = qc_message_new("", 0);
    message->parts.properties = buffer_slice(&properties);
    message = pass_through_queue(message, 1, DEAD_NOT);
    buffer_release(&properties);
    assert_null(qc_message_properties(message));
    qc_message_set_header(message, QC_DEDUPE_ID, "d");
    assert_int_equal(qc_message_set_resent_from(message, "1F"), QC_OK);
    assert_true(slice_is(properties_split(message->parts.properties).annotations, "r1f kmap w4"));
    assert_int_equal(qc_message_set_resent_from(message, "ID:host-1"), QC_INVALID);
    assert_int_equal(qc_message_set_string(message, ANNOTATION_PROPERTY, "r1"), QC_INVALID);
    assert_int_equal(qc_message_set_untyped(message, ANNOTATION_PROPERTY, "r1"), QC_INVALID);
    assert_int_equal(message_resent_from(&message->parts), 0x1f);
    qc_message_free(message);
}

static void a_property_cannot_pose_as_the_facts_of_a_death(void **state)
{
    (void)state;
    qc_message *message = qc_message_new("", 0);
    qc_message_set_string(message, "dead_origin", "payments");
    qc_message_set_untyped(message, "_AMQ_ORIG_ADDRESS", "payments");
    message = pass_through_queue(message, 1, DEAD_NOT);
    assert_null(qc_message_properties(message));
    message = pass_through_queue(message, 1, DEAD_REJECTED);
    assert_string_equal(qc_row_string(qc_message_properties(message), "dead_origin"), "q");
    assert_string_equal(qc_row_string(qc_message_properties(message), "_AMQ_ORIG_ADDRESS"), "q");
    qc_message_free(message);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(untyped_properties_stay_so_until_they_are_set),
        cmocka_unit_test(only_a_dead_letter_with_its_own_dedupe_id_is_a_resend),
        cmocka_unit_test(annotations_of_later_releases_are_kept_and_hidden),
        cmocka_unit_test(a_property_cannot_pose_as_the_facts_of_a_death),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
