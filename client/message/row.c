#include "client/message/row.h"

#include "client/message/message.h"

#include <stdlib.h>

enum { NESTING_MAX = 8 };

static enum decoded decode_list(struct slice rows, unsigned depth, qc_row **first);

static enum decoded decode_value(struct row_value *value, unsigned depth, uint8_t **room)
{
    struct field *field = &value->field;
    struct slice bytes = field->bytes;
    field->name = place_text(room, field->name);
    field->bytes = (struct slice){0};
    if (field->type == FIELD_ROWS)
        return decode_list(bytes, depth + 1, &value->children);
    if (field->type == FIELD_MESSAGE) {
        struct reader in = reader_of(bytes);
        struct slice queue = get_bytes(&in);
        return message_from_copy(queue, get_rest(&in), &value->message);
    }
    field->bytes = place_text(room, bytes);
    return DECODED;
}

static bool is_known(const struct field *field)
{
    return field->type >= FIELD_STRING && field->type <= FIELD_MESSAGE;
}

static enum decoded decode_row(struct slice fields, unsigned depth, qc_row **row)
{
    size_t size = sizeof **row, count = 0;
    struct field field;
    struct reader in = reader_of(fields);
    for (; field_next(&in, &field); count++)
        size += sizeof(struct row_value) + field.name.size + 2 +
                (field.type <= FIELD_BYTES ? field.bytes.size : 0);
    *row = NULL;
    if (in.failed || depth > NESTING_MAX)
        return DECODED_MALFORMED;
    qc_row *made = malloc(size);
    if (made == NULL)
        return DECODED_NO_MEMORY;
    made->next = NULL;
    made->count = 0;
    uint8_t *room = (uint8_t *)(made->values + count);
    enum decoded outcome = DECODED;
    for (in = reader_of(fields); outcome == DECODED && field_next(&in, &field);) {
        if (!is_known(&field))
            continue;
        made->values[made->count] = (struct row_value){.field = field};
        outcome = decode_value(&made->values[made->count++], depth, &room);
    }
    if (outcome == DECODED)
        *row = made;
    else
        rows_free(made);
    return outcome;
}

static enum decoded decode_list(struct slice rows, unsigned depth, qc_row **first)
{
    struct reader in = reader_of(rows);
    *first = NULL;
    for (qc_row **end = first; in.left > 0; end = &(*end)->next) {
        struct slice fields = get_bytes(&in);
        enum decoded outcome = in.failed ? DECODED_MALFORMED : decode_row(fields, depth, end);
        if (outcome != DECODED) {
            rows_free(*first);
            *first = NULL;
            return outcome;
        }
    }
    return DECODED;
}

enum decoded row_decode(struct slice fields, qc_row **row)
{
    return decode_row(fields, 0, row);
}

enum decoded rows_decode(struct slice rows, qc_row **first)
{
    return decode_list(rows, 0, first);
}

const qc_row *rows_at(const qc_row *first, size_t index)
{
    for (; first && index > 0; index--)
        first = first->next;
    return first;
}

void rows_free(qc_row *first)
{
    while (first) {
        qc_row *row = first;
        first = row->next;
        for (size_t i = 0; i < row->count; i++) {
            rows_free(row->values[i].children);
            qc_message_free(row->values[i].message);
        }
        free(row);
    }
}

static const struct row_value *find(const qc_row *row, const char *name)
{
    struct slice wanted = slice_of(name);
    for (size_t i = 0; row && i < row->count; i++)
        if (slice_equal(row->values[i].field.name, wanted))
            return &row->values[i];
    return NULL;
}

/* A value that is absent or of another type reads as all zero. */
static const struct row_value *typed(const qc_row *row, const char *name, enum field_type type)
{
    static const struct row_value absent;
    const struct row_value *value = find(row, name);
    return value && value->field.type == type ? value : &absent;
}

const char *qc_row_name(const qc_row *row, size_t index)
{
    return row && index < row->count ? (const char *)row->values[index].field.name.data : NULL;
}

qc_type qc_row_type(const qc_row *row, const char *name)
{
    const struct row_value *value = find(row, name);
    return value ? (qc_type)value->field.type : QC_ABSENT;
}

const char *qc_row_string(const qc_row *row, const char *name)
{
    return (const char *)typed(row, name, FIELD_STRING)->field.bytes.data;
}

int64_t qc_row_integer(const qc_row *row, const char *name)
{
    return typed(row, name, FIELD_INTEGER)->field.integer;
}

double qc_row_float(const qc_row *row, const char *name)
{
    return typed(row, name, FIELD_FLOAT)->field.real;
}

bool qc_row_boolean(const qc_row *row, const char *name)
{
    return typed(row, name, FIELD_BOOLEAN)->field.integer != 0;
}

const void *qc_row_bytes(const qc_row *row, const char *name, size_t *size)
{
    struct slice bytes = typed(row, name, FIELD_BYTES)->field.bytes;
    if (size)
        *size = bytes.size;
    return bytes.data;
}

const qc_row *qc_row_child(const qc_row *row, const char *name, size_t index)
{
    return rows_at(typed(row, name, FIELD_ROWS)->children, index);
}

qc_message *qc_row_message(const qc_row *row, const char *name)
{
    return typed(row, name, FIELD_MESSAGE)->message;
}
