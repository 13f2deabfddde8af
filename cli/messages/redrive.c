/* redrive and move: take messages to another queue. */
#include "cli/commands.h"
#include "cli/core/events.h"
#include "cli/core/steps.h"
#include "cli/core/support.h"
#include "cli/messages/filters.h"

#include <inttypes.h>

enum { PACED_STEPS_PER_S = 10 };

struct message_transfer {
    const char *verb, *gone_key, *to;
    void (*report)(const struct qctl_call *call, const struct message_transfer *transfer);
    int64_t gone, stayed, held;
};

static int run_transfer(struct qctl_call *call, struct message_transfer *transfer)
{
    int64_t rate = call_has(call, OPT_DRY_RUN) ? 0 : call_number(call, OPT_RATE, 0);
    char limit[24];
    snprintf(limit, sizeof limit, "%" PRId64, larger(rate / PACED_STEPS_PER_S, 1));
    struct steps steps = {
        .client = call->client,
        .verb = transfer->verb,
        .arguments = QC_ARGS("queue", call->words[0], "to", transfer->to, FILTER_ARGS(call),
                             "count", call_text(call, OPT_COUNT), "dry_run",
                             call_switch(call, OPT_DRY_RUN), "limit", rate ? limit : NULL)};
    events_catch_stop(call->client);
    for (int64_t began_ms = steady_ms(); steps_next(&steps); began_ms = steady_ms()) {
        const qc_row *row = last_row(call->client, 0);
        int64_t gone = qc_row_integer(row, transfer->gone_key);
        transfer->gone += gone;
        transfer->stayed += qc_row_integer(row, "stayed");
        transfer->held += qc_row_integer(row, "held");
        say_progress("%" PRId64 " %s, %" PRId64 " stayed", transfer->gone, transfer->gone_key,
                     transfer->stayed);
        /* Each step is paced by itself, so that a stall is not made up for with a burst. */
        if (rate && !steps.finished)
            events_pause_until(call->client, began_ms + (gone * 1000 + rate - 1) / rate);
    }
    int code = steps_end(&steps);
    if (code == EXIT_DONE || transfer->gone > 0)
        transfer->report(call, transfer);
    if (code != EXIT_DONE && transfer->gone > 0)
        say_note("not finished; run the same command again for the rest%s",
                 call_has(call, OPT_COUNT) ? ", with a smaller -n" : "");
    return code;
}

static json_t *totals_json(const struct qctl_call *call, const struct message_transfer *transfer)
{
    return json_pack("{sIsIsb}", transfer->gone_key, (json_int_t)transfer->gone, "stayed",
                     (json_int_t)transfer->stayed, "dry_run", call_has(call, OPT_DRY_RUN));
}

static void report_redrive(const struct qctl_call *call, const struct message_transfer *redrive)
{
    bool dry = call_has(call, OPT_DRY_RUN);
    say_done(call, totals_json(call, redrive), "%s %" PRId64 " message%s",
             dry ? "would redrive" : "redrove", redrive->gone, plural(redrive->gone));
    if (redrive->stayed > 0 && !call->json)
        say("%" PRId64 " %s: held by a consumer, or the queue to go to is full or missing; "
            "wait, make room, or use --to",
            redrive->stayed, dry ? "would stay" : "stayed");
}

static int run_redrive(struct qctl_call *call)
{
    return run_transfer(call,
                        &(struct message_transfer){"redrive", "redriven", call_text(call, OPT_TO),
                                                   .report = report_redrive});
}

static void report_move(const struct qctl_call *call, const struct message_transfer *move)
{
    bool dry = call_has(call, OPT_DRY_RUN);
    const char *stayed = dry ? "would stay" : "stayed";
    say_done(call, totals_json(call, move), "%s %" PRId64 " message%s from %s to %s",
             dry ? "would move" : "moved", move->gone, plural(move->gone), call->words[0],
             move->to);
    if (move->stayed > move->held)
        say_note("%" PRId64 " %s, because %s is full; make room or raise its max-length or "
                 "max-bytes, and move again",
                 move->stayed - move->held, stayed, move->to);
    if (move->held > 0)
        say_note("%" PRId64 " %s, held by consumers; wait for them or kick them, and move again",
                 move->held, stayed);
}

static int run_move(struct qctl_call *call)
{
    struct message_transfer move = {"move", "moved", call->words[1], .report = report_move};
    int code = filters_refuse_empty(call, "move");
    if (code == EXIT_DONE)
        code = run_transfer(call, &move);
    bool falls_short = move.stayed > 0 && move.gone < call_number(call, OPT_COUNT, INT64_MAX);
    return code == EXIT_DONE && falls_short ? EXIT_REFUSED : code;
}

const struct qctl_command redrive_commands[] = {
    {"redrive", "DLQ", 1, 1, run_redrive, "Send dead letters back where they came from",
     "Each gets a fresh count and keeps its id and history. It is safe to interrupt and repeat.",
     FLAGS(FILTER_FLAGS, {OPT_COUNT, "Only the oldest N"}, {OPT_RATE, "At most N a second"},
           {OPT_TO, "To this queue instead"}, {OPT_DRY_RUN, "Only count them"}),
     "qctl redrive DLQ.orders --id 7f3a19\n"
     "qctl redrive DLQ.orders --selector \"dead_cause = 'expired'\" --rate 100"},
    {"move", "FROM TO", 2, 2, run_move, "Move messages to another queue",
     "Each keeps its id and history, and is in one queue or the other whatever happens.\n"
     "Exits 1 if some stay, because they are held or TO is full.",
     FLAGS(FILTER_FLAGS, {OPT_COUNT, "Only the oldest N"}, {OPT_RATE, "At most N a second"},
           {OPT_DRY_RUN, "Only count them"}),
     "qctl move orders orders.eu --selector \"region = 'eu'\"\n"
     "qctl move DLQ.orders review --reason 'order * not found' -n 10"},
    {0},
};
