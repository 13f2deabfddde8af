/* find and replay: looking for a message in every queue, and putting back what has ended. */
#include "cli/commands.h"
#include "cli/core/events.h"
#include "cli/core/show.h"
#include "cli/core/steps.h"
#include "cli/core/support.h"
#include "cli/messages/filters.h"
#include "wire/base/timestamp.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { FIND_DEFAULT_COUNT = 100, FIND_EXCERPT = 60, NUMBER_TEXT_SIZE = 24 };

static void add_state(struct table *table, const qc_row *row, const qc_message *message)
{
    const char *state = qc_row_string(row, "state"), *origin = qc_message_dead_origin(message);
    const char *by = qc_row_string(row, "ended_by"), *holder = qc_row_string(row, "holder");
    const char *user = qc_row_string(row, "ended_user"), *cause = qc_row_string(row, "ended_cause");
    const char *note = cause ? cause : user;
    if (qc_row_boolean(row, "retained"))
        table_format(table, "%s at %s%s%s%s%s%s", state,
                     shown_time(qc_row_integer(row, "ended_ms")).text, by ? " by " : "",
                     by ? by : "", note ? " (" : "", note ? note : "", note ? ")" : "");
    else if (holder)
        table_format(table, "held by %s", holder);
    else if (origin && strcmp(state, "ready") == 0)
        table_format(table, "dead from %s (%s)", origin, qc_message_dead_cause(message));
    else
        table_text(table, state);
}

static void add_found(struct table *table, const qc_row *row)
{
    const qc_message *message = qc_row_message(row, "message");
    size_t size;
    const char *body = qc_message_body(message, &size);
    char *excerpt = shown_excerpt(body, size, FIND_EXCERPT);
    table_text(table, qc_message_queue(message));
    table_text(table, qc_message_id(message));
    table_text(table, shown_time(qc_message_timestamp(message)).text);
    add_state(table, row, message);
    table_text(table, qc_message_header(message, QC_CORRELATION_ID));
    table_text(table, qc_row_boolean(row, "damaged") ? "(damaged)" : excerpt);
    free(excerpt);
}

static int run_find(struct qctl_call *call)
{
    if (!call_has(call, OPT_SELECTOR) && !call_has(call, OPT_ID) && !call_has(call, OPT_REASON))
        return say_usage(call, "say what to look for, with --selector, --id or --reason");
    /* A script must not take a part for the whole. */
    bool bounded = !call->json && !call_has(call, OPT_ALL) && !call_has(call, OPT_COUNT);
    int64_t wanted = call_number(call, OPT_COUNT, bounded ? FIND_DEFAULT_COUNT : INT64_MAX);
    int64_t seen = 0;
    char count[NUMBER_TEXT_SIZE];
    snprintf(count, sizeof count, "%" PRId64, wanted + bounded);
    struct table table = {.headings = {"QUEUE", "ID", "SENT", "STATE", "CORRELATION ID", "BODY"}};
    struct steps steps = {.client = call->client,
                          .verb = "find",
                          .arguments = QC_ARGS("pattern", call->words[0], FILTER_ARGS(call),
                                               "count", wanted < INT64_MAX ? count : NULL)};
    while (steps_next(&steps)) {
        const qc_row *row;
        for (size_t i = 0; (row = last_row(call->client, i)) && seen++ < wanted; i++) {
            if (call->json)
                say_row(row);
            else
                add_found(&table, row);
        }
        table_print(&table);
        if (seen == 0)
            say_progress("searching");
    }
    int code = steps_end(&steps);
    if (seen > wanted)
        say_note("these are the first %" PRId64 "; for more, add -n N or --all", wanted);
    else if (seen == 0 && code == EXIT_DONE && !call->json)
        say_note("no messages; one that has ended is found only under the policy retain");
    return code;
}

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

const struct qctl_command trace_commands[] = {
    {"find", "[PATTERN]", 0, 1, run_find, "Search every queue for messages",
     "Looks in each queue that you may browse, and in what it retains of messages that have\n"
     "been acked, purged or discarded.",
     FLAGS(FILTER_FLAGS, {OPT_COUNT, "Show up to N; the default is 100, or all with --json"},
           {OPT_ALL, "Show all"}),
     "qctl find --selector \"JMSCorrelationID = 'order-17'\"\n"
     "qctl find 'DLQ.>' --selector \"customer = 42\" --json"},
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
