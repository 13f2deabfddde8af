/* Setting a pattern's policy from a JSON object of keys and values. */
#include "node/gateway/http/exchange.h"
#include "wire/base/text.h"

#include <jansson.h>
#include <stdlib.h>

enum { KEYS_MAX = 64, POLICY_BYTES_MAX = 64 << 10 };

/* The verb's own arguments are no keys: with them a body could change other patterns' policies. */
static bool is_reserved(const char *key)
{
    static const char *const reserved[] = {"pattern", "replace", "dry_run", "cursor", "limit"};
    for (size_t i = 0; i < COUNT_OF(reserved); i++)
        if (text_is_any_case(slice_of(key), reserved[i]))
            return true;
    return false;
}

static bool add_setting(struct exchange *exchange, const char *key, const json_t *value)
{
    if (is_reserved(key))
        return respond_error(exchange, MHD_HTTP_BAD_REQUEST, "invalid",
                             "\"%s\" is not a policy key; see docs/concepts.md", key);
    if (!json_is_string(value) && !json_is_number(value) && !json_is_boolean(value))
        return respond_error(exchange, MHD_HTTP_BAD_REQUEST, "invalid",
                             "the value of %s must be a string, number or boolean", key);
    char *plain = json_dumps(value, JSON_ENCODE_ANY | JSON_REAL_PRECISION(15));
    parameters_add(exchange, slice_of(key),
                   slice_of(json_is_string(value) ? json_string_value(value) : plain));
    free(plain);
    return true;
}

static bool add_settings(struct exchange *exchange, json_t *settings)
{
    const char *key;
    json_t *value;
    if (json_object_size(settings) == 0 || json_object_size(settings) > KEYS_MAX)
        return respond_error(exchange, MHD_HTTP_BAD_REQUEST, "invalid",
                             "the body must be an object of policy keys, such as "
                             "{\"max-deliveries\": 3}");
    json_object_foreach(settings, key, value)
    {
        if (!add_setting(exchange, key, value))
            return false;
    }
    return true;
}

void serve_policy(struct exchange *exchange)
{
    json_error_t error;
    struct slice body = text_without_bom(buffer_slice(&exchange->body));
    if (body.size > POLICY_BYTES_MAX) {
        respond_error(exchange, MHD_HTTP_CONTENT_TOO_LARGE, "limit",
                      "a policy is 64 KiB at most; give only its keys and values");
        return;
    }
    json_t *settings = json_loadb(body.size ? (const char *)body.data : "", body.size,
                                  JSON_REJECT_DUPLICATES, &error);
    if (!settings)
        respond_error(exchange, MHD_HTTP_BAD_REQUEST, "invalid",
                      "the body is not JSON: %s at line %d, column %d", error.text, error.line,
                      error.column);
    else if (add_settings(exchange, settings))
        serve_row(exchange);
    json_decref(settings);
}
