#include "fsm/policy/policy.h"

#include "fsm/queue/dedupe.h"
#include "wire/base/suggest.h"
#include "wire/base/text.h"
#include "wire/base/units.h"
#include "wire/name.h"

#include <inttypes.h>
#include <stdio.h>
#include <xxhash.h>

#define PLACEHOLDER "{queue}"
#define TOPIC_PREFIX "topic:"

enum value_kind { KIND_COUNT, KIND_DURATION, KIND_SIZE, KIND_RATIO, KIND_BOOLEAN, KIND_TARGET };

struct key_rule {
    const char *name;
    enum value_kind kind;
    uint64_t initial, least, most;
    const char *none; /* What POLICY_NONE is called, if the key may have it. */
};

static const struct key_rule rules[POLICY_KEY_COUNT] = {
    {"max-deliveries", KIND_COUNT, 7, 1, 1000000000, "unlimited"},
    {"retry-delay", KIND_DURATION, 1000, 0, LIMIT_DURATION_MS, NULL},
    {"retry-multiplier", KIND_RATIO, POLICY_ONE, POLICY_ONE, 1000ULL * POLICY_ONE, NULL},
    {"retry-max-delay", KIND_DURATION, POLICY_NONE, 0, LIMIT_DURATION_MS, "none"},
    {"retry-jitter", KIND_RATIO, 0, 0, POLICY_ONE, NULL},
    {"dead-letter", KIND_TARGET, TARGET_QUEUE, 0, 0, NULL},
    {"expiry", KIND_TARGET, TARGET_QUEUE, 0, 0, NULL},
    {"dead-letter-non-persistent", KIND_BOOLEAN, 1, 0, 1, NULL},
    {"ttl", KIND_DURATION, POLICY_NONE, 1, LIMIT_DURATION_MS, "none"},
    {"lease", KIND_DURATION, 300000, 1, LIMIT_DURATION_MS, NULL},
    {"dedupe-size", KIND_COUNT, 2000, 0, DEDUPE_IDS_MAX, NULL},
    {"dedupe-window", KIND_DURATION, 0, 0, LIMIT_DURATION_MS, NULL},
    {"max-length", KIND_COUNT, POLICY_NONE, 0, INT64_MAX, "none"},
    {"max-bytes", KIND_SIZE, POLICY_NONE, 0, 1ULL << 60, "none"},
    {"auto-create", KIND_BOOLEAN, 1, 0, 1, NULL},
    {"max-hold", KIND_DURATION, POLICY_NONE, 1, LIMIT_DURATION_MS, "none"},
    {"retry-in-cluster", KIND_BOOLEAN, 0, 0, 1, NULL},
    {"retain", KIND_DURATION, POLICY_NONE, 0, LIMIT_DURATION_MS, "none"},
};

/* Multiplies by a number in millionths, and stops at `most`. */
static uint64_t scale(uint64_t value, uint64_t millionths, uint64_t most)
{
    uint64_t whole, part, sum;
    uint64_t fraction = millionths % POLICY_ONE;
    part = value / POLICY_ONE * fraction + value % POLICY_ONE * fraction / POLICY_ONE;
    if (__builtin_mul_overflow(value, millionths / POLICY_ONE, &whole) ||
        __builtin_add_overflow(whole, part, &sum))
        return most;
    return sum < most ? sum : most;
}

uint64_t policy_retry_delay_ms(const struct policy *policy, uint64_t id, uint64_t attempt)
{
    uint64_t cap = policy->values[POLICY_RETRY_MAX_DELAY];
    if (cap > LIMIT_DURATION_MS)
        cap = LIMIT_DURATION_MS;
    uint64_t growth = POLICY_ONE, factor = policy->values[POLICY_RETRY_MULTIPLIER];
    for (uint64_t power = attempt > 0 ? attempt - 1 : 0; power > 0; power >>= 1) {
        if (power & 1)
            growth = scale(growth, factor, UINT64_MAX);
        factor = scale(factor, factor, UINT64_MAX);
    }
    uint64_t delay = scale(policy->values[POLICY_RETRY_DELAY], growth, cap);
    uint64_t spread = scale(delay, policy->values[POLICY_RETRY_JITTER], delay);
    if (spread == 0)
        return delay;
    /* Waits that have reached the cap still spread, below it. */
    uint64_t least = delay - spread, most = delay + spread < cap ? delay + spread : cap;
    uint8_t bytes[16];
    store_u64(bytes, id);
    store_u64(bytes + 8, attempt);
    return least + XXH3_64bits(bytes, sizeof bytes) % (most - least + 1);
}

