/* Reads, each held to what had been confirmed to anyone before it began. */
#include "tests/sim/actor.h"

#include <inttypes.h>
#include <stdio.h>

static void register_row(struct errand *errand, const qc_row *row)
{
    int64_t value;
    if (slice_is(slice_of(qc_row_string(row, "key")), "ttl") &&
        qc_parse_duration(qc_row_string(row, "value"), &value))
        errand->found = (uint64_t)value;
}

static void depth_row(struct errand *errand, const qc_row *row)
{
    errand->found = (uint64_t)(qc_row_integer(row, "ready") + qc_row_integer(row, "delayed"));
}

static void message_row(struct errand *errand, const qc_row *row)
{
    errand->found++;
    history_saw(errand->actor->cast->history, qc_row_message(row, "message"));
}

static void check_found(struct errand *errand, const qc_result *result, uint64_t most)
{
    struct cast *cast = errand->actor->cast;
    errand_unrefused(errand, result);
    /* The drain empties what these reads count. */
    if (qc_result_status(result) != QC_OK || cast->stage >= DRAINING)
        return;
    world_count(cast->world, "checks: read compared with earlier confirms");
    if (errand->found < errand->expected || errand->found > most)
        history_fail(cast->history,
                     "%s read %" PRIu64 ", where %" PRIu64 " was confirmed before it began and "
                     "at most %" PRIu64 " is possible",
                     errand->verb, errand->found, errand->expected, most);
}

static void register_read(struct errand *errand, const qc_result *result)
{
    check_found(errand, result, errand->actor->cast->register_tried);
}

static void cold_read(struct errand *errand, const qc_result *result)
{
    check_found(errand, result, errand->actor->cast->history->cold_tried);
}

static void one_read(struct errand *errand, const qc_result *result)
{
    check_found(errand, result, 1);
}

static void ask_why(struct actor *actor)
{
    const struct history *history = actor->cast->history;
    for (size_t i = actor_pick(actor, 0, history->message_count); i-- > 0;) {
        const struct sent *message = history->messages[i];
        if (message->target != COLD || message->id == 0)
            continue;
        char id[24];
        snprintf(id, sizeof id, "%" PRIx64, message->id);
        errand_start(&actor->errand, actor,
                     (struct errand){.verb = "why", .expected = 1, .row = message_row, one_read},
                     QC_ARGS("id", id));
        return;
    }
}

static void peek_anywhere(struct actor *actor)
{
    const struct place_traits *queue = traits((enum place)actor_pick(actor, 0, QUEUES - 1));
    bool dead = actor_chance(actor, 30), selective = actor_chance(actor, 50);
    errand_start(&actor->errand, actor, (struct errand){.verb = "peek", .row = message_row},
                 QC_ARGS("queue", dead ? queue->dead_letters : queue->name, "limit", "5",
                         "selector", selective ? "odd" : NULL));
}

void actor_read(struct actor *actor)
{
    const struct cast *cast = actor->cast;
    uint64_t choice = actor_pick(actor, 0, 9);
    if (choice < 3)
        errand_start(&actor->errand, actor,
                     (struct errand){.verb = "policy.show",
                                     .expected = cast->register_confirmed,
                                     .row = register_row,
                                     .ended = register_read},
                     QC_ARGS("queue", "register"));
    else if (choice < 7)
        errand_start(&actor->errand, actor,
                     (struct errand){.verb = "queue.show",
                                     .expected = cast->history->cold_confirmed,
                                     .row = depth_row,
                                     .ended = cold_read},
                     QC_ARGS("queue", traits(COLD)->name));
    else if (choice < 9)
        ask_why(actor);
    else
        peek_anywhere(actor);
}
