#include "wire/base/timestamp.h"

#include "wire/base/text.h"
#include "wire/base/units.h"

#include <ctype.h>
#include <time.h>

enum { TEXT_MAX = 48, SECONDS_DIGITS = 10, MILLISECONDS_DIGITS = 13 };

/* Moves `*text` past what has this format, and changes nothing if it has another. */
static bool take(const char **text, const char *format, struct tm *fields)
{
    struct tm parsed = *fields;
    const char *end = strptime(*text, format, &parsed);
    if (end == NULL)
        return false;
    *fields = parsed;
    *text = end;
    return true;
}

static uint64_t take_milliseconds(const char **text)
{
    uint64_t ms = 0, worth = 1000;
    if (**text == '.')
        while (isdigit((unsigned char)*++*text))
            ms += (uint64_t)(**text - '0') * (worth /= 10);
    return ms;
}

static bool parse_calendar(const char *text, bool local, uint64_t *wall_ms)
{
    struct tm fields = {0};
    bool dated = take(&text, "%Y-%m-%d", &fields);
    if (!dated && (!local || localtime_r(&(time_t){time(NULL)}, &fields) == NULL))
        return false;
    fields.tm_sec = 0;
    bool timed = take(&text, "T%H:%M", &fields) || take(&text, " %H:%M", &fields);
    uint64_t ms = timed && take(&text, ":%S", &fields) ? take_milliseconds(&text) : 0;
    bool zoned = timed && take(&text, " %z", &fields);
    if (*text != '\0' || !(dated || timed) || !(zoned || local))
        return false;
    int day = fields.tm_mday;
    long zone_s = fields.tm_gmtoff;
    fields.tm_isdst = -1;
    int64_t seconds = zoned ? timegm(&fields) - zone_s : mktime(&fields);
    *wall_ms = (uint64_t)seconds * 1000 + ms;
    /* The C library moves a day that does not exist into the next month. */
    return seconds >= 0 && fields.tm_mday == day;
}

bool timestamp_parse(struct slice text, bool local, uint64_t *wall_ms)
{
    char upper[TEXT_MAX + 1] = "";
    text = text_trim(text);
    if (units_parse_count(text, wall_ms)) {
        *wall_ms *= text.size == SECONDS_DIGITS ? 1000 : 1;
        return text.size == SECONDS_DIGITS || text.size == MILLISECONDS_DIGITS;
    }
    for (size_t i = 0; i < lesser(text.size, TEXT_MAX); i++)
        upper[i] = (char)toupper(text.data[i]);
    return strlen(upper) == text.size && parse_calendar(upper, local, wall_ms);
}
