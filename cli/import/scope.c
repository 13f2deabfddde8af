#include "cli/core/support.h"
#include "cli/import/import.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

enum { NAME_LIMIT = 255 };

/* Above any count, size or time that a policy takes, and safe to multiply by ten. */
#define INTEGER_LIMIT 1000000000000000

static void add_omission(struct import *import, size_t line, char *what, char *why)
{
    import->omissions =
        grow_array(import->omissions, import->omission_count, sizeof *import->omissions);
    import->omissions[import->omission_count] =
        (struct omission){line, import->omission_count, what, why};
    import->omission_count++;
}

static char *describe(const struct xml *node)
{
    static const char *const labels[] = {"match", "name", "queue", "topic", "physicalName"};
    for (size_t i = 0; i < LENGTH(labels); i++) {
        const struct xml *label = xml_child(node, labels[i]);
        if (label && label->is_attribute)
            return format_text("<%.60s %s=\"%.80s\">", node->name, label->name, label->text);
    }
    if (node->first || (!*node->text && !node->is_attribute))
        return format_text("<%.60s>", node->name);
    return format_text("%.60s=%.80s", node->name, node->text);
}

void import_omit(struct import *import, struct xml *node, const char *why, ...)
{
    va_list arguments;
    va_start(arguments, why);
    add_omission(import, node->line, describe(node), format_list(why, arguments));
    va_end(arguments);
    xml_use_all(node);
}

static const char *name_fault(const char *text, bool wildcards)
{
    if (strstr(text, "${"))
        return "it holds a placeholder; put the value in its place";
    if (strlen(text) > NAME_LIMIT)
        return "a name may have 255 bytes at most";
    for (const char *segment = text;; segment++) {
        size_t size = strcspn(segment, "."), plain = strcspn(segment, ".*>\t\r\n");
        bool wildcard = size == 1 && (*segment == '*' || (*segment == '>' && !segment[1]));
        if (size == 0)
            return "a name cannot have an empty segment";
        if (plain < size && !(wildcards && wildcard))
            return wildcards ? "a wildcard must be a whole segment, and one for any number of "
                               "segments must be last"
                             : "a name cannot hold a wildcard";
        if (!*(segment += size))
            return NULL;
    }
}

bool import_check_name(struct import *import, struct xml *node, const char *text, bool wildcards)
{
    const char *fault = name_fault(text, wildcards);
    if (fault)
        import_omit(import, node, "%s", fault);
    return !fault;
}

void scope_set(const struct scope *scope, const struct xml *from, const char *key,
               const char *format, ...)
{
    struct import *import = scope->import;
    import->too_large = import->settings.count >= SETTINGS_LIMIT;
    if (import->too_large)
        return;
    va_list arguments;
    va_start(arguments, format);
    char *value = format_list(format, arguments);
    va_end(arguments);
    struct setting *old = settings_find(&import->settings, scope->pattern, key);
    if (!old) {
        settings_add(&import->settings, scope->pattern, key, value, from->line);
        free(value);
        return;
    }
    if (strcmp(old->value, value) != 0)
        add_omission(import, old->line, format_text("%s=%s on %s", key, old->value, old->pattern),
                     format_text("line %zu sets it for the same queues", from->line));
    free(old->value);
    old->value = value;
    old->line = from->line;
}

void scope_set_duration(const struct scope *scope, const struct xml *from, const char *key,
                        int64_t ms)
{
    static const struct {
        int64_t ms;
        const char *name;
    } units[] = {{86400000, "d"}, {3600000, "h"}, {60000, "m"}, {1000, "s"}, {1, "ms"}};
    size_t unit = ms == 0 ? 3 : 0;
    while (ms % units[unit].ms != 0)
        unit++;
    scope_set(scope, from, key, "%" PRId64 "%s", ms / units[unit].ms, units[unit].name);
}

void scope_set_target(const struct scope *scope, struct xml *from, const char *key, bool is_topic,
                      const char *prefix, const char *name, const char *suffix)
{
    char *target = format_text("%s%s%s", prefix, name, suffix);
    if (strcasecmp(target, "discard") == 0 && !is_topic)
        import_omit(scope->import, from, "that word would destroy the messages; rename the queue");
    else if (import_check_name(scope->import, from, target, false))
        scope_set(scope, from, key, "%s%s", is_topic ? "topic:" : "", target);
    free(target);
}

struct xml *scope_text(const struct scope *scope, const char *name, const char **text)
{
    struct xml *node = xml_use(xml_child(scope->node, name));
    if (node && strstr(node->text, "${")) {
        import_omit(scope->import, node, "%s", name_fault(node->text, false));
        return NULL;
    }
    if (node)
        *text = node->text;
    return node;
}

struct xml *scope_integer(const struct scope *scope, const char *name, int64_t *number)
{
    const char *text = "";
    struct xml *node = scope_text(scope, name, &text);
    int64_t value;
    if (node && parse_integer(text, &value) && value >= -1 && value <= INTEGER_LIMIT) {
        *number = value;
        return node;
    }
    if (node)
        import_omit(scope->import, node, "expected a whole number, or -1");
    return NULL;
}

struct xml *scope_number(const struct scope *scope, const char *name, double least, double most,
                         double *number)
{
    const char *text = "";
    struct xml *node = scope_text(scope, name, &text);
    char *end;
    double value = strtod(text, &end);
    if (node && end != text && !*end && value >= least && value <= most) {
        *number = value;
        return node;
    }
    if (node)
        import_omit(scope->import, node, "expected a number from %g to %g", least, most);
    return NULL;
}

struct xml *scope_boolean(const struct scope *scope, const char *name, bool *truth)
{
    const char *text = "";
    struct xml *node = scope_text(scope, name, &text);
    bool is_true = strcasecmp(text, "true") == 0 || strcmp(text, "1") == 0;
    if (is_true || strcasecmp(text, "false") == 0 || strcmp(text, "0") == 0) {
        *truth = is_true;
        return node;
    }
    if (node)
        import_omit(scope->import, node, "expected true or false");
    return NULL;
}
