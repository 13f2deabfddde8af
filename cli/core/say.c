#include "cli/core/say.h"

#include "cli/core/show.h"
#include "cli/core/support.h"
#include "wire/base/text.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

enum { PROGRESS_INTERVAL_MS = 200, PROGRESS_WIDTH = 76 };

static bool progress_shown;
static int64_t progress_due_ms;

void say_progress_end(void)
{
    if (progress_shown)
        fputs("\r\033[K", stderr);
    progress_shown = false;
}

__attribute__((format(printf, 3, 0))) static void write_line(FILE *out, const char *prefix,
                                                             const char *format, va_list arguments)
{
    char *text = format_list(format, arguments);
    char *shown = shown_excerpt(text, strlen(text), SIZE_MAX);
    say_progress_end();
    if (out == stderr)
        fflush(stdout);
    fprintf(out, "%s%s\n", prefix, shown);
    free(shown);
    free(text);
}

#define WRITE_LINE(out, prefix, format)                                                            \
    do {                                                                                           \
        va_list arguments;                                                                         \
        va_start(arguments, format);                                                               \
        write_line(out, prefix, format, arguments);                                                \
        va_end(arguments);                                                                         \
    } while (0)

void say(const char *format, ...)
{
    WRITE_LINE(stdout, "", format);
}

static void write_json(char *line)
{
    say_progress_end();
    puts(need(line));
    free(line);
}

void say_json(json_t *object)
{
    write_json(json_dumps(object, JSON_COMPACT));
    json_decref(object);
}

void say_row(const qc_row *row)
{
    write_json(qc_row_json(row));
}

int say_done(const struct qctl_call *call, json_t *object, const char *format, ...)
{
    if (call->json) {
        /* A name that is not UTF-8 has no JSON form. */
        say_json(object ? object : json_object());
        return EXIT_DONE;
    }
    json_decref(object);
    WRITE_LINE(stdout, "", format);
    return EXIT_DONE;
}

void say_note(const char *format, ...)
{
    WRITE_LINE(stderr, "qctl: ", format);
}

int say_failure(int code, const char *format, ...)
{
    WRITE_LINE(stderr, "qctl: ", format);
    return code;
}

int say_usage(const struct qctl_call *call, const char *format, ...)
{
    WRITE_LINE(stderr, "qctl: ", format);
    fprintf(stderr, "See: qctl help%s%s\n", call->command ? " " : "",
            call->command ? call->command->name : "");
    return EXIT_USAGE;
}

int exit_code_of(qc_status status)
{
    switch (status) {
    case QC_OK:
        return EXIT_DONE;
    case QC_INVALID:
        return EXIT_USAGE;
    case QC_EMPTY:
        return EXIT_NOTHING;
    case QC_NOT_DONE:
        return EXIT_UNREACHABLE;
    case QC_UNKNOWN:
        return EXIT_UNKNOWN;
    default:
        return EXIT_REFUSED;
    }
}

int say_status(const qc_client *client, qc_status status)
{
    if (status != QC_OK)
        say_note("%s", *qc_error(client) ? qc_error(client) : qc_status_name(status));
    return exit_code_of(status);
}

void say_progress(const char *format, ...)
{
    int64_t now_ms = steady_ms();
    if (now_ms < progress_due_ms)
        return;
    progress_due_ms = now_ms + PROGRESS_INTERVAL_MS;
    if (!isatty(STDERR_FILENO))
        return;
    va_list arguments;
    va_start(arguments, format);
    char *text = format_list(format, arguments);
    va_end(arguments);
    char *shown = shown_excerpt(text, strlen(text), PROGRESS_WIDTH);
    fprintf(stderr, "\r%s\033[K", shown);
    free(shown);
    free(text);
    progress_shown = true;
}

static int ask(const char *action)
{
    if (!isatty(STDIN_FILENO))
        return say_failure(EXIT_USAGE, "nothing changed: to %s, add --force", action);
    char answer[16];
    fputs("Really ", stderr);
    show_escaped(stderr, action, strlen(action), false);
    fputs("? [y/N] ", stderr);
    const char *word = fgets(answer, sizeof answer, stdin) ? text_trim_string(answer) : "";
    if (strcasecmp(word, "y") == 0 || strcasecmp(word, "yes") == 0)
        return EXIT_DONE;
    return say_failure(EXIT_REFUSED, "nothing changed");
}

int ask_consent(const struct qctl_call *call, const char *action, ...)
{
    if (call_has(call, OPT_FORCE))
        return EXIT_DONE;
    va_list arguments;
    va_start(arguments, action);
    char *text = format_list(action, arguments);
    va_end(arguments);
    int code = ask(text);
    free(text);
    return code;
}
