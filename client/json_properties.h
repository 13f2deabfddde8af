/* The mapping from JSON values to typed properties, which qctl and the HTTP gateway share. It is
 * inline because it needs Jansson, and libqclient must not. */
#ifndef CLIENT_JSON_PROPERTIES_H
#define CLIENT_JSON_PROPERTIES_H

#include "client/qclient.h"
#include "wire/annotation.h"

#include <jansson.h>
#include <string.h>

/* NULL unless `value` is a string without a NUL in it. */
static inline const char *json_plain_string(const json_t *value)
{
    const char *text = json_string_value(value);
    return text && strlen(text) == json_string_length(value) ? text : NULL;
}

/* False unless `value` is a string, a number or a boolean. */
static inline bool set_json_property(qc_message *message, const char *name, const json_t *value)
{
    if (json_plain_string(value))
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

/* False unless `properties` is an object of such values. A null sets nothing. Neither does the
 * reserved property, which JSON from 1.0.0 shows like any other. */
static inline bool set_json_properties(qc_message *message, json_t *properties)
{
    for (void *at = json_object_iter(properties); at; at = json_object_iter_next(properties, at)) {
        const char *name = json_object_iter_key(at);
        const json_t *value = json_object_iter_value(at);
        if (!json_is_null(value) && strcmp(name, ANNOTATION_PROPERTY) != 0 &&
            !set_json_property(message, name, value))
            return false;
    }
    return json_is_object(properties);
}

#endif
