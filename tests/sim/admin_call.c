#include "tests/sim/actor.h"

#include "wire/base/alloc.h"

#include <stdlib.h>

static char *copy_of(const char *text)
{
    return text ? must_copy(text, strlen(text)) : NULL;
}

void errand_start(struct errand *errand, struct actor *actor, struct errand plan,
                  const char *const *arguments)
{
    *errand = plan;
    errand->actor = actor;
    for (size_t from = 0, to = 0; arguments && arguments[from]; from += 2) {
        if (!arguments[from + 1])
            continue;
        errand->arguments[to++] = copy_of(arguments[from]);
        errand->arguments[to++] = copy_of(arguments[from + 1]);
    }
    world_log(actor->cast->world, "%s: %s %s", machine_address(actor->machine), errand->verb,
              errand->arguments[0] ? errand->arguments[1] : "");
}

void errand_drop(struct errand *errand)
{
    for (size_t i = 0; errand->arguments[i]; i++)
        free(errand->arguments[i]);
    free(errand->cursor);
    *errand = (struct errand){0};
}

static void step_done(void *context, const qc_result *result)
{
    struct errand *errand = context;
    bool good = qc_result_status(result) == QC_OK;
    const qc_row *row;
    for (size_t i = 0; good && errand->row && (row = qc_result_row(result, i)); i++)
        errand->row(errand, row);
    free(errand->cursor);
    errand->cursor = good ? copy_of(qc_result_cursor(result)) : NULL;
    errand->in_flight = false;
    if (errand->cursor)
        return;
    world_log(errand->actor->cast->world, "%s: %s ended: %s %s",
              machine_address(errand->actor->machine), errand->verb,
              qc_status_name(qc_result_status(result)), qc_result_text(result));
    if (errand->ended)
        errand->ended(errand, result);
    errand_drop(errand);
}

void errand_tend(struct errand *errand)
{
    if (!errand->verb || errand->in_flight)
        return;
    qc_client *client = errand->actor->client;
    qc_status status =
        qc_admin_step_async(client, errand->verb, (const char *const *)errand->arguments,
                            errand->cursor, step_done, errand);
    errand->in_flight = status == QC_OK;
    if (status != QC_OK && status != QC_BUSY)
        history_fail(errand->actor->cast->history, "%s was not accepted: %s", errand->verb,
                     qc_error(client));
}

void errand_unrefused(struct errand *errand, const qc_result *result)
{
    if (qc_result_status(result) == QC_REFUSED && qc_result_refusal(result) != QC_REFUSAL_DISK_FULL)
        history_fail(errand->actor->cast->history, "%s was refused: %s", errand->verb,
                     qc_result_text(result));
}
