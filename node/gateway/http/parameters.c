/* The names in a request's path, and the arguments in its query. */
#include "node/gateway/http/exchange.h"
#include "wire/base/text.h"
#include "wire/base/units.h"

#include <inttypes.h>
#include <stdlib.h>

static size_t count_of(const struct exchange *exchange)
{
    return exchange->parameters.size / sizeof(char *);
}

void parameters_add(struct exchange *exchange, struct slice name, struct slice value)
{
    char *texts[] = {must_copy(name.data, name.size), must_copy(value.data, value.size), NULL};
    put_raw(&exchange->parameters, texts, sizeof texts);
    exchange->parameters.size -= sizeof(char *);
}

const char *const *parameters_all(const struct exchange *exchange)
{
    static const char *const none[] = {NULL};
    return count_of(exchange) ? (const char *const *)(void *)exchange->parameters.data : none;
}

void parameters_free(struct exchange *exchange)
{
    for (size_t i = 0; i < count_of(exchange); i++)
        free(((char **)(void *)exchange->parameters.data)[i]);
    buffer_release(&exchange->parameters);
}

const char *parameter(const struct exchange *exchange, const char *name)
{
    for (const char *const *pair = parameters_all(exchange); *pair; pair += 2)
        if (strcmp(pair[0], name) == 0)
            return pair[1];
    return NULL;
}

static bool route_takes(const struct route *route, const char *name)
{
    for (size_t i = 0; i < ROUTE_PARAMETERS_MAX && route->parameters[i]; i++) {
        const char *known = route->parameters[i];
        size_t size = strlen(known);
        if (strncmp(name, known, known[size - 1] == '.' ? size : size + 1) == 0)
            return true;
    }
    return false;
}

static bool check_argument(struct exchange *exchange, struct slice name, struct slice value)
{
    const char *key = (const char *)name.data;
    if (memchr(key, 0, name.size) || (value.size > 0 && memchr(value.data, 0, value.size)) ||
        !text_is_utf8(name) || !text_is_utf8(value))
        return respond_error(exchange, MHD_HTTP_BAD_REQUEST, "invalid",
                             "the argument \"%s\" is not UTF-8 text", key);
    if (!route_takes(exchange->route, key))
        return respond_error(exchange, MHD_HTTP_BAD_REQUEST, "invalid",
                             "%s %s takes no argument \"%s\"; see /openapi.json",
                             exchange->route->method, exchange->route->path, key);
    if (parameter(exchange, key))
        return respond_error(exchange, MHD_HTTP_BAD_REQUEST, "invalid",
                             "the argument \"%s\" is given twice", key);
    return count_of(exchange) / 2 < PARAMETERS_MAX ||
           respond_error(exchange, MHD_HTTP_BAD_REQUEST, "limit",
                         "a request may have %d arguments at most", PARAMETERS_MAX);
}

static enum MHD_Result take_argument(void *context, enum MHD_ValueKind kind, const char *key,
                                     size_t key_size, const char *text, size_t text_size)
{
    struct slice name = {(const uint8_t *)key, key_size};
    struct slice value = {(const uint8_t *)text, text ? text_size : 0};
    (void)kind;
    if (key_size == 0 && value.size == 0)
        return MHD_YES;
    if (!check_argument(context, name, value))
        return MHD_NO;
    /* A bare name is a flag that is set. */
    parameters_add(context, name, text ? value : slice_of("true"));
    return MHD_YES;
}

bool parameters_read_query(struct exchange *exchange)
{
    MHD_get_connection_values_n(exchange->connection, MHD_GET_ARGUMENT_KIND, take_argument,
                                exchange);
    return !exchange->response;
}

bool parameter_duration(struct exchange *exchange, const char *name, int64_t *ms)
{
    const char *text = parameter(exchange, name);
    return !text || qc_parse_duration(text, ms) ||
           respond_error(exchange, MHD_HTTP_BAD_REQUEST, "invalid",
                         "%s=%s is not a duration; give its unit, as in 250ms, 5s or 1h", name,
                         text);
}

bool parameter_count(struct exchange *exchange, const char *name, uint64_t most, uint64_t *count)
{
    const char *text = parameter(exchange, name);
    return !text || (units_parse_count(slice_of(text), count) && *count <= most) ||
           respond_error(exchange, MHD_HTTP_BAD_REQUEST, "invalid",
                         "%s=%s is not a number from 0 to %" PRIu64, name, text, most);
}

bool parameter_flag(struct exchange *exchange, const char *name, bool *flag)
{
    const char *text = parameter(exchange, name);
    if (!text)
        return true;
    *flag = text_is_any_case(slice_of(text), "true");
    return *flag || text_is_any_case(slice_of(text), "false") ||
           respond_error(exchange, MHD_HTTP_BAD_REQUEST, "invalid",
                         "%s=%s is neither true nor false", name, text);
}
