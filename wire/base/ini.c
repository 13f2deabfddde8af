#include "wire/base/ini.h"

#include "wire/base/text.h"

#include <ctype.h>

#define NO_BREAK_SPACE "\xc2\xa0"

/* Text copied from a web page has no-break spaces. A name that really has one is in quotes. */
static void replace_no_break_spaces(char *line)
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

/* Returns what stands between the first character of `text` and the `closer` that ends the line,
 * with doubled closers made single. NULL if there is no such closer. */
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
    char *start = text + strspn(text, " \t");
    if (is_quote(*start))
        return cut_enclosed(start, *start);
    char *end = text;
    while (*end && !(isblank((unsigned char)*end) && ends_line(end)))
        end++;
    *end = '\0';
    return text_trim_string(text);
}

static const char *read_section(struct ini *ini, char *line)
{
    char *inside = cut_enclosed(line, ']');
    if (!inside)
        return "expected ] at the end of the line";
    inside = text_trim_string(inside);
    ini->section = is_quote(*inside) ? cut_enclosed(inside, *inside) : inside;
    return ini->section ? NULL : "the quote is not closed";
}

static const char *read_key(struct ini *ini, char *line)
{
    char *separator = line + strcspn(line, "=:");
    if (*separator == '\0' || separator == line)
        return "write KEY = VALUE, or start a comment with #";
    ini->value = cut_value(separator + 1);
    if (!ini->value)
        return "the quote is not closed";
    *separator = '\0';
    ini->key = text_trim_string(line);
    return NULL;
}

/* A line ends in LF, CRLF or CR. */
static char *take_line(struct ini *ini)
{
    char *line = ini->rest, *end = line + strcspn(line, "\r\n");
    ini->rest = end + (*end != '\0') + (end[0] == '\r' && end[1] == '\n');
    ini->line++;
    *end = '\0';
    replace_no_break_spaces(line);
    return text_trim_string(line);
}

bool ini_next(struct ini *ini)
{
    ini->value = NULL;
    while (*ini->rest && !ini->value && !ini->fault) {
        char *line = take_line(ini);
        if (ends_line(line))
            continue;
        ini->key = line;
        ini->fault = *line == '[' ? read_section(ini, line) : read_key(ini, line);
        if (!text_is_utf8(slice_of(ini->section)) || !text_is_utf8(slice_of(ini->value)))
            ini->fault = "this is not UTF-8; save the file as UTF-8";
    }
    return ini->value && !ini->fault;
}
