/* From a message of ours to that of JMS. Any client can write annotations, so none is trusted to be
 * well formed. */
#include "node/gateway/openwire/message.h"

#include "client/message/message.h"
#include "node/gateway/openwire/destination.h"
#include "wire/annotation.h"
#include "wire/base/alloc.h"
#include "wire/base/text.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>

/* ---- The body ---- */

const char *openwire_content_type(uint8_t type)
{
    static const char *const content_types[OPENWIRE_TEXT_MESSAGE + 1] = {
        [OPENWIRE_BYTES_MESSAGE] = "application/octet-stream",
        [OPENWIRE_MAP_MESSAGE] = CONTENT_TYPE_MAP,
        [OPENWIRE_OBJECT_MESSAGE] = CONTENT_TYPE_OBJECT,
        [OPENWIRE_STREAM_MESSAGE] = CONTENT_TYPE_STREAM,
        [OPENWIRE_TEXT_MESSAGE] = "text/plain;charset=utf-8",
    };
    return content_types[type];
}

static bool is_textual(struct slice content_type)
{
    static const char *const marks[] = {
        "text/", "json", "/xml", "+xml", "yaml", "javascript", "x-www-form-urlencoded"};
    char text[LIMIT_HEADER + 1];
    snprintf(text, sizeof text, "%.*s", SLICE_ARGS(content_type));
    const char *charset = strcasestr(text, "charset=");
    if (charset)
        return strcasestr(charset, "utf-8") || strcasestr(charset, "ascii");
    for (size_t i = 0; i < COUNT_OF(marks); i++)
        if (strcasestr(text, marks[i]))
            return true;
    return content_type.size == 0;
}

uint8_t openwire_type_for(struct slice content_type, struct slice body)
{
    unsigned type = OPENWIRE_TEXT_MESSAGE;
    while (type > OPENWIRE_PLAIN_MESSAGE &&
           !slice_is(content_type, openwire_content_type((uint8_t)type)))
        type--;
    if (type == OPENWIRE_PLAIN_MESSAGE)
        type = is_textual(content_type) ? OPENWIRE_TEXT_MESSAGE : OPENWIRE_BYTES_MESSAGE;
    return type == OPENWIRE_TEXT_MESSAGE && !text_is_utf8(body) ? OPENWIRE_BYTES_MESSAGE
                                                                : (uint8_t)type;
}

static void write_body(const struct message *parts, struct slice annotations,
                       struct openwire_message *shown, struct buffer *room)
{
    uint64_t type = 0, is_null = 0;
    annotation_number(annotations, ANNOTATION_BODY_TYPE, &type);
    annotation_number(annotations, ANNOTATION_NULL_TEXT, &is_null);
    /* A program that passed the message on may have given it a body. */
    if (type < OPENWIRE_PLAIN_MESSAGE || type > OPENWIRE_TEXT_MESSAGE ||
        (type == OPENWIRE_PLAIN_MESSAGE && parts->body.size > 0))
        type = openwire_type_for(parts->headers[HEADER_CONTENT_TYPE], parts->body);
    shown->head.type = (uint8_t)type;
    if (type == OPENWIRE_TEXT_MESSAGE && (parts->body.size > 0 || !is_null)) {
        java_put_number(room, 0, 4);
        java_text_encode(room, parts->body);
        java_patch_size(room, 4, 4);
        shown->content = buffer_slice(room);
    } else if (parts->body.size > 0) {
        shown->content = parts->body;
    }
}

/* ---- Properties ---- */

struct openwire_writing {
    const qc_message *message;
    struct openwire_message *shown;
    struct openwire_message_room *room;
    size_t count;
};

static void put_entry(struct openwire_writing *writing, struct slice name,
                      const struct java_value *value)
{
    java_put_entry(&writing->room->properties, name, value);
    writing->count++;
}

static void put_string(struct openwire_writing *writing, const char *name, struct slice text)
{
    if (text.size > 0)
        put_entry(writing, slice_of(name), &(struct java_value){JAVA_STRING, .bytes = text});
}

