/* Sending, publishing and editing: the request's body is the message's, and the query gives the
 * rest. */
#include "client/json_properties.h"
#include "node/gateway/http/exchange.h"
#include "wire/limits.h"

#define PROPERTY_PREFIX "property."

static void set_headers(struct exchange *exchange, qc_message *message)
{
    for (unsigned i = 0; i < HEADER_COUNT; i++) {
        const char *text = parameter(exchange, header_key(i));
        if (text)
            qc_message_set_header(message, (qc_header)i, text);
    }
}

static void set_content_type(struct exchange *exchange, qc_message *message)
{
    /* curl and others give any body the content type of a form, unasked. */
    const char *type = exchange_header(exchange, MHD_HTTP_HEADER_CONTENT_TYPE);
    if (type && strcmp(type, MHD_HTTP_POST_ENCODING_FORM_URLENCODED) != 0)
        qc_message_set_header(message, QC_CONTENT_TYPE, type);
}

static bool set_handling(struct exchange *exchange, qc_message *message)
{
    uint64_t priority = (uint64_t)qc_message_priority(message);
    int64_t ttl_ms = QC_BY_POLICY, delay_ms = 0;
    bool non_persistent = false;
    if (!parameter_count(exchange, "priority", LIMIT_PRIORITY, &priority) ||
        !parameter_duration(exchange, "ttl", &ttl_ms) ||
        !parameter_duration(exchange, "delay", &delay_ms) ||
        !parameter_flag(exchange, "non_persistent", &non_persistent))
        return false;
    qc_message_set_priority(message, (int)priority);
    qc_message_set_ttl(message, ttl_ms);
    qc_message_set_delay(message, delay_ms);
    qc_message_set_persistent(message, !non_persistent);
    return true;
}

static bool set_typed_properties(struct exchange *exchange, qc_message *message, const char *json)
{
    json_error_t error;
    json_t *properties = json_loads(json, JSON_REJECT_DUPLICATES, &error);
    if (!properties)
        return respond_error(exchange, MHD_HTTP_BAD_REQUEST, "invalid",
                             "properties is not JSON: %s at position %d", error.text,
                             error.position);
    bool set = set_json_properties(message, properties);
    json_decref(properties);
    return set || respond_error(exchange, MHD_HTTP_BAD_REQUEST, "invalid",
                                "properties must be an object of strings, numbers and booleans");
}

static bool set_properties(struct exchange *exchange, qc_message *message)
{
    const char *typed = parameter(exchange, "properties");
    if (typed && !set_typed_properties(exchange, message, typed))
        return false;
    for (const char *const *pair = parameters_all(exchange); *pair; pair += 2)
        if (strncmp(pair[0], PROPERTY_PREFIX, strlen(PROPERTY_PREFIX)) == 0)
            qc_message_set_untyped(message, pair[0] + strlen(PROPERTY_PREFIX), pair[1]);
    return true;
}

static void on_confirmed(void *context, const qc_result *result)
{
    struct exchange *exchange = context;
    if (respond_if_failed(exchange, result))
        return;
    bool duplicate = qc_result_duplicate(result, 0);
    json_t *sent = json_pack("{s:s, s:b}", "id", qc_result_id(result, 0), "duplicate", duplicate);
    if (parameter(exchange, "topic") || (!duplicate && qc_result_copies(result, 0) == 0))
        json_object_set_new(sent, "copies", json_integer((json_int_t)qc_result_copies(result, 0)));
    respond_json(exchange, duplicate ? MHD_HTTP_OK : MHD_HTTP_CREATED,
                 json_dumps(sent, JSON_COMPACT));
    json_decref(sent);
}

static void submit(struct exchange *exchange, const char *destination,
                   qc_status (*call)(qc_client *, const char *, const qc_message *, qc_done *,
                                     void *))
{
    qc_message *message = qc_message_new(exchange->body.data, exchange->body.size);
    set_content_type(exchange, message);
    set_headers(exchange, message);
    if (set_handling(exchange, message) && set_properties(exchange, message) &&
        pool_lend(exchange, false)) {
        qc_message_set_resent_from(message, parameter(exchange, "resent_from"));
        respond_if_not_started(
            exchange, call(pool_client(exchange), destination, message, on_confirmed, exchange));
    }
    qc_message_free(message);
}

void serve_enqueue(struct exchange *exchange)
{
    submit(exchange, parameter(exchange, "queue"), qc_send_async);
}

void serve_publish(struct exchange *exchange)
{
    submit(exchange, parameter(exchange, "topic"), qc_publish_async);
}

static void on_edited(void *context, const qc_result *result)
{
    if (!respond_if_failed(context, result))
        respond_json(context, MHD_HTTP_OK, qc_row_json(qc_result_row(result, 0)));
}

/* The request's Content-Type is not taken, since a browser gives one to any text unasked. */
void serve_edit(struct exchange *exchange)
{
    static const char *const passed[] = {"queue", "id", "unset", "selector", "dry_run"};
    const char *arguments[2 * (PARAMETERS_MAX + PATH_NAMES_MAX) + 1], **next = arguments;
    for (const char *const *pair = parameters_all(exchange); *pair; pair += 2) {
        for (size_t i = 0; i < COUNT_OF(passed); i++) {
            if (strcmp(pair[0], passed[i]) == 0) {
                *next++ = pair[0];
                *next++ = pair[1];
            }
        }
    }
    *next = NULL;
    qc_message *changes = qc_message_new(exchange->body.data, exchange->body.size);
    set_headers(exchange, changes);
    if (set_properties(exchange, changes) && pool_lend(exchange, false))
        respond_if_not_started(exchange, qc_edit_async(pool_client(exchange), changes, arguments,
                                                       on_edited, exchange));
    qc_message_free(changes);
}
