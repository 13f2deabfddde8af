#include "wire/message.h"

#include "wire/base/text.h"
#include "wire/base/units.h"
#include "wire/limits.h"

/* The bits that say which parts follow. Header h has HAS_FIRST_HEADER << h. */
enum {
    HAS_PROPERTIES = 1,
    HAS_PRIORITY = 2,
    HAS_TTL = 4,
    HAS_DELAY = 8,
    IS_NON_PERSISTENT = 16,
    HAS_FIRST_HEADER = 32,
    KNOWN_PARTS = (HAS_FIRST_HEADER << HEADER_COUNT) - 1,
};

static const struct {
    const char *name;
    size_t limit;
} header_rules[HEADER_COUNT] = {
    [HEADER_CORRELATION_ID] = {"correlation id", LIMIT_HEADER},
    [HEADER_REPLY_TO] = {"reply-to", LIMIT_HEADER},
    [HEADER_TYPE] = {"type", LIMIT_HEADER},
    [HEADER_CONTENT_TYPE] = {"content type", LIMIT_HEADER},
    [HEADER_GROUP] = {"group", LIMIT_GROUP},
    [HEADER_DEDUPE_ID] = {"dedupe id", LIMIT_DEDUPE_ID},
};

static unsigned parts_of(const struct message *message)
{
    unsigned parts = (message->properties.size ? HAS_PROPERTIES : 0U) |
                     (message->priority != MESSAGE_DEFAULT_PRIORITY ? HAS_PRIORITY : 0U) |
                     (message->has_ttl ? HAS_TTL : 0U) | (message->delay_ms ? HAS_DELAY : 0U) |
                     (message->non_persistent ? IS_NON_PERSISTENT : 0U);
    if (message_headers_size(message) == 0)
        return parts;
    for (unsigned h = 0; h < HEADER_COUNT; h++)
        if (message->headers[h].size)
            parts |= (unsigned)HAS_FIRST_HEADER << h;
    return parts;
}

void message_put(struct buffer *out, const struct message *message)
{
    unsigned parts = parts_of(message);
    put_u8(out, MESSAGE_VERSION);
    put_varint(out, parts);
    if (parts & HAS_PROPERTIES)
        put_bytes(out, message->properties);
    if (parts & HAS_PRIORITY)
        put_u8(out, message->priority);
    if (parts & HAS_TTL)
        put_varint(out, message->ttl_ms);
    if (parts & HAS_DELAY)
        put_varint(out, message->delay_ms);
    for (unsigned h = 0; parts >= HAS_FIRST_HEADER && h < HEADER_COUNT; h++)
        if (message->headers[h].size)
            put_bytes(out, message->headers[h]);
    put_raw(out, message->body.data, message->body.size);
}

static void get_parts(struct reader *in, uint64_t parts, struct message *message)
{
    if (parts & HAS_PROPERTIES)
        message->properties = get_bytes(in);
    if (parts & HAS_PRIORITY)
        message->priority = get_u8(in);
    message->has_ttl = parts & HAS_TTL;
    if (parts & HAS_TTL)
        message->ttl_ms = get_varint(in);
    if (parts & HAS_DELAY)
        message->delay_ms = get_varint(in);
    message->non_persistent = parts & IS_NON_PERSISTENT;
    for (uint64_t left = (parts & KNOWN_PARTS) / HAS_FIRST_HEADER; left != 0; left &= left - 1)
        message->headers[__builtin_ctzll(left)] = get_bytes(in);
}

bool message_decode(struct slice bytes, struct message *message)
{
    struct reader in = reader_of(bytes);
    uint8_t version = get_u8(&in);
    uint64_t parts = get_varint(&in);
    *message = (struct message){.priority = MESSAGE_DEFAULT_PRIORITY};
    if (parts != 0)
        get_parts(&in, parts, message);
    message->body = get_rest(&in);
    return !in.failed && version == MESSAGE_VERSION && parts <= KNOWN_PARTS;
}

bool property_is_dedupe_id(struct slice name)
{
    return slice_is(name, "_HQ_DUPL_ID") || slice_is(name, "_AMQ_DUPL_ID");
}

