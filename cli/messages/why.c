/* why: where a message is, each attempt at it, the policy that decided, and the next step. */
#include "cli/commands.h"
#include "cli/core/show.h"
#include "cli/core/steps.h"
#include "cli/core/support.h"

#include <stdlib.h>
#include <string.h>

static bool is_word(const char *text, const char *word)
{
    return text && strcmp(text, word) == 0;
}

static void write_place(FILE *out, const qc_row *row, const qc_message *message)
{
    const char *state = qc_row_string(row, "state"), *holder = qc_row_string(row, "holder");
    const char *origin = qc_message_dead_origin(message);
    int64_t until_ms = qc_row_integer(row, "until_ms");
    bool parked = is_word(state, "parked");
    fprintf(out, "%s in %s", origin && !parked ? "dead" : state, qc_message_queue(message));
    if (origin)
        fprintf(out, " since %s, from %s", shown_time(qc_message_dead_time(message)).text, origin);
    if (origin && (holder || until_ms))
        fprintf(out, ", now %s", state);
    if (holder)
        fprintf(out, " by %s", holder);
    if (until_ms)
        fprintf(out, " until %s", shown_time(until_ms).text);
    if (!origin)
        fprintf(out, ", sent at %s", shown_time(qc_message_timestamp(message)).text);
    if (!origin && qc_message_topic(message))
        fprintf(out, " to %s", qc_message_topic(message));
    if (!origin && qc_message_expires(message))
        fprintf(out, ", expires at %s", shown_time(qc_message_expires(message)).text);
}

static void write_end(FILE *out, const qc_row *row, const qc_message *message)
{
    const char *by = qc_row_string(row, "ended_by"), *user = qc_row_string(row, "ended_user");
    const char *cause = qc_row_string(row, "ended_cause");
    fprintf(out, "%s in %s at %s", qc_row_string(row, "state"), qc_message_queue(message),
            shown_time(qc_row_integer(row, "ended_ms")).text);
    if (by)
        fprintf(out, " by %s", by);
    if (user)
        fprintf(out, ", user %s", user);
    if (cause)
        fprintf(out, " (%s)", cause);
    fprintf(out, ", sent at %s, retained until %s", shown_time(qc_message_timestamp(message)).text,
            shown_time(qc_row_integer(row, "retained_until_ms")).text);
}

static void write_setting(FILE *out, const qc_row *setting)
{
    const char *pattern = qc_row_string(setting, "pattern");
    fprintf(out, "%s=%s, %s%s", qc_row_string(setting, "key"), qc_row_string(setting, "value"),
            pattern ? "set on " : "the default", pattern ? pattern : "");
    if (qc_row_string(setting, "note"))
        fprintf(out, ", %s", qc_row_string(setting, "note"));
}

/* The key that ended a dead letter's life, or would end this message's. NULL if no policy did. */
static const qc_row *deciding_setting(const qc_row *row, const char *cause)
{
    const char *key = !cause ? "max-deliveries" : is_word(cause, "expired") ? "ttl" : cause;
    const qc_row *setting;
    for (size_t i = 0; (setting = qc_row_child(row, "policy", i)); i++)
        if (is_word(qc_row_string(setting, "key"), key))
            break;
    return setting;
}

static void write_decision(FILE *out, const qc_message *message, const qc_row *setting)
{
    const char *cause = qc_message_dead_cause(message);
    bool expired = is_word(cause, "expired");
    if (expired && (!setting || !qc_row_string(setting, "pattern") || qc_message_ttl(message) >= 0))
        fputs(" (expired)", out);
    else if (setting) {
        fputs(expired ? " (expired: " : " (", out);
        write_setting(out, setting);
        fputc(')', out);
    } else if (cause)
        fprintf(out, " (%s)", cause);
}

