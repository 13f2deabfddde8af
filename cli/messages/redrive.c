/* redrive: sends dead letters back. */
#include "cli/commands.h"
#include "cli/core/events.h"
#include "cli/core/steps.h"
#include "cli/core/support.h"

#include <inttypes.h>

enum { PACED_STEPS_PER_S = 10 };

static void report_redrive(const struct qctl_call *call, int64_t redriven, int64_t stayed)
{
    bool dry = call_has(call, OPT_DRY_RUN);
    say_done(call,
             json_pack("{sIsIsb}", "redriven", (json_int_t)redriven, "stayed", (json_int_t)stayed,
                       "dry_run", dry),
             "%s %" PRId64 " message%s", dry ? "would redrive" : "redrove", redriven,
             plural(redriven));
    if (stayed > 0 && !call->json)
        say("%" PRId64 " %s: held by a consumer, or the queue to go to is full or missing; "
            "wait, make room, or use --to",
            stayed, dry ? "would stay" : "stayed");
}

static int run_redrive(struct qctl_call *call)
{
    int64_t rate = call_has(call, OPT_DRY_RUN) ? 0 : call_number(call, OPT_RATE, 0);
    char limit[24];
    snprintf(limit, sizeof limit, "%" PRId64, larger(rate / PACED_STEPS_PER_S, 1));
    struct steps steps = {
        .client = call->client,
        .verb = "redrive",
        .arguments = QC_ARGS("queue", call->words[0], "selector", call_text(call, OPT_SELECTOR),
                             "id", call_text(call, OPT_ID), "reason", call_text(call, OPT_REASON),
                             "to", call_text(call, OPT_TO), "dry_run",
                             call_switch(call, OPT_DRY_RUN), "limit", rate ? limit : NULL)};
    int64_t redriven = 0, stayed = 0;
    events_catch_stop(call->client);
    for (int64_t began_ms = steady_ms(); steps_next(&steps); began_ms = steady_ms()) {
        int64_t moved = qc_row_integer(last_row(call->client, 0), "redriven");
        redriven += moved;
        stayed += qc_row_integer(last_row(call->client, 0), "stayed");
        say_progress("%" PRId64 " redriven, %" PRId64 " stayed", redriven, stayed);
        /* Each step is paced by itself, so that a stall is not made up for with a burst. */
        if (rate && !steps.finished)
            events_pause_until(call->client, began_ms + (moved * 1000 + rate - 1) / rate);
    }
    int code = steps_end(&steps);
    if (code == EXIT_DONE || redriven > 0)
        report_redrive(call, redriven, stayed);
    if (code != EXIT_DONE && redriven > 0)
        say_note("not finished; run the same command again for the rest");
    return code;
}

const struct qctl_command redrive_commands[] = {
    {"redrive", "DLQ", 1, 1, run_redrive, "Send dead letters back where they came from",
     "Each gets a fresh count and keeps its id and history. It is safe to interrupt and repeat.",
     FLAGS({OPT_SELECTOR, "Only messages that match"}, {OPT_ID, "Only this message"},
           {OPT_REASON, "Only those whose last attempt failed for this reason"},
           {OPT_RATE, "At most N a second"}, {OPT_TO, "To this queue instead"},
           {OPT_DRY_RUN, "Only count them"}),
     "qctl redrive DLQ.orders --id 7f3a19\n"
     "qctl redrive DLQ.orders --selector \"dead_cause = 'expired'\" --rate 100"},
    {0},
};
