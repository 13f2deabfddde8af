/* Rows and messages as JSON. The output is valid whatever the bytes, and safe on a terminal. */
#include "client/message/message.h"
#include "wire/annotation.h"
#include "wire/base/text.h"
#include "wire/base/units.h"
#include "wire/java_data.h"

#include <openssl/evp.h>
#include <stdio.h>
#include <time.h>

enum { USUAL_SIZE_WITHOUT_BODY = 320 };

static inline void put_text(struct buffer *out, const char *text)
{
    put_raw(out, text, strlen(text));
}

static bool is_plain(uint8_t byte)
{
    return byte >= ' ' && byte < 0x7f && byte != '"' && byte != '\\';
}

/* is_plain of eight bytes at once: any other byte sets a top bit in one of the terms. */
static bool are_plain(uint64_t bytes)
{
    const uint64_t ones = UINT64_MAX / 0xff;
    uint64_t tops = bytes | (bytes + ones) | (bytes - ones * ' ') |
                    ((bytes ^ (ones * '"')) - ones) | ((bytes ^ (ones * '\\')) - ones);
    return (tops & (ones * 0x80)) == 0;
}

static size_t plain_size(const struct reader *in)
{
    size_t size = 0;
    while (in->left - size >= sizeof(uint64_t) && are_plain(load_u64(in->at + size)))
        size += sizeof(uint64_t);
    while (size < in->left && is_plain(in->at[size]))
        size++;
    return size;
}

static void put_escape(struct buffer *out, uint8_t point)
{
    static const char digits[] = "0123456789abcdef";
    static const char letters['\\' + 1] = {
        ['"'] = '"', ['\\'] = '\\', ['\n'] = 'n', ['\r'] = 'r', ['\t'] = 't'};
    if (point < sizeof letters && letters[point])
        put_raw(out, (char[]){'\\', letters[point]}, 2);
    else
        put_raw(out, (char[]){'\\', 'u', '0', '0', digits[point >> 4], digits[point & 15]}, 6);
}

/* False for a byte that is not UTF-8, which becomes the replacement character. */
static bool put_special(struct buffer *out, struct reader *in)
{
    size_t size = text_character_size((struct slice){in->at, in->left});
    const uint8_t *character = in->at;
    get_raw(in, size ? size : 1);
    if (size == 0)
        put_text(out, "\\ufffd");
    else if (size == 1 || (character[0] == 0xc2 && character[1] < 0xa0))
        put_escape(out, character[size - 1]);
    else
        put_raw(out, character, size);
    return size > 0;
}

/* With `strict`, returns false at the first byte that is not UTF-8. */
static bool put_quoted(struct buffer *out, struct slice text, bool strict)
{
    put_u8(out, '"');
    for (struct reader in = reader_of(text); in.left > 0;) {
        struct slice plain = get_raw(&in, plain_size(&in));
        put_raw(out, plain.data, plain.size);
        if (in.left > 0 && !put_special(out, &in) && strict)
            return false;
    }
    put_u8(out, '"');
    return true;
}

static void put_base64(struct buffer *out, struct slice bytes)
{
    enum { PIECE = 3 << 20 };
    put_u8(out, '"');
    for (struct reader in = reader_of(bytes); in.left > 0;) {
        struct slice piece = get_raw(&in, in.left < PIECE ? in.left : PIECE);
        if (buffer_reserve(out, (piece.size + 2) / 3 * 4 + 1))
            out->size +=
                (size_t)EVP_EncodeBlock(out->data + out->size, piece.data, (int)piece.size);
    }
    put_u8(out, '"');
}

static void put_digits(struct buffer *out, uint64_t value, size_t at_least)
{
    char digits[20];
    size_t size = 0;
    for (; value > 0 || size < at_least; value /= 10)
        digits[sizeof digits - ++size] = (char)('0' + value % 10);
    put_raw(out, digits + sizeof digits - size, size);
}

static void put_integer(struct buffer *out, int64_t value)
{
    if (value < 0)
        put_u8(out, '-');
    put_digits(out, value < 0 ? 0 - (uint64_t)value : (uint64_t)value, 1);
}

/* A whole number gets a fraction, so that it reads back as a float. */
static void put_float(struct buffer *out, double value)
{
    if (!__builtin_isfinite(value)) {
        put_text(out, "null");
        return;
    }
    char text[FLOAT_TEXT_SIZE];
    put_raw(out, text, units_format_float(value, text));
    if (strpbrk(text, ".e") == NULL)
        put_text(out, ".0");
}

/* A comma, unless an object or array has just begun. */
static void put_separator(struct buffer *out)
{
    if (out->size > 0 && out->data[out->size - 1] != '{' && out->data[out->size - 1] != '[')
        put_u8(out, ',');
}

static inline void put_key(struct buffer *out, const char *key)
{
    put_separator(out);
    put_u8(out, '"');
    put_text(out, key);
    put_text(out, "\":");
}

