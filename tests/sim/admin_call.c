#include "tests/sim/actor.h"

#include "wire/base/alloc.h"

#include <stdlib.h>

static char *copy_of(const char *text)
{
    return text ? must_copy(text, strlen(text)) : NULL;
}

void admin_call_start(struct admin_call *call, struct actor *actor, struct admin_call plan,
                      const char *const *arguments)
{
    *call = plan;
    call->actor = actor;
    for (size_t from = 0, to = 0; arguments && arguments[from]; from += 2) {
        if (!arguments[from + 1])
            continue;
        call->arguments[to++] = copy_of(arguments[from]);
        call->arguments[to++] = copy_of(arguments[from + 1]);
    }
    world_log(actor->workload->world, "%s: %s %s", machine_address(actor->machine), call->verb,
              call->arguments[0] ? call->arguments[1] : "");
}

void admin_call_drop(struct admin_call *call)
{
    for (size_t i = 0; call->arguments[i]; i++)
        free(call->arguments[i]);
    free(call->cursor);
    *call = (struct admin_call){0};
}

static void step_done(void *context, const qc_result *result)
{
    struct admin_call *call = context;
    bool good = qc_result_status(result) == QC_OK;
    const qc_row *row;
    for (size_t i = 0; good && call->row && (row = qc_result_row(result, i)); i++)
        call->row(call, row);
    free(call->cursor);
    call->cursor = good ? copy_of(qc_result_cursor(result)) : NULL;
    call->in_flight = false;
    if (call->cursor)
        return;
    world_log(call->actor->workload->world, "%s: %s ended: %s %s",
              machine_address(call->actor->machine), call->verb,
              qc_status_name(qc_result_status(result)), qc_result_text(result));
    if (call->ended)
        call->ended(call, result);
    admin_call_drop(call);
}

void admin_call_advance(struct admin_call *call)
{
    if (!call->verb || call->in_flight)
        return;
    qc_client *client = call->actor->client;
    qc_status status = qc_admin_step_async(client, call->verb, (const char *const *)call->arguments,
                                           call->cursor, step_done, call);
    call->in_flight = status == QC_OK;
    if (status != QC_OK && status != QC_BUSY)
        history_fail(call->actor->workload->history, "%s was not accepted: %s", call->verb,
                     qc_error(client));
}

void admin_call_expect_accepted(struct admin_call *call, const qc_result *result)
{
    if (qc_result_status(result) == QC_REFUSED &&
        qc_result_refusal(result) != QC_REFUSAL_DISK_FULL &&
        !is_told_of_kick(call->actor->record, result))
        history_fail(call->actor->workload->history, "%s was refused: %s", call->verb,
                     qc_result_text(result));
}

/* A leader that is cut off from every good copy shows the message as damaged, with no content. */
const struct sim_message *admin_call_check_message(struct admin_call *call, const qc_row *row)
{
    struct history *history = call->actor->workload->history;
    struct shown_message shown = shown_by_library(qc_row_message(row, "message"));
    if (!qc_row_boolean(row, "damaged"))
        return history_saw(history, &shown);
    size_t body_size;
    qc_message_body(shown.content, &body_size);
    world_count(history->world, "checks: message shown as damaged");
    if (world_reached(history->world, "no good copy of an entry") == 0)
        history_fail(history, "%s showed a message as damaged that no node had missed", call->verb);
    else if (body_size > 0)
        history_fail(history, "%s showed the body of a damaged message", call->verb);
    return NULL;
}
