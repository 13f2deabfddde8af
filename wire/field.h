/* Named, typed values, one after another: a message's properties, a verb's arguments and the rows
 * of a report. */
#ifndef WIRE_FIELD_H
#define WIRE_FIELD_H

#include "wire/base/bytes.h"

enum field_type {
    FIELD_STRING = 1,
    FIELD_INTEGER = 2,
    FIELD_FLOAT = 3,
    FIELD_BOOLEAN = 4, /* The last that a property may have. */
    FIELD_BYTES = 5,
    FIELD_ROWS = 6,    /* Rows, each put_bytes of its fields. */
    FIELD_MESSAGE = 7, /* put_bytes of a queue's name, then a copy as in a delivery. */
};

struct field {
    struct slice name;
    enum field_type type;
    struct slice bytes; /* For all but numbers and booleans. */
    int64_t integer;    /* Also a boolean's 0 or 1. */
    double real;
};

void field_put(struct buffer *out, const struct field *field);
void field_put_string(struct buffer *out, const char *name, struct slice text);
void field_put_integer(struct buffer *out, const char *name, int64_t value);
void field_put_boolean(struct buffer *out, const char *name, bool value);
void field_put_bytes(struct buffer *out, const char *name, enum field_type type,
                     struct slice bytes);

/* False at the end, and for malformed bytes, which also fail the reader. */
bool field_next(struct reader *in, struct field *field);
/* Finds the first field of that name. */
bool field_find(struct slice fields, struct slice name, struct field *field);
/* The first field of that name if it is a string, or else the empty slice. */
struct slice field_string(struct slice fields, const char *name);

#endif