/* Empty text is left out. */
static inline void put_string_member(struct buffer *out, const char *key, struct slice text)
{
    if (text.size == 0)
        return;
    put_key(out, key);
    put_quoted(out, text, false);
}

static inline void put_count_member(struct buffer *out, const char *key, uint64_t count)
{
    put_key(out, key);
    put_digits(out, count, 1);
}

/* As in RFC 3339, in UTC. A time of 0 is left out. */
static void put_time_member(struct buffer *out, const char *key, uint64_t ms)
{
    time_t seconds = (time_t)(ms / 1000);
    struct tm utc;
    if (ms == 0 || gmtime_r(&seconds, &utc) == NULL)
        return;
    int parts[] = {utc.tm_year + 1900, utc.tm_mon + 1, utc.tm_mday,
                   utc.tm_hour,        utc.tm_min,     utc.tm_sec};
    put_key(out, key);
    put_u8(out, '"');
    for (size_t i = 0; i < sizeof parts / sizeof *parts; i++) {
        put_digits(out, (uint64_t)parts[i], 2);
        put_raw(out, &"--T::."[i], 1);
    }
    put_digits(out, ms % 1000, 3);
    put_text(out, "Z\"");
}

static void put_field_key(struct buffer *out, const struct field *field)
{
    put_separator(out);
    put_quoted(out, field->name, false);
    put_u8(out, ':');
}

static void put_field(struct buffer *out, const struct field *field)
{
    put_field_key(out, field);
    if (field->type == FIELD_STRING)
        put_quoted(out, field->bytes, false);
    else if (field->type == FIELD_INTEGER)
        put_integer(out, field->integer);
    else if (field->type == FIELD_FLOAT)
        put_float(out, field->real);
    else if (field->type == FIELD_BOOLEAN)
        put_text(out, field->integer ? "true" : "false");
    else
        put_base64(out, field->bytes);
}

static void put_java_text(struct buffer *out, struct slice modified)
{
    struct buffer text = {.recoverable = true};
    put_quoted(out, java_text_decode(&text, modified) ? buffer_slice(&text) : modified, false);
    out->failed |= text.failed;
    buffer_release(&text);
}

static bool put_java_items(struct buffer *out, struct slice items, bool are_named);

static void put_java_value(struct buffer *out, const struct java_value *value)
{
    if (value->tag == JAVA_NULL) {
        put_text(out, "null");
    } else if (value->tag == JAVA_BOOLEAN) {
        put_text(out, value->integer ? "true" : "false");
    } else if (value->tag == JAVA_CHAR) {
        char text[sizeof "\"\\uffff\""];
        bool is_half = value->integer >= 0xd800 && value->integer < 0xe000;
        snprintf(text, sizeof text, "\"\\u%04x\"", is_half ? 0xfffd : (uint16_t)value->integer);
        put_text(out, text);
    } else if (value->tag == JAVA_FLOAT || value->tag == JAVA_DOUBLE) {
        put_float(out, value->real);
    } else if (value->tag == JAVA_STRING) {
        put_java_text(out, value->bytes);
    } else if (value->tag == JAVA_BYTES) {
        put_base64(out, value->bytes);
    } else if (value->tag == JAVA_MAP || value->tag == JAVA_LIST) {
        put_java_items(out, value->bytes, value->tag == JAVA_MAP);
    } else {
        put_integer(out, value->integer);
    }
}

/* False for malformed bytes. */
static bool put_java_items(struct buffer *out, struct slice items, bool are_named)
{
    struct reader in = reader_of(items);
    struct slice name = {0};
    struct java_value value;
    put_u8(out, are_named ? '{' : '[');
    while (are_named ? java_next_entry(&in, &name, &value) : java_next_value(&in, &value)) {
        put_separator(out);
        if (are_named) {
            put_java_text(out, name);
            put_u8(out, ':');
        }
        put_java_value(out, &value);
    }
    put_u8(out, are_named ? '}' : ']');
    return !in.failed;
}

/* The body of a JMS map or stream message, for reading. False for any other body. */
static bool put_java_body(struct buffer *out, const struct message *parts)
{
    struct slice content_type = parts->headers[HEADER_CONTENT_TYPE], items = parts->body;
    bool is_map = slice_is(content_type, CONTENT_TYPE_MAP) && java_map_entries(parts->body, &items);
    if (!is_map && !slice_is(content_type, CONTENT_TYPE_STREAM))
        return false;
    size_t start = out->size;
    put_key(out, is_map ? "map" : "stream");
    if (!put_java_items(out, items, is_map))
        out->size = start;
    return out->size > start;
}

static void put_body(struct buffer *out, const struct message *parts)
{
    bool is_binary = put_java_body(out, parts);
    size_t start = out->size;
    put_key(out, "body");
    if (is_binary || !put_quoted(out, parts->body, true)) {
        out->size = start;
        put_key(out, "body_base64");
        put_base64(out, parts->body);
    }
}

