#include "wire/base/units.h"

#include "wire/limits.h"

#include <float.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

struct unit {
    const char *name;
    uint64_t factor;
};

/* Formatting takes the first that divides. */
static const struct unit time_units[] = {
    {"d", 86400000}, {"h", 3600000}, {"m", 60000},  {"s", 1000},
    {"ms", 1},       {"min", 60000}, {"sec", 1000}, {NULL, 0},
};

static const struct unit size_units[] = {
    {"TiB", 1ULL << 40},
    {"GiB", 1 << 30},
    {"MiB", 1 << 20},
    {"KiB", 1 << 10},
    {"", 1},
    {"B", 1},
    {"K", 1 << 10},
    {"M", 1 << 20},
    {"G", 1 << 30},
    {"T", 1ULL << 40},
    {"KB", 1000},
    {"MB", 1000000},
    {"GB", 1000000000},
    {"TB", 1000000000000},
    {NULL, 0},
};

static bool is_digit(uint8_t c)
{
    return c >= '0' && c <= '9';
}

static bool is_letter(uint8_t c)
{
    return (c | 0x20) >= 'a' && (c | 0x20) <= 'z';
}

static bool is_space(uint8_t c)
{
    return c == ' ' || c == '\t';
}

static struct slice take_while(struct reader *in, bool (*belongs)(uint8_t))
{
    size_t size = 0;
    while (size < in->left && belongs(in->at[size]))
        size++;
    return get_raw(in, size);
}

bool units_parse_count(struct slice text, uint64_t *count)
{
    *count = 0;
    for (size_t at = 0; at < text.size; at++)
        if (!is_digit(text.data[at]) || __builtin_mul_overflow(*count, 10, count) ||
            __builtin_add_overflow(*count, text.data[at] - '0', count))
            return false;
    return text.size > 0;
}

static uint64_t factor_of(struct slice name, const struct unit *units)
{
    for (; units->name; units++)
        if (strlen(units->name) == name.size &&
            (name.size == 0 || strncasecmp(units->name, (const char *)name.data, name.size) == 0))
            break;
    return units->factor;
}

/* Reads a number with its unit. On failure the reader stands at the fault. */
static bool take_quantity(struct reader *in, const struct unit *units, uint64_t *value)
{
    take_while(in, is_space);
    if (!units_parse_count(take_while(in, is_digit), value))
        return false;
    struct slice fraction = {0};
    if (in->left > 0 && *in->at == '.') {
        get_u8(in);
        fraction = take_while(in, is_digit);
    }
    take_while(in, is_space);
    struct reader ahead = *in;
    uint64_t factor = factor_of(take_while(&ahead, is_letter), units);
    uint64_t part = 0;
    for (size_t at = fraction.size; at > 0; at--)
        part = (part + (uint64_t)(fraction.data[at - 1] - '0') * factor) / 10;
    if (factor == 0 || __builtin_mul_overflow(*value, factor, value) ||
        __builtin_add_overflow(*value, part, value))
        return false;
    *in = ahead;
    take_while(in, is_space);
    return true;
}

bool units_parse_duration(struct slice text, uint64_t *ms, struct problem *problem)
{
    *ms = 0;
    if (slice_is(text, "0"))
        return true;
    struct reader in = reader_of(text);
    do {
        uint64_t part;
        if (!take_quantity(&in, time_units, &part))
            return problem_set(problem,
                               "'%.*s' is no duration (position %zu); write a number and a unit, "
                               "such as 250ms, 5s, 10m, 2h or 7d",
                               SLICE_ARGS(text), text.size - in.left + 1);
        if (part > LIMIT_DURATION_MS - *ms)
            return problem_set(problem, "'%.*s' is too long; the limit is 100 years",
                               SLICE_ARGS(text));
        *ms += part;
    } while (in.left > 0);
    return true;
}

bool units_parse_size(struct slice text, uint64_t *bytes, struct problem *problem)
{
    struct reader in = reader_of(text);
    if (take_quantity(&in, size_units, bytes) && in.left == 0)
        return true;
    return problem_set(problem,
                       "'%.*s' is no size (position %zu); write one such as 4096, 64KiB or 2GiB",
                       SLICE_ARGS(text), text.size - in.left + 1);
}

static const char *format(uint64_t value, const struct unit *units, char text[UNITS_TEXT_SIZE])
{
    while (value % units->factor != 0)
        units++;
    snprintf(text, UNITS_TEXT_SIZE, "%" PRIu64 "%s", value / units->factor, units->name);
    return text;
}

const char *units_format_duration(uint64_t ms, char text[UNITS_TEXT_SIZE])
{
    return ms ? format(ms, time_units, text) : memcpy(text, "0s", sizeof "0s");
}

const char *units_format_size(uint64_t bytes, char text[UNITS_TEXT_SIZE])
{
    return bytes ? format(bytes, size_units, text) : memcpy(text, "0", sizeof "0");
}

size_t units_format_float(double value, char text[FLOAT_TEXT_SIZE])
{
    for (int digits = DBL_DIG; digits <= DBL_DECIMAL_DIG; digits++) {
        snprintf(text, FLOAT_TEXT_SIZE, "%.*g", digits, value);
        if (strtod(text, NULL) == value)
            break;
    }
    /* The library's user may have set a locale, whose decimal point can have several bytes. */
    char *point = text + strspn(text, "-0123456789");
    const char *rest = point + strcspn(point, "e0123456789");
    if (rest > point) {
        *point = '.';
        memmove(point + 1, rest, strlen(rest) + 1);
    }
    return strlen(text);
}
