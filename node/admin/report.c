/* Writing the answers of the server's own verbs. */
#include "node/server/internal.h"
#include "wire/field.h"

#include <inttypes.h>
#include <stdio.h>

enum plan report_refuse(const struct own_call *call, enum refusal refusal,
                        const struct problem *problem)
{
    put_u8(call->answer, (uint8_t)refusal);
    put_raw(call->answer, problem->text, strlen(problem->text));
    return PLAN_DONE;
}

enum plan report_row(const struct own_call *call, const char *cursor, struct buffer *row)
{
    put_u8(call->answer, REFUSAL_NONE);
    put_bytes(call->answer, slice_of(cursor));
    if (row) {
        put_bytes(call->answer, buffer_slice(row));
        buffer_release(row);
    }
    return PLAN_DONE;
}

void report_nest(struct buffer *rows, struct buffer *row)
{
    put_bytes(rows, buffer_slice(row));
    buffer_release(row);
}

void report_put_rows(struct buffer *row, const char *name, struct buffer *rows)
{
    field_put_bytes(row, name, FIELD_ROWS, buffer_slice(rows));
    buffer_release(rows);
}

void report_put_count(struct buffer *row, const char *name, uint64_t count)
{
    field_put_integer(row, name, count > INT64_MAX ? INT64_MAX : (int64_t)count);
}

void report_put_hex(struct buffer *row, const char *name, uint64_t value)
{
    char text[sizeof "0123456789abcdef"];
    snprintf(text, sizeof text, "%016" PRIx64, value);
    field_put_string(row, name, slice_of(text));
}