/* A number has the width that it was sent with, unless it has since been set to more. Otherwise an
 * integer is an int if it can be, since JMS reads an int as a long but not the reverse. */
static enum java_tag tag_for(const struct field *field, int width)
{
    int64_t integer = field->integer;
    if (field->type == FIELD_FLOAT)
        return width == JAVA_FLOAT && fabs(field->real) <= FLT_MAX &&
                       (float)field->real == field->real
                   ? JAVA_FLOAT
                   : JAVA_DOUBLE;
    if (field->type != FIELD_INTEGER)
        return field->type == FIELD_BOOLEAN ? JAVA_BOOLEAN : JAVA_STRING;
    if (width == JAVA_BYTE && integer >= INT8_MIN && integer <= INT8_MAX)
        return JAVA_BYTE;
    if (width == JAVA_SHORT && integer == (int16_t)integer)
        return JAVA_SHORT;
    return width != JAVA_LONG && integer == (int32_t)integer ? JAVA_INT : JAVA_LONG;
}

static void put_fields(struct openwire_writing *writing, struct slice fields, struct slice widths)
{
    struct reader in = reader_of(fields), width = reader_of(widths);
    for (struct field field; field_next(&in, &field);) {
        enum java_tag tag = tag_for(&field, get_u8(&width) - '0');
        if (!message_hides_property(field.name) &&
            !property_group_sequence(&field, &writing->shown->group_sequence))
            put_entry(writing, field.name,
                      &(struct java_value){tag, field.integer, field.real, field.bytes});
    }
}

static void put_foreign_entry(struct openwire_writing *writing, struct slice entry,
                              struct slice name, const struct java_value *value)
{
    const struct {
        const char *name;
        struct slice *header;
        struct buffer *room;
    } headers[] = {
        {"JMSCorrelationID", &writing->shown->correlation_id, &writing->room->correlation_id},
        {"JMSType", &writing->shown->jms_type, &writing->room->jms_type},
        {"JMSXGroupID", &writing->shown->group, &writing->room->group},
    };
    for (size_t i = 0; i < COUNT_OF(headers); i++) {
        if (value->tag != JAVA_STRING || !slice_is(name, headers[i].name))
            continue;
        if (!headers[i].header->data) {
            put_raw(headers[i].room, value->bytes.data, value->bytes.size);
            *headers[i].header = value->bytes.size ? buffer_slice(headers[i].room) : slice_of("");
        }
        return;
    }
    if (message_hides_property(name))
        return;
    put_raw(&writing->room->properties, entry.data, entry.size);
    writing->count++;
}

static void put_foreign(struct openwire_writing *writing, struct slice hexadecimal)
{
    struct buffer entries = {0};
    uint64_t byte;
    for (struct reader in = reader_of(hexadecimal); id_parse(get_raw(&in, 2), &byte);)
        put_u8(&entries, (uint8_t)byte);
    struct reader in = reader_of(buffer_slice(&entries)), before = in;
    struct java_value value;
    for (struct slice name; java_next_entry(&in, &name, &value); before = in)
        put_foreign_entry(writing, get_raw(&before, before.left - in.left), name, &value);
    buffer_release(&entries);
}

/* Programs look for ActiveMQ's words in the cause of a message that their client gave up on. The
 * attempt has the listener's exception, which starts with the name of a class, or else those words.
 */
static void describe_poison(struct problem *text, struct slice reason, uint64_t tries)
{
    const uint8_t *space = reason.size > 0 ? memchr(reason.data, ' ', reason.size) : NULL;
    if (space && space > reason.data && space[-1] != ':')
        problem_set(text, "java.lang.Throwable: %.*s, cause:null", SLICE_ARGS(reason));
    else
        problem_set(text,
                    "java.lang.Throwable: Delivery[%" PRIu64 "%s] exceeds redelivery policy "
                    "limit:RedeliveryPolicy, cause:%.*s",
                    tries, tries == LIMIT_HISTORY ? "+" : "", SLICE_ARGS(reason));
}

