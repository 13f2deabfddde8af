/* From a JMS message to ours. */
#include "node/gateway/openwire/message.h"

#include "client/message/message.h"
#include "node/gateway/decimal.h"
#include "node/gateway/openwire/destination.h"
#include "wire/annotation.h"
#include "wire/base/alloc.h"
#include "wire/base/invariant.h"
#include "wire/base/text.h"
#include "wire/base/units.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#define ZLIB_CONST
#include <zlib.h>

enum { TEXT_SIZE_BYTES = 4, INFLATE_STEP = 64 << 10 };

struct openwire_reading {
    const struct openwire_message *sent;
    struct gateway_send *send;
    struct problem *problem;
    struct buffer properties, annotations;
    struct buffer widths, foreign; /* The values of those two annotations. */
    struct buffer name, text;      /* Of the present property, each followed by a NUL. */
    char dead_id[ID_TEXT_SIZE];
    bool is_null_text;
};

/* ---- The body ---- */

static bool inflate_content(struct slice packed, size_t limit, struct buffer *out,
                            struct problem *problem)
{
    z_stream stream = {.next_in = packed.data, .avail_in = (uInt)packed.size};
    INVARIANT(inflateInit(&stream) == Z_OK);
    int status = Z_OK;
    while (status == Z_OK && out->size <= limit) {
        buffer_reserve(out, INFLATE_STEP);
        stream.next_out = out->data + out->size;
        stream.avail_out = INFLATE_STEP;
        status = inflate(&stream, Z_NO_FLUSH);
        out->size += INFLATE_STEP - stream.avail_out;
    }
    inflateEnd(&stream);
    if (out->size > limit)
        return problem_set(problem, "a compressed body inflates past the limit of 16 MiB");
    return status == Z_STREAM_END || problem_set(problem, "a compressed body is malformed");
}

/* Maps and streams are checked, since consumers and qctl will parse them. */
static bool is_well_formed(uint8_t type, struct slice body)
{
    struct slice entries;
    if (type == OPENWIRE_MAP_MESSAGE)
        return java_map_entries(body, &entries);
    struct reader in = reader_of(body);
    for (struct java_value value; type == OPENWIRE_STREAM_MESSAGE && java_next_value(&in, &value);)
        continue;
    return !in.failed;
}

static bool make_message(struct openwire_reading *reading, struct slice content)
{
    uint8_t type = reading->sent->head.type;
    struct buffer text = {0};
    bool good = is_well_formed(type, content);
    if (type == OPENWIRE_TEXT_MESSAGE) {
        struct reader in = reader_of(content);
        int64_t size = content.size > 0 ? java_get_number(&in, TEXT_SIZE_BYTES) : -1;
        reading->is_null_text = size == -1;
        content = get_raw(&in, reading->is_null_text ? 0 : (uint64_t)size);
        good = reader_done(&in);
        if (good && !java_text_is_portable(content)) {
            good = java_text_decode(&text, content);
            content = buffer_slice(&text);
        }
    }
    if (good) {
        reading->send->message = qc_message_new(content.data, content.size);
        INVARIANT(reading->send->message != NULL);
    }
    buffer_release(&text);
    return good || problem_set(reading->problem,
                               "the body of a %s is malformed, or nested more than %d deep",
                               openwire_type_name(type), JAVA_NESTING_MAX);
}

static bool read_body(struct openwire_reading *reading)
{
    const struct openwire_message *sent = reading->sent;
    if (!sent->compressed || sent->content.size == 0)
        return make_message(reading, sent->content);
    struct reader packed = reader_of(sent->content);
    /* A BytesMessage states its size, and compresses its whole buffer, which may be twice that. */
    bool is_sized = sent->head.type == OPENWIRE_BYTES_MESSAGE;
    size_t size = is_sized ? (uint32_t)java_get_number(&packed, 4) : SIZE_MAX;
    size_t limit = greater(LIMIT_BODY + TEXT_SIZE_BYTES, size <= LIMIT_BODY ? 2 * size : 0);
    struct buffer content = {0};
    bool good = inflate_content(get_rest(&packed), limit, &content, reading->problem) &&
                make_message(reading, (struct slice){content.data, lesser(content.size, size)});
    buffer_release(&content);
    return good;
}

