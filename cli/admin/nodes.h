/* The table of nodes that `status` and `top` print. */
#ifndef CLI_ADMIN_NODES_H
#define CLI_ADMIN_NODES_H

#include "qclient.h"

/* From the row of the verb "status". Returns how many lines it printed. */
size_t nodes_print(const qc_row *status);

/* Says, from a row with "nodes", which hold writes that the cluster lost. Returns how many do. */
size_t nodes_report_lost_writes(const qc_row *row, bool print);

#endif