struct slice message_dedupe_id(const struct message *message)
{
    struct slice id = message->headers[HEADER_DEDUPE_ID];
    if (id.size || message->properties.size == 0)
        return id;
    id = field_string(message->properties, "_HQ_DUPL_ID");
    return id.size ? id : field_string(message->properties, "_AMQ_DUPL_ID");
}

bool property_group_sequence(const struct field *property, int32_t *sequence)
{
    if (!slice_is(property->name, PROPERTY_GROUP_SEQUENCE))
        return false;
    int64_t number = property->integer;
    if (property->type != FIELD_INTEGER) {
        struct slice digits = property->bytes;
        bool is_negative = text_take_prefix(&digits, "-");
        uint64_t count;
        if (!units_parse_count(digits, &count) || count > UINT32_MAX)
            return false;
        number = is_negative ? -(int64_t)count : (int64_t)count;
    }
    if (number != (int32_t)number)
        return false;
    *sequence = (int32_t)number;
    return true;
}

bool message_closes_group(const struct message *message)
{
    struct field property;
    int32_t sequence;
    return message->headers[HEADER_GROUP].size > 0 &&
           field_find(message->properties, slice_of(PROPERTY_GROUP_SEQUENCE), &property) &&
           property_group_sequence(&property, &sequence) && sequence < 0;
}

static bool is_plain_text(struct slice text)
{
    return text.size == 0 || (text_is_utf8(text) && !memchr(text.data, 0, text.size));
}

static bool check_header(enum message_header header, struct slice text, struct problem *problem)
{
    if (text.size > header_rules[header].limit)
        return problem_set(problem, "the %s has %zu bytes; the limit is %zu",
                           header_rules[header].name, text.size, header_rules[header].limit);
    return is_plain_text(text) ||
           problem_set(problem, "the %s must be UTF-8 without NUL", header_rules[header].name);
}

static bool check_property(const struct field *property, struct problem *problem)
{
    struct slice name = property->name;
    if (name.size == 0 || name.size > LIMIT_NAME || !text_is_printable(name))
        return problem_set(problem, "a property's name must be 1 to %d bytes of printable UTF-8",
                           LIMIT_NAME);
    if (property->type < FIELD_STRING || property->type > FIELD_BOOLEAN)
        return problem_set(problem, "property '%.*s' must be a string, integer, float or boolean",
                           SLICE_ARGS(name));
    if (!is_plain_text(property->bytes))
        return problem_set(problem, "property '%.*s' must be UTF-8 without NUL", SLICE_ARGS(name));
    if (!__builtin_isfinite(property->real))
        return problem_set(problem, "property '%.*s' must be a finite number", SLICE_ARGS(name));
    bool names_dedupe_id = property_is_dedupe_id(name);
    if (names_dedupe_id && property->type != FIELD_STRING)
        return problem_set(problem, "property '%.*s' is a dedupe id; give it as a string",
                           SLICE_ARGS(name));
    return !names_dedupe_id || check_header(HEADER_DEDUPE_ID, property->bytes, problem);
}

static __attribute__((noinline)) bool check_properties(struct slice properties,
                                                       struct problem *problem)
{
    if (properties.size > LIMIT_PROPERTIES)
        return problem_set(problem, "the properties take %zu bytes; the limit is 64 KiB",
                           properties.size);
    struct reader in = reader_of(properties);
    struct field property;
    while (field_next(&in, &property))
        if (!check_property(&property, problem))
            return false;
    return !in.failed || problem_set(problem, "the properties are malformed");
}

bool message_check(const struct message *message, struct problem *problem)
{
    if (message->body.size > LIMIT_BODY)
        return problem_set(problem,
                           "the body has %zu bytes; the limit is 16 MiB (%d bytes), so split it or "
                           "send a reference to it",
                           message->body.size, LIMIT_BODY);
    if (message->priority > LIMIT_PRIORITY)
        return problem_set(problem, "the priority must be from 0 to %d", LIMIT_PRIORITY);
    if (message->ttl_ms > LIMIT_DURATION_MS || message->delay_ms > LIMIT_DURATION_MS)
        return problem_set(problem, "a delay or time to live may be 100 years at most");
    bool has_headers = message_headers_size(message) > 0;
    for (unsigned h = 0; has_headers && h < HEADER_COUNT; h++)
        if (message->headers[h].size && !check_header(h, message->headers[h], problem))
            return false;
    return message->properties.size == 0 || check_properties(message->properties, problem);
}
