/* peek and find: looking into one queue, or all, without changing anything. */
#include "cli/commands.h"
#include "cli/core/show.h"
#include "cli/core/steps.h"
#include "cli/core/support.h"
#include "cli/messages/filters.h"

#include <inttypes.h>
#include <jansson.h>
#include <stdlib.h>
#include <string.h>

enum { PEEK_DEFAULT_COUNT = 20, FIND_DEFAULT_COUNT = 100, EXCERPT = 60 };

static void add_ending(struct table *table, const qc_row *row)
{
    const char *by = qc_row_string(row, "ended_by"), *cause = qc_row_string(row, "ended_cause");
    const char *note = cause ? cause : qc_row_string(row, "ended_user");
    table_format(table, "%s at %s%s%s%s%s%s", qc_row_string(row, "state"),
                 shown_time(qc_row_integer(row, "ended_ms")).text, by ? " by " : "", by ? by : "",
                 note ? " (" : "", note ? note : "", note ? ")" : "");
}

static void add_state(struct table *table, const qc_row *row, const qc_message *message)
{
    const char *state = qc_row_string(row, "state"), *holder = qc_row_string(row, "holder");
    const char *origin = qc_message_dead_origin(message);
    int64_t until_ms = qc_row_integer(row, "until_ms");
    if (qc_row_boolean(row, "retained"))
        add_ending(table, row);
    else if (until_ms > 0 || holder)
        table_format(table, "%s%s%s%s%s", state, holder ? " by " : "", holder ? holder : "",
                     until_ms ? " until " : "", until_ms ? shown_time(until_ms).text : "");
    else if (origin && strcmp(state, "ready") == 0)
        table_format(table, "dead from %s (%s)", origin, qc_message_dead_cause(message));
    else
        table_text(table, state);
}

static void add_excerpt(struct table *table, const char *text, size_t size)
{
    char *excerpt = shown_excerpt(text, size, EXCERPT);
    table_text(table, excerpt);
    free(excerpt);
}

/* A JMS map or stream message as JSON, to be freed. NULL for any other message. */
static char *readable_body(const qc_message *message)
{
    const char *content_type = qc_message_header(message, QC_CONTENT_TYPE);
    if (!content_type || !strstr(content_type, "/x-jms-"))
        return NULL;
    char *text = need(qc_message_json(message));
    json_t *object = json_loads(text, JSON_ALLOW_NUL, NULL);
    const json_t *map = json_object_get(object, "map");
    char *body = json_dumps(map ? map : json_object_get(object, "stream"), JSON_COMPACT);
    json_decref(object);
    free(text);
    return body;
}

static void add_content(struct table *table, const qc_message *message)
{
    size_t size;
    const char *body = qc_message_body(message, &size);
    char *readable = readable_body(message);
    table_text(table, qc_message_header(message, QC_CORRELATION_ID));
    add_excerpt(table, readable ? readable : body, readable ? strlen(readable) : size);
    free(readable);
}

static void add_peeked(struct table *table, const qc_row *row, const qc_message *message)
{
    const char *reason = qc_message_dead_reason(message);
    table_text(table, qc_message_id(message));
    table_text(table, shown_time(qc_message_timestamp(message)).text);
    table_number(table, (int64_t)qc_message_deliveries(message));
    add_state(table, row, message);
    if (reason)
        add_excerpt(table, reason, strlen(reason));
    else
        table_text(table, NULL);
    add_content(table, message);
}

static void add_found(struct table *table, const qc_row *row, const qc_message *message)
{
    table_text(table, qc_message_queue(message));
    table_text(table, qc_message_id(message));
    table_text(table, shown_time(qc_message_timestamp(message)).text);
    add_state(table, row, message);
    add_content(table, message);
}

struct listing {
    const char *verb;
    const char *place, *bound; /* The verb's names for the command's word and for -n. */
    int64_t default_count;     /* 0 for all. */
    struct table table;
    void (*add)(struct table *table, const qc_row *row, const qc_message *message);
    const char *if_none;
};

