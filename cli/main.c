#include "cli/commands.h"
#include "cli/core/events.h"
#include "cli/core/options.h"
#include "cli/core/say.h"
#include "cli/core/show.h"
#include "cli/help.h"

#include <errno.h>
#include <fcntl.h>
#include <malloc.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

/* A closed stdin, stdout or stderr must keep failing, not come to mean the cluster's socket. */
static void plug_closed_streams(void)
{
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        if (fcntl(fd, F_GETFD) < 0)
            open("/dev/null", fd == STDIN_FILENO ? O_WRONLY : O_RDONLY);
}

/* Help goes to stdout when it was asked for; otherwise it explains a command that is missing. */
static int show_help(const struct qctl_call *call, bool asked)
{
    FILE *out = asked ? stdout : stderr;
    if (call->command)
        help_command(out, call->command);
    else if (call->word_count == 0)
        help_overview(out);
    else if (call->word_count == 1 && commands_have_noun(call->words[0]))
        help_noun(out, call->words[0]);
    else
        return commands_refuse(call);
    return asked ? EXIT_DONE : EXIT_USAGE;
}

static int check_words(const struct qctl_call *call)
{
    const struct qctl_command *command = call->command;
    if (call->word_count < command->least_words)
        return say_usage(call, "%s needs %s", command->name, command->words);
    if (call->word_count > command->most_words)
        return say_usage(call, "'%s' is one word too many for: %s %s",
                         call->words[command->most_words], command->name, command->words);
    return EXIT_DONE;
}

static int run(struct qctl_call *call, char **argv)
{
    const char *unknown = NULL;
    int code = options_read(call, argv, &unknown);
    if (code != EXIT_DONE)
        return code;
    bool helps = call->word_count > 0 && strcmp(call->words[0], "help") == 0;
    call->words += helps;
    call->word_count -= helps;
    commands_find(call);
    if (unknown)
        return options_check(call, unknown);
    if (call_has(call, OPT_VERSION)) {
        call->json = call_has(call, OPT_JSON);
        return say_done(call, json_pack("{ss}", "version", qc_version()), "qctl %s", qc_version());
    }
    helps = helps || call_has(call, OPT_HELP);
    if (helps || !call->command)
        return show_help(call, helps);
    if ((code = options_check(call, NULL)) || (code = check_words(call)) ||
        (code = call_open(call)))
        return code;
    return call->command->run(call);
}

/* A reader that has gone, as `head` does, needs no explaining. */
static int finish_output(int code)
{
    say_progress_end();
    errno = EPIPE;
    if (fflush(stdout) == 0 && !ferror(stdout))
        return code;
    if (errno != EPIPE)
        say_note("cannot write to stdout: %s", strerror(errno));
    return code == EXIT_DONE ? EXIT_REFUSED : code;
}

/* Messages come and go by the thousand, and glibc would hand their pages back each time. */
static void keep_freed_memory(void)
{
#ifdef M_TRIM_THRESHOLD
    mallopt(M_MMAP_THRESHOLD, 4 << 20);
    mallopt(M_TRIM_THRESHOLD, 8 << 20);
#endif
}

int main(int argc, char **argv)
{
    keep_freed_memory();
    plug_closed_streams();
    signal(SIGPIPE, SIG_IGN);
    show_start();
    struct qctl_call call = {0};
    int code = finish_output(run(&call, argv + (argc > 0)));
    events_catch_stop(NULL);
    call_end_client(call.client, code);
    call_release(&call);
    return code;
}
