/* Policy values on their way to the cluster, which takes them all or none. */
#ifndef CLI_POLICY_SETTINGS_H
#define CLI_POLICY_SETTINGS_H

#include "cli/core/call.h"

/* The most settings in one command or file. */
enum { SETTINGS_LIMIT = 20000 };

struct setting {
    char *pattern, *key, *value;
    size_t line; /* In `file`. */
};

struct settings {
    const char *file; /* NULL for the command line. */
    struct setting *items;
    size_t count;
};

/* Copies the texts. A key may have any letter case, and underscores or spaces for its dashes. */
void settings_add(struct settings *settings, const char *pattern, const char *key,
                  const char *value, size_t line);
/* The first setting with this pattern and key, or NULL. */
struct setting *settings_find(const struct settings *settings, const char *pattern,
                              const char *key);
/* Heeds --replace. A refusal names the line at fault. Returns an exit code. */
int settings_apply(const struct settings *settings, const struct qctl_call *call, bool dry_run);
/* Prints the settings as a table, or as JSON. */
void settings_print(const struct settings *settings, const struct qctl_call *call);
void settings_release(struct settings *settings);

#endif
