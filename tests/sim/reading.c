/* Reads, each held to what had been confirmed to anyone before it began. */
#include "tests/sim/actor.h"

#include <inttypes.h>
#include <stdio.h>

static void register_row(struct admin_call *call, const qc_row *row)
{
    int64_t value;
    if (slice_is(slice_of(qc_row_string(row, "key")), "ttl") &&
        qc_parse_duration(qc_row_string(row, "value"), &value))
        call->found = (uint64_t)value;
}

static void depth_row(struct admin_call *call, const qc_row *row)
{
    call->found = (uint64_t)(qc_row_integer(row, "ready") + qc_row_integer(row, "delayed"));
}

static void message_row(struct admin_call *call, const qc_row *row)
{
    call->found++;
    admin_call_check_message(call, row);
}

static void check_found(struct admin_call *call, const qc_result *result, uint64_t most)
{
    struct workload *workload = call->actor->workload;
    admin_call_expect_accepted(call, result);
    /* The drain empties what these reads count. */
    if (qc_result_status(result) != QC_OK || workload->phase >= DRAINING)
        return;
    world_count(workload->world, "checks: read compared with earlier confirms");
    if (call->found < call->expected || call->found > most)
        history_fail(workload->history,
                     "%s read %" PRIu64 ", where %" PRIu64 " was confirmed before it began and "
                     "at most %" PRIu64 " is possible",
                     call->verb, call->found, call->expected, most);
}

static void register_read(struct admin_call *call, const qc_result *result)
{
    check_found(call, result, call->actor->workload->register_tried);
}

static void cold_read(struct admin_call *call, const qc_result *result)
{
    const struct history *history = call->actor->workload->history;
    if (history->cold_purged)
        call->expected = 0;
    check_found(call, result, history->cold_tried);
}

static void one_read(struct admin_call *call, const qc_result *result)
{
    /* A message that is purged or replayed between two steps is found twice or never. */
    if (!call->actor->workload->history->cold_purged)
        check_found(call, result, 1);
}

/* Odd messages may be edited, which changes their ids. */
static void ask_why(struct actor *actor)
{
    const struct history *history = actor->workload->history;
    for (size_t i = actor_pick(actor, 0, history->message_count); i-- > 0;) {
        const struct sim_message *message = history->messages[i];
        if (message->target != COLD || message->id == 0 || is_odd(message))
            continue;
        char id[24];
        snprintf(id, sizeof id, "%" PRIx64, message->id);
        admin_call_start(
            &actor->call, actor,
            (struct admin_call){.verb = "why", .expected = 1, .row = message_row, one_read},
            QC_ARGS("id", id));
        return;
    }
}

static void peek_anywhere(struct actor *actor)
{
    const struct destination_traits *queue =
        traits((enum sim_destination)actor_pick(actor, 0, QUEUES - 1));
    bool dead = actor_chance(actor, 30), selective = actor_chance(actor, 50);
    admin_call_start(&actor->call, actor, (struct admin_call){.verb = "peek", .row = message_row},
                     QC_ARGS("queue", dead ? queue->dead_letters : queue->name, "limit", "5",
                             "selector", selective ? "odd" : NULL));
}

void actor_read(struct actor *actor)
{
    const struct workload *workload = actor->workload;
    uint64_t choice = actor_pick(actor, 0, 9);
    if (choice < 3)
        admin_call_start(&actor->call, actor,
                         (struct admin_call){.verb = "policy.show",
                                             .expected = workload->register_confirmed,
                                             .row = register_row,
                                             .ended = register_read},
                         QC_ARGS("queue", "register"));
    else if (choice < 7)
        admin_call_start(&actor->call, actor,
                         (struct admin_call){.verb = "queue.show",
                                             .expected = workload->history->cold_confirmed,
                                             .row = depth_row,
                                             .ended = cold_read},
                         QC_ARGS("queue", traits(COLD)->name));
    else if (choice < 9)
        ask_why(actor);
    else
        peek_anywhere(actor);
}
