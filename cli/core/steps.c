#include "cli/core/steps.h"

#include "cli/core/events.h"
#include "cli/core/support.h"

#include <stdlib.h>
#include <string.h>

bool steps_next(struct steps *steps)
{
    if (steps->finished || steps->status != QC_OK || events_stop_signal() || ferror(stdout))
        return false;
    steps->status = qc_admin_step(steps->client, steps->verb, steps->arguments, steps->cursor);
    if (steps->status != QC_OK)
        return false;
    const char *cursor = qc_result_cursor(qc_last(steps->client));
    free(steps->cursor);
    steps->cursor = cursor ? need(strdup(cursor)) : NULL;
    steps->finished = !cursor;
    return true;
}

int steps_end(struct steps *steps)
{
    free(steps->cursor);
    steps->cursor = NULL;
    int code = say_status(steps->client, steps->status);
    return steps->finished ? code : events_exit_code(code);
}

const qc_row *last_row(const qc_client *client, size_t index)
{
    return qc_result_row(qc_last(client), index);
}

int run_verb(const struct qctl_call *call, const char *verb, const char *const *arguments)
{
    return say_status(call->client, qc_admin(call->client, verb, arguments));
}

int list_verb(const struct qctl_call *call, const char *verb, const char *const *arguments,
              struct table *table, void (*add)(struct table *table, const qc_row *row))
{
    struct steps steps = {.client = call->client, .verb = verb, .arguments = arguments};
    while (steps_next(&steps)) {
        const qc_row *row;
        for (size_t i = 0; (row = last_row(call->client, i)); i++) {
            if (call->json)
                say_row(row);
            else
                add(table, row);
        }
    }
    table_print(table);
    return steps_end(&steps);
}
