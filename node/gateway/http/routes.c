/* Which handler serves which request. node/console/openapi.json describes the same routes. */
#include "node/gateway/http/exchange.h"

#include <stdio.h>
#include <stdlib.h>

#define MESSAGE_PARAMETERS                                                                         \
    {                                                                                              \
        "dedupe_id", "correlation_id", "reply_to", "type", "content_type", "group", "priority",    \
            "ttl", "delay", "non_persistent", "properties", "property.", "resent_from"             \
    }

// clang-format off
const struct route http_routes[] = {
    {"POST",   "/v1/queues/{queue}/messages", serve_enqueue, NULL, MESSAGE_PARAMETERS, true},
    {"POST",   "/v1/topics/{topic}/messages", serve_publish, NULL, MESSAGE_PARAMETERS, true},
    {"POST",   "/v1/queues/{queue}/receive", serve_receive, NULL, {"wait", "selector", "lease"}, false},
    {"POST",   "/v1/receipts/{receipt}/ack", serve_settle, "ack", {NULL}, false},
    {"POST",   "/v1/receipts/{receipt}/rollback", serve_settle, "rollback", {"reason", "delay"}, false},
    {"POST",   "/v1/receipts/{receipt}/reject", serve_settle, "reject", {"reason"}, false},
    {"POST",   "/v1/receipts/{receipt}/extend", serve_settle, "extend", {"lease"}, false},
    {"GET",    "/v1/queues/{queue}/messages", serve_peek, "peek", {"selector", "id", "reason", "limit", "cursor"}, false},
    {"DELETE", "/v1/queues/{queue}/messages", serve_totals, "queue.purge", {"selector", "id", "reason", "count", "dry_run"}, false},
    {"PATCH",  "/v1/queues/{queue}/messages/{id}", serve_edit, NULL, {"correlation_id", "reply_to", "type", "content_type", "properties", "property.", "unset", "selector", "dry_run"}, true},
    {"GET",    "/v1/messages", serve_list, "find", {"pattern", "selector", "id", "reason", "count", "cursor"}, false},
    {"POST",   "/v1/queues/{queue}/replay", serve_totals, "replay", {"since", "until", "selector", "id", "reason", "count", "dry_run"}, false},
    {"GET",    "/v1/messages/{id}", serve_why, "why", {"cursor"}, false},
    {"GET",    "/v1/queues/{queue}/reasons", serve_list, "reasons", {"cursor"}, false},
    {"POST",   "/v1/queues/{queue}/redrive", serve_totals, "redrive", {"selector", "id", "reason", "count", "to", "dry_run"}, false},
    {"POST",   "/v1/queues/{queue}/move", serve_totals, "move", {"selector", "id", "reason", "count", "to", "dry_run"}, false},
    {"GET",    "/v1/queues", serve_list, "queue.list", {"pattern", "at_least", "cursor"}, false},
    {"GET",    "/v1/queues/{queue}", serve_row, "queue.show", {NULL}, false},
    {"PUT",    "/v1/queues/{queue}", serve_row, "queue.create", {NULL}, false},
    {"DELETE", "/v1/queues/{queue}", serve_row, "queue.delete", {NULL}, false},
    {"POST",   "/v1/queues/{queue}/pause", serve_row, "queue.pause", {NULL}, false},
    {"POST",   "/v1/queues/{queue}/resume", serve_row, "queue.resume", {NULL}, false},
    {"GET",    "/v1/queues/{queue}/policy", serve_list, "policy.show", {NULL}, false},
    {"GET",    "/v1/policies", serve_list, "policy.list", {"at_least", "cursor"}, false},
    {"PATCH",  "/v1/policies/{pattern}", serve_policy, "policy.set", {NULL}, true},
    {"DELETE", "/v1/policies/{pattern}", serve_row, "policy.unset", {"key"}, false},
    {"GET",    "/v1/subscriptions", serve_list, "subscriptions", {"at_least", "cursor"}, false},
    {"PUT",    "/v1/subscriptions/{topic}/{queue}", serve_row, "subscribe", {"selector"}, false},
    {"DELETE", "/v1/subscriptions/{topic}/{queue}", serve_row, "unsubscribe", {NULL}, false},
    {"GET",    "/v1/clients", serve_list, "clients", {"at_least", "cursor"}, false},
    {"DELETE", "/v1/clients/{client}", serve_row, "kick", {NULL}, false},
    {"GET",    "/v1/consumers", serve_list, "consumers", {"queue", "at_least", "cursor"}, false},
    {"GET",    "/v1/users", serve_list, "user.list", {"at_least", "cursor"}, false},
    {"POST",   "/v1/users/{user}", serve_password, "user.add", {NULL}, true},
    {"PUT",    "/v1/users/{user}/password", serve_password, "user.passwd", {NULL}, true},
    {"DELETE", "/v1/users/{user}", serve_row, "user.remove", {NULL}, false},
    {"PUT",    "/v1/users/{user}/grants/{pattern}", serve_row, "user.grant", {"rights"}, false},
    {"DELETE", "/v1/users/{user}/grants/{pattern}", serve_row, "user.revoke", {"rights"}, false},
    {"GET",    "/v1/status", serve_row, "status", {NULL}, false},
    {"GET",    "/healthz", serve_health, NULL, {NULL}, false},
    {"GET",    "/readyz", serve_readiness, NULL, {NULL}, false},
    {"GET",    "/metrics", serve_metrics, NULL, {NULL}, false},
    {"GET",    "/openapi.json", serve_console, "openapi.json", {NULL}, false},
    {"GET",    "/", serve_console, "index.html", {NULL}, false},
    {"GET",    "/console/{file}", serve_console, NULL, {NULL}, false},
};
// clang-format on

