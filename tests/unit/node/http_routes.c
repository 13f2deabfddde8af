/* Holds the OpenAPI file to the table of routes, in both directions. */
#include "node/gateway/http/exchange.h"

#include <ctype.h>
#include <jansson.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>

#include <cmocka.h>

static int load(void **state)
{
    *state = json_load_file("node/console/openapi.json", JSON_REJECT_DUPLICATES, NULL);
    return *state == NULL;
}

static int unload(void **state)
{
    json_decref(*state);
    return 0;
}

static json_t *operation_of(json_t *document, const struct route *route)
{
    char method[8] = "";
    for (size_t i = 0; route->method[i]; i++)
        method[i] = (char)tolower(route->method[i]);
    json_t *path = json_object_get(json_object_get(document, "paths"), route->path);
    if (!json_object_get(path, method))
        fail_msg("%s %s is not described", route->method, route->path);
    return json_object_get(path, method);
}

static json_t *follow(json_t *document, const json_t *reference)
{
    const char *name = strrchr(json_string_value(json_object_get(reference, "$ref")), '/') + 1;
    json_t *parameters = json_object_get(json_object_get(document, "components"), "parameters");
    assert_non_null(json_object_get(parameters, name));
    return json_object_get(parameters, name);
}

static void append(char *list, size_t size, const char *place, struct slice name, const char *end)
{
    snprintf(list + strlen(list), size - strlen(list), "%s:%.*s%s ", place, SLICE_ARGS(name), end);
}

static void list_served(const struct route *route, char *list, size_t size)
{
    for (const char *at = route->path; (at = strchr(at, '{')); at++)
        append(list, size, "path", (struct slice){(const uint8_t *)at + 1, strcspn(at + 1, "}")},
               "");
    for (const char *const *name = route->parameters; *name; name++)
        append(list, size, "query", slice_of(*name), strchr(*name, '.') ? "NAME" : "");
}

static void every_route_is_described_with_its_arguments(void **state)
{
    for (const struct route *route = http_routes; route < http_routes + http_route_count; route++) {
        json_t *reference, *operation = operation_of(*state, route);
        char served[512] = "", described[512] = "";
        size_t i;
        list_served(route, served, sizeof served);
        json_array_foreach(json_object_get(operation, "parameters"), i, reference)
        {
            json_t *parameter = follow(*state, reference);
            append(described, sizeof described, json_string_value(json_object_get(parameter, "in")),
                   slice_of(json_string_value(json_object_get(parameter, "name"))), "");
        }
        assert_string_equal(served, described);
        assert_int_equal(route->takes_body, json_object_get(operation, "requestBody") != NULL);
    }
}

static void nothing_else_is_described(void **state)
{
    const char *path;
    json_t *operations;
    size_t count = 0;
    json_object_foreach(json_object_get(*state, "paths"), path, operations)
    {
        count += json_object_size(operations);
    }
    assert_int_equal(count, http_route_count);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_route_is_described_with_its_arguments),
        cmocka_unit_test(nothing_else_is_described),
    };
    return cmocka_run_group_tests(tests, load, unload);
}
