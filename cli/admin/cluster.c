/* cluster check, add, remove and transfer. */
#include "cli/admin/nodes.h"
#include "cli/commands.h"
#include "cli/core/events.h"
#include "cli/core/steps.h"
#include "cli/core/support.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { GOAL_POLL_MS = 20 };

/* Repeats a verb until its goal is reached. A node with much to catch up on may rightly take long,
 * so the timeout counts from the last change in what the cluster says that it waits for. */
static int pursue(const struct qctl_call *call, const char *verb, const char *const *arguments)
{
    struct steps steps = {.client = call->client, .verb = verb, .arguments = arguments};
    char *awaited = need(strdup(""));
    int64_t changed_ms = steady_ms();
    while (steps_next(&steps) && !steps.finished) {
        const char *waiting = qc_row_string(last_row(call->client, 0), "waiting");
        if (waiting && strcmp(waiting, awaited) != 0) {
            free(awaited);
            awaited = need(strdup(waiting));
            changed_ms = steady_ms();
        }
        if (steady_ms() - changed_ms > call->timeout_ms)
            break;
        say_progress("%s", awaited);
        events_pause_until(call->client, steady_ms() + GOAL_POLL_MS);
    }
    int code = steps_end(&steps);
    if (code == EXIT_DONE && !steps.finished)
        code = say_failure(EXIT_UNKNOWN, "not done in time%s%s; it is safe to run this again",
                           *awaited ? ": " : "", awaited);
    free(awaited);
    return code;
}

static bool read_node_id(const struct qctl_call *call, const char *text, int64_t *id)
{
    if (parse_integer(text, id) && *id > 0)
        return true;
    say_usage(call, "a node's id is a whole number from 1 up, not '%s'", text);
    return false;
}

static void print_check(const qc_row *check)
{
    struct table table = {.headings = {"NODE", "DIGEST"}};
    const qc_row *node;
    for (size_t i = 0; (node = qc_row_child(check, "nodes", i)); i++) {
        const char *digest = qc_row_string(node, "digest");
        table_number(&table, qc_row_integer(node, "id"));
        table_text(&table, digest ? digest : "no answer");
    }
    table_print(&table);
    if (qc_row_boolean(check, "agree"))
        say("%s agree at index %" PRId64,
            qc_row_boolean(check, "complete") ? "all replicas" : "the replicas that answered",
            qc_row_integer(check, "index"));
}

static int run_check(struct qctl_call *call)
{
    int code = pursue(call, "cluster.check", NULL);
    if (code != EXIT_DONE)
        return code;
    const qc_row *check = last_row(call->client, 0);
    (call->json ? say_row : print_check)(check);
    if (nodes_report_lost_writes(check, !call->json) > 0)
        return say_failure(EXIT_REFUSED, "the cluster has lost confirmed writes, and a node keeps "
                                         "the files that hold them; see: qctl status");
    if (!qc_row_boolean(check, "agree"))
        return say_failure(EXIT_REFUSED,
                           "the replicas differ at index %" PRId64 "; take a backup, then restart "
                           "the odd node on an empty directory",
                           qc_row_integer(check, "index"));
    if (!qc_row_boolean(check, "complete"))
        return say_failure(EXIT_UNREACHABLE, "not every node answered; see: qctl status");
    return EXIT_DONE;
}

static int run_add(struct qctl_call *call)
{
    char *address = call->words[1], *equals = strchr(call->words[0], '=');
    if (!address && equals) {
        *equals = '\0';
        address = equals + 1;
    }
    int64_t id;
    if (!address)
        return say_usage(call, "cluster add needs ID and HOST:PORT");
    if (!read_node_id(call, call->words[0], &id))
        return EXIT_USAGE;
    int code = pursue(call, "cluster.add", QC_ARGS("id", call->words[0], "address", address));
    if (code != EXIT_DONE)
        return code;
    return say_done(call, json_pack("{sIsb}", "id", (json_int_t)id, "voter", true),
                    "node %" PRId64 " is a voter", id);
}

static int run_remove(struct qctl_call *call)
{
    int64_t id;
    if (!read_node_id(call, call->words[0], &id))
        return EXIT_USAGE;
    int code = pursue(call, "cluster.remove", QC_ARGS("id", call->words[0]));
    if (code != EXIT_DONE)
        return code;
    return say_done(call, json_pack("{sIsb}", "id", (json_int_t)id, "removed", true),
                    "node %" PRId64 " is removed; you can stop it", id);
}

static int run_transfer(struct qctl_call *call)
{
    int64_t id;
    if (call->words[0] && !read_node_id(call, call->words[0], &id))
        return EXIT_USAGE;
    int code = pursue(call, "cluster.transfer", QC_ARGS("id", call->words[0]));
    if (code != EXIT_DONE)
        return code;
    id = qc_row_integer(last_row(call->client, 0), "leader");
    return say_done(call, json_pack("{sI}", "leader", (json_int_t)id), "node %" PRId64 " leads",
                    id);
}

const struct qctl_command cluster_commands[] = {
    {"cluster check", "", 0, 0, run_check, "Compare the state of all replicas at one index",
     "Exits 1 if they differ or a node keeps lost writes, and 4 if a node did not answer.", NULL,
     "qctl cluster check"},
    {"cluster add", "ID HOST:PORT", 1, 2, run_add, "Add a node, and wait until it votes",
     "Start it on an empty directory, with itself and the members in --peers.", NULL,
     "qctl cluster add 4 db4:7400"},
    {"cluster remove", "ID", 1, 1, run_remove, "Remove a node",
     "A change that would lose the majority is refused.", NULL, "qctl cluster remove 4"},
    {"cluster transfer", "[ID]", 0, 1, run_transfer, "Hand leadership to another node", NULL, NULL,
     "qctl cluster transfer 2"},
    {0},
};