static void put_death(struct openwire_writing *writing)
{
    const qc_message *message = writing->message;
    struct reader in = reader_of(message->envelope.history);
    struct attempt last = {0};
    uint64_t tries = 0;
    for (struct attempt attempt; attempt_next(&in, &attempt); last = attempt)
        tries = last.outcome == OUTCOME_REJECTED || last.outcome == OUTCOME_EDITED ? 1 : tries + 1;
    const char *cause = qc_message_dead_cause(message);
    struct slice reason = last.outcome ? attempt_reason(&last) : (struct slice){0};
    struct slice consumer = last.consumer;
    uint64_t expiration_ms = 0;
    annotation_number(properties_split(message->parts.properties).annotations,
                      ANNOTATION_EXPIRATION, &expiration_ms);
    if (expiration_ms > 0)
        put_entry(writing, slice_of(OPENWIRE_DEAD_EXPIRATION),
                  &(struct java_value){JAVA_LONG, .integer = (int64_t)expiration_ms});
    struct problem text;
    if (message->envelope.dead_cause == DEAD_EXPIRED && expiration_ms > 0)
        problem_set(&text, "java.lang.Throwable: Message Expired. Expiration:%" PRIu64,
                    expiration_ms);
    else if (message->envelope.dead_cause == DEAD_REJECTED &&
             text_take_prefix(&consumer, OPENWIRE_SHORT_NAME ":"))
        describe_poison(&text, reason, tries);
    else
        problem_set(&text, "%s%s%.*s", cause, reason.size ? ": " : "", SLICE_ARGS(reason));
    put_string(writing, OPENWIRE_DEAD_REASON, slice_of(text.text));
    put_string(writing, OPENWIRE_DEAD_ID, slice_of(qc_message_id(message)));
    put_string(writing, "dead_cause", slice_of(cause));
    put_string(writing, "dead_origin", message->envelope.dead_origin);
    put_string(writing, "_HQ_ORIG_ADDRESS", message->envelope.dead_origin);
    put_string(writing, "_AMQ_ORIG_ADDRESS", message->envelope.dead_origin);
}

/* A transacted client gives up, unseen, on a message whose count is past its limit, unless the
 * message is marked as a retry of the broker's. So that mark goes on every redelivery but one that
 * follows a rollback: the application may never have had a message that was lost or returned. */
static void put_retry_mark(struct openwire_writing *writing)
{
    const struct envelope *envelope = &writing->message->envelope;
    struct reader in = reader_of(envelope->history);
    struct attempt last = {0};
    uint64_t since_rejection = UINT32_MAX;
    for (struct attempt attempt; attempt_next(&in, &attempt); last = attempt)
        since_rejection = attempt.outcome == OUTCOME_REJECTED ? 1 : since_rejection + 1;
    bool follows_rollback = envelope->deliveries > 1 && last.outcome == OUTCOME_ROLLED_BACK &&
                            since_rejection >= envelope->deliveries;
    if (writing->shown->redeliveries > 0 && !follows_rollback)
        put_entry(writing, slice_of(OPENWIRE_RETRY_MARK), &(struct java_value){.tag = JAVA_LONG});
}

/* Of entries with one name, a client keeps the last. */
static void write_properties(struct openwire_writing *writing,
                             const struct property_sections *sections)
{
    const struct slice *headers = writing->message->parts.headers;
    struct buffer *out = &writing->room->properties;
    java_put_number(out, 0, 4);
    put_retry_mark(writing);
    put_foreign(writing, annotation_find(sections->annotations, ANNOTATION_FOREIGN));
    put_fields(writing, sections->untyped, (struct slice){0});
    put_fields(writing, sections->typed, annotation_find(sections->annotations, ANNOTATION_WIDTHS));
    if (!slice_is(headers[HEADER_CONTENT_TYPE], openwire_content_type(writing->shown->head.type)))
        put_string(writing, OPENWIRE_CONTENT_TYPE, headers[HEADER_CONTENT_TYPE]);
    put_string(writing, OPENWIRE_DEDUPE_ID, headers[HEADER_DEDUPE_ID]);
    if (writing->message->envelope.dead_cause != DEAD_NOT)
        put_death(writing);
    store_u32(out->data, __builtin_bswap32((uint32_t)writing->count));
    if (writing->count > 0)
        writing->shown->properties = buffer_slice(out);
}