static bool starts_with(struct slice text, const char *prefix)
{
    size_t size = strlen(prefix);
    return text.size >= size && text_is_any_case((struct slice){text.data, size}, prefix);
}

static struct slice skip(struct slice text, size_t count)
{
    return (struct slice){text.data + count, text.size - count};
}

struct slice target_name(struct target target, struct slice queue, uint8_t name[LIMIT_NAME])
{
    size_t size = 0;
    for (struct slice rest = target.name; rest.size > 0;) {
        bool placeholder = starts_with(rest, PLACEHOLDER);
        struct slice whole =
            placeholder ? queue : (struct slice){rest.data, text_character_size(rest)};
        struct slice piece = text_cut(whole, LIMIT_NAME - size);
        memcpy(name + size, piece.data, piece.size);
        size += piece.size;
        if (piece.size < whole.size)
            break;
        rest = skip(rest, placeholder ? strlen(PLACEHOLDER) : whole.size);
    }
    return (struct slice){name, size - (size > 0 && name[size - 1] == '.')};
}

/* The size of the name if it has no placeholder. */
static size_t placeholder_position(struct slice name)
{
    size_t at = 0;
    while (at < name.size && !starts_with(skip(name, at), PLACEHOLDER))
        at++;
    return at;
}

bool target_is_fixed(struct target target)
{
    return placeholder_position(target.name) == target.name.size;
}

bool target_may_be(struct target target, struct slice name)
{
    if (target.kind != TARGET_QUEUE || target_is_fixed(target))
        return target.kind == TARGET_QUEUE && slice_equal(target.name, name);
    struct slice prefix = {target.name.data, placeholder_position(target.name)};
    struct slice suffix = skip(target.name, prefix.size + strlen(PLACEHOLDER));
    return name.size > prefix.size + suffix.size && prefix.size + suffix.size > 0 &&
           slice_equal((struct slice){name.data, prefix.size}, prefix) &&
           slice_equal(skip(name, name.size - suffix.size), suffix);
}

struct target target_default(void)
{
    return (struct target){TARGET_QUEUE, slice_of("DLQ." PLACEHOLDER)};
}

const char *policy_key_name(enum policy_key key)
{
    return rules[key].name;
}

bool policy_key_parse(enum cluster_version version, struct slice text, enum policy_key *key,
                      struct problem *problem)
{
    struct suggestion nearest = {.typed = text};
    for (*key = 0; *key < policy_key_count(version); (*key)++)
        if (suggestion_consider(&nearest, rules[*key].name) == 0)
            return true;
    return problem_set(problem, "'%.*s' is no policy key; did you mean %s?",
                       SLICE_ARGS(text_cut(text, LIMIT_NAME)), nearest.best);
}

struct policy_value policy_default(enum policy_key key)
{
    struct slice name = rules[key].kind == KIND_TARGET ? target_default().name : (struct slice){0};
    return (struct policy_value){rules[key].initial, name};
}

static const char *format_number(const struct key_rule *rule, uint64_t number, char *text)
{
    if (rule->kind == KIND_DURATION)
        return units_format_duration(number, text);
    if (rule->kind == KIND_SIZE)
        return units_format_size(number, text);
    if (rule->kind == KIND_COUNT) {
        snprintf(text, UNITS_TEXT_SIZE, "%" PRIu64, number);
        return text;
    }
    int size = snprintf(text, UNITS_TEXT_SIZE, "%" PRIu64 ".%06" PRIu64, number / POLICY_ONE,
                        number % POLICY_ONE);
    while (text[size - 1] == '0')
        size--;
    text[size - (text[size - 1] == '.')] = '\0';
    return text;
}

const char *policy_value_format(enum policy_key key, struct policy_value value,
                                char text[POLICY_TEXT_SIZE])
{
    const struct key_rule *rule = &rules[key];
    const char *word;
    if (rule->kind == KIND_TARGET)
        word = value.number == TARGET_DISCARD ? "discard"
               : value.number == TARGET_TOPIC ? TOPIC_PREFIX
                                              : "";
    else if (rule->kind == KIND_BOOLEAN)
        word = value.number ? "true" : "false";
    else if (value.number == POLICY_NONE)
        word = rule->none;
    else
        return format_number(rule, value.number, text);
    snprintf(text, POLICY_TEXT_SIZE, "%s%.*s", word, SLICE_ARGS(value.name));
    return text;
}

