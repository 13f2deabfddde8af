/* replay: putting back messages that have ended. */
#include "cli/commands.h"
#include "cli/core/events.h"
#include "cli/core/steps.h"
#include "cli/core/support.h"
#include "cli/messages/filters.h"
#include "wire/base/timestamp.h"

#include <inttypes.h>

enum { NUMBER_TEXT_SIZE = 24 };

/* The option as the verb takes it: an age as it is, for the cluster's clock to judge, and a time in
 * milliseconds, since its zone may be this machine's. False if it is neither. */
static bool read_time(const struct qctl_call *call, enum option option,
                      char digits[NUMBER_TEXT_SIZE], const char **text)
{
    uint64_t ms;
    int64_t age_ms;
    *text = call_text(call, option);
    if (!*text || qc_parse_duration(*text, &age_ms))
        return true;
    if (!timestamp_parse(slice_of(*text), true, &ms))
        return false;
    snprintf(digits, NUMBER_TEXT_SIZE, "%013" PRIu64, ms);
    *text = digits;
    return true;
}

static void report_replay(const struct qctl_call *call, int64_t replayed, int64_t stayed)
{
    bool dry = call_has(call, OPT_DRY_RUN);
    say_done(call,
             json_pack("{sIsIsb}", "replayed", (json_int_t)replayed, "stayed", (json_int_t)stayed,
                       "dry_run", dry),
             "%s %" PRId64 " message%s", dry ? "would replay" : "replayed", replayed,
             plural(replayed));
    if (stayed > 0)
        say_note("%" PRId64 " %s retained, since the queue is full; make room, or raise its limit",
                 stayed, dry ? "would stay" : "stayed");
}

static int run_replay(struct qctl_call *call)
{
    int code = filters_refuse_empty(call, "replay");
    if (code != EXIT_DONE)
        return code;
    char since_digits[NUMBER_TEXT_SIZE], until_digits[NUMBER_TEXT_SIZE];
    const char *since, *until;
    if (!read_time(call, OPT_SINCE, since_digits, &since) ||
        !read_time(call, OPT_UNTIL, until_digits, &until))
        return say_usage(call, "give --since and --until an age such as 30m, or a time such as "
                               "14:05 or '2026-12-29 14:05'");
    if (!since && !call_has(call, OPT_ID))
        return say_usage(call, "say from when, as in --since 30m, or name a message with --id");
    struct steps steps = {.client = call->client,
                          .verb = "replay",
                          .arguments =
                              QC_ARGS("queue", call->words[0], "since", since, "until", until,
                                      FILTER_ARGS(call), "count", call_text(call, OPT_COUNT),
                                      "dry_run", call_switch(call, OPT_DRY_RUN))};
    int64_t replayed = 0, stayed = 0, since_ms = 0, until_ms = 0;
    events_catch_stop(call->client);
    while (steps_next(&steps)) {
        const qc_row *row = last_row(call->client, 0);
        replayed += qc_row_integer(row, "replayed");
        stayed += qc_row_integer(row, "stayed");
        since_ms += qc_row_integer(row, "since_ms");
        until_ms += qc_row_integer(row, "until_ms");
        say_progress("%" PRId64 " replayed", replayed);
    }
    code = steps_end(&steps);
    if (code == EXIT_DONE || replayed > 0)
        report_replay(call, replayed, stayed);
    bool unfinished = (code != EXIT_DONE || stayed > 0) && !call_has(call, OPT_DRY_RUN);
    /* What has gone back may be acked again meanwhile, and would fall into an open period. */
    if (unfinished && until_ms > 0)
        say_note("for the rest, run it again with --since %013" PRId64 " --until %013" PRId64,
                 since_ms, until_ms);
    return code == EXIT_DONE && unfinished ? EXIT_REFUSED : code;
}

const struct qctl_command replay_commands[] = {
    {"replay", "QUEUE", 1, 1, run_replay, "Put back messages that were acked, purged or discarded",
     "The queue needs the policy retain. Each message keeps its id and history, and gets a fresh\n"
     "count. It is safe to interrupt and repeat. TIME is an age, or a date or time of day.",
     FLAGS({OPT_SINCE, "Those that ended at or after this time"},
           {OPT_UNTIL, "And no later than this"}, FILTER_FLAGS, {OPT_COUNT, "At most N"},
           {OPT_DRY_RUN, "Only count them"}),
     "qctl replay orders --since 30m --dry-run\n"
     "qctl replay orders --since 14:05 --until 14:20 --selector \"region = 'eu'\""},
    {0},
};