const size_t http_route_count = COUNT_OF(http_routes);

struct match {
    struct slice names[PATH_NAMES_MAX], values[PATH_NAMES_MAX];
    size_t count;
};

/* Takes a slash and the segment after it. */
static struct slice take_segment(const char **path)
{
    struct slice segment = {(const uint8_t *)*path + 1, strcspn(*path + 1, "/?")};
    *path += 1 + segment.size;
    return segment;
}

/* The path is split before it is unescaped, since a name may hold a slash. */
static bool path_matches(const char *pattern, const char *path, struct match *match)
{
    match->count = 0;
    while (*pattern == '/' && *path == '/') {
        struct slice wanted = take_segment(&pattern), given = take_segment(&path);
        if (wanted.size > 0 && wanted.data[0] == '{' && given.size > 0) {
            match->names[match->count] = (struct slice){wanted.data + 1, wanted.size - 2};
            match->values[match->count++] = given;
        } else if (!slice_equal(wanted, given)) {
            return false;
        }
    }
    return *pattern == '\0' && (*path == '\0' || *path == '?');
}

static bool add_names(struct exchange *exchange, const struct match *match)
{
    for (size_t i = 0; i < match->count; i++) {
        char *value = must_copy(match->values[i].data, match->values[i].size);
        bool whole = MHD_http_unescape(value) == strlen(value);
        parameters_add(exchange, match->names[i], slice_of(value));
        free(value);
        if (!whole)
            return respond_error(exchange, MHD_HTTP_BAD_REQUEST, "invalid",
                                 "a name in the path holds a NUL");
    }
    return true;
}

bool routes_choose(struct exchange *exchange, const char *method)
{
    char allowed[sizeof "GET, PUT, POST, PATCH, DELETE"] = "";
    if (strcmp(method, MHD_HTTP_METHOD_HEAD) == 0)
        method = MHD_HTTP_METHOD_GET;
    for (const struct route *route = http_routes; route < http_routes + http_route_count; route++) {
        struct match match;
        if (!path_matches(route->path, exchange->target, &match))
            continue;
        if (strcmp(route->method, method) == 0) {
            exchange->route = route;
            return add_names(exchange, &match);
        }
        size_t size = strlen(allowed);
        snprintf(allowed + size, sizeof allowed - size, "%s%s", size ? ", " : "", route->method);
    }
    if (allowed[0] == '\0')
        return respond_error(exchange, MHD_HTTP_NOT_FOUND, "not-found",
                             "there is no such route; /openapi.json lists them");
    respond_error(exchange, MHD_HTTP_METHOD_NOT_ALLOWED, "invalid", "this path takes %s", allowed);
    MHD_add_response_header(exchange->response, MHD_HTTP_HEADER_ALLOW, allowed);
    return false;
}
