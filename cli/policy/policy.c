/* policy set, unset, list, show, export, apply and import. */
#include "cli/commands.h"
#include "cli/core/steps.h"
#include "cli/core/support.h"
#include "cli/import/import.h"
#include "cli/policy/policy_file.h"

#include <stdlib.h>
#include <string.h>

enum { POLICY_FILE_LIMIT = 16 << 20 };

static int apply_and_print(const struct settings *settings, const struct qctl_call *call)
{
    int code = settings_apply(settings, call, call_has(call, OPT_DRY_RUN));
    if (code == EXIT_DONE)
        settings_print(settings, call);
    return code;
}

static int run_set(struct qctl_call *call)
{
    struct settings settings = {0};
    int code = EXIT_DONE;
    for (char **word = call->words + 1; *word && code == EXIT_DONE; word++) {
        char *equals = strchr(*word, '=');
        if (equals && equals != *word) {
            *equals = '\0';
            settings_add(&settings, call->words[0], *word, equals + 1, 0);
        } else {
            code = say_usage(call, "expected KEY=VALUE, not '%s'; quote a pattern, as in 'a.>'",
                             *word);
        }
    }
    if (code == EXIT_DONE)
        code = apply_and_print(&settings, call);
    settings_release(&settings);
    return code;
}

static int run_unset(struct qctl_call *call)
{
    const char *pattern = call->words[0];
    const char **arguments = need(calloc(2 * (size_t)call->word_count + 1, sizeof *arguments));
    for (int i = 0; i < call->word_count; i++) {
        arguments[2 * i] = i == 0 ? "pattern" : "key";
        arguments[2 * i + 1] = call->words[i];
    }
    int code = run_verb(call, "policy.unset", arguments);
    free(arguments);
    if (code != EXIT_DONE)
        return code;
    return say_done(call, json_pack("{sssb}", "pattern", pattern, "unset", true), "unset on %s",
                    pattern);
}

static int list_policies(const struct qctl_call *call, bool as_file)
{
    struct settings settings = {0};
    int code = run_verb(call, "policy.list", NULL);
    const qc_row *row;
    for (size_t i = 0; code == EXIT_DONE && (row = last_row(call->client, i)); i++)
        settings_add(&settings, qc_row_string(row, "pattern"), qc_row_string(row, "key"),
                     qc_row_string(row, "value"), 0);
    if (as_file && code == EXIT_DONE)
        policy_file_write(&settings);
    else
        settings_print(&settings, call);
    if (code == EXIT_DONE && settings.count == 0 && !call->json)
        say_note("no policies are set on patterns that you administer; for what applies to a "
                 "queue: qctl policy show QUEUE");
    settings_release(&settings);
    return code;
}

static int run_list(struct qctl_call *call)
{
    return list_policies(call, false);
}

static int run_export(struct qctl_call *call)
{
    return list_policies(call, !call->json);
}

static void add_resolved(struct table *table, const qc_row *row)
{
    const char *pattern = qc_row_string(row, "pattern"), *note = qc_row_string(row, "note");
    table_text(table, qc_row_string(row, "key"));
    table_text(table, qc_row_string(row, "value"));
    if (note)
        table_format(table, "(%s)", note);
    else
        table_text(table, pattern ? pattern : "(default)");
}

static int run_show(struct qctl_call *call)
{
    struct table table = {.headings = {"KEY", "VALUE", "SET ON"}};
    return list_verb(call, "policy.show", QC_ARGS("queue", call->words[0]), &table, add_resolved);
}

static void summarise(const struct settings *settings, const struct qctl_call *call)
{
    if (!call->json)
        say("%s %zu value%s", call_has(call, OPT_DRY_RUN) ? "would set" : "set", settings->count,
            plural((int64_t)settings->count));
}

/* Reads the file that the command names, or stdin for "-". Release `file` whatever the result. */
static bool load(struct text_reader *file, const struct qctl_call *call)
{
    bool is_stdin = strcmp(call->words[0], "-") == 0;
    *file = (struct text_reader){.name = is_stdin ? "stdin" : call->words[0],
                                 .limit = POLICY_FILE_LIMIT};
    if ((is_stdin || text_reader_open(file)) && text_reader_all(file))
        return true;
    say_note("%s", file->problem.text);
    return false;
}