static bool parse_target(struct slice text, struct policy_value *value, struct problem *problem)
{
    if (text_is_any_case(text, "discard")) {
        value->number = TARGET_DISCARD;
        return true;
    }
    bool topic = starts_with(text, TOPIC_PREFIX);
    value->number = topic ? TARGET_TOPIC : TARGET_QUEUE;
    value->name = topic ? text_trim(skip(text, strlen(TOPIC_PREFIX))) : text;
    for (size_t at = 0; at < value->name.size; at++)
        if (value->name.data[at] == '{' && !starts_with(skip(value->name, at), PLACEHOLDER))
            return problem_set(problem,
                               "'%.*s' has an unknown placeholder (position %zu); the only one "
                               "is " PLACEHOLDER,
                               SLICE_ARGS(text_cut(value->name, LIMIT_NAME)), at + 1);
    return name_check(value->name, topic ? "topic name" : "queue name", problem);
}

/* A count, or a ratio in millionths; digits past those are dropped. */
static bool parse_decimal(const struct key_rule *rule, struct slice text, uint64_t *number,
                          struct problem *problem)
{
    uint64_t unit = rule->kind == KIND_RATIO ? POLICY_ONE : 1, worth = unit;
    bool in_fraction = false, has_digits = false;
    size_t at = 0;
    for (; at < text.size; at++) {
        uint64_t digit = (uint64_t)text.data[at] - '0';
        if (text.data[at] == '.' && rule->kind == KIND_RATIO && !in_fraction) {
            in_fraction = true;
            continue;
        }
        if (digit > 9)
            break;
        has_digits = true;
        if (*number > rule->most)
            continue;
        if (in_fraction)
            *number += digit * (worth /= 10);
        else
            *number = *number > rule->most / 10 ? POLICY_NONE : *number * 10 + digit * unit;
    }
    return (has_digits && at == text.size) ||
           problem_set(problem, "'%.*s' is no %s (position %zu); write one such as %s",
                       SLICE_ARGS(text_cut(text, LIMIT_NAME)),
                       unit == 1 ? "whole number" : "number", at + 1,
                       unit == 1     ? "5"
                       : rule->least ? "1.5"
                                     : "0.15");
}

static bool parse_number(const struct key_rule *rule, struct slice text, uint64_t *number,
                         struct problem *problem)
{
    bool parsed = rule->kind == KIND_DURATION ? units_parse_duration(text, number, problem)
                  : rule->kind == KIND_SIZE   ? units_parse_size(text, number, problem)
                                              : parse_decimal(rule, text, number, problem);
    if (!parsed || (*number >= rule->least && *number <= rule->most))
        return parsed;
    char least[UNITS_TEXT_SIZE], most[UNITS_TEXT_SIZE];
    return problem_set(problem, "'%.*s' is out of range; give a value from %s to %s",
                       SLICE_ARGS(text_cut(text, LIMIT_NAME)),
                       format_number(rule, rule->least, least),
                       format_number(rule, rule->most, most));
}

static bool parse_value(const struct key_rule *rule, struct slice text, struct policy_value *value,
                        struct problem *problem)
{
    if (rule->kind == KIND_TARGET)
        return parse_target(text, value, problem);
    if (rule->kind == KIND_BOOLEAN) {
        value->number = text_is_any_case(text, "true");
        return value->number || text_is_any_case(text, "false") ||
               problem_set(problem, "'%.*s' is neither true nor false (position 1); write one",
                           SLICE_ARGS(text_cut(text, LIMIT_NAME)));
    }
    if (rule->none && (text_is_any_case(text, "none") || text_is_any_case(text, "unlimited"))) {
        value->number = POLICY_NONE;
        return true;
    }
    return parse_number(rule, text, &value->number, problem);
}

bool policy_value_parse(enum policy_key key, struct slice text, struct policy_value *value,
                        struct problem *problem)
{
    const struct key_rule *rule = &rules[key];
    struct problem cause;
    *value = (struct policy_value){0};
    return parse_value(rule, text_trim(text), value, &cause) ||
           problem_set(problem, "%s: %s%s%s", rule->name, cause.text, rule->none ? ", or " : "",
                       rule->none ? rule->none : "");
}