/* ---- Properties ---- */

/* False unless it is text that a header or property of ours can hold. */
static bool decode_plain(struct buffer *out, struct slice string)
{
    out->size = 0;
    bool good = java_text_decode(out, string) &&
                (java_text_is_portable(string) || text_is_utf8(buffer_slice(out)));
    put_u8(out, 0);
    out->size--;
    return good && strlen((const char *)out->data) == out->size;
}

static void keep_foreign(struct openwire_reading *reading, struct slice entry)
{
    static const char digits[] = "0123456789abcdef";
    for (size_t i = 0; i < entry.size; i++)
        put_raw(&reading->foreign, (char[]){digits[entry.data[i] >> 4], digits[entry.data[i] & 15]},
                2);
}

static void add_property(struct openwire_reading *reading, struct field *field, enum java_tag tag)
{
    bool is_usual = tag == JAVA_LONG ? field->integer != (int32_t)field->integer
                                     : tag != JAVA_BYTE && tag != JAVA_SHORT && tag != JAVA_FLOAT;
    field_put(&reading->properties, field);
    put_u8(&reading->widths, is_usual ? WIDTH_USUAL : (uint8_t)('0' + tag));
}

/* False for a value that our properties cannot hold. */
static bool convert(struct openwire_reading *reading, const struct java_value *value,
                    struct field *field)
{
    switch (value->tag) {
    case JAVA_STRING:
        field->type = FIELD_STRING;
        if (!decode_plain(&reading->text, value->bytes))
            return false;
        field->bytes = buffer_slice(&reading->text);
        return true;
    case JAVA_BOOLEAN:
    case JAVA_BYTE:
    case JAVA_SHORT:
    case JAVA_INT:
    case JAVA_LONG:
        field->type = value->tag == JAVA_BOOLEAN ? FIELD_BOOLEAN : FIELD_INTEGER;
        field->integer = value->integer;
        return true;
    case JAVA_FLOAT:
    case JAVA_DOUBLE:
        field->type = FIELD_FLOAT;
        field->real = value->real;
        return isfinite(value->real);
    default:
        return false;
    }
}

/* ActiveMQ takes these as numbers or as text. */
static bool read_milliseconds(const struct field *field, uint64_t limit_ms, uint64_t *ms,
                              struct problem *problem)
{
    *ms = (uint64_t)field->integer;
    bool is_count = field->type == FIELD_INTEGER ||
                    (field->type == FIELD_STRING && units_parse_count(field->bytes, ms));
    return (is_count && *ms <= limit_ms) ||
           problem_set(problem, "%.*s must be a whole number of milliseconds, within 100 years",
                       SLICE_ARGS(field->name));
}

enum openwire_meaning {
    PROPERTY,
    DELAY,
    DELIVER_AT,
    REPEAT,
    LAST_VALUE,
    CONTENT_TYPE,
    DEDUPE_ID,
    GROUP,
    DEAD_ID,
    DEATH,
    RETRY_MARK,
    RESERVED,
};

static enum openwire_meaning meaning_of(struct slice name)
{
    static const struct {
        const char *name;
        enum openwire_meaning meaning;
    } known[] = {
        {"AMQ_SCHEDULED_DELAY", DELAY},
        {"_AMQ_SCHED_DELIVERY", DELIVER_AT},
        {"_HQ_SCHED_DELIVERY", DELIVER_AT},
        {"AMQ_SCHEDULED_PERIOD", REPEAT},
        {"AMQ_SCHEDULED_REPEAT", REPEAT},
        {"AMQ_SCHEDULED_CRON", REPEAT},
        {"_AMQ_LVQ_NAME", LAST_VALUE},
        {"_HQ_LVQ_NAME", LAST_VALUE},
        {OPENWIRE_CONTENT_TYPE, CONTENT_TYPE},
        {OPENWIRE_DEDUPE_ID, DEDUPE_ID},
        {"_AMQ_GROUP_ID", GROUP},
        {"_HQ_GROUP_ID", GROUP},
        {OPENWIRE_DEAD_ID, DEAD_ID},
        {OPENWIRE_DEAD_REASON, DEATH},
        {OPENWIRE_DEAD_EXPIRATION, DEATH},
        {"dead_origin", DEATH},
        {"dead_cause", DEATH},
        {"_HQ_ORIG_ADDRESS", DEATH},
        {"_AMQ_ORIG_ADDRESS", DEATH},
        {OPENWIRE_RETRY_MARK, RETRY_MARK},
        {ANNOTATION_PROPERTY, RESERVED},
    };
    for (size_t i = 0; i < COUNT_OF(known); i++)
        if (known[i].name[0] == (char)name.data[0] && slice_is(name, known[i].name))
            return known[i].meaning;
    return PROPERTY;
}

