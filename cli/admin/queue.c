/* queue list, create, show, pause, resume, purge and delete. */
#include "cli/commands.h"
#include "cli/core/events.h"
#include "cli/core/show.h"
#include "cli/core/steps.h"
#include "cli/core/support.h"
#include "cli/messages/filters.h"

#include <inttypes.h>

static const char *queue_state(const qc_row *queue)
{
    bool temporary = qc_row_boolean(queue, "temporary");
    if (qc_row_boolean(queue, "paused"))
        return temporary ? "paused, temporary" : "paused";
    return temporary ? "temporary" : "active";
}

static void add_queue(struct table *table, const qc_row *queue)
{
    static const char *const counts[] = {"ready", "delayed", "held", "parked", "consumers"};
    int64_t age_ms = qc_row_integer(queue, "oldest_age_ms");
    table_text(table, qc_row_string(queue, "name"));
    for (size_t i = 0; i < LENGTH(counts); i++)
        table_number(table, qc_row_integer(queue, counts[i]));
    table_text(table, age_ms ? shown_duration(age_ms).text : NULL);
    table_text(table, shown_size(qc_row_integer(queue, "bytes")).text);
    table_text(table, queue_state(queue));
}

static int run_list(struct qctl_call *call)
{
    struct table table = {.headings = {"QUEUE", ">READY", ">DELAYED", ">HELD", ">PARKED",
                                       ">CONSUMERS", ">OLDEST", ">SIZE", "STATE"}};
    int code = list_verb(call, "queue.list", QC_ARGS("pattern", call->words[0]), &table, add_queue);
    if (code == EXIT_DONE && !call->json && !table.headed)
        say_note("no queues");
    return code;
}

static void print_queue(const qc_row *queue)
{
    static const struct {
        const char *label, *key;
    } counts[] = {
        {"ready", "ready"},
        {"delayed", "delayed"},
        {"held", "held"},
        {"parked", "parked"},
        {"consumers", "consumers"},
        {"sent", "sent"},
        {"acked", "acked"},
        {"redelivered", "redelivered"},
        {"duplicates", "duplicates"},
        {"expired", "expired"},
        {"dead-lettered", "dead_lettered"},
        {"discarded", "discarded"},
        {"dead received", "dead_received"},
        {"retained", "retained"},
        {"evicted", "retained_evicted"},
    };
    int64_t age_ms = qc_row_integer(queue, "oldest_age_ms");
    int64_t held_ms = qc_row_integer(queue, "oldest_held_ms");
    int64_t ids = qc_row_integer(queue, "dedupe_ids");
    say("%s (%s)", qc_row_string(queue, "name"), queue_state(queue));
    for (size_t i = 0; i < LENGTH(counts); i++)
        say("  %-15s%" PRId64, counts[i].label, qc_row_integer(queue, counts[i].key));
    say("  %-15s%s", "oldest", age_ms ? shown_duration(age_ms).text : "-");
    say("  %-15s%s", "longest held", held_ms ? shown_duration(held_ms).text : "-");
    say("  %-15s%s", "size", shown_size(qc_row_integer(queue, "bytes")).text);
    say("  %-15s%" PRId64 " id%s%s%s", "dedupe cache", ids, plural(ids),
        ids ? ", covering the last " : "",
        ids ? shown_duration(qc_row_integer(queue, "dedupe_covers_ms")).text : "");
}

static int on_queue(const struct qctl_call *call, const char *verb)
{
    return run_verb(call, verb, QC_ARGS("queue", call->words[0]));
}

static int run_show(struct qctl_call *call)
{
    int code = on_queue(call, "queue.show");
    if (code == EXIT_DONE)
        (call->json ? say_row : print_queue)(last_row(call->client, 0));
    return code;
}

static int report_change(const struct qctl_call *call, const char *key, bool value,
                         const char *text)
{
    const char *name = call->words[0];
    return say_done(call, json_pack("{sssb}", "name", name, key, value), "%s %s", name, text);
}