static void put_properties(struct buffer *out, struct slice properties)
{
    struct property_sections sections = properties_split(properties);
    struct field property;
    put_key(out, "properties");
    put_u8(out, '{');
    for (struct reader in = reader_of(sections.untyped); field_next(&in, &property);)
        put_field(out, &property);
    for (struct reader in = reader_of(sections.typed); field_next(&in, &property);)
        put_field(out, &property);
    put_u8(out, '}');
    char id[LIMIT_MESSAGE_ID];
    if (annotation_message_id(sections.annotations, id))
        put_string_member(out, "jms_message_id", slice_of(id));
    if (sections.untyped.size == 0)
        return;
    put_key(out, "untyped");
    put_u8(out, '[');
    for (struct reader in = reader_of(sections.untyped); field_next(&in, &property);) {
        put_separator(out);
        put_quoted(out, property.name, false);
    }
    put_u8(out, ']');
}

static void put_headers(struct buffer *out, const struct message *parts)
{
    put_count_member(out, "priority", parts->priority);
    for (unsigned h = 0; h < HEADER_COUNT; h++)
        put_string_member(out, header_key(h), parts->headers[h]);
    if (parts->has_ttl)
        put_count_member(out, "ttl_ms", parts->ttl_ms);
    if (parts->delay_ms)
        put_count_member(out, "delay_ms", parts->delay_ms);
    if (parts->non_persistent) {
        put_key(out, "non_persistent");
        put_text(out, "true");
    }
}

static void put_death(struct buffer *out, const struct envelope *envelope)
{
    put_key(out, "dead");
    put_u8(out, '{');
    put_string_member(out, "origin", envelope->dead_origin);
    put_string_member(out, "cause", slice_of(dead_cause_name(envelope->dead_cause)));
    put_u8(out, '}');
    put_time_member(out, "dead_since", envelope->dead_ms);
    put_string_member(out, "dead_reason", attempts_last_reason(envelope->history));
}

static void put_history(struct buffer *out, struct slice history)
{
    put_key(out, "history");
    put_u8(out, '[');
    struct reader in = reader_of(history);
    for (struct attempt attempt; attempt_next(&in, &attempt);) {
        put_separator(out);
        put_u8(out, '{');
        put_time_member(out, "time", attempt.time_ms);
        put_string_member(out, "consumer", attempt.consumer);
        put_string_member(out, "outcome", slice_of(outcome_name(attempt.outcome)));
        put_string_member(out, "reason", attempt_reason(&attempt));
        put_u8(out, '}');
    }
    put_u8(out, ']');
}

static void put_message_members(struct buffer *out, const qc_message *message)
{
    const struct envelope *envelope = &message->envelope;
    put_string_member(out, "id", slice_of(qc_message_id(message)));
    put_string_member(out, "queue", message->queue);
    put_string_member(out, "topic", message->topic);
    put_body(out, &message->parts);
    put_properties(out, message->parts.properties);
    if (message->queue.data)
        put_count_member(out, "deliveries", envelope->deliveries);
    if (qc_message_redelivered(message)) {
        put_key(out, "redelivered");
        put_text(out, "true");
    }
    put_headers(out, &message->parts);
    put_time_member(out, "timestamp", envelope->timestamp_ms);
    put_time_member(out, "expires", envelope->expires_ms);
    put_string_member(out, "receipt", slice_of(qc_message_receipt(message)));
    if (envelope->dead_cause != DEAD_NOT)
        put_death(out, envelope);
    if (envelope->history.size > 0)
        put_history(out, envelope->history);
}

static void put_row(struct buffer *out, const qc_row *row)
{
    put_separator(out);
    put_u8(out, '{');
    for (size_t i = 0; row && i < row->count; i++) {
        const struct row_value *value = &row->values[i];
        if (value->message) {
            put_message_members(out, value->message);
        } else if (value->field.type == FIELD_ROWS) {
            put_field_key(out, &value->field);
            put_u8(out, '[');
            for (const qc_row *child = value->children; child; child = child->next)
                put_row(out, child);
            put_u8(out, ']');
        } else {
            put_field(out, &value->field);
        }
    }
    put_u8(out, '}');
}

static char *finish(struct buffer *out)
{
    put_u8(out, '\0');
    if (out->failed)
        buffer_release(out);
    return (char *)out->data;
}

char *qc_row_json(const qc_row *row)
{
    struct buffer out = {.recoverable = true};
    put_row(&out, row);
    return finish(&out);
}

char *qc_message_json(const qc_message *message)
{
    struct buffer out = {.recoverable = true};
    if (!message || !buffer_reserve(&out, message->parts.body.size + USUAL_SIZE_WITHOUT_BODY))
        return NULL;
    put_u8(&out, '{');
    put_message_members(&out, message);
    put_u8(&out, '}');
    return finish(&out);
}