/* A content type that JMS would not be shown again stays a property. */
static bool names_content_type(const struct openwire_reading *reading, const struct field *field)
{
    uint8_t type = reading->sent->head.type;
    return (type == OPENWIRE_TEXT_MESSAGE || type == OPENWIRE_BYTES_MESSAGE) &&
           field->bytes.size > 0 && !slice_is(field->bytes, openwire_content_type(type));
}

static bool read_property(struct openwire_reading *reading, struct field *field, enum java_tag tag)
{
    qc_message *message = reading->send->message;
    const char *text = (const char *)field->bytes.data;
    enum openwire_meaning meaning = meaning_of(field->name);
    if (meaning == DELAY)
        return read_milliseconds(field, LIMIT_DURATION_MS, &message->parts.delay_ms,
                                 reading->problem);
    if (meaning == DELIVER_AT)
        return read_milliseconds(field, 2 * LIMIT_DURATION_MS, &reading->send->deliver_at_ms,
                                 reading->problem);
    bool asks = field->integer != 0 || (field->bytes.size > 0 && !slice_is(field->bytes, "0"));
    if ((meaning == REPEAT && asks) || meaning == LAST_VALUE || meaning == RESERVED)
        return problem_set(reading->problem, "RaftQ does not support the property %.*s: %s",
                           SLICE_ARGS(field->name),
                           meaning == REPEAT ? "send each message with its own AMQ_SCHEDULED_DELAY"
                           : meaning == RESERVED
                               ? "that name is reserved"
                               : "a queue keeps every message, not only the last");
    if (meaning == RETRY_MARK && tag == JAVA_LONG && !asks)
        return true;
    if (meaning == GROUP && field->bytes.size > 0)
        qc_message_set_header(message, QC_GROUP, text);
    if (meaning == CONTENT_TYPE && names_content_type(reading, field))
        qc_message_set_header(message, QC_CONTENT_TYPE, text);
    else if (meaning == DEDUPE_ID && field->bytes.size > 0)
        qc_message_set_header(message, QC_DEDUPE_ID, text);
    else if ((meaning != DEATH && meaning != DEAD_ID) || !reading->dead_id[0])
        add_property(reading, field, tag);
    return true;
}

/* A dead letter of ours that is sent on leaves the facts of its death behind. */
static void find_dead_id(struct openwire_reading *reading, struct slice entries)
{
    struct reader in = reader_of(entries);
    struct java_value value;
    uint64_t id;
    for (struct slice name; java_next_entry(&in, &name, &value);)
        if (slice_is(name, OPENWIRE_DEAD_ID) && value.tag == JAVA_STRING &&
            id_parse(value.bytes, &id))
            id_format(id, reading->dead_id);
}

static bool read_properties(struct openwire_reading *reading, struct slice entries)
{
    if (entries.size > 2 * (size_t)LIMIT_PROPERTIES)
        return problem_set(reading->problem, "the properties take %zu bytes; the limit is 64 KiB",
                           entries.size);
    find_dead_id(reading, entries);
    struct reader in = reader_of(entries), before = in;
    struct java_value value;
    for (struct slice name; java_next_entry(&in, &name, &value); before = in) {
        struct field field = {0};
        bool has_name = decode_plain(&reading->name, name) && reading->name.size > 0;
        field.name = buffer_slice(&reading->name);
        if (has_name && convert(reading, &value, &field)) {
            if (!read_property(reading, &field, value.tag))
                return false;
        } else if (property_is_dedupe_id(name) && value.tag != JAVA_NULL) {
            return problem_set(reading->problem, "%.*s must be text without NUL", SLICE_ARGS(name));
        } else {
            keep_foreign(reading, get_raw(&before, before.left - in.left));
        }
    }
    return true;
}

