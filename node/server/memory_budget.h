/* The memory that all of a node's connections may hold together, by every way in.
 *
 * A use may grow to its ceiling while the node is within its total. Past the total every use is
 * pushed back to its floor, which it may always hold: a gateway's requests pass through the server,
 * so neither may starve the other. Each user of the budget decides whom to slow down or close. */
#ifndef NODE_SERVER_MEMORY_BUDGET_H
#define NODE_SERVER_MEMORY_BUDGET_H

#include <stdbool.h>
#include <stddef.h>

enum memory_use {
    MEMORY_SERVER_INPUT,     /* Not yet a whole frame, or waiting for the log. */
    MEMORY_SERVER_OUTPUT,    /* Not yet taken by the kernel. */
    MEMORY_GATEWAY_FRAMES,   /* Large frames that are arriving. */
    MEMORY_GATEWAY_REQUESTS, /* Not yet answered by the cluster. */
    MEMORY_GATEWAY_HELD,     /* Deliveries, open transactions and output. */
    MEMORY_HTTP_BODIES,
    MEMORY_USES,
};

/* Zero is empty, and has the full size. */
struct memory_budget {
    size_t used[MEMORY_USES], total;
    /* On a node with little memory, the total and with it each floor and ceiling shrink to this. */
    size_t bytes_max;
};

/* Changes what one holder is charged, which it keeps in `*charged`, to `bytes`. */
void memory_budget_charge(struct memory_budget *budget, enum memory_use use, size_t *charged,
                          size_t bytes);
/* What a size for a node with much memory shrinks to on this one. */
size_t memory_budget_scale(const struct memory_budget *budget, size_t bytes);
/* Whether this use is within the budget, and so may take more. */
bool memory_budget_allows(const struct memory_budget *budget, enum memory_use use);

#endif
