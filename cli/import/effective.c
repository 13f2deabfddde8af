#include "cli/import/effective.h"

#include "cli/core/support.h"
#include "wire/base/text.h"
#include "wire/base/units.h"

#include <stdlib.h>
#include <strings.h>

enum { NAME_LIMIT = 255, PATTERN_LIMIT = 2000 };

#define TOO_LARGE "its patterns and their overlaps pass the limit of 2,000, or of 20,000 values"
#define CENTURY_MS (100 * 365 * 86400e3)
#define DEFAULT_TARGET "DLQ.{queue}"

enum import_format { AS_NUMBER, AS_RATIO, AS_DURATION, AS_SIZE, AS_BOOLEAN, AS_TARGET };

static const struct import_key_rule {
    const char *name;
    enum import_format format;
    double most;      /* The cluster's limit. */
    const char *safe; /* The value that harms no message; it also stands for any above `most`. */
} keys[KEY_COUNT] = {
    {"max-deliveries", AS_NUMBER, 1e9, "unlimited"},
    {"retry-delay", AS_DURATION, CENTURY_MS, NULL},
    {"retry-multiplier", AS_RATIO, 1000, NULL},
    {"retry-max-delay", AS_DURATION, CENTURY_MS, "none"},
    {"retry-jitter", AS_RATIO, 1, NULL},
    {"retry-in-cluster", AS_BOOLEAN, 1, NULL},
    {"dead-letter", AS_TARGET, 1, DEFAULT_TARGET},
    {"expiry", AS_TARGET, 1, DEFAULT_TARGET},
    {"dead-letter-non-persistent", AS_BOOLEAN, 1, "true"},
    {"ttl", AS_DURATION, CENTURY_MS, "none"},
    {"dedupe-size", AS_NUMBER, 1e7, NULL},
    {"dedupe-window", AS_DURATION, CENTURY_MS, NULL},
    {"max-length", AS_NUMBER, 1e15, "none"},
    {"max-bytes", AS_SIZE, 1e15, "none"},
    {"auto-create", AS_BOOLEAN, 1, "true"},
};

/* ---- Patterns ---- */

const char *import_name_fault(const char *text, bool wildcards)
{
    if (strstr(text, "${"))
        return "it holds a placeholder or entity; put the value in its place";
    if (strlen(text) > NAME_LIMIT || !text_is_printable(slice_of(text)))
        return "a name may have 255 bytes at most, and no control characters";
    if (strstr(text, "::") || strchr(strchrnul(text, '?'), '='))
        return "a name cannot have the form address::queue, or options after it";
    if (strncmp(text, "/queue/", 7) == 0 || strncmp(text, "/topic/", 7) == 0 ||
        strncmp(text, "queue://", 8) == 0 || strncmp(text, "topic://", 8) == 0)
        return "a name cannot start with /queue/, /topic/, queue:// or topic://";
    for (const char *segment = text;; segment++) {
        size_t size = strcspn(segment, "."), plain = strcspn(segment, ".*>");
        bool wildcard = size == 1 && (*segment == '*' || (*segment == '>' && !segment[1]));
        if (size == 0)
            return "a name cannot have an empty segment";
        if ((plain < size || (size == 1 && *segment == '#')) && !(wildcards && wildcard))
            return wildcards ? "a wildcard must be a whole segment, and one for any number of "
                               "segments must be last"
                             : "a name cannot hold a wildcard";
        if (!*(segment += size))
            return NULL;
    }
}

/* Writes the pattern of the names that match both, and returns false if there are none. */
static bool intersect(const char *a, const char *b, char both[2 * NAME_LIMIT + 2])
{
    char *end = both;
    while (*a && *b && *a != '>' && *b != '>') {
        size_t a_size = strcspn(a, "."), b_size = strcspn(b, ".");
        if (*a != '*' && *b != '*' && (a_size != b_size || memcmp(a, b, a_size) != 0))
            return false;
        end = *a == '*' ? mempcpy(end, b, b_size) : mempcpy(end, a, a_size);
        *end++ = '.';
        a += a_size + (a[a_size] != '\0');
        b += b_size + (b[b_size] != '\0');
    }
    if (*a != '>' && *b != '>' && (*a || *b))
        return false;
    const char *rest = *a == '>' ? b : a;
    memcpy(*rest ? end : end - 1, rest, strlen(rest) + 1);
    return true;
}