/* ---- Headers ---- */

/* An empty header, or one with a NUL, travels as a foreign entry under its name in JMS. */
static void read_header(struct openwire_reading *reading, qc_header header, const char *name,
                        struct slice string)
{
    if (!string.data)
        return;
    if (decode_plain(&reading->text, string) && string.size > 0) {
        qc_message_set_header(reading->send->message, header, (const char *)reading->text.data);
        return;
    }
    struct buffer entry = {0};
    java_put_entry(&entry, slice_of(name),
                   &(struct java_value){JAVA_STRING, .bytes = buffer_slice(&reading->text)});
    keep_foreign(reading, buffer_slice(&entry));
    buffer_release(&entry);
}

/* The names of a composite are kept as they are, since only a replier reads them. */
static bool read_reply_to(struct openwire_reading *reading)
{
    const struct openwire_destination *reply_to = &reading->sent->reply_to;
    if (!reply_to->type)
        return true;
    struct buffer parts = {0};
    bool good = openwire_destination_split(reply_to, &parts, reading->problem);
    if (good) {
        const struct gateway_destination *first = (void *)parts.data;
        bool is_single =
            parts.size == sizeof *first && !memchr(reply_to->name.data, '/', reply_to->name.size);
        bool is_topic = is_single ? first->is_topic : reply_to->type == OPENWIRE_TOPIC;
        decode_plain(&reading->text, reply_to->name);
        char *stored;
        INVARIANT(asprintf(&stored, "%s%s", is_topic ? OPENWIRE_TOPIC_PREFIX : "",
                           is_single ? first->name : (const char *)reading->text.data) >= 0);
        qc_message_set_header(reading->send->message, QC_REPLY_TO, stored);
        free(stored);
    }
    buffer_release(&parts);
    return good;
}

/* As in ActiveMQ's scheduler, a delay uses up none of the time to live. */
static void read_expiration(const struct openwire_message *sent, struct gateway_send *send)
{
    if (sent->expiration_ms <= 0)
        return;
    if (send->message->parts.delay_ms > 0 && sent->timestamp_ms > 0 &&
        sent->expiration_ms > sent->timestamp_ms)
        qc_message_set_ttl(send->message,
                           (int64_t)lesser((uint64_t)(sent->expiration_ms - sent->timestamp_ms),
                                           LIMIT_DURATION_MS));
    else
        send->expires_at_ms = (uint64_t)sent->expiration_ms;
}

static bool read_headers(struct openwire_reading *reading)
{
    const struct openwire_message *sent = reading->sent;
    qc_message *message = reading->send->message;
    read_header(reading, QC_CORRELATION_ID, "JMSCorrelationID", sent->correlation_id);
    read_header(reading, QC_TYPE, "JMSType", sent->jms_type);
    read_header(reading, QC_GROUP, "JMSXGroupID", sent->group);
    qc_message_set_priority(message, sent->priority);
    qc_message_set_persistent(message, sent->persistent);
    if (!qc_message_header(message, QC_CONTENT_TYPE))
        qc_message_set_header(message, QC_CONTENT_TYPE, openwire_content_type(sent->head.type));
    if (sent->group_sequence != 0)
        add_property(reading,
                     &(struct field){slice_of(PROPERTY_GROUP_SEQUENCE), FIELD_INTEGER,
                                     .integer = sent->group_sequence},
                     JAVA_INT);
    read_expiration(sent, reading->send);
    return read_reply_to(reading);
}

/* ---- Annotations ---- */

static void annotate_number(struct openwire_reading *reading, enum annotation_key key,
                            int64_t number)
{
    char text[ID_TEXT_SIZE];
    size_t size = id_format((uint64_t)number, text);
    annotation_append(&reading->annotations, key, (struct slice){(const uint8_t *)text, size});
}

