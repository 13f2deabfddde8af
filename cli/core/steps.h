/* Runs a verb one bounded step at a time, so that its rows need not fit in memory.
 *
 *     struct steps steps = {.client = client, .verb = "peek", .arguments = QC_ARGS(...)};
 *     while (steps_next(&steps))
 *         use the rows of qc_last(client);
 *     return steps_end(&steps);
 */
#ifndef CLI_CORE_STEPS_H
#define CLI_CORE_STEPS_H

#include "cli/core/table.h"

struct steps {
    qc_client *client;
    const char *verb;
    const char *const *arguments;
    char *cursor;
    qc_status status;
    bool finished;
};

/* False at the end, after a failure, once stdout is lost, or when a signal asks to stop. */
bool steps_next(struct steps *steps);
/* Explains a failure, and returns the exit code. */
int steps_end(struct steps *steps);

/* Row `index` of the client's last result. */
const qc_row *last_row(const qc_client *client, size_t index);
/* qc_admin, with a failure explained. Returns the exit code. */
int run_verb(const struct qctl_call *call, const char *verb, const char *const *arguments);
/* Prints all the rows of a verb: as JSON, or in `table` through `add`. Returns the exit code. */
int list_verb(const struct qctl_call *call, const char *verb, const char *const *arguments,
              struct table *table, void (*add)(struct table *table, const qc_row *row));

#endif
