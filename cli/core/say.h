/* What qctl prints: data on stdout, everything else on stderr. Each call makes one line, in which
 * users' text is escaped. */
#ifndef CLI_CORE_SAY_H
#define CLI_CORE_SAY_H

#include "cli/core/call.h"

#include <jansson.h>

#define FORMATS(index) __attribute__((format(printf, index, (index) + 1)))

FORMATS(1) void say(const char *format, ...);
/* Takes `object` over. */
void say_json(json_t *object);
void say_row(const qc_row *row);
/* With --json prints `object`, otherwise the text. Takes `object` over, and returns EXIT_DONE. */
FORMATS(3) int say_done(const struct qctl_call *call, json_t *object, const char *format, ...);

FORMATS(1) void say_note(const char *format, ...);
/* Returns `code`. */
FORMATS(2) int say_failure(int code, const char *format, ...);
/* Adds where to find help, and returns EXIT_USAGE. */
FORMATS(2) int say_usage(const struct qctl_call *call, const char *format, ...);
int exit_code_of(qc_status status);
/* The exit code for a call on `client`, whose failure it explains. */
int say_status(const qc_client *client, qc_status status);

/* A line that is rewritten a few times a second, when stderr is a terminal. Any other line
 * replaces it. */
FORMATS(1) void say_progress(const char *format, ...);
void say_progress_end(void);

/* Asks on a terminal, unless --force was given. `action` follows "really". Returns an exit code. */
FORMATS(2) int ask_consent(const struct qctl_call *call, const char *action, ...);

#endif
