#include "cli/policy/policy_file.h"

#include "cli/core/say.h"
#include "cli/core/support.h"
#include "wire/base/ini.h"

#include <stdlib.h>
#include <string.h>

#define NO_BREAK_SPACE "\xc2\xa0"

static const char *add_setting(struct settings *settings, const struct ini *ini)
{
    if (!ini->section)
        return "a key needs a [PATTERN] line above it; [>] is every queue";
    if (settings->count == SETTINGS_LIMIT)
        return "a file may hold 20,000 settings at most";
    settings_add(settings, ini->section, ini->key, ini->value, ini->line);
    const struct setting *added = &settings->items[settings->count - 1];
    if (strcmp(settings_find(settings, ini->section, added->key)->value, ini->value) != 0)
        return "this key has another value further up, for the same pattern; keep one";
    return NULL;
}

bool policy_file_read(struct text_reader *file, struct settings *settings)
{
    struct ini ini = {.rest = (char *)file->text.data};
    settings->file = file->name;
    /* The empty file that a failed export leaves must not pass for a wish to have no policies. */
    if (file->text.size == 0) {
        say_note("%s is empty; a file without policies needs at least a # comment", file->name);
        return false;
    }
    while (ini_next(&ini) && *ini.key != '<')
        ini.fault = add_setting(settings, &ini);
    if (ini.key && *ini.key == '<')
        ini.fault = "this is XML; to read a broker's configuration, use: qctl policy import";
    if (ini.fault) {
        say_note("%s, line %zu: %s", file->name, ini.line, ini.fault);
        say_note("nothing was changed");
    }
    return !ini.fault;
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
    bool ambiguous = strpbrk(text, " \"'#;") || strstr(text, NO_BREAK_SPACE);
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