bool import_pattern_covers(const char *wide, const char *narrow)
{
    char both[2 * NAME_LIMIT + 2];
    return intersect(wide, narrow, both) && strcmp(both, narrow) == 0;
}

/* Keeps the segments that are plain, and lets `>` stand for the rest. */
static char *widened(const char *pattern)
{
    int size = (int)lesser(strcspn(pattern, "$*>#"), NAME_LIMIT - 1);
    while (size > 0 && pattern[size - 1] != '.')
        size--;
    char *wide = format_text("%.*s>", size, pattern);
    if (import_name_fault(wide, true))
        memcpy(wide, ">", 2);
    return wide;
}

void entries_add(struct import_entries *entries, struct import_entry entry, const char *pattern)
{
    const char *fault = import_name_fault(pattern, true);
    if (fault)
        import_omit(entries->import, entry.node, "%s", fault);
    entry.pattern = fault ? widened(pattern) : need(strdup(pattern));
    entry.unread |= fault != NULL;
    entries->items = grow_array(entries->items, entries->count, sizeof entry);
    entries->items[entries->count++] = entry;
}

static int compare_entries(const void *left, const void *right)
{
    const struct import_entry *a = left, *b = right;
    const char *x = a->pattern, *y = b->pattern;
    while (*x && *x == *y)
        x++, y++;
    int order = ((*x == '*') + 2 * (*x == '>')) - ((*y == '*') + 2 * (*y == '>'));
    if (order == 0)
        order = strcmp(x, y);
    return order != 0 ? order : (a->node->line > b->node->line) - (a->node->line < b->node->line);
}

/* ---- Values ---- */

void effective_offer(struct effective *effective, enum import_key key, double number,
                     const struct xml *from)
{
    struct effective_value *value = &effective->values[key];
    if (!value->offered ||
        (key == KEY_RETRY_JITTER ? number < value->number : number > value->number))
        value->number = number;
    if (!value->from)
        value->from = from;
    value->offered = true;
}

void effective_offer_target(struct effective *effective, enum import_key key, struct xml *from,
                            bool is_topic, const char *prefix, const char *name, const char *suffix)
{
    char *target = format_text("%s%s%s", prefix, name, suffix);
    const char *fault = strcasecmp(target, "discard") == 0 && !is_topic
                            ? "that word would destroy the messages; rename the queue"
                            : import_name_fault(target, false);
    if (fault)
        import_omit(effective->import, from, "%s", fault);
    else if (!effective->values[key].target)
        effective->values[key].target = format_text("%s%s", is_topic ? "topic:" : "", target);
    effective_offer(effective, key, 1, from);
    free(target);
}

double effective_number(struct effective *effective, enum import_key key, struct xml *node,
                        double absent)
{
    if (!xml_use(node))
        return absent;
    char *end;
    double number = strtod(node->text, &end);
    const char *units = "kmg", *unit = NULL;
    /* Artemis writes sizes as "10M", "10Mb" or "10MiB", all in powers of 1024. */
    if (keys[key].format == AS_SIZE && end != node->text) {
        end += strspn(end, " ");
        unit = *end ? strchr(units, *end | 0x20) : NULL;
        end += unit != NULL;
        end += strcasecmp(end, "b") == 0 || strcasecmp(end, "ib") == 0 ? strlen(end) : 0;
    }
    if (end != node->text && !*end && number >= -1 && isfinite(number))
        return unit ? number * pow(1024, (double)(unit - units + 1)) : number;
    import_omit(effective->import, node, "%s",
                strstr(node->text, "${") ? import_name_fault(node->text, false)
                                         : "expected a number, or -1");
    effective->values[key].doubt = node;
    return absent;
}

bool effective_boolean(struct effective *effective, enum import_key key, struct xml *node,
                       bool absent)
{
    if (!import_boolean(effective->import, node, &absent))
        effective->values[key].doubt = node;
    return absent;
}

