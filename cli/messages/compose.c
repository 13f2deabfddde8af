#include "cli/messages/compose.h"

#include "cli/core/say.h"
#include "cli/core/support.h"
#include "wire/base/suggest.h"

#include <ctype.h>
#include <math.h>
#include <openssl/evp.h>
#include <stdlib.h>
#include <string.h>

const struct header_name header_names[HEADER_NAMES] = {
    {QC_CORRELATION_ID, OPT_CORRELATION_ID, "correlation_id", "QMSG_CORRELATION_ID"},
    {QC_REPLY_TO, OPT_REPLY_TO, "reply_to", "QMSG_REPLY_TO"},
    {QC_TYPE, OPT_TYPE, "type", "QMSG_TYPE"},
    {QC_CONTENT_TYPE, OPT_CONTENT_TYPE, "content_type", "QMSG_CONTENT_TYPE"},
    {QC_GROUP, OPT_GROUP, "group", "QMSG_GROUP"},
    {QC_DEDUPE_ID, OPT_DEDUPE_ID, "dedupe_id", "QMSG_DEDUPE_ID"},
};

/* NULL unless it is a string without a NUL in it. */
static const char *plain_string(const json_t *value)
{
    const char *text = json_string_value(value);
    return text && strlen(text) == json_string_length(value) ? text : NULL;
}

static bool set_property(qc_message *message, const char *name, const json_t *value)
{
    if (plain_string(value))
        qc_message_set_string(message, name, json_string_value(value));
    else if (json_is_integer(value))
        qc_message_set_integer(message, name, json_integer_value(value));
    else if (json_is_real(value))
        qc_message_set_float(message, name, json_real_value(value));
    else if (json_is_boolean(value))
        qc_message_set_boolean(message, name, json_is_true(value));
    else
        return false;
    return true;
}

static int set_property_option(const struct qctl_call *call, qc_message *message, const char *pair)
{
    size_t size = strcspn(pair, "=");
    bool typed = size > 0 && pair[size - 1] == ':';
    if (!pair[size] || size == (size_t)typed)
        return say_usage(call, "-p takes KEY=STRING or KEY:=JSON, not '%s'", pair);
    char *name = need(strndup(pair, size - typed));
    json_t *value = typed ? json_loads(pair + size + 1, JSON_DECODE_ANY, NULL)
                          : json_string_nocheck(pair + size + 1);
    bool set = set_property(message, name, value);
    json_decref(value);
    free(name);
    if (!set)
        return say_usage(call, "in '%s', := takes a JSON number, true, false or \"string\"", pair);
    return EXIT_DONE;
}

int compose_options(const struct qctl_call *call, qc_message *message)
{
    for (size_t i = 0; i < HEADER_NAMES; i++)
        if (call_has(call, header_names[i].option))
            qc_message_set_header(message, header_names[i].header,
                                  call_text(call, header_names[i].option));
    for (size_t i = 0; i < call->given_count; i++) {
        const struct given_option *given = &call->given[i];
        if (given->option == OPT_PRIORITY)
            qc_message_set_priority(message, (int)given->number);
        else if (given->option == OPT_TTL)
            qc_message_set_ttl(message, given->number);
        else if (given->option == OPT_DELAY)
            qc_message_set_delay(message, given->number);
        else if (given->option == OPT_NON_PERSISTENT)
            qc_message_set_persistent(message, false);
        else if (given->option == OPT_PROPERTY && set_property_option(call, message, given->text))
            return EXIT_USAGE;
    }
    return EXIT_DONE;
}

static bool read_body(qc_message *message, json_t *value)
{
    return json_is_string(value) && qc_message_set_body(message, json_string_value(value),
                                                        json_string_length(value)) == QC_OK;
}

static bool read_base64(qc_message *message, json_t *value)
{
    const char *text = plain_string(value);
    size_t size = json_string_length(value), padding = 0;
    while (text && padding < 2 && padding < size && text[size - 1 - padding] == '=')
        padding++;
    if (!text || size % 4 != 0 || strcspn(text, "= \t\r\n-") != size - padding)
        return false;
    unsigned char *body = need(malloc(size + 1));
    int decoded = EVP_DecodeBlock(body, (const unsigned char *)text, (int)size);
    if (decoded >= 0)
        qc_message_set_body(message, body, (size_t)decoded - padding);
    free(body);
    return decoded >= 0;
}

static bool read_properties(qc_message *message, json_t *properties)
{
    for (void *at = json_object_iter(properties); at; at = json_object_iter_next(properties, at)) {
        const char *name = json_object_iter_key(at);
        const json_t *value = json_object_iter_value(at);
        if (!json_is_null(value) && !set_property(message, name, value))
            return false;
    }
    return json_is_object(properties);
}

