/* backup and restore. */
#include "cli/commands.h"
#include "cli/core/events.h"
#include "cli/core/say.h"
#include "cli/core/support.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <unistd.h>

static void on_progress(void *context, uint64_t done, uint64_t total)
{
    *(int64_t *)context = (int64_t)done;
    if (total > 0)
        say_progress("%" PRIu64 " of %" PRIu64 " messages", done, total);
    else
        say_progress("%" PRIu64 " messages", done);
}

static bool is_stream(const struct qctl_call *call)
{
    return strcmp(call->words[0], "-") == 0;
}

static const char *source_name(const struct qctl_call *call)
{
    return is_stream(call) ? "stdin" : call->words[0];
}

static int refuse_terminal(const struct qctl_call *call)
{
    return say_usage(
        call, "a terminal cannot carry a backup; redirect it, and give docker or kubectl no -t");
}

static int say_transfer_failure(const struct qctl_call *call, qc_status status)
{
    if (status == QC_NOT_DONE && events_stop_signal())
        return say_failure(events_exit_code(EXIT_DONE), "%s", qc_error(call->client));
    return say_status(call->client, status);
}

static int say_count(const struct qctl_call *call, const char *done, int64_t count,
                     const char *preposition)
{
    return say_done(call, json_pack("{sI}", "messages", (json_int_t)count),
                    "%s %" PRId64 " message%s %s %s", done, count, plural(count), preposition,
                    source_name(call));
}

static int run_check(const struct qctl_call *call)
{
    int fd = is_stream(call) ? STDIN_FILENO : open(call->words[0], O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return say_failure(EXIT_REFUSED, "cannot read %s: %s", call->words[0], strerror(errno));
    if (isatty(fd))
        return refuse_terminal(call);
    uint64_t count = 0;
    qc_status status = qc_check_backup(call->client, fd, source_name(call), &count);
    close(fd);
    return status == QC_OK ? say_count(call, "found a whole backup of", (int64_t)count, "in")
                           : say_status(call->client, status);
}

static int run_backup(struct qctl_call *call)
{
    if (call_has(call, OPT_CHECK))
        return run_check(call);
    if (is_stream(call) && isatty(STDOUT_FILENO))
        return refuse_terminal(call);
    int64_t count = 0;
    events_catch_stop(call->client);
    qc_status status = is_stream(call)
                           ? qc_backup_fd(call->client, STDOUT_FILENO, on_progress, &count)
                           : qc_backup(call->client, call->words[0], on_progress, &count);
    if (status != QC_OK)
        return say_transfer_failure(call, status);
    if (!is_stream(call))
        return say_count(call, "saved", count, "to");
    say_note("wrote %" PRId64 " message%s to stdout", count, plural(count));
    return EXIT_DONE;
}

static int run_restore(struct qctl_call *call)
{
    if (is_stream(call) && isatty(STDIN_FILENO))
        return refuse_terminal(call);
    int64_t count = 0;
    events_catch_stop(call->client);
    qc_status status = is_stream(call)
                           ? qc_restore_fd(call->client, STDIN_FILENO, on_progress, &count)
                           : qc_restore(call->client, call->words[0], on_progress, &count);
    return status == QC_OK ? say_count(call, "restored", count, "from")
                           : say_transfer_failure(call, status);
}

const struct qctl_command backup_commands[] = {
    {"backup", "FILE", 1, 1, run_backup, "Save the state of one moment, while serving",
     "FILE is replaced only by a whole backup that is on disk. - means stdout.\n"
     "Temporary queues, and what queues retain for replay, are left out.",
     FLAGS({OPT_CHECK, "Only verify that FILE, or - for stdin, is whole; needs no node"}),
     "qctl backup monday.rqb\n"
     "qctl backup - | gzip >monday.rqb.gz\n"
     "qctl backup --check monday.rqb"},
    {"restore", "FILE", 1, 1, run_restore, "Fill an empty cluster from a backup",
     "- means stdin. Nothing is kept unless the backup is whole. After an\n"
     "interruption, run it again.",
     NULL, "qctl restore monday.rqb -s new1:7400"},
    {0},
};