/* Release the result with free(). */
static char *format_value(const struct import_key_rule *key, const struct effective_value *value)
{
    char text[UNITS_TEXT_SIZE];
    double number = fmax(0, fmin(value->number, key->most));
    if (value->number > key->most && key->safe)
        return need(strdup(key->safe));
    switch (key->format) {
    case AS_NUMBER:
        return format_text("%.0f", ceil(number));
    case AS_RATIO:
        return format_text("%.10g", round(number * 1e4) / 1e4);
    case AS_DURATION:
        return need(strdup(units_format_duration((uint64_t)ceil(number), text)));
    case AS_SIZE:
        return need(strdup(units_format_size((uint64_t)ceil(number), text)));
    case AS_BOOLEAN:
        return need(strdup(number > 0 ? "true" : "false"));
    default:
        return need(strdup(number == 0     ? "discard"
                           : value->target ? value->target
                                           : DEFAULT_TARGET));
    }
}

static void write_value(struct import *import, const char *pattern,
                        const struct import_key_rule *key, const struct effective_value *value)
{
    char *text = format_value(key, value);
    bool is_safe = !key->safe || strcmp(text, key->safe) == 0 ||
                   (key->format == AS_TARGET && value->number > 0);
    if (value->doubt && !is_safe)
        import_add_omission(import, value->from->line,
                            format_text("%s=%s on %s", key->name, text, pattern),
                            format_text("what is left out at line %zu may change it, so %s is set",
                                        value->doubt->line, key->safe));
    settings_add(&import->settings, pattern, key->name, value->doubt && !is_safe ? key->safe : text,
                 value->from->line);
    free(text);
}

static void write_pattern(const struct import_entries *entries, const char *pattern,
                          void (*resolve)(struct effective *effective))
{
    const struct import_entry *covering[OVERLAP_LIMIT], *moved = NULL, *unread = NULL;
    const struct import_entry *first = entries->items, *end = first + entries->count;
    struct effective effective = {.import = entries->import, .entries = covering};
    for (const struct import_entry *entry = first; entry < end; entry++)
        if (entry->address && strcmp(entry->pattern, pattern) == 0)
            moved = entry;
    for (const struct import_entry *entry = first; entry < end; entry++) {
        if (entry->address
                ? entry != moved
                : !import_pattern_covers(entry->pattern, moved ? moved->address : pattern))
            continue;
        if (entry->unread)
            unread = entry;
        else if (effective.count == OVERLAP_LIMIT)
            entries->import->fault = "more than the limit of 100 entries match one queue";
        else
            covering[effective.count++] = entry;
    }
    resolve(&effective);
    for (enum import_key key = 0; key < KEY_COUNT; key++) {
        struct effective_value *value = &effective.values[key];
        /* The patterns that match this queue's own name must give it nothing. */
        if (moved && value->offered && !value->from)
            value->from = moved->node;
        if (unread && value->from && !xml_is(value->from, "address-settings|core"))
            value->doubt = unread->node;
        if (value->from)
            write_value(entries->import, pattern, &keys[key], value);
        free(value->target);
    }
}

static size_t add_pattern(char **patterns, size_t count, const char *pattern)
{
    for (size_t i = 0; i < count; i++)
        if (strcmp(patterns[i], pattern) == 0)
            return count;
    if (count > PATTERN_LIMIT || strlen(pattern) > NAME_LIMIT)
        return count;
    patterns[count] = need(strdup(pattern));
    return count + 1;
}

void entries_write(struct import_entries *entries, void (*resolve)(struct effective *effective))
{
    struct import *import = entries->import;
    char *patterns[PATTERN_LIMIT + 1], both[2 * NAME_LIMIT + 2];
    size_t count = 0;
    if (entries->count > SETTINGS_LIMIT)
        import->fault = TOO_LARGE;
    else if (entries->count > 0)
        qsort(entries->items, entries->count, sizeof *entries->items, compare_entries);
    for (size_t i = 0; i < entries->count && !import->fault; i++) {
        size_t earlier = count;
        count = add_pattern(patterns, count, entries->items[i].pattern);
        for (size_t j = 0; j < earlier && count > earlier; j++)
            if (intersect(patterns[j], entries->items[i].pattern, both))
                count = add_pattern(patterns, count, both);
        if (count > PATTERN_LIMIT)
            import->fault = TOO_LARGE;
    }
    for (size_t i = 0; i < count; i++) {
        if (!import->fault)
            write_pattern(entries, patterns[i], resolve);
        free(patterns[i]);
    }
    if (import->settings.count > SETTINGS_LIMIT)
        import->fault = TOO_LARGE;
    for (size_t i = 0; i < entries->count; i++)
        free(entries->items[i].pattern);
    free(entries->items);
}
