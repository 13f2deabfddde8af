/* peek: looking into a queue without changing it. */
#include "cli/commands.h"
#include "cli/core/show.h"
#include "cli/core/steps.h"
#include "cli/core/support.h"
#include "cli/messages/filters.h"

#include <inttypes.h>
#include <jansson.h>
#include <stdlib.h>
#include <string.h>

enum { PEEK_DEFAULT_COUNT = 20, PEEK_EXCERPT = 60 };

static void add_state(struct table *table, const qc_row *row, const qc_message *message)
{
    const char *state = qc_row_string(row, "state"), *holder = qc_row_string(row, "holder");
    const char *origin = qc_message_dead_origin(message);
    int64_t until_ms = qc_row_integer(row, "until_ms");
    if (until_ms > 0 || holder)
        table_format(table, "%s%s%s%s%s", state, holder ? " by " : "", holder ? holder : "",
                     until_ms ? " until " : "", until_ms ? shown_time(until_ms).text : "");
    else if (origin && strcmp(state, "ready") == 0)
        table_format(table, "dead from %s (%s)", origin, qc_message_dead_cause(message));
    else
        table_text(table, state);
}

static void add_excerpt(struct table *table, const char *text, size_t size)
{
    char *excerpt = shown_excerpt(text, size, PEEK_EXCERPT);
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

static void add_message(struct table *table, const qc_row *row)
{
    const qc_message *message = qc_row_message(row, "message");
    size_t size;
    const char *body = qc_message_body(message, &size);
    const char *reason = qc_message_dead_reason(message);
    char *readable = readable_body(message);
    table_text(table, qc_message_id(message));
    table_text(table, shown_time(qc_message_timestamp(message)).text);
    table_number(table, (int64_t)qc_message_deliveries(message));
    add_state(table, row, message);
    if (reason)
        add_excerpt(table, reason, strlen(reason));
    else
        table_text(table, NULL);
    table_text(table, qc_message_header(message, QC_CORRELATION_ID));
    add_excerpt(table, readable ? readable : body, readable ? strlen(readable) : size);
    free(readable);
}

static int run_peek(struct qctl_call *call)
{
    bool bounded_by_default = !call_has(call, OPT_ALL) && !call_has(call, OPT_COUNT);
    int64_t wanted =
        call_number(call, OPT_COUNT, bounded_by_default ? PEEK_DEFAULT_COUNT : INT64_MAX);
    int64_t seen = 0, searched = wanted + bounded_by_default;
    int damage_code = EXIT_DONE;
    char limit[24];
    snprintf(limit, sizeof limit, "%" PRId64, smaller(searched, INT32_MAX));
    struct table table = {
        .headings = {"ID", "SENT", ">DELIVERIES", "STATE", "REASON", "CORRELATION ID", "BODY"}};
    struct steps steps = {.client = call->client,
                          .verb = "peek",
                          .arguments =
                              QC_ARGS("queue", call->words[0], FILTER_ARGS(call), "limit", limit)};
    while (steps_next(&steps)) {
        const qc_row *row;
        for (size_t i = 0; (row = last_row(call->client, i)) && seen++ < wanted; i++) {
            if (qc_row_boolean(row, "damaged"))
                damage_code = say_failure(
                    EXIT_REFUSED, "message %s is damaged, and no reachable node has a good copy",
                    qc_message_id(qc_row_message(row, "message")));
            else if (call->json)
                say_row(row);
            else
                add_message(&table, row);
        }
        table_print(&table);
        if (seen == 0)
            say_progress("searching");
    }
    int code = steps_end(&steps);
    if (seen > wanted)
        say_note("these are the first %" PRId64 "; for more, add -n N or --all", wanted);
    else if (seen == 0 && code == EXIT_DONE && !call->json)
        say_note("no messages");
    return code != EXIT_DONE ? code : damage_code;
}

const struct qctl_command peek_commands[] = {
    {"peek", "QUEUE", 1, 1, run_peek, "Browse messages without changing anything",
     "They come in delivery order, with who holds each and why a dead letter failed.",
     FLAGS({OPT_COUNT, "Show up to N; the default is 20"}, {OPT_ALL, "Show all"}, FILTER_FLAGS),
     "qctl peek orders\n"
     "qctl peek DLQ.orders --selector \"JMSCorrelationID = 'order-17'\" --json"},
    {0},
};
