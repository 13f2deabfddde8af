/* The table of nodes that `status` and `top` print. */
#ifndef CLI_ADMIN_NODES_H
#define CLI_ADMIN_NODES_H

#include "qclient.h"

/* From the row of the verb "status". Returns how many lines it printed. */
size_t nodes_print(const qc_row *status);

#endif
