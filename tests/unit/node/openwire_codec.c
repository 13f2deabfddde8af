/* OpenWire's frames, and what becomes of a JMS message that another protocol has changed. */
#include "client/message/message.h"
#include "node/gateway/openwire/message.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>

#include <cmocka.h>

/* A ProducerInfo, made by hand. */
static const char producer_info[] = "\0\0\0\x29\6\0\0\0\x09\1"
                                    "\1\x7b\1\0\1c\0\0\0\0\0\0\0\2\0\0\0\0\0\0\0\3"
                                    "\1\x65\1\0\2ab"
                                    "\0\0\0\0\1\0";

static void a_frame_is_read_and_written_by_one_table(void **state)
{
    (void)state;
    struct buffer frame = {0}, again = {0};
    put_raw(&frame, producer_info, sizeof producer_info - 1);
    union openwire_object object;
    size_t used;
    for (size_t size = 0; size < frame.size; size++)
        assert_int_equal(
            openwire_parse((struct slice){frame.data, size}, 100, &object, &used, NULL),
            OPENWIRE_INCOMPLETE);
    assert_int_equal(openwire_parse(buffer_slice(&frame), 100, &object, &used, NULL),
                     OPENWIRE_COMPLETE);
    const struct openwire_producer_info *info = &object.producer_info;
    assert_true(used == frame.size && info->head.id == 9 && info->head.wants_answer);
    assert_true(info->producer.number == 2 && info->producer.session == 3 && info->window == 256);
    assert_true(info->destination.type == OPENWIRE_TOPIC && slice_is(info->destination.name, "ab"));
    openwire_put_frame(&again, &object);
    assert_true(slice_equal(buffer_slice(&again), buffer_slice(&frame)));

    assert_int_equal(openwire_parse(buffer_slice(&frame), 10, &object, &used, NULL),
                     OPENWIRE_MALFORMED);
    frame.data[11] = OPENWIRE_QUEUE;
    assert_int_equal(openwire_parse(buffer_slice(&frame), 100, &object, &used, NULL),
                     OPENWIRE_MALFORMED);
    buffer_release(&frame);
    buffer_release(&again);
}

/* The tags of the properties that JMS gets, as digits. */
static void assert_tags(const qc_message *message, const char *wanted)
{
    struct openwire_message shown;
    struct openwire_message_room room = {0};
    openwire_message_write(message, 0, &shown, &room);
    struct slice entries, name;
    assert_true(java_map_entries(shown.properties, &entries));
    struct reader in = reader_of(entries);
    for (struct java_value value; java_next_entry(&in, &name, &value); wanted++)
        assert_int_equal('0' + value.tag, *wanted);
    assert_int_equal(*wanted, '\0');
    openwire_message_room_release(&room);
}

static void widths_outlast_edits_and_never_change_a_value(void **state)
{
    (void)state;
    struct buffer properties = {0};
    java_put_number(&properties, 3, 4);
    java_put_entry(&properties, slice_of("byte"), &(struct java_value){JAVA_BYTE, .integer = 1});
    java_put_entry(&properties, slice_of("long"), &(struct java_value){JAVA_LONG, .integer = 1});
    java_put_entry(&properties, slice_of("float"), &(struct java_value){JAVA_FLOAT, .real = 1});
    struct openwire_message sent = {.head.type = OPENWIRE_PLAIN_MESSAGE,
                                    .properties = buffer_slice(&properties)};
    struct gateway_send send = {0};
    assert_int_equal(openwire_message_read(&sent, &send, NULL), OPENWIRE_MAPPED);
    assert_tags(send.message, "268");
    qc_message_set_integer(send.message, "byte", 1000);
    assert_tags(send.message, "568");
    qc_message_set_float(send.message, "float", 0.1);
    qc_message_set_integer(send.message, "new", 1);
    assert_tags(send.message, "5675");
    qc_message_free(send.message);
    buffer_release(&properties);
}

static void an_expiration_that_has_passed_gives_way_to_the_clusters(void **state)
{
    (void)state;
    struct openwire_message sent = {.head.type = OPENWIRE_TEXT_MESSAGE, .expiration_ms = 500},
                            shown;
    struct gateway_send send = {0};
    assert_int_equal(openwire_message_read(&sent, &send, NULL), OPENWIRE_MAPPED);
    send.message->envelope.expires_ms = 900;
    for (uint64_t now_ms = 400; now_ms <= 600; now_ms += 200) {
        struct openwire_message_room room = {0};
        openwire_message_write(send.message, now_ms, &shown, &room);
        assert_int_equal(shown.expiration_ms, now_ms < 500 ? 500 : 900);
        openwire_message_room_release(&room);
    }
    qc_message_free(send.message);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_frame_is_read_and_written_by_one_table),
        cmocka_unit_test(widths_outlast_edits_and_never_change_a_value),
        cmocka_unit_test(an_expiration_that_has_passed_gives_way_to_the_clusters),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