static int list_messages(struct qctl_call *call, struct listing *listing)
{
    bool bounded =
        listing->default_count > 0 && !call_has(call, OPT_ALL) && !call_has(call, OPT_COUNT);
    int64_t wanted = call_number(call, OPT_COUNT, bounded ? listing->default_count : INT64_MAX);
    int64_t seen = 0;
    int damage_code = EXIT_DONE;
    char most[24];
    snprintf(most, sizeof most, "%" PRId64, smaller(wanted + bounded, INT32_MAX));
    struct steps steps = {.client = call->client,
                          .verb = listing->verb,
                          .arguments = QC_ARGS(listing->place, call->words[0], FILTER_ARGS(call),
                                               listing->bound, most)};
    while (steps_next(&steps)) {
        const qc_row *row;
        for (size_t i = 0; (row = last_row(call->client, i)) && seen++ < wanted; i++) {
            const qc_message *message = qc_row_message(row, "message");
            if (qc_row_boolean(row, "damaged"))
                damage_code = say_failure(
                    EXIT_REFUSED, "message %s is damaged, and no reachable node has a good copy",
                    qc_message_id(message));
            else if (call->json)
                say_row(row);
            else
                listing->add(&listing->table, row, message);
        }
        table_print(&listing->table);
        if (seen == 0)
            say_progress("searching");
    }
    int code = steps_end(&steps);
    if (seen > wanted)
        say_note("these are the first %" PRId64 "; for more, add -n N or --all", wanted);
    else if (seen == 0 && code == EXIT_DONE && !call->json)
        say_note("%s", listing->if_none);
    return code != EXIT_DONE ? code : damage_code;
}

static int run_peek(struct qctl_call *call)
{
    struct listing listing = {.verb = "peek",
                              .place = "queue",
                              .bound = "limit",
                              .default_count = PEEK_DEFAULT_COUNT,
                              .table.headings = {"ID", "SENT", ">DELIVERIES", "STATE", "REASON",
                                                 "CORRELATION ID", "BODY"},
                              .add = add_peeked,
                              .if_none = "no messages"};
    return list_messages(call, &listing);
}

static int run_find(struct qctl_call *call)
{
    if (!call_has(call, OPT_SELECTOR) && !call_has(call, OPT_ID) && !call_has(call, OPT_REASON))
        return say_usage(call, "say what to look for, with --selector, --id or --reason");
    struct listing listing = {
        .verb = "find",
        .place = "pattern",
        .bound = "count",
        /* A script must not take a part for the whole. */
        .default_count = call->json ? 0 : FIND_DEFAULT_COUNT,
        .table.headings = {"QUEUE", "ID", "SENT", "STATE", "CORRELATION ID", "BODY"},
        .add = add_found,
        .if_none = "no messages in the queues that you may browse; one that has ended is found "
                   "only under the policy retain"};
    return list_messages(call, &listing);
}

const struct qctl_command peek_commands[] = {
    {"peek", "QUEUE", 1, 1, run_peek, "Browse messages without changing anything",
     "They come in delivery order, with who holds each and why a dead letter failed.",
     FLAGS({OPT_COUNT, "Show up to N; the default is 20"}, {OPT_ALL, "Show all"}, FILTER_FLAGS),
     "qctl peek orders\n"
     "qctl peek DLQ.orders --selector \"JMSCorrelationID = 'order-17'\" --json"},
    {"find", "[PATTERN]", 0, 1, run_find, "Search every queue for messages",
     "Looks in each queue that you may browse, and in what it retains of messages that have\n"
     "been acked, purged or discarded.",
     FLAGS(FILTER_FLAGS, {OPT_COUNT, "Show up to N; the default is 100, or all with --json"},
           {OPT_ALL, "Show all"}),
     "qctl find --selector \"JMSCorrelationID = 'order-17'\"\n"
     "qctl find 'DLQ.>' --selector \"customer = 42\" --json"},
    {0},
};