/* Negative unless it is a count, which data tools like to write as 5.0. */
static int64_t count_in(const json_t *value)
{
    double number = json_is_number(value) ? json_number_value(value) : -1;
    return number >= 0 && number < 0x1p53 && number == floor(number) ? (int64_t)number : -1;
}

static bool read_priority(qc_message *message, json_t *value)
{
    int64_t priority = count_in(value);
    return priority >= 0 && priority <= 9 &&
           qc_message_set_priority(message, (int)priority) == QC_OK;
}

static bool read_ttl(qc_message *message, json_t *value)
{
    return count_in(value) >= 0 && qc_message_set_ttl(message, count_in(value)) == QC_OK;
}

static bool read_delay(qc_message *message, json_t *value)
{
    return count_in(value) >= 0 && qc_message_set_delay(message, count_in(value)) == QC_OK;
}

static bool read_non_persistent(qc_message *message, json_t *value)
{
    return json_is_boolean(value) &&
           qc_message_set_persistent(message, json_is_false(value)) == QC_OK;
}

static const struct json_field {
    const char *name;
    bool (*read)(qc_message *message, json_t *value);
    const char *takes;
} json_fields[] = {
    {"body", read_body, "a string"},
    {"body_base64", read_base64, "a string of padded base64"},
    {"properties", read_properties, "an object of strings, numbers and booleans"},
    {"priority", read_priority, "a whole number from 0 to 9"},
    {"ttl_ms", read_ttl, "a whole number of milliseconds"},
    {"delay_ms", read_delay, "a whole number of milliseconds"},
    {"non_persistent", read_non_persistent, "true or false"},
};

/* What --json prints about a message's stay in the cluster, which a new message starts afresh. */
static const char *const past_fields[] = {
    "id",         "queue",   "topic", "timestamp", "expires",  "receipt", "deliveries", "dead",
    "dead_since", "history", "state", "holder",    "until_ms", "policy",  "untyped",
};

/* Whatever the letter case, dashes and underscores: "correlationId" is "correlation_id". */
static bool names_field(const char *key, const char *field)
{
    for (;; key++, field++) {
        key += strspn(key, "-_ ");
        field += strspn(field, "_");
        if (tolower((unsigned char)*key) != *field)
            return false;
        if (!*key)
            return true;
    }
}

static char *refuse_field(const char *key)
{
    struct suggestion suggestion = {.typed = slice_of(key)};
    for (size_t i = 0; i < LENGTH(json_fields); i++)
        suggestion_consider(&suggestion, json_fields[i].name);
    for (size_t i = 0; i < HEADER_NAMES; i++)
        suggestion_consider(&suggestion, header_names[i].field);
    if (suggestion_is_close(&suggestion))
        return format_text("unknown field \"%.64s\"; did you mean \"%s\"?", key, suggestion.best);
    return format_text("unknown field \"%.64s\"; to send each line as a body, use --lines", key);
}

static char *read_field(qc_message *message, const char *key, json_t *value, int *bodies)
{
    for (const struct json_field *field = json_fields; field < json_fields + LENGTH(json_fields);
         field++) {
        if (!names_field(key, field->name))
            continue;
        *bodies += field->read == read_body || field->read == read_base64;
        return field->read(message, value)
                   ? NULL
                   : format_text("\"%s\" takes %s", field->name, field->takes);
    }
    for (size_t i = 0; i < HEADER_NAMES; i++) {
        if (!names_field(key, header_names[i].field))
            continue;
        if (!plain_string(value))
            return format_text("\"%s\" takes a string", header_names[i].field);
        qc_message_set_header(message, header_names[i].header, json_string_value(value));
        return NULL;
    }
    for (size_t i = 0; i < LENGTH(past_fields); i++)
        if (names_field(key, past_fields[i]))
            return NULL;
    return refuse_field(key);
}

char *compose_json(qc_message *message, const char *line, size_t size)
{
    json_error_t error;
    json_t *object = json_loadb(line, size, JSON_ALLOW_NUL | JSON_REJECT_DUPLICATES, &error);
    if (!object)
        return format_text("%s at column %d; --jsonl takes one JSON object on each line, in UTF-8",
                           error.text, error.column);
    char *fault = NULL;
    int bodies = 0;
    for (void *at = json_object_iter(object); at && !fault; at = json_object_iter_next(object, at))
        if (!json_is_null(json_object_iter_value(at)))
            fault =
                read_field(message, json_object_iter_key(at), json_object_iter_value(at), &bodies);
    json_decref(object);
    if (!fault && bodies != 1)
        fault = format_text("expected an object with either \"body\" or \"body_base64\"");
    return fault;
}
