/* The options of all commands, and the reading of a command line. */
#ifndef CLI_CORE_OPTIONS_H
#define CLI_CORE_OPTIONS_H

#include "cli/core/call.h"

enum option_kind { TAKES_NOTHING, TAKES_TEXT, TAKES_NUMBER, TAKES_DURATION, TAKES_SECONDS };

struct option_spec {
    const char *name;
    enum option_kind kind;
    const char *placeholder;
    int64_t least, most; /* A `most` of 0 is no bound. */
    char letter;
    const char *alias;
    const char *variable; /* In the environment; the option itself wins. */
};

extern const struct option_spec option_specs[OPTION_END];
/* The options that every command takes. */
extern const struct flag common_flags[];

/* Splits `argv`, in place, into the call's words and options. An unknown option is left in
 * `unknown` and ends the reading. Returns an exit code. */
int options_read(struct qctl_call *call, char **argv, const char **unknown);
/* Once the command is known: refuses `unknown`, and any option that the command does not take. */
int options_check(const struct qctl_call *call, const char *unknown);

#endif
