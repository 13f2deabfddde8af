#include "cli/messages/compose.h"

#include "cli/core/say.h"
#include "cli/core/support.h"
#include "client/json_properties.h"
#include "wire/base/suggest.h"

#include <ctype.h>
#include <math.h>
#include <openssl/evp.h>
#include <stdlib.h>
#include <string.h>

const struct header_name header_names[HEADER_NAMES] = {
    {QC_CORRELATION_ID, OPT_CORRELATION_ID, "QMSG_CORRELATION_ID"},
    {QC_REPLY_TO, OPT_REPLY_TO, "QMSG_REPLY_TO"},
    {QC_TYPE, OPT_TYPE, "QMSG_TYPE"},
    {QC_CONTENT_TYPE, OPT_CONTENT_TYPE, "QMSG_CONTENT_TYPE"},
    {QC_GROUP, OPT_GROUP, "QMSG_GROUP"},
    {QC_DEDUPE_ID, OPT_DEDUPE_ID, "QMSG_DEDUPE_ID"},
};

static int set_property_option(const struct qctl_call *call, qc_message *message, const char *pair)
{
    size_t size = strcspn(pair, "=");
    bool typed = size > 0 && pair[size - 1] == ':';
    if (!pair[size] || size == (size_t)typed)
        return say_usage(call, "-p takes KEY=STRING or KEY:=JSON, not '%s'", pair);
    char *name = need(strndup(pair, size - typed));
    json_t *value = typed ? json_loads(pair + size + 1, JSON_DECODE_ANY, NULL)
                          : json_string_nocheck(pair + size + 1);
    bool set = set_json_property(message, name, value);
    json_decref(value);
    free(name);
    if (!set)
        return say_usage(call, "in '%s', := takes a JSON number, true, false or \"string\"", pair);
    return EXIT_DONE;
}

/* Whether `qctl work` runs us for a dead letter, and `message` has that letter's dedupe id. */
static bool resends_job(const qc_message *message)
{
    static const char *const aliases[] = {"QMSG_PROP__HQ_DUPL_ID", "QMSG_PROP__AMQ_DUPL_ID"};
    if (!getenv("QMSG_DEAD_CAUSE"))
        return false;
    const char *id = qc_message_header(message, QC_DEDUPE_ID), *variable = "QMSG_DEDUPE_ID";
    for (size_t i = 0; i < LENGTH(aliases); i++) {
        if (!id)
            id = qc_row_string(qc_message_properties(message), aliases[i] + strlen("QMSG_PROP_"));
        if (!getenv(variable))
            variable = aliases[i];
    }
    const char *original = getenv(variable);
    return id && original && strcmp(id, original) == 0;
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
    if (call_has(call, OPT_RESENT_FROM))
        qc_message_set_resent_from(message, call_text(call, OPT_RESENT_FROM));
    else if (resends_job(message))
        qc_message_set_resent_from(message, getenv("QMSG_ID"));
    return EXIT_DONE;
}

static bool read_body(qc_message *message, json_t *value)
{
    return json_is_string(value) && qc_message_set_body(message, json_string_value(value),
                                                        json_string_length(value)) == QC_OK;
}

static bool read_base64(qc_message *message, json_t *value)
{
    const char *text = json_plain_string(value);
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

/* Negative unless `value` is a count, which data tools like to write as 5.0. */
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

static bool is_array_of_strings(qc_message *message, json_t *value)
{
    (void)message;
    for (size_t i = 0; i < json_array_size(value); i++)
        if (!json_plain_string(json_array_get(value, i)))
            return false;
    return json_is_array(value);
}

static const struct json_field {
    const char *name;
    bool (*read)(qc_message *message, json_t *value);
    const char *takes;
} json_fields[] = {
    {"body", read_body, "a string"},
    {"body_base64", read_base64, "a string of padded base64"},
    {"properties", set_json_properties, "an object of strings, numbers and booleans"},
    {"untyped", is_array_of_strings, "an array of properties' names"},
    {"priority", read_priority, "a whole number from 0 to 9"},
    {"ttl_ms", read_ttl, "a whole number of milliseconds"},
    {"delay_ms", read_delay, "a whole number of milliseconds"},
    {"non_persistent", read_non_persistent, "true or false"},
};

/* What --json prints about a message's stay in the cluster, which a new message starts afresh, and
 * its views of a body. */
static const char *const cluster_fields[] = {
    "id",          "queue",          "topic",
    "timestamp",   "expires",        "receipt",
    "deliveries",  "dead",           "dead_since",
    "history",     "state",          "holder",
    "until_ms",    "policy",         "redelivered",
    "dead_reason", "jms_message_id", "map",
    "stream",      "retained",       "retained_until_ms",
    "ended_ms",    "ended_by",       "ended_user",
    "ended_cause",
};

/* Letter case, dashes and underscores do not matter: "correlationId" is "correlation_id". */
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
        suggestion_consider(&suggestion, header_key(header_names[i].header));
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
        if (!names_field(key, header_key(header_names[i].header)))
            continue;
        if (!json_plain_string(value))
            return format_text("\"%s\" takes a string", header_key(header_names[i].header));
        qc_message_set_header(message, header_names[i].header, json_string_value(value));
        return NULL;
    }
    for (size_t i = 0; i < LENGTH(cluster_fields); i++)
        if (names_field(key, cluster_fields[i]))
            return NULL;
    return refuse_field(key);
}

/* NULL for a field that is absent or null. */
static json_t *find_field(json_t *object, const char *field)
{
    for (void *at = json_object_iter(object); at; at = json_object_iter_next(object, at))
        if (names_field(json_object_iter_key(at), field) &&
            !json_is_null(json_object_iter_value(at)))
            return json_object_iter_value(at);
    return NULL;
}

/* Annotations speak of the other fields, so they are read last. */
static void read_annotations(qc_message *message, json_t *object)
{
    const json_t *untyped = find_field(object, "untyped");
    const json_t *properties = untyped ? find_field(object, "properties") : NULL;
    for (size_t i = 0; i < json_array_size(untyped); i++) {
        const char *name = json_string_value(json_array_get(untyped, i));
        const char *text = json_string_value(json_object_get(properties, name));
        if (text)
            qc_message_set_untyped(message, name, text);
    }
    if (find_field(object, "dead"))
        qc_message_set_resent_from(message, json_string_value(find_field(object, "id")));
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
    if (!fault)
        read_annotations(message, object);
    json_decref(object);
    if (!fault && bodies != 1)
        fault = format_text("expected an object with either \"body\" or \"body_base64\"");
    return fault;
}
