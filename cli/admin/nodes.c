#include "cli/admin/nodes.h"

#include "cli/core/show.h"
#include "cli/core/table.h"

#include <inttypes.h>

size_t nodes_report_lost_writes(const qc_row *row, bool print)
{
    const qc_row *node;
    size_t count = 0;
    for (size_t i = 0; (node = qc_row_child(row, "nodes", i)); i++) {
        count += qc_row_boolean(node, "lost_writes");
        if (print && qc_row_boolean(node, "lost_writes"))
            say("node %" PRId64 " keeps confirmed writes that the cluster has lost; see its log",
                qc_row_integer(node, "id"));
    }
    return count;
}

/* Returns how many lines it printed. */
static size_t report_rollout(const qc_row *node)
{
    int64_t id = qc_row_integer(node, "id");
    const char *mode = qc_row_string(node, "tls_mode");
    size_t count = mode != NULL;
    if (mode)
        say("node %" PRId64 " admits callers without TLS (--tls-mode %s)", id, mode);
    if (qc_row_boolean(node, "second_secret")) {
        say("node %" PRId64 " accepts a second secret (--second-secret-file)", id);
        count++;
    }
    return count;
}

static void put_size(struct table *table, const qc_row *node, const char *field)
{
    bool known = qc_row_boolean(node, "reachable") && qc_row_type(node, field) == QC_INTEGER;
    table_text(table, known ? shown_size(qc_row_integer(node, field)).text : NULL);
}

size_t nodes_print(const qc_row *status)
{
    say("cluster %s: node %" PRId64 " leads in term %" PRId64 ", at index %" PRId64,
        qc_row_string(status, "cluster"), qc_row_integer(status, "leader"),
        qc_row_integer(status, "term"), qc_row_integer(status, "commit_index"));
    struct table table = {.headings = {"NODE", "ADDRESS", "ROLE", "VOTER", ">LAG", ">FREE DISK",
                                       ">MEMORY", ">OF", "VERSION"}};
    const qc_row *node;
    size_t count = 0;
    for (; (node = qc_row_child(status, "nodes", count)); count++) {
        bool reachable = qc_row_boolean(node, "reachable");
        table_number(&table, qc_row_integer(node, "id"));
        table_text(&table, qc_row_string(node, "address"));
        table_text(&table, reachable ? qc_row_string(node, "role") : "unreachable");
        table_text(&table, qc_row_boolean(node, "voter") ? "yes" : "no");
        /* A node that is down is not up to date merely because nothing has been written since. */
        if (reachable || qc_row_integer(node, "lag") > 0)
            table_number(&table, qc_row_integer(node, "lag"));
        else
            table_text(&table, NULL);
        put_size(&table, node, "free_bytes");
        put_size(&table, node, "memory_used_bytes");
        put_size(&table, node, "memory_limit_bytes");
        table_text(&table, qc_row_string(node, "version"));
    }
    table_print(&table);
    for (size_t i = 0; (node = qc_row_child(status, "nodes", i)); i++) {
        count += report_rollout(node) + qc_row_boolean(node, "short_of_memory");
        if (qc_row_boolean(node, "short_of_memory"))
            say("the memory of node %" PRId64
                " is nearly full, so sends are refused; consume messages or give it more",
                qc_row_integer(node, "id"));
        if (!qc_row_boolean(node, "disk_full"))
            continue;
        say("the disk of node %" PRId64 " is full; free some space, and it goes on by itself",
            qc_row_integer(node, "id"));
        count++;
    }
    /* A leader of 1.0.0 has neither field. */
    const char *version = qc_row_string(status, "cluster_version");
    int64_t unrouted = qc_row_integer(status, "unrouted_publications");
    say("the cluster runs as version %s", version ? version : "1.0.0");
    if (unrouted > 0)
        say("publications that reached no queue: %" PRId64, unrouted);
    return count + 3 + (unrouted > 0) + nodes_report_lost_writes(status, true);
}
