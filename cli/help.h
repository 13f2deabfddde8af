/* Help, made from the tables of commands and options. */
#ifndef CLI_HELP_H
#define CLI_HELP_H

#include "cli/core/call.h"

#include <stdio.h>

void help_overview(FILE *out);
/* The commands that start with `noun`, such as "queue". */
void help_noun(FILE *out, const char *noun);
void help_command(FILE *out, const struct qctl_command *command);

#endif
