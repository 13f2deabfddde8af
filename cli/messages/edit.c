/* edit: puts a mended message in the place of a stored one. */
#include "cli/commands.h"
#include "cli/core/options.h"
#include "cli/core/steps.h"
#include "cli/core/support.h"
#include "cli/messages/compose.h"
#include "wire/base/text_reader.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static bool changes_more_than_body(const struct qctl_call *call)
{
    bool any = call_has(call, OPT_PROPERTY) || call_has(call, OPT_UNSET);
    for (size_t i = 0; i < HEADER_NAMES; i++)
        any = any || call_has(call, header_names[i].option);
    return any;
}

static int read_body(qc_message *changes)
{
    struct text_reader input = {.name = "the body on stdin", .limit = BODY_LIMIT, .binary = true};
    if (isatty(STDIN_FILENO))
        say_note("type the body, then Ctrl-D");
    int code = EXIT_DONE;
    if (text_reader_all(&input))
        qc_message_set_body(changes, input.text.data, input.text.size);
    else
        code = say_failure(EXIT_REFUSED, "%s", input.problem.text);
    text_reader_release(&input);
    return code;
}

/* With other changes stdin is left alone, since it may be the list of ids of a shell loop. */
static int set_body(const struct qctl_call *call, qc_message *changes)
{
    const char *body = call->words[1];
    struct stat input;
    if (!body && changes_more_than_body(call)) {
        if (fstat(STDIN_FILENO, &input) == 0 && (S_ISFIFO(input.st_mode) || S_ISREG(input.st_mode)))
            say_note("the body stays as it is; to read one from stdin, give - as BODY");
        return EXIT_DONE;
    }
    if (body && strcmp(body, "-") != 0)
        qc_message_set_body(changes, body, strlen(body));
    else if (read_body(changes) != EXIT_DONE)
        return EXIT_REFUSED;
    size_t size;
    qc_message_body(changes, &size);
    return size > 0
               ? EXIT_DONE
               : say_usage(call,
                           "the new body is empty; give a body, or only -p to keep the old one");
}

static int refuse_empty_header(const struct qctl_call *call)
{
    for (size_t i = 0; i < HEADER_NAMES; i++) {
        const char *text = call_text(call, header_names[i].option);
        if (text && !*text)
            return say_usage(call, "an edit cannot remove a header; give --%s a value",
                             option_specs[header_names[i].option].name);
    }
    return EXIT_DONE;
}

static int submit_edit(const struct qctl_call *call, const qc_message *changes)
{
    const char *const fixed[] = {"queue",    call->words[0],
                                 "id",       call_text(call, OPT_ID),
                                 "selector", call_text(call, OPT_SELECTOR),
                                 "dry_run",  call_switch(call, OPT_DRY_RUN)};
    const char **arguments =
        need(calloc(LENGTH(fixed) + 2 * call->given_count + 1, sizeof *arguments));
    size_t count = 0;
    for (; count < LENGTH(fixed); count++)
        arguments[count] = fixed[count];
    for (size_t i = 0; i < call->given_count; i++) {
        if (call->given[i].option == OPT_UNSET) {
            arguments[count++] = "unset";
            arguments[count++] = call->given[i].text;
        }
    }
    int code = say_status(call->client, qc_edit(call->client, changes, arguments));
    free((void *)arguments);
    return code;
}

static void report_edit(const struct qctl_call *call, const qc_row *row)
{
    const char *id = qc_row_string(row, "id"), *old_id = qc_row_string(row, "replaces");
    int64_t others = qc_row_integer(row, "other_copies");
    json_t *object = json_pack("{ss*sssb}", "id", id, "replaces", old_id, "dry_run", id == NULL);
    say_done(call, object, "%s%s", id ? "" : "would edit ", id ? id : old_id);
    if (others > 0)
        say_note("%s has %" PRId64 " more of %s; repeat this to edit the next", call->words[0],
                 others, old_id);
}

static int run_edit(struct qctl_call *call)
{
    if (!call_has(call, OPT_ID))
        return say_usage(call, "say which message, with --id ID; qctl peek shows the ids");
    qc_message *changes = need(qc_message_new("", 0));
    int code = refuse_empty_header(call);
    if (code == EXIT_DONE)
        code = compose_options(call, changes);
    if (code == EXIT_DONE)
        code = set_body(call, changes);
    if (code == EXIT_DONE)
        code = submit_edit(call, changes);
    if (code == EXIT_DONE)
        report_edit(call, last_row(call->client, 0));
    qc_message_free(changes);
    return code;
}

const struct qctl_command edit_commands[] = {
    {"edit", "QUEUE [BODY]", 1, 2, run_edit, "Put a mended message in the place of a stored one",
     "Prints the new id. What is not given stays, and the history gains who edited it.\n"
     "The body is read from stdin if BODY is -, or if nothing else is to change.",
     FLAGS({OPT_ID, "The message to mend"},
           {OPT_PROPERTY, "Sets a string property; KEY:=JSON for a number or boolean"},
           {OPT_UNSET, "Removes a property"}, {OPT_CORRELATION_ID, "Sets the correlation id"},
           {OPT_REPLY_TO, "Sets where its answer should go"}, {OPT_TYPE, "Sets its kind"},
           {OPT_CONTENT_TYPE, "Sets the media type of the body"},
           {OPT_SELECTOR, "Only if it matches; chooses among copies with one id"},
           {OPT_DRY_RUN, "Only check that it can be done"}),
     "qctl edit DLQ.orders --id 7f3a19 -p postcode=N1\n"
     "qctl edit DLQ.orders --id 7f3a19 < mended.json"},
    {0},
};
