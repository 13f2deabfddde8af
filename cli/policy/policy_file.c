#include "cli/policy/policy_file.h"

#include "cli/core/say.h"
#include "cli/core/support.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#define NO_BREAK_SPACE "\xc2\xa0"

/* Text copied from a web page has these for spaces. A name that really has one is in quotes. */
static void mend_spaces(char *line)
{
    size_t size = strlen(NO_BREAK_SPACE);
    for (char *at = line; *(at += strcspn(at, "\"'\xc2")) == *NO_BREAK_SPACE; at++) {
        if (strncmp(at, NO_BREAK_SPACE, size) == 0) {
            *at = ' ';
            memmove(at + 1, at + size, strlen(at + size) + 1);
        }
    }
}

static bool ends_line(const char *rest)
{
    rest += strspn(rest, " \t");
    return *rest == '\0' || *rest == ';' || *rest == '#';
}

/* Cuts what stands between the first character of `text` and the `closer` that ends the line. In
 * it, a closer that is doubled stands for itself. NULL if there is no such closer. */
static char *cut_enclosed(char *text, char closer)
{
    char *kept = text;
    for (char *at = text + 1; *at; at++) {
        if (*at == closer && at[1] == closer) {
            at++;
        } else if (*at == closer && ends_line(at + 1)) {
            *kept = '\0';
            return text;
        }
        *kept++ = *at;
    }
    return NULL;
}

static bool is_quote(char character)
{
    return character == '"' || character == '\'';
}

/* Takes off the quotes, or else a comment. NULL if a quote is left open. */
static char *cut_value(char *text)
{
    text = trim(text);
    if (is_quote(*text))
        return cut_enclosed(text, *text);
    for (char *at = text; *at; at++) {
        if (isspace((unsigned char)*at) && ends_line(at)) {
            *at = '\0';
            break;
        }
    }
    return text;
}

static const char *read_section(char *line, const char **pattern)
{
    char *inside = cut_enclosed(line, ']');
    if (!inside)
        return "expected ] to close the pattern, as in [orders.>]";
    inside = trim(inside);
    *pattern = is_quote(*inside) ? cut_enclosed(inside, *inside) : inside;
    return *pattern ? NULL : "the pattern's quote is not closed";
}

static const char *read_setting(char *line, const char *pattern, struct settings *settings,
                                size_t number)
{
    char *separator = line + strcspn(line, "=:");
    if (*line == '<')
        return "this is XML; to read a broker's configuration, use: qctl policy import";
    if (*separator == '\0' || separator == line)
        return "expected [PATTERN] or KEY = VALUE; a comment starts with # or ;";
    if (!pattern)
        return "a key needs a [PATTERN] line above it; [>] is every queue";
    if (settings->count == SETTINGS_LIMIT)
        return "a file may hold 20,000 settings at most";
    *separator = '\0';
    const char *value = cut_value(separator + 1);
    if (!value)
        return "the value's quote is not closed";
    settings_add(settings, pattern, trim(line), value, number);
    const struct setting *added = &settings->items[settings->count - 1];
    if (strcmp(settings_find(settings, pattern, added->key)->value, value) != 0)
        return "this key has another value further up, for the same pattern; keep one";
    return NULL;
}

bool policy_file_read(struct source *source, struct settings *settings)
{
    const char *pattern = NULL;
    size_t size;
    settings->file = source->name;
    /* What a failed export leaves must not pass for a wish to have no policies. */
    if (source->end == 0) {
        say_note("%s is empty; a file without policies needs at least a # comment", source->name);
        return false;
    }
    for (char *line; (line = source_line(source, &size));) {
        mend_spaces(line);
        line = trim(line);
        const char *fault = NULL;
        if (strchr(line, '\r'))
            fault = "its lines end in CR alone; save it with LF or CRLF";
        else if (*line == '[')
            fault = read_section(line, &pattern);
        else if (!ends_line(line))
            fault = read_setting(line, pattern, settings, source->line_number);
        if (fault) {
            say_note("%s, line %zu: %s", source->name, source->line_number, fault);
            say_note("nothing was changed");
            return false;
        }
    }
    return true;
}

/* Release the result with free(). */
static char *doubling(const char *text, char character)
{
    char *doubled = need(malloc(2 * strlen(text) + 1)), *end = doubled;
    for (; *text; text++) {
        if (*text == character)
            *end++ = character;
        *end++ = *text;
    }
    *end = '\0';
    return doubled;
}

/* In quotes, if it could be misread without. Release the result with free(). */
static char *protected_text(const char *text)
{
    char *doubled = doubling(text, '"');
    bool ambiguous = strpbrk(text, " \"'") || strstr(text, NO_BREAK_SPACE);
    char *result = ambiguous ? format_text("\"%s\"", doubled) : need(strdup(text));
    free(doubled);
    return result;
}

static void write_section(const char *pattern)
{
    char *quoted = protected_text(pattern), *inside = doubling(quoted, ']');
    printf("\n[%s]\n", inside);
    free(inside);
    free(quoted);
}

void policy_file_write(const struct settings *settings)
{
    puts("# RaftQ policies, for: qctl policy apply");
    for (size_t i = 0; i < settings->count; i++) {
        const struct setting *item = &settings->items[i];
        if (i == 0 || strcmp(item->pattern, item[-1].pattern) != 0)
            write_section(item->pattern);
        char *value = protected_text(item->value);
        printf("%s = %s\n", item->key, value);
        free(value);
    }
}