static int run_create(struct qctl_call *call)
{
    int code = on_queue(call, "queue.create");
    if (code != EXIT_DONE)
        return code;
    bool created = qc_row_boolean(last_row(call->client, 0), "created");
    return report_change(call, "created", created, created ? "created" : "exists already");
}

static int run_pause(struct qctl_call *call)
{
    int code = on_queue(call, "queue.pause");
    return code ? code : report_change(call, "paused", true, "paused");
}

static int run_resume(struct qctl_call *call)
{
    int code = on_queue(call, "queue.resume");
    return code ? code : report_change(call, "paused", false, "resumed");
}

static int run_delete(struct qctl_call *call)
{
    int code = ask_consent(call, "delete %s with its subscriptions and messages, retained ones too",
                           call->words[0]);
    if (code == EXIT_DONE)
        code = on_queue(call, "queue.delete");
    return code ? code : report_change(call, "deleted", true, "deleted");
}

static int run_purge(struct qctl_call *call)
{
    const char *name = call->words[0], *count = call_text(call, OPT_COUNT);
    bool dry = call_has(call, OPT_DRY_RUN);
    bool filtered =
        call_has(call, OPT_SELECTOR) || call_has(call, OPT_ID) || call_has(call, OPT_REASON);
    int code = filters_refuse_empty(call, "purge");
    if (code == EXIT_DONE && !dry)
        code = ask_consent(call, "destroy %s%s%s messages of %s", count ? count : "",
                           count ? " of " : "", filtered ? "the matching" : "all the", name);
    if (code != EXIT_DONE)
        return code;
    struct steps steps = {.client = call->client,
                          .verb = "queue.purge",
                          .arguments = QC_ARGS("queue", name, FILTER_ARGS(call), "count", count,
                                               "dry_run", call_switch(call, OPT_DRY_RUN))};
    int64_t purged = 0;
    events_catch_stop(call->client);
    while (steps_next(&steps)) {
        purged += qc_row_integer(last_row(call->client, 0), "purged");
        say_progress("%" PRId64 " %s", purged, dry ? "counted" : "purged");
    }
    code = steps_end(&steps);
    if (code == EXIT_DONE || purged > 0)
        say_done(call,
                 json_pack("{sssIso*}", "name", name, "purged", (json_int_t)purged, "dry_run",
                           dry ? json_true() : NULL),
                 "%s %" PRId64 " message%s from %s", dry ? "would purge" : "purged", purged,
                 plural(purged), name);
    return code;
}

const struct qctl_command queue_commands[] = {
    {"queue list", "[PATTERN]", 0, 1, run_list, "List queues with their depths", NULL, NULL,
     "qctl queue list\n"
     "qctl queue list 'DLQ.>'"},
    {"queue show", "NAME", 1, 1, run_show, "Show a queue's counters and dedupe cache", NULL, NULL,
     "qctl queue show orders --json"},
    {"queue create", "NAME", 1, 1, run_create, "Create a queue",
     "Queues also come into being on first use, unless the policy auto-create is false.", NULL,
     "qctl queue create orders"},
    {"queue pause", "NAME", 1, 1, run_pause, "Stop deliveries; sends go on", NULL, NULL,
     "qctl queue pause orders"},
    {"queue resume", "NAME", 1, 1, run_resume, "Deliver again", NULL, NULL,
     "qctl queue resume orders"},
    {"queue purge", "NAME", 1, 1, run_purge, "Destroy a queue's messages",
     "Messages that a consumer holds stay.",
     FLAGS(FILTER_FLAGS, {OPT_COUNT, "Only the first N, as peek shows them"},
           {OPT_DRY_RUN, "Only count them"}, {OPT_FORCE, "Do not ask; needed without a terminal"}),
     "qctl queue purge orders --selector \"region = 'test'\" --force"},
    {"queue delete", "NAME", 1, 1, run_delete, "Delete a queue, its messages and subscriptions",
     "What it retains goes too, so replay cannot undo this.",
     FLAGS({OPT_FORCE, "Do not ask; needed without a terminal"}), "qctl queue delete orders"},
    {0},
};
