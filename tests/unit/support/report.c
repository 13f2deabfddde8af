#include "tests/unit/support/report.h"

bool report_step(struct report *report, struct fixture_client *client, const char *verb,
                 const char *const *arguments)
{
    struct buffer fields = {0};
    for (; arguments && arguments[0]; arguments += 2)
        if (arguments[1])
            field_put_string(&fields, arguments[0], slice_of(arguments[1]));
    if (report->cursor.size > 0)
        field_put_string(&fields, "cursor", buffer_slice(&report->cursor));
    if (fixture_call_encoded(client, &(struct call){slice_of(verb), buffer_slice(&fields)}))
        fail_msg("%s was refused: %s", verb, (const char *)client->answer.data);
    buffer_release(&fields);

    struct reader in = reader_of(buffer_slice(&client->answer));
    struct slice cursor = get_bytes(&in);
    report->cursor.size = 0;
    put_raw(&report->cursor, cursor.data, cursor.size);
    put_raw(&report->rows, in.at, in.left);
    for (; in.left > 0; report->count++)
        get_bytes(&in);
    assert_true(reader_done(&in));
    report->steps++;
    return cursor.size > 0;
}

void report_run(struct report *report, struct fixture_client *client, const char *verb,
                const char *const *arguments)
{
    report_release(report);
    while (report_step(report, client, verb, arguments))
        continue;
}

void report_release(struct report *report)
{
    buffer_release(&report->rows);
    buffer_release(&report->cursor);
    *report = (struct report){0};
}

struct slice report_row(const struct report *report, size_t index)
{
    assert_true(index < report->count);
    struct reader in = reader_of(buffer_slice(&report->rows));
    for (; index > 0; index--)
        get_bytes(&in);
    return get_bytes(&in);
}

uint64_t report_sum(const struct report *report, const char *name)
{
    uint64_t sum = 0;
    for (struct reader in = reader_of(buffer_slice(&report->rows)); in.left > 0;)
        sum += row_number(get_bytes(&in), name);
    return sum;
}

struct field row_field(struct slice row, const char *name)
{
    struct field field = {0};
    if (!field_find(row, slice_of(name), &field))
        fail_msg("the row has no %s", name);
    return field;
}

uint64_t row_number(struct slice row, const char *name)
{
    return (uint64_t)row_field(row, name).integer;
}

struct shown row_shown(struct slice row)
{
    struct reader in = reader_of(row_field(row, "message").bytes);
    struct shown shown = {.queue = get_bytes(&in)};
    envelope_get(&in, &shown.envelope);
    shown.topic = get_bytes(&in);
    assert_true(message_decode(get_rest(&in), &shown.message));
    return shown;
}
