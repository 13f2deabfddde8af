#include "cli/admin/nodes.h"

#include "cli/core/show.h"
#include "cli/core/table.h"

#include <inttypes.h>

size_t nodes_print(const qc_row *status)
{
    say("cluster %s: node %" PRId64 " leads in term %" PRId64 ", at index %" PRId64,
        qc_row_string(status, "cluster"), qc_row_integer(status, "leader"),
        qc_row_integer(status, "term"), qc_row_integer(status, "commit_index"));
    struct table table = {.headings = {"NODE", "ADDRESS", "ROLE", "VOTER", ">LAG", ">FREE DISK"}};
    const qc_row *node;
    size_t count = 0;
    for (; (node = qc_row_child(status, "nodes", count)); count++) {
        bool reachable = qc_row_boolean(node, "reachable");
        bool measured = reachable && qc_row_type(node, "free_bytes") == QC_INTEGER;
        table_number(&table, qc_row_integer(node, "id"));
        table_text(&table, qc_row_string(node, "address"));
        table_text(&table, reachable ? qc_row_string(node, "role") : "unreachable");
        table_text(&table, qc_row_boolean(node, "voter") ? "yes" : "no");
        table_number(&table, qc_row_integer(node, "lag"));
        table_text(&table, measured ? shown_size(qc_row_integer(node, "free_bytes")).text : NULL);
    }
    table_print(&table);
    return count + 2;
}
