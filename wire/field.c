#include "wire/field.h"

void field_put(struct buffer *out, const struct field *field)
{
    put_bytes(out, field->name);
    put_u8(out, (uint8_t)field->type);
    if (field->type == FIELD_INTEGER) {
        put_u64(out, (uint64_t)field->integer);
    } else if (field->type == FIELD_FLOAT) {
        uint64_t bits;
        memcpy(&bits, &field->real, sizeof bits);
        put_u64(out, bits);
    } else if (field->type == FIELD_BOOLEAN) {
        put_u8(out, field->integer != 0);
    } else {
        put_bytes(out, field->bytes);
    }
}

void field_put_bytes(struct buffer *out, const char *name, enum field_type type, struct slice bytes)
{
    field_put(out, &(struct field){.name = slice_of(name), .type = type, .bytes = bytes});
}

void field_put_string(struct buffer *out, const char *name, struct slice text)
{
    field_put_bytes(out, name, FIELD_STRING, text);
}

void field_put_integer(struct buffer *out, const char *name, int64_t value)
{
    field_put(out,
              &(struct field){.name = slice_of(name), .type = FIELD_INTEGER, .integer = value});
}

void field_put_boolean(struct buffer *out, const char *name, bool value)
{
    field_put(out,
              &(struct field){.name = slice_of(name), .type = FIELD_BOOLEAN, .integer = value});
}

bool field_next(struct reader *in, struct field *field)
{
    if (in->left == 0)
        return false;
    *field = (struct field){.name = get_bytes(in)};
    uint8_t type = get_u8(in);
    if (type == FIELD_INTEGER) {
        field->integer = (int64_t)get_u64(in);
    } else if (type == FIELD_FLOAT) {
        uint64_t bits = get_u64(in);
        memcpy(&field->real, &bits, sizeof bits);
    } else if (type == FIELD_BOOLEAN) {
        field->integer = get_u8(in) != 0;
    } else {
        /* Later types will have a length too, so that older readers can pass over them. */
        field->bytes = get_bytes(in);
    }
    field->type = (enum field_type)type;
    return !in->failed;
}

bool field_find(struct slice fields, struct slice name, struct field *field)
{
    struct reader in = reader_of(fields);
    while (field_next(&in, field))
        if (slice_equal(field->name, name))
            return true;
    return false;
}

struct slice field_string(struct slice fields, const char *name)
{
    struct field field;
    bool found = field_find(fields, slice_of(name), &field) && field.type == FIELD_STRING;
    return found ? field.bytes : (struct slice){0};
}