static int run_apply(struct qctl_call *call)
{
    struct text_reader file;
    struct settings settings = {0};
    int code = EXIT_REFUSED;
    if (load(&file, call) && policy_file_read(&file, &settings))
        code = settings.count > 0 || call_has(call, OPT_REPLACE) ? apply_and_print(&settings, call)
                                                                 : EXIT_DONE;
    if (code == EXIT_DONE)
        summarise(&settings, call);
    settings_release(&settings);
    text_reader_release(&file);
    return code;
}

/* The policies are checked first and set last, so that none refuses a queue that is yet to come. */
static int finish_import(const struct import *import, const struct qctl_call *call)
{
    const struct settings *settings = &import->settings;
    bool sets = settings->count > 0 && !call_has(call, OPT_DRY_RUN);
    int code = sets ? settings_apply(settings, call, true) : EXIT_DONE;
    if (code == EXIT_DONE)
        code = import_create_queues(import, call);
    if (code == EXIT_DONE && sets)
        code = settings_apply(settings, call, false);
    if (code != EXIT_DONE)
        return code;
    settings_print(settings, call);
    summarise(settings, call);
    import_print_omissions(import, call);
    return EXIT_DONE;
}

static int run_import(struct qctl_call *call)
{
    struct text_reader file;
    struct import import = {0};
    bool read = load(&file, call) && import_read(&import, &file);
    int code = read ? finish_import(&import, call) : EXIT_REFUSED;
    import_release(&import);
    text_reader_release(&file);
    return code;
}

const struct qctl_command policy_commands[] = {
    {"policy set", "PATTERN KEY=VALUE...", 2, ANY_NUMBER, run_set,
     "Set keys for the queues that match",
     "In a pattern * is one segment and a final > is any number. Each key comes from the most\n"
     "specific pattern that sets it. The keys: max-deliveries, retry-delay, retry-multiplier,\n"
     "retry-max-delay, retry-jitter, dead-letter, expiry, dead-letter-non-persistent, ttl, lease,\n"
     "max-hold, retry-in-cluster, dedupe-size, dedupe-window, max-length, max-bytes, retain and\n"
     "auto-create.",
     NULL,
     "qctl policy set 'orders.>' max-deliveries=3 retry-delay=2s retry-multiplier=2\n"
     "qctl policy set '>' dead-letter=ActiveMQ.DLQ"},
    {"policy unset", "PATTERN [KEY...]", 1, ANY_NUMBER, run_unset,
     "Remove these keys of a pattern, or all", NULL, NULL,
     "qctl policy unset 'orders.>' retry-delay"},
    {"policy list", "", 0, 0, run_list, "List what is set", NULL, NULL, "qctl policy list"},
    {"policy show", "QUEUE", 1, 1, run_show, "Show a queue's values, and which pattern gave each",
     NULL, NULL, "qctl policy show orders.eu"},
    {"policy export", "", 0, 0, run_export, "Print all policies as an INI file", NULL, NULL,
     "qctl policy export > policies.ini"},
    {"policy apply", "FILE", 1, 1, run_apply, "Set all that an INI file says, or nothing",
     "The file has a [PATTERN] line, then KEY = VALUE lines. FILE may be - for stdin.",
     FLAGS({OPT_REPLACE, "Also remove every policy that is not in the file"},
           {OPT_DRY_RUN, "Only check it"}),
     "qctl policy apply policies.ini --replace"},
    {"policy import", "FILE", 1, 1, run_import, "Carry over ActiveMQ, Artemis or HornetQ settings",
     "FILE is a whole XML configuration or a fragment of one, or - for stdin. It sets policies,\n"
     "creates and subscribes the queues that the file declares, and names what it left out.",
     FLAGS({OPT_DRY_RUN, "Only print; this needs no cluster"}),
     "qctl policy import activemq.xml --dry-run\n"
     "qctl policy import broker.xml"},
    {0},
};
