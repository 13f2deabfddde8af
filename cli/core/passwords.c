#include "cli/core/passwords.h"

#include "cli/core/say.h"
#include "wire/base/text_reader.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { PASSWORD_LINE_LIMIT = 64 << 10 };

/* A password that is too long is cut to a length that the library still refuses. */
static void keep(char password[PASSWORD_SIZE], const char *text)
{
    snprintf(password, PASSWORD_SIZE, "%s", text ? text : "");
}

/* Takes the first line that is not empty, from stdin if there is no `path`. */
static int read_line(const char *path, char password[PASSWORD_SIZE])
{
    struct text_reader file = {.name = path ? path : "stdin", .limit = PASSWORD_LINE_LIMIT};
    char *line = NULL;
    size_t size = 0;
    if (path)
        text_reader_open(&file);
    while (!file.failed && size == 0 && ((line = text_reader_line(&file, &size)) || !file.ended)) {
        if (!line && !file.failed) {
            size = 0;
            text_reader_fill(&file);
        }
    }
    int code = EXIT_DONE;
    if (file.failed)
        code = say_failure(EXIT_USAGE, "%s", file.problem.text);
    else if (line && strlen(line) < size)
        code = say_failure(EXIT_USAGE, "%s holds NUL bytes, which text does not; save it as UTF-8",
                           file.name);
    else if (!line || !*(line += strspn(line, "\r")))
        code = say_failure(EXIT_USAGE, "%s holds no password; give it as one line", file.name);
    else
        keep(password, strsep(&line, "\r"));
    text_reader_release(&file);
    return code;
}

static void ask(const char *prompt, char password[PASSWORD_SIZE])
{
    char *typed = getpass(prompt);
    keep(password, typed);
    if (typed)
        explicit_bzero(typed, strlen(typed));
}

static int read_own(const struct qctl_call *call, char password[PASSWORD_SIZE])
{
    const char *path = call_text(call, OPT_PASSWORD_FILE), *variable = getenv("QCTL_PASSWORD");
    if (path)
        return read_line(path, password);
    if (variable && *variable)
        keep(password, variable);
    else if (isatty(STDIN_FILENO) || isatty(STDERR_FILENO))
        ask("Password: ", password);
    else
        return say_failure(EXIT_USAGE, "--user needs a password: give --password-file FILE, or set "
                                       "QCTL_PASSWORD");
    return EXIT_DONE;
}

/* Flags come before variables, so a flag overrides the other kind of login in the environment. */
static bool is_user_login(const struct qctl_call *call)
{
    for (size_t i = 0; i < call->given_count; i++)
        if (call->given[i].option == OPT_USER || call->given[i].option == OPT_SECRET_FILE)
            return call->given[i].option == OPT_USER;
    return false;
}

int password_log_in(struct qctl_call *call)
{
    if (!is_user_login(call) && call_has(call, OPT_PASSWORD_FILE))
        return say_usage(call, "--password-file is for a login with --user in place of "
                               "--secret-file; a new password is read from stdin");
    if (!is_user_login(call))
        return EXIT_DONE;
    char password[PASSWORD_SIZE];
    int code = read_own(call, password);
    if (code == EXIT_DONE &&
        qc_options_set_user(call->login, call_text(call, OPT_USER), password) != QC_OK)
        code = say_failure(EXIT_USAGE, "--user: %s", qc_options_error(call->login));
    explicit_bzero(password, sizeof password);
    return code;
}

int password_read_new(char password[PASSWORD_SIZE])
{
    if (!isatty(STDIN_FILENO))
        return read_line(NULL, password);
    char again[PASSWORD_SIZE];
    ask("New password: ", password);
    ask("Once more: ", again);
    bool same = strcmp(password, again) == 0;
    explicit_bzero(again, sizeof again);
    return same ? EXIT_DONE : say_failure(EXIT_USAGE, "the two passwords differ; try again");
}
