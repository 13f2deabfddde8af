/* The operator lists the consumers, and kicks the client of one. charges.c takes a kick as a reason
 * for an uncounted delivery, and never as one for a failed attempt. */
#include "tests/sim/actor.h"

#include <stdlib.h>

/* The operator's own consumers must last, and so must that of ORDERED. */
static bool may_kick(const struct workload *workload, const struct sim_client *client)
{
    return client->machine != workload->admin.machine &&
           client->machine != workload->workers[0].machine;
}

static void kick_ended(void *context, const qc_result *result)
{
    struct history *history = context;
    const qc_row *row = qc_result_row(result, 0);
    if (row)
        world_count(history->world, qc_row_integer(row, "returned") > 0
                                        ? "clients: kicked while holding messages"
                                        : "clients: kicked");
    else if (qc_result_status(result) == QC_REFUSED &&
             qc_result_refusal(result) != QC_REFUSAL_NOT_FOUND)
        history_fail(history, "a kick was refused: %s", qc_result_text(result));
}

static void consumer_row(struct admin_call *call, const qc_row *row)
{
    struct actor *admin = call->actor;
    struct history *history = admin->workload->history;
    const char *number = strrchr(qc_row_string(row, "name"), '#');
    const char *id = qc_row_string(row, "client");
    struct sim_client *client =
        number && id ? history_client(history, strtoul(number + 1, NULL, 10)) : NULL;
    if (call->found > 0 || !client || !may_kick(admin->workload, client) ||
        !actor_chance(admin, qc_row_integer(row, "held") > 0 ? 60 : 10))
        return;
    call->found++;
    client->was_kicked = true;
    world_log(history->world, "%s is kicked", client->name);
    qc_admin_step_async(admin->client, "kick", QC_ARGS("client", id), NULL, kick_ended, history);
}

void operator_kick(struct actor *admin)
{
    admin_call_start(&admin->call, admin,
                     (struct admin_call){.verb = "consumers",
                                         .row = consumer_row,
                                         .ended = admin_call_expect_accepted},
                     NULL);
}
