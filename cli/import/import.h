/* Turns another broker's configuration into policies. Whatever no rule used is named afterwards, so
 * nothing is dropped in silence. */
#ifndef CLI_IMPORT_IMPORT_H
#define CLI_IMPORT_IMPORT_H

#include "cli/core/say.h"
#include "cli/import/xml.h"
#include "cli/policy/settings.h"

struct omission {
    size_t line, order;
    char *what, *why;
};

struct import {
    struct xml *root;
    struct settings settings;
    struct omission *omissions;
    size_t omission_count;
    bool too_large;
};

/* Explains a file that cannot be used, and returns false. Release `import` either way. */
bool import_read(struct import *import, const struct source *source);
void import_print_omissions(const struct import *import, const struct qctl_call *call);
void import_release(struct import *import);

/* The rules of each family. */
void import_activemq(struct import *import);
void import_artemis(struct import *import);

/* ---- For the rules ---- */

/* The settings inside `node` go to `pattern`. */
struct scope {
    struct import *import;
    struct xml *node;
    const char *pattern;
};

/* Names `node`, with all inside it, as not carried over. */
FORMATS(3) void import_omit(struct import *import, struct xml *node, const char *why, ...);
/* Whether `text` is a name, or with `wildcards` a pattern, that the cluster takes. If not, `node`
 * is named as not carried over. */
bool import_check_name(struct import *import, struct xml *node, const char *text, bool wildcards);

/* Sets a key, on account of `from`. The last value wins, and one that loses is named. */
FORMATS(4)
void scope_set(const struct scope *scope, const struct xml *from, const char *key,
               const char *format, ...);
void scope_set_duration(const struct scope *scope, const struct xml *from, const char *key,
                        int64_t ms);
/* Sets a key to the queue or topic `prefix` `name` `suffix`, if that is a name. */
void scope_set_target(const struct scope *scope, struct xml *from, const char *key, bool is_topic,
                      const char *prefix, const char *name, const char *suffix);

/* Each reads the child `name` of the scope's node and returns it, marked as used. They return NULL
 * and leave the value alone if it is absent, or unreadable, in which case it is named. */
struct xml *scope_text(const struct scope *scope, const char *name, const char **text);
struct xml *scope_integer(const struct scope *scope, const char *name, int64_t *number);
struct xml *scope_number(const struct scope *scope, const char *name, double least, double most,
                         double *number);
struct xml *scope_boolean(const struct scope *scope, const char *name, bool *truth);

#endif
