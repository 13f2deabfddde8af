#include "cli/core/passwords.h"

#include "cli/core/say.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* One that is too long is cut to a length that the library still refuses. */
static void keep(char password[PASSWORD_SIZE], const char *text)
{
    snprintf(password, PASSWORD_SIZE, "%s", text ? text : "");
}

/* The first line that is not empty, without a byte order mark or the line's end. */
static int read_line(FILE *file, const char *source, char password[PASSWORD_SIZE])
{
    static const char mark[] = "\xef\xbb\xbf";
    while (fgets(password, PASSWORD_SIZE, file)) {
        if (strncmp(password, mark, strlen(mark)) == 0)
            memmove(password, password + strlen(mark), strlen(password) - strlen(mark) + 1);
        password[strcspn(password, "\r\n")] = '\0';
        if (password[0])
            return EXIT_DONE;
    }
    if (ferror(file))
        return say_failure(EXIT_USAGE, "cannot read %s: %s", source, strerror(errno));
    return say_failure(EXIT_USAGE, "%s holds no password; give it as one line", source);
}

static int read_file(const char *path, char password[PASSWORD_SIZE])
{
    FILE *file = fopen(path, "re");
    if (!file)
        return say_failure(EXIT_USAGE, "cannot read %s: %s", path, strerror(errno));
    int code = read_line(file, path, password);
    fclose(file);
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
        return read_file(path, password);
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
        return read_line(stdin, "stdin", password);
    char again[PASSWORD_SIZE];
    ask("New password: ", password);
    ask("Once more: ", again);
    bool same = strcmp(password, again) == 0;
    explicit_bzero(again, sizeof again);
    return same ? EXIT_DONE : say_failure(EXIT_USAGE, "the two passwords differ; try again");
}
