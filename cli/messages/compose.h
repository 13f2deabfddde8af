/* Makes messages from options and from JSON. */
#ifndef CLI_MESSAGES_COMPOSE_H
#define CLI_MESSAGES_COMPOSE_H

#include "cli/core/call.h"

/* The option that sets a header, and the variable in which `work` passes it. */
struct header_name {
    qc_header header;
    enum option option;
    const char *variable;
};

enum { HEADER_NAMES = 6 };
extern const struct header_name header_names[HEADER_NAMES];

/* Sets on `message` what the call's options say. Returns an exit code. */
int compose_options(const struct qctl_call *call, qc_message *message);
/* Sets on `message` what one object of --json output says. Returns NULL, or else what is wrong
 * with the line, to free. */
char *compose_json(qc_message *message, const char *line, size_t size);

#endif