static bool annotate_id(struct openwire_reading *reading)
{
    const struct openwire_message_id *id = &reading->sent->id;
    if (!decode_plain(&reading->text, id->text.data ? id->text : id->producer.name) ||
        reading->text.size > LIMIT_NAME)
        return problem_set(reading->problem, "a message's id must be text of at most %d bytes",
                           LIMIT_NAME);
    struct buffer *text = &reading->text;
    if (!id->text.data) {
        int64_t numbers[] = {id->producer.session, id->producer.number, id->producer_sequence};
        for (size_t i = 0; i < COUNT_OF(numbers); i++) {
            put_u8(text, ':');
            put_decimal(text, numbers[i]);
        }
    } else if (strncmp((const char *)text->data, "ID:", 3) != 0) {
        reading->name.size = 0;
        put_raw(&reading->name, "ID:", 3);
        put_raw(&reading->name, text->data, text->size);
        text = &reading->name;
    }
    annotation_append(&reading->annotations, ANNOTATION_MESSAGE_ID, buffer_slice(text));
    return true;
}

static bool annotate(struct openwire_reading *reading)
{
    const struct openwire_message *sent = reading->sent;
    const struct message *parts = &reading->send->message->parts;
    if (sent->id.type && !annotate_id(reading))
        return false;
    annotate_number(reading, ANNOTATION_TIMESTAMP, sent->timestamp_ms);
    if (sent->expiration_ms > 0)
        annotate_number(reading, ANNOTATION_EXPIRATION, sent->expiration_ms);
    if (openwire_type_for(parts->headers[HEADER_CONTENT_TYPE], parts->body) != sent->head.type)
        annotate_number(reading, ANNOTATION_BODY_TYPE, sent->head.type);
    if (reading->is_null_text)
        annotate_number(reading, ANNOTATION_NULL_TEXT, 1);
    while (reading->widths.size > 0 &&
           reading->widths.data[reading->widths.size - 1] == WIDTH_USUAL)
        reading->widths.size--;
    annotation_append(&reading->annotations, ANNOTATION_WIDTHS, buffer_slice(&reading->widths));
    annotation_append(&reading->annotations, ANNOTATION_FOREIGN, buffer_slice(&reading->foreign));
    message_set_properties(reading->send->message,
                           &(struct property_sections){
                               .typed = buffer_slice(&reading->properties),
                               .annotations = buffer_slice(&reading->annotations),
                           });
    if (reading->dead_id[0])
        qc_message_set_resent_from(reading->send->message, reading->dead_id);
    return true;
}

static enum openwire_mapped read_message(struct openwire_reading *reading)
{
    struct slice entries;
    if (reading->sent->head.type == OPENWIRE_BLOB_MESSAGE) {
        problem_set(reading->problem, "RaftQ does not support BlobMessage: send a BytesMessage of "
                                      "up to 16 MiB, or the address of the data");
        return OPENWIRE_REFUSED;
    }
    if (!java_map_entries(reading->sent->properties, &entries)) {
        problem_set(reading->problem, "the properties are malformed, or nested more than %d deep",
                    JAVA_NESTING_MAX);
        return OPENWIRE_BROKEN;
    }
    if (!read_body(reading))
        return OPENWIRE_BROKEN;
    if (read_properties(reading, entries) && read_headers(reading) && annotate(reading))
        return OPENWIRE_MAPPED;
    qc_message_free(reading->send->message);
    return OPENWIRE_REFUSED;
}

enum openwire_mapped openwire_message_read(const struct openwire_message *sent,
                                           struct gateway_send *send, struct problem *problem)
{
    struct openwire_reading reading = {.sent = sent, .send = send, .problem = problem};
    enum openwire_mapped mapped = read_message(&reading);
    struct buffer *buffers[] = {&reading.properties, &reading.annotations, &reading.widths,
                                &reading.foreign,    &reading.name,        &reading.text};
    for (size_t i = 0; i < COUNT_OF(buffers); i++)
        buffer_release(buffers[i]);
    return mapped;
}
