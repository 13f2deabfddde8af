/* What JMS clients send: dialogues with a whole node, and single messages for the mapping. */
#include "node/gateway/openwire/openwire.h"
#include "client/message/message.h"
#include "node/gateway/openwire/message.h"
#include "tests/fuzz/target.h"

#include <stdlib.h>
#include <zlib.h>

#define PUT(out, name, TYPE, ...)                                                                  \
    openwire_put_frame(out, &(struct openwire_##name){{OPENWIRE_##TYPE, true, 1}, __VA_ARGS__})
#define NAMED(TYPE, name)                                                                          \
    {                                                                                              \
        OPENWIRE_##TYPE, slice_of(name)                                                            \
    }
#define ID(TYPE, number)                                                                           \
    {                                                                                              \
        OPENWIRE_##TYPE##_ID, slice_of("ID:c"), 1, number                                          \
    }

static void put_message(struct buffer *out, uint8_t type, const char *queue,
                        struct openwire_transaction_id transaction)
{
    struct buffer map = {0};
    java_put_number(&map, 3, 4);
    java_put_entry(&map, slice_of("n"), &(struct java_value){JAVA_SHORT, .integer = 1});
    java_put_entry(&map, slice_of("_HQ_DUPL_ID"),
                   &(struct java_value){JAVA_STRING, .bytes = slice_of(queue)});
    put_raw(&map, "\0\1l\x0c\0\0\0\2\0\3\0x", 12);
    uint8_t packed[64];
    uLongf size = sizeof packed;
    REQUIRE(compress(packed, &size, (const uint8_t *)"\0\0\0\3a\xc0\x80", 7) == Z_OK);
    bool is_text = type == OPENWIRE_TEXT_MESSAGE;
    openwire_put_frame(
        out, &(struct openwire_message){
                 .head = {type, true, 1},
                 .producer = ID(PRODUCER, 1),
                 .destination = NAMED(QUEUE, queue),
                 .reply_to = NAMED(TEMPORARY_TOPIC, "ID:c:1"),
                 .transaction = transaction,
                 .id = {OPENWIRE_MESSAGE_ID, {0}, ID(PRODUCER, 1), (int64_t)out->size + 1, 0},
                 .group = slice_of("g"),
                 .correlation_id = slice_of(""),
                 .content = is_text ? (struct slice){packed, size} : buffer_slice(&map),
                 .compressed = is_text,
                 .properties = buffer_slice(&map),
                 .group_sequence = 2,
             });
    buffer_release(&map);
}

/* ---- Dialogues ---- */

static size_t frame_size(struct slice rest)
{
    struct reader in = reader_of(rest);
    java_get_sized(&in, 4);
    return in.failed ? 0 : rest.size - in.left;
}

static bool run_dialogue(struct slice input)
{
    return fuzz_visit(openwire_accept, input, frame_size);
}

static struct buffer logged_in(void)
{
    struct buffer out = {0};
    PUT(&out, wire_format_info, WIRE_FORMAT_INFO, slice_of(OPENWIRE_MAGIC), .version = 12);
    PUT(&out, connection_info, CONNECTION_INFO, ID(CONNECTION, 0), .fault_tolerant = true);
    PUT(&out, consumer_info, CONSUMER_INFO, {OPENWIRE_CONSUMER_ID, slice_of("ID:c"), -1, 1},
        NAMED(TOPIC, "ActiveMQ.Advisory.TempQueue,ActiveMQ.Advisory.TempTopic"), .prefetch = 9);
    return out;
}

static void seed_transactions(struct buffer *seeds)
{
    const struct openwire_transaction_id ids[] = {
        {OPENWIRE_LOCAL_TRANSACTION_ID, .number = 1},
        {OPENWIRE_XA_TRANSACTION_ID, .global = slice_of("g"), .branch = slice_of("b")},
    };
    static const char *const steps[] = {"\4\2", "\7\1\5\3"};
    for (size_t i = 0; i < 2; i++) {
        struct buffer out = logged_in();
        PUT(&out, consumer_info, CONSUMER_INFO, ID(CONSUMER, 1), NAMED(QUEUE, "q.*,r"),
            .prefetch = 2);
        put_message(&out, OPENWIRE_TEXT_MESSAGE, "q.a", (struct openwire_transaction_id){0});
        PUT(&out, transaction_info, TRANSACTION_INFO, ids[i], OPENWIRE_BEGIN);
        put_message(&out, OPENWIRE_MAP_MESSAGE, "r,topic://t", ids[i]);
        PUT(&out, message_ack, MESSAGE_ACK, ids[i], ID(CONSUMER, 1),
            .last.type = OPENWIRE_MESSAGE_ID, .kind = OPENWIRE_ACK_STANDARD);
        for (const char *step = steps[i]; *step; step++)
            PUT(&out, transaction_info, TRANSACTION_INFO, ids[i], (uint8_t)*step);
        PUT(&out, remove_info, REMOVE_INFO, ID(CONNECTION, 0), OPENWIRE_SEEN_UNKNOWN);
        PUT(&out, connection_info, CONNECTION_INFO, ID(CONNECTION, 0),
            .client_id = slice_of("again"));
        fuzz_seed(seeds, &out);
    }
}

static void seed_dialogues(struct buffer *seeds)
{
    seed_transactions(seeds);
    struct buffer out = logged_in();
    PUT(&out, destination_info, DESTINATION_INFO, NAMED(TEMPORARY_QUEUE, "ID:c:2"), false);
    PUT(&out, producer_info, PRODUCER_INFO, ID(PRODUCER, 1), .window = 1);
    PUT(&out, consumer_info, CONSUMER_INFO, ID(CONSUMER, 1), NAMED(TOPIC, "t.>"), slice_of("n = 1"),
        .subscription = slice_of("s"));
    put_message(&out, OPENWIRE_BYTES_MESSAGE, "q,topic://t.a", (struct openwire_transaction_id){0});
    PUT(&out, message_pull, MESSAGE_PULL, ID(CONSUMER, 1), -1);
    PUT(&out, message_pull, MESSAGE_PULL, ID(CONSUMER, 1), 2);
    PUT(&out, consumer_info, CONSUMER_INFO, ID(CONSUMER, 2), NAMED(QUEUE, ">"), .browser = true);
    PUT(&out, consumer_control, CONSUMER_CONTROL, ID(CONSUMER, 1), .prefetch = 5);
    PUT(&out, remove_info, REMOVE_INFO, ID(SESSION, 0), -1);
    PUT(&out, remove_subscription_info, REMOVE_SUBSCRIPTION_INFO, slice_of("s"));
    fuzz_seed(seeds, &out);
}

const struct fuzz_target fuzz_openwire = {"openwire", run_dialogue, seed_dialogues};

/* ---- Messages ---- */

/* Ours for the frame's message, or NULL if the gateway or the cluster would refuse it. */
static qc_message *read_frame(struct slice frame)
{
    union openwire_object object;
    struct gateway_send send = {0};
    size_t used;
    if (openwire_parse(frame, OPENWIRE_LIMIT_FRAME, &object, &used, NULL) != OPENWIRE_COMPLETE ||
        object.head.type < OPENWIRE_PLAIN_MESSAGE || object.head.type > OPENWIRE_BLOB_MESSAGE ||
        openwire_message_read(&object.message, &send, NULL) != OPENWIRE_MAPPED)
        return NULL;
    if (send.message->fault == QC_OK && message_check(&send.message->parts, NULL))
        return send.message;
    qc_message_free(send.message);
    return NULL;
}

static bool run_message(struct slice input)
{
    qc_message *message = read_frame(input);
    if (!message)
        return false;
    free(qc_message_json(message));
    struct openwire_message shown;
    struct openwire_message_room room = {0};
    struct buffer frame = {0};
    openwire_message_write(message, 0, &shown, &room);
    openwire_put_frame(&frame, &shown);
    REQUIRE(shown.head.type == input.data[4] || shown.content.size > 0);
    /* The id of a message that is sent again is a little longer, which may pass a limit. */
    qc_message *again = read_frame(buffer_slice(&frame));
    REQUIRE(!again || slice_equal(again->parts.body, message->parts.body));
    bool is_good = again != NULL;
    qc_message_free(again);
    qc_message_free(message);
    openwire_message_room_release(&room);
    buffer_release(&frame);
    return is_good;
}

static void seed_messages(struct buffer *seeds)
{
    static const uint8_t types[] = {OPENWIRE_BYTES_MESSAGE, OPENWIRE_MAP_MESSAGE,
                                    OPENWIRE_TEXT_MESSAGE};
    for (size_t i = 0; i < sizeof types; i++) {
        struct buffer out = {0};
        put_message(&out, types[i], "q", (struct openwire_transaction_id){0});
        fuzz_seed(seeds, &out);
    }
}

const struct fuzz_target fuzz_jms_messages = {"jms_messages", run_message, seed_messages};
