/* Responses, and the status codes of the cluster's results. */
#include "node/gateway/http/exchange.h"

#include <jansson.h>
#include <stdarg.h>
#include <stdlib.h>

struct http_error {
    unsigned status;
    const char *code;
};

static const struct http_error refusals[] = {
    [QC_REFUSAL_INVALID] = {MHD_HTTP_BAD_REQUEST, "invalid"},
    [QC_REFUSAL_NOT_FOUND] = {MHD_HTTP_NOT_FOUND, "not-found"},
    [QC_REFUSAL_QUEUE_FULL] = {MHD_HTTP_TOO_MANY_REQUESTS, "queue-full"},
    [QC_REFUSAL_DISK_FULL] = {MHD_HTTP_INSUFFICIENT_STORAGE, "disk-full"},
    [QC_REFUSAL_NOT_HELD] = {MHD_HTTP_CONFLICT, "not-held"},
    [QC_REFUSAL_LOGIN] = {MHD_HTTP_UNAUTHORIZED, "login"},
    [QC_REFUSAL_DENIED] = {MHD_HTTP_FORBIDDEN, "denied"},
    [QC_REFUSAL_CONFLICT] = {MHD_HTTP_CONFLICT, "conflict"},
    [QC_REFUSAL_LIMIT] = {MHD_HTTP_TOO_MANY_REQUESTS, "limit"},
};

static const char *const common_headers[][2] = {
    {"Cache-Control", "no-store"},
    {"X-Content-Type-Options", "nosniff"},
    {"Referrer-Policy", "same-origin"},
    {"Cross-Origin-Resource-Policy", "same-origin"},
    {"Content-Security-Policy",
     "default-src 'self'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'"},
};

void respond(struct exchange *exchange, unsigned status, const char *type, struct buffer *body)
{
    INVARIANT(!exchange->response);
    exchange->status = status;
    exchange->response =
        MHD_create_response_from_buffer(body->size, body->data, MHD_RESPMEM_MUST_FREE);
    INVARIANT(exchange->response);
    exchange_charge(exchange, body->size);
    *body = (struct buffer){0};
    if (type)
        MHD_add_response_header(exchange->response, MHD_HTTP_HEADER_CONTENT_TYPE, type);
    for (size_t i = 0; i < COUNT_OF(common_headers); i++)
        MHD_add_response_header(exchange->response, common_headers[i][0], common_headers[i][1]);
    if (status == MHD_HTTP_UNAUTHORIZED)
        MHD_add_response_header(exchange->response, MHD_HTTP_HEADER_WWW_AUTHENTICATE,
                                "Basic realm=\"RaftQ\", charset=\"UTF-8\"");
    if (exchange->suspended) {
        exchange->suspended = false;
        MHD_resume_connection(exchange->connection);
        io_timer_set(exchange->gateway->run, IO_SOON);
    }
}

void respond_text(struct exchange *exchange, unsigned status, const char *type, struct slice text)
{
    struct buffer body = {0};
    put_raw(&body, text.data, text.size);
    respond(exchange, status, type, &body);
}

void respond_json(struct exchange *exchange, unsigned status, char *json)
{
    INVARIANT(json);
    size_t size = strlen(json);
    json[size++] = '\n';
    respond(exchange, status, JSON_TYPE, &(struct buffer){(uint8_t *)json, size, size, 0, 0});
}

void respond_empty(struct exchange *exchange)
{
    respond(exchange, MHD_HTTP_NO_CONTENT, NULL, &(struct buffer){0});
}

bool respond_error(struct exchange *exchange, unsigned status, const char *code, const char *format,
                   ...)
{
    struct problem problem;
    va_list arguments;
    va_start(arguments, format);
    problem_set_list(&problem, format, arguments);
    va_end(arguments);
    json_t *error = json_pack("{s:s, s:s}", "error", problem.text, "code", code);
    respond_json(exchange, status, json_dumps(error, JSON_COMPACT));
    json_decref(error);
    return false;
}

void respond_interrupted(struct exchange *exchange, const char *done)
{
    respond_error(exchange, MHD_HTTP_BAD_REQUEST, "interrupted",
                  "stopped with %s, since the caller closed its side of the connection; ask again, "
                  "and keep the connection open until the response",
                  done);
}

bool respond_stopping(struct exchange *exchange)
{
    return respond_error(exchange, MHD_HTTP_SERVICE_UNAVAILABLE, "not-done",
                         "this node is stopping; ask another");
}

static struct http_error http_error_of(const qc_result *result)
{
    qc_refusal refusal = qc_result_refusal(result);
    switch (qc_result_status(result)) {
    case QC_REFUSED:
        if (refusal < COUNT_OF(refusals) && refusals[refusal].code)
            return refusals[refusal];
        return (struct http_error){MHD_HTTP_BAD_GATEWAY, "refused"};
    case QC_INVALID:
        return refusals[QC_REFUSAL_INVALID];
    case QC_UNKNOWN:
        return (struct http_error){MHD_HTTP_GATEWAY_TIMEOUT, "outcome-unknown"};
    default:
        return (struct http_error){MHD_HTTP_SERVICE_UNAVAILABLE, "not-done"};
    }
}

bool respond_if_failed(struct exchange *exchange, const qc_result *result)
{
    if (qc_result_status(result) == QC_OK)
        return false;
    pool_note_refusal(exchange, qc_result_refusal(result));
    struct http_error error = http_error_of(result);
    struct replica_status status = {0};
    if (qc_result_status(result) == QC_NOT_DONE)
        replica_status(exchange->gateway->replica, &status);
    /* While founding waits for a node, that says more than the client's timeout does. */
    respond_error(exchange, error.status, error.code, "%s",
                  status.waiting.text[0] ? status.waiting.text : qc_result_text(result));
    return true;
}

bool respond_if_not_started(struct exchange *exchange, qc_status status)
{
    return status != QC_OK && respond_if_failed(exchange, qc_last(pool_client(exchange)));
}
