#include "cli/core/show.h"

#include "cli/core/call.h"
#include "cli/core/support.h"

#include <inttypes.h>
#include <locale.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <wchar.h>

void show_start(void)
{
    setlocale(LC_CTYPE, "C.UTF-8");
}

/* Control characters, and those that reorder or break the line around them. */
static bool steers_terminal(wchar_t character)
{
    return character < 0x20 || (character >= 0x7f && character < 0xa0) ||
           (character >= 0x2028 && character <= 0x202e) ||
           (character >= 0x2066 && character <= 0x2069) || character > 0x10ffff;
}

/* The size of the character that starts `text`, or 0 if it is unfit to show. */
static size_t showable_size(const char *text, size_t size, wchar_t *character)
{
    size_t used = mbrtowc(character, text, size, &(mbstate_t){0});
    return used <= size && !steers_terminal(*character) ? used : 0;
}

void show_escaped(FILE *out, const char *text, size_t size, bool keep_layout)
{
    for (size_t at = 0; at < size;) {
        wchar_t character;
        size_t used = showable_size(text + at, size - at, &character);
        bool layout = text[at] == '\n' || text[at] == '\t';
        if (used > 0)
            fwrite(text + at, 1, used, out);
        else if (layout && keep_layout)
            fputc(text[at], out);
        else if (layout)
            fputs(text[at] == '\n' ? "\\n" : "\\t", out);
        else
            fprintf(out, "\\x%02x", (unsigned char)text[at]);
        at += used ? used : 1;
    }
}

char *shown_excerpt(const char *text, size_t size, size_t limit)
{
    size_t kept = size < limit ? size : limit;
    while (kept < size && kept + 3 > limit && kept > 0 && (text[kept] & 0xc0) == 0x80)
        kept--;
    char *shown = NULL;
    size_t shown_size;
    FILE *out = need(open_memstream(&shown, &shown_size));
    show_escaped(out, text, kept, false);
    fputs(kept < size ? "..." : "", out);
    fclose(out);
    return need(shown);
}

size_t shown_width(const char *text)
{
    size_t width = 0;
    for (size_t at = 0, size = strlen(text); at < size;) {
        wchar_t character;
        size_t used = showable_size(text + at, size - at, &character);
        width += used && wcwidth(character) >= 0 ? (size_t)wcwidth(character) : 1;
        at += used ? used : 1;
    }
    return width;
}

char *shown_shell_word(const char *text)
{
    static const char plain[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-+:/@";
    if (*text && text[strspn(text, plain)] == '\0')
        return need(strdup(text));
    char *word = need(malloc(4 * strlen(text) + 3));
    char *end = stpcpy(word, "'");
    for (; *text; text++)
        end = *text == '\'' ? stpcpy(end, "'\\''") : mempcpy(end, text, 1);
    memcpy(end, "'", 2);
    return word;
}

struct label shown_time(int64_t ms)
{
    struct label label = {"?"};
    time_t moment = (time_t)(ms / 1000), now = (time_t)(wall_ms() / 1000);
    struct tm then, today;
    if (!localtime_r(&moment, &then) || !localtime_r(&now, &today))
        return label;
    bool same_day = then.tm_year == today.tm_year && then.tm_yday == today.tm_yday;
    strftime(label.text, sizeof label.text, same_day ? "%T" : "%F %T", &then);
    return label;
}

struct label shown_duration(int64_t ms)
{
    static const struct {
        int64_t ms;
        char letter;
    } units[] = {{86400000, 'd'}, {3600000, 'h'}, {60000, 'm'}, {1000, 's'}};
    struct label label;
    for (size_t i = 0; i + 1 < LENGTH(units); i++) {
        if (ms >= units[i].ms) {
            snprintf(label.text, sizeof label.text, "%" PRId64 "%c%02d%c", ms / units[i].ms,
                     units[i].letter, (int)(ms % units[i].ms / units[i + 1].ms),
                     units[i + 1].letter);
            return label;
        }
    }
    if (ms >= 1000)
        snprintf(label.text, sizeof label.text, "%" PRId64 "s", ms / 1000);
    else
        snprintf(label.text, sizeof label.text, "%" PRId64 "ms", larger(ms, 0));
    return label;
}

struct label shown_size(int64_t bytes)
{
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB"};
    double size = (double)bytes;
    size_t unit = 0;
    for (; size >= 1024 && unit + 1 < LENGTH(units); unit++)
        size /= 1024;
    struct label label;
    snprintf(label.text, sizeof label.text, "%.*f %s", unit ? 1 : 0, size, units[unit]);
    return label;
}