/* ---- Headers ---- */

/* A client drops what has expired by its own clock, so a message that was redriven or passed on
 * must not show a time that has passed. */
static int64_t expiration_of(const qc_message *message, struct slice annotations, uint64_t now_ms)
{
    uint64_t own_ms = 0;
    annotation_number(annotations, ANNOTATION_EXPIRATION, &own_ms);
    if (message->envelope.expires_ms == 0 || message->envelope.dead_cause != DEAD_NOT)
        return 0;
    if (own_ms > now_ms)
        return (int64_t)own_ms;
    bool is_endless = message->parts.has_ttl && message->parts.ttl_ms == LIMIT_DURATION_MS;
    return is_endless ? 0 : (int64_t)message->envelope.expires_ms;
}

static void write_id(const qc_message *message, struct slice annotations,
                     struct openwire_message *shown, struct buffer *room)
{
    char text[LIMIT_MESSAGE_ID];
    if (!annotation_message_id(annotations, text))
        snprintf(text, sizeof text, "ID:%.*s", SLICE_ARGS(slice_of(qc_message_id(message))));
    java_text_encode(room, slice_of(text));
    shown->id = (struct openwire_message_id){OPENWIRE_MESSAGE_ID, .text = buffer_slice(room)};
}

void openwire_message_write(const qc_message *message, uint64_t now_ms,
                            struct openwire_message *shown, struct openwire_message_room *room)
{
    const struct message *parts = &message->parts;
    const struct envelope *envelope = &message->envelope;
    struct property_sections sections = properties_split(parts->properties);
    uint64_t timestamp_ms = envelope->timestamp_ms;
    annotation_number(sections.annotations, ANNOTATION_TIMESTAMP, &timestamp_ms);
    *shown = (struct openwire_message){
        .group = openwire_string(parts->headers[HEADER_GROUP], &room->group),
        .correlation_id =
            openwire_string(parts->headers[HEADER_CORRELATION_ID], &room->correlation_id),
        .jms_type = openwire_string(parts->headers[HEADER_TYPE], &room->jms_type),
        .expiration_ms = expiration_of(message, sections.annotations, now_ms),
        .timestamp_ms = (int64_t)timestamp_ms,
        .arrival_ms = (int64_t)envelope->timestamp_ms,
        .redeliveries =
            (int32_t)lesser(greater(envelope->deliveries, 1U + envelope->returned) - 1, INT32_MAX),
        .priority = parts->priority,
        .persistent = !parts->non_persistent,
        .first_of_group = envelope->first_of_group,
    };
    struct slice reply_to = parts->headers[HEADER_REPLY_TO];
    bool is_topic = !text_take_prefix(&reply_to, "/queue/") &&
                    text_take_prefix(&reply_to, OPENWIRE_TOPIC_PREFIX);
    if (reply_to.size > 0)
        shown->reply_to = openwire_destination_of(is_topic, reply_to, &room->reply_to);
    if (envelope->dead_cause != DEAD_NOT)
        shown->original_destination =
            openwire_destination_of(false, envelope->dead_origin, &room->origin);
    else if (message->topic.size > 0)
        shown->original_destination = openwire_destination_of(true, message->topic, &room->origin);
    write_id(message, sections.annotations, shown, &room->id);
    write_body(parts, sections.annotations, shown, &room->content);
    write_properties(&(struct openwire_writing){message, shown, room, 0}, &sections);
    /* As in ActiveMQ, the number 1 starts a group anew. */
    shown->first_of_group |= shown->group.size > 0 && shown->group_sequence == 1;
}

void openwire_message_room_release(struct openwire_message_room *room)
{
    struct buffer *buffers[] = {&room->content,  &room->properties,     &room->id,
                                &room->group,    &room->correlation_id, &room->jms_type,
                                &room->reply_to, &room->origin};
    for (size_t i = 0; i < COUNT_OF(buffers); i++)
        buffer_release(buffers[i]);
}
