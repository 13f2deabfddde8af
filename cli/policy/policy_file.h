/* Our own policy files: INI text whose sections are patterns. */
#ifndef CLI_POLICY_POLICY_FILE_H
#define CLI_POLICY_POLICY_FILE_H

#include "cli/policy/settings.h"
#include "wire/base/text_reader.h"

/* Parses a file that has been read whole. Explains the first fault, and returns false. */
bool policy_file_read(struct text_reader *file, struct settings *settings);
/* Writes the settings to stdout, in a form that reads back the same. */
void policy_file_write(const struct settings *settings);

#endif
