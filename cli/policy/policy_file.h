/* Our own policy files: a [PATTERN] line, then KEY = VALUE lines. INI libraries cut a section's
 * name far short of a pattern's 255 bytes, silently, so these few rules are read here. */
#ifndef CLI_POLICY_POLICY_FILE_H
#define CLI_POLICY_POLICY_FILE_H

#include "cli/core/source.h"
#include "cli/policy/settings.h"

/* From a loaded source. Explains the first fault, and returns false. */
bool policy_file_read(struct source *source, struct settings *settings);
/* To stdout, in a form that reads back the same. */
void policy_file_write(const struct settings *settings);

#endif
