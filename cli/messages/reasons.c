/* reasons: a queue's dead letters, counted by why they died. */
#include "cli/commands.h"
#include "cli/core/show.h"
#include "cli/core/steps.h"
#include "cli/core/support.h"
#include "wire/base/bytes.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { REASON_GROUPS_MAX = 10000 };

static const char *text_of(const json_t *group, const char *key)
{
    return json_string_value(json_object_get(group, key));
}

static int64_t count_of(const json_t *group)
{
    return json_integer_value(json_object_get(group, "count"));
}

/* A group has a row in each step that meets it. False if there is no room for a new group. */
static bool merge_row(json_t *groups, const qc_row *row)
{
    const char *reason = qc_row_string(row, "reason"), *kind = qc_row_string(row, "kind");
    kind = kind ? kind : reason;
    char *key = format_text("%s %s %s", qc_row_string(row, "origin"), qc_row_string(row, "cause"),
                            kind ? kind : "");
    json_t *group = json_object_get(groups, key);
    bool fits = group || json_object_size(groups) < REASON_GROUPS_MAX;
    if (group) {
        json_object_set_new(group, "count",
                            json_integer(count_of(group) + qc_row_integer(row, "count")));
        if (reason && strcmp(reason, text_of(group, "reason")) != 0)
            json_object_set(group, "reason", json_object_get(group, "kind"));
    } else if (fits) {
        char *text = need(qc_row_json(row));
        json_object_set_new_nocheck(groups, key, need(json_loads(text, JSON_ALLOW_NUL, NULL)));
        free(text);
    }
    free(key);
    return fits;
}

/* The largest first, and equal ones by their text. */
static int compare_groups(const void *a, const void *b)
{
    const json_t *left = *(json_t *const *)a, *right = *(json_t *const *)b;
    if (count_of(left) != count_of(right))
        return count_of(left) > count_of(right) ? -1 : 1;
    return slice_compare(slice_of(text_of(left, "selector")), slice_of(text_of(right, "selector")));
}

/* A reason that is shown with escapes, such as a stack trace, could not be copied to --reason. Its
 * kind has spaces in their place. */
static const char *shown_reason(const json_t *group)
{
    const char *reason = text_of(group, "reason"), *kind = text_of(group, "kind");
    for (const char *at = reason; at && kind && *at; at++)
        if ((unsigned char)*at < ' ')
            return kind;
    return reason;
}

static void suggest_next_step(const char *queue, const json_t *group)
{
    const char *reason = shown_reason(group),
               *filter = reason ? reason : text_of(group, "selector");
    char *queue_word = shown_shell_word(queue),
         *filter_word = shown_shell_word(filter ? filter : "");
    say_note("peek, redrive, move and queue purge take %s: qctl peek %s --%s %s",
             reason ? "a reason as it is shown" : "a selector", queue_word,
             reason ? "reason" : "selector", filter_word);
    free(queue_word);
    free(filter_word);
}

static void print_groups(const struct qctl_call *call, json_t *groups)
{
    size_t count = 0;
    json_t **sorted = need(calloc(json_object_size(groups) + 1, sizeof(json_t *)));
    for (void *at = json_object_iter(groups); at; at = json_object_iter_next(groups, at))
        sorted[count++] = json_object_iter_value(at);
    qsort((void *)sorted, count, sizeof(json_t *), compare_groups);
    struct table table = {.headings = {">COUNT", "FROM", "CAUSE", "REASON"}};
    for (size_t i = 0; i < count; i++) {
        if (call->json) {
            say_json(json_incref(sorted[i]));
            continue;
        }
        table_number(&table, count_of(sorted[i]));
        table_text(&table, text_of(sorted[i], "origin"));
        table_text(&table, text_of(sorted[i], "cause"));
        table_text(&table, shown_reason(sorted[i]));
    }
    table_print(&table);
    if (!call->json && count > 0)
        suggest_next_step(call->words[0], sorted[0]);
    else if (!call->json)
        say_note("no dead letters");
    free((void *)sorted);
}

static int run_reasons(struct qctl_call *call)
{
    struct steps steps = {
        .client = call->client, .verb = "reasons", .arguments = QC_ARGS("queue", call->words[0])};
    json_t *groups = need(json_object());
    int64_t counted = 0, left_out = 0;
    while (steps_next(&steps)) {
        const qc_row *row;
        for (size_t i = 0; (row = last_row(call->client, i)); i++)
            *(merge_row(groups, row) ? &counted : &left_out) += qc_row_integer(row, "count");
        say_progress("%" PRId64 " counted", counted + left_out);
    }
    int code = steps_end(&steps);
    if (code == EXIT_DONE)
        print_groups(call, groups);
    if (code == EXIT_DONE && left_out > 0)
        say_note("%" PRId64 " more are in none of these %d groups; see them with qctl peek",
                 left_out, REASON_GROUPS_MAX);
    json_decref(groups);
    return code;
}

const struct qctl_command reasons_commands[] = {
    {"reasons", "DLQ", 1, 1, run_reasons, "Count dead letters by why they died",
     "Reasons that differ only in numbers and ids are one kind, shown with * in their place.\n"
     "Select a kind with --reason, or one group with the selector that --json gives.",
     NULL,
     "qctl reasons DLQ.orders\n"
     "qctl redrive DLQ.orders --reason 'order * not found' -n 10"},
    {0},
};
