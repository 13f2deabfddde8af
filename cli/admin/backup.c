/* backup and restore. */
#include "cli/commands.h"
#include "cli/core/events.h"
#include "cli/core/say.h"
#include "cli/core/support.h"

#include <inttypes.h>
#include <string.h>

typedef qc_status transfer_call(qc_client *client, const char *path, qc_progress *progress,
                                void *context);

static void on_progress(void *context, uint64_t done, uint64_t total)
{
    *(int64_t *)context = (int64_t)done;
    say_progress("%" PRIu64 " of %" PRIu64 " messages", done, total);
}

static int run_with_file(const struct qctl_call *call, transfer_call *transfer, const char *done,
                         const char *preposition)
{
    const char *path = call->words[0];
    if (strcmp(path, "-") == 0)
        return say_usage(call, "%s needs a file, not a stream", call->command->name);
    int64_t count = 0;
    events_catch_stop(call->client);
    qc_status status = transfer(call->client, path, on_progress, &count);
    if (status == QC_NOT_DONE && events_stop_signal())
        return say_failure(events_exit_code(EXIT_DONE), "%s", qc_error(call->client));
    if (status != QC_OK)
        return say_status(call->client, status);
    return say_done(call, json_pack("{sI}", "messages", (json_int_t)count),
                    "%s %" PRId64 " message%s %s %s", done, count, plural(count), preposition,
                    path);
}

static int run_backup(struct qctl_call *call)
{
    return run_with_file(call, qc_backup, "saved", "to");
}

static int run_restore(struct qctl_call *call)
{
    return run_with_file(call, qc_restore, "restored", "from");
}

const struct qctl_command backup_commands[] = {
    {"backup", "FILE", 1, 1, run_backup, "Save the state of one moment, while serving",
     "FILE is replaced only by a whole backup that is on disk.", NULL, "qctl backup monday.rqb"},
    {"restore", "FILE", 1, 1, run_restore, "Fill an empty cluster from a backup",
     "The whole file is checked first. After an interruption, run it again.", NULL,
     "qctl restore monday.rqb -s new1:7400"},
    {0},
};