static void print_attempts(const qc_message *message)
{
    const qc_row *attempt;
    size_t width = 0, count = 0;
    for (; (attempt = qc_message_attempt(message, count)); count++) {
        size_t own = shown_width(qc_row_string(attempt, "consumer"));
        width = own > width ? own : width;
    }
    for (size_t i = 0; i < count; i++) {
        attempt = qc_message_attempt(message, i);
        const char *consumer = qc_row_string(attempt, "consumer");
        const char *outcome = qc_row_string(attempt, "outcome");
        const char *reason = qc_row_string(attempt, "reason");
        bool explained = reason && !is_word(reason, outcome);
        say("  %*zu  %s  %s%*s  %s%s%s", count > 9 ? 2 : 1, i + 1,
            shown_time(qc_row_integer(attempt, "time_ms")).text, consumer,
            (int)(width - shown_width(consumer)), "", outcome, explained ? ": " : "",
            explained ? reason : "");
    }
}

/* Defaults are left to `policy show`. */
static void print_other_settings(const qc_row *row, const qc_row *deciding)
{
    const qc_row *setting;
    for (size_t i = 0; (setting = qc_row_child(row, "policy", i)); i++) {
        const char *pattern = qc_row_string(setting, "pattern"),
                   *note = qc_row_string(setting, "note");
        if (setting != deciding && pattern)
            say("  policy: %s=%s, set on %s%s%s", qc_row_string(setting, "key"),
                qc_row_string(setting, "value"), pattern, note ? ", " : "", note ? note : "");
    }
}

static void print_next_step(const qc_row *row, const qc_message *message)
{
    bool parked = is_word(qc_row_string(row, "state"), "parked");
    if (qc_row_boolean(row, "damaged")) {
        say("  its stored content is damaged, and no reachable node has a good copy");
        return;
    }
    bool retained = qc_row_boolean(row, "retained");
    if (!qc_message_dead_origin(message) && !parked && !retained)
        return;
    const char *name = qc_message_queue(message), *id = qc_message_id(message);
    char *queue = shown_shell_word(name);
    if (parked && qc_message_dead_origin(message))
        say("  it has died in every queue that it could go to");
    const char *command = retained ? "replay" : "redrive";
    if (name[0] == '-')
        say("  send it back: qctl %s --id %s -- %s", command, id, queue);
    else
        say("  send it back: qctl %s %s --id %s", command, queue, id);
    free(queue);
}

static void explain(const qc_row *row)
{
    const qc_message *message = qc_row_message(row, "message");
    const qc_row *deciding = deciding_setting(row, qc_message_dead_cause(message));
    char *headline = NULL;
    size_t size;
    FILE *out = need(open_memstream(&headline, &size));
    if (qc_row_boolean(row, "retained")) {
        write_end(out, row, message);
    } else {
        write_place(out, row, message);
        write_decision(out, message, deciding);
    }
    fclose(out);
    say("%s  %s", qc_message_id(message), (char *)need(headline));
    free(headline);
    print_attempts(message);
    print_other_settings(row, deciding);
    print_next_step(row, message);
}

static int run_why(struct qctl_call *call)
{
    struct steps steps = {
        .client = call->client, .verb = "why", .arguments = QC_ARGS("id", call->words[0])};
    size_t copies = 0;
    while (steps_next(&steps)) {
        const qc_row *row;
        for (size_t i = 0; (row = last_row(call->client, i)); i++, copies++) {
            if (call->json) {
                say_row(row);
                continue;
            }
            if (copies > 0)
                putchar('\n');
            explain(row);
        }
    }
    int code = steps_end(&steps);
    /* What cannot be an id at all is one more id that the cluster does not know. */
    bool malformed = qc_result_refusal(qc_last(call->client)) == QC_REFUSAL_INVALID;
    if ((code != EXIT_DONE && !malformed) || copies > 0)
        return code;
    say_done(call, json_pack("{sssb}", "id", call->words[0], "stored", false),
             "%s  not stored: settled (acked, purged or discarded), or unknown to this cluster%s",
             call->words[0],
             call_has(call, OPT_USER) ? ", or in a queue that you may not browse" : "");
    return EXIT_NOTHING;
}

const struct qctl_command why_commands[] = {
    {"why", "ID", 1, 1, run_why, "Explain what happened to a message",
     "Shows where each copy is, each failed attempt, and the policy that decided.\n"
     "Under the policy retain it also says how one ended. Exits 3 if it is no longer stored.",
     NULL, "qctl why 7f3a19"},
    {0},
};
