/* The options by which peek, move, redrive and queue purge choose their messages. */
#ifndef CLI_MESSAGES_FILTERS_H
#define CLI_MESSAGES_FILTERS_H

#include "cli/core/call.h"

/* For a command's flags. */
/* clang-format off */
#define FILTER_FLAGS \
    {OPT_SELECTOR, "Only messages that match"}, \
    {OPT_ID, "Only this message"}, \
    {OPT_REASON, "Only those with this last reason, or this kind from qctl reasons"}
/* clang-format on */

/* For a verb's arguments. */
#define FILTER_ARGS(call)                                                                          \
    "selector", call_text(call, OPT_SELECTOR), "id", call_text(call, OPT_ID), "reason",            \
        call_text(call, OPT_REASON)

/* An unset shell variable must not widen a command to everything. Returns an exit code. */
int filters_refuse_empty(const struct qctl_call *call, const char *action);

#endif
