#include "fsm/policy/policies.h"

#include "wire/base/alloc.h"
#include "wire/name.h"

#include <stdlib.h>

enum { DEFAULT_DEDUPE_WINDOW_MS = 5 * 60 * 1000 };

/* What is set on one pattern. It owns the bytes of its slices. */
struct pattern_policy {
    struct slice pattern;
    uint32_t keys;
    struct policy_value values[POLICY_KEY_COUNT];
};

struct policies {
    uint64_t generation;
    enum cluster_version version;
    struct pattern_policy **patterns; /* Most specific first. */
    size_t count;
};

static struct slice own(struct slice text)
{
    const char *copy = text.size > 0 ? must_copy(text.data, text.size) : NULL;
    return (struct slice){(const uint8_t *)copy, text.size};
}

static void pattern_policy_drop_keys(struct pattern_policy *pattern_policy, uint32_t keys)
{
    for (unsigned key = 0; key < POLICY_KEY_COUNT; key++)
        if ((pattern_policy->keys & keys) >> key & 1)
            free((void *)pattern_policy->values[key].name.data);
    pattern_policy->keys &= ~keys;
}

static void pattern_policy_free(struct pattern_policy *pattern_policy)
{
    pattern_policy_drop_keys(pattern_policy, UINT32_MAX);
    free((void *)pattern_policy->pattern.data);
    free(pattern_policy);
}

static void clear(struct policies *policies)
{
    while (policies->count > 0)
        pattern_policy_free(policies->patterns[--policies->count]);
    policies->generation++;
}

struct policies *policies_new(enum cluster_version version)
{
    struct policies *policies = must_alloc(sizeof *policies);
    policies_set_version(policies, version);
    return policies;
}

void policies_set_version(struct policies *policies, enum cluster_version version)
{
    policies->version = version;
    policies->generation++;
}

void policies_free(struct policies *policies)
{
    clear(policies);
    free((void *)policies->patterns);
    free(policies);
}

uint64_t policies_generation(const struct policies *policies)
{
    return policies->generation;
}

/* A pattern that has ended gives the empty segment, which is a literal like any other. */
static int wildcard_level(struct slice segment)
{
    return slice_is(segment, ">") ? 2 : slice_is(segment, "*");
}

static int compare_patterns(struct slice a, struct slice b)
{
    while (a.size > 0 || b.size > 0) {
        struct slice left = name_take_segment(&a), right = name_take_segment(&b);
        int order = wildcard_level(left) - wildcard_level(right);
        if (order == 0)
            order = slice_compare(left, right);
        if (order != 0)
            return order;
    }
    return 0;
}

/* Whether the pattern is set; `position` is where it is or belongs. */
static bool locate(const struct policies *policies, struct slice pattern, size_t *position)
{
    size_t end = policies->count;
    for (*position = 0; *position < end;) {
        size_t middle = *position + (end - *position) / 2;
        if (compare_patterns(policies->patterns[middle]->pattern, pattern) < 0)
            *position = middle + 1;
        else
            end = middle;
    }
    return *position < policies->count &&
           slice_equal(policies->patterns[*position]->pattern, pattern);
}

void policies_explain(const struct policies *policies, struct slice queue,
                      struct policy_setting settings[POLICY_KEY_COUNT])
{
    for (enum policy_key key = 0; key < POLICY_KEY_COUNT; key++)
        settings[key] = (struct policy_setting){.key = key, .value = policy_default(key)};
    uint32_t decided = 0;
    for (size_t position = 0; position < policies->count; position++) {
        const struct pattern_policy *pattern_policy = policies->patterns[position];
        uint32_t undecided = pattern_policy->keys & ~decided;
        if (undecided == 0 || !pattern_matches(pattern_policy->pattern, queue))
            continue;
        decided |= undecided;
        for (enum policy_key key = 0; key < POLICY_KEY_COUNT; key++)
            if (undecided >> key & 1)
                settings[key] = (struct policy_setting){pattern_policy->pattern, key,
                                                        pattern_policy->values[key]};
    }
    /* A count alone is too short a memory for a client that sends thousands at once. */
    if (policies->version >= VERSION_1_1 &&
        !(decided & (1U << POLICY_DEDUPE_SIZE | 1U << POLICY_DEDUPE_WINDOW)))
        settings[POLICY_DEDUPE_WINDOW].value.number = DEFAULT_DEDUPE_WINDOW_MS;
    if (!(decided >> POLICY_EXPIRY & 1)) {
        settings[POLICY_EXPIRY] = settings[POLICY_DEAD_LETTER];
        settings[POLICY_EXPIRY].key = POLICY_EXPIRY;
    }
}

void policies_resolve(const struct policies *policies, struct slice queue, struct policy *policy)
{
    struct policy_setting settings[POLICY_KEY_COUNT];
    policies_explain(policies, queue, settings);
    *policy = (struct policy){.generation = policies->generation,
                              .dead_letter = target_of(settings[POLICY_DEAD_LETTER].value),
                              .expiry = target_of(settings[POLICY_EXPIRY].value)};
    for (unsigned key = 0; key < POLICY_KEY_COUNT; key++) {
        policy->values[key] = settings[key].value.number;
        policy->exact_keys |= (uint32_t)slice_equal(settings[key].pattern, queue) << key;
        policy->general_keys |= (uint32_t)slice_is(settings[key].pattern, ">") << key;
    }
}

bool policies_find(const struct policies *policies, struct policy_setting *setting)
{
    size_t position;
    if (!locate(policies, setting->pattern, &position) ||
        !(policies->patterns[position]->keys >> setting->key & 1))
        return false;
    setting->value = policies->patterns[position]->values[setting->key];
    return true;
}

bool policies_next(const struct policies *policies, size_t *position,
                   struct policy_setting *setting)
{
    while (*position / POLICY_KEY_COUNT < policies->count) {
        const struct pattern_policy *pattern_policy =
            policies->patterns[*position / POLICY_KEY_COUNT];
        enum policy_key key = (enum policy_key)((*position)++ % POLICY_KEY_COUNT);
        if (pattern_policy->keys >> key & 1) {
            *setting =
                (struct policy_setting){pattern_policy->pattern, key, pattern_policy->values[key]};
            return true;
        }
    }
    return false;
}

static void insert_pattern(struct policies *policies, size_t position, struct slice pattern)
{
    struct pattern_policy **patterns = must_realloc(
        (void *)policies->patterns, (policies->count + 1) * sizeof(struct pattern_policy *));
    memmove((void *)(patterns + position + 1), (void *)(patterns + position),
            (policies->count++ - position) * sizeof(struct pattern_policy *));
    patterns[position] = must_alloc(sizeof(struct pattern_policy));
    patterns[position]->pattern = own(pattern);
    policies->patterns = patterns;
}

bool policies_set(struct policies *policies, const struct policy_setting *setting)
{
    size_t position;
    if (!locate(policies, setting->pattern, &position)) {
        if (policies->count == POLICIES_PATTERNS_MAX)
            return false;
        insert_pattern(policies, position, setting->pattern);
    }
    struct pattern_policy *pattern_policy = policies->patterns[position];
    struct policy_value value = {setting->value.number, own(setting->value.name)};
    pattern_policy_drop_keys(pattern_policy, 1U << setting->key);
    pattern_policy->values[setting->key] = value;
    pattern_policy->keys |= 1U << setting->key;
    policies->generation++;
    return true;
}

bool policies_unset(struct policies *policies, struct slice pattern, uint32_t keys)
{
    size_t position;
    if (!locate(policies, pattern, &position) || !(policies->patterns[position]->keys & keys))
        return false;
    struct pattern_policy **at = policies->patterns + position;
    pattern_policy_drop_keys(*at, keys);
    if ((*at)->keys == 0) {
        pattern_policy_free(*at);
        memmove((void *)at, (void *)(at + 1),
                (--policies->count - position) * sizeof(struct pattern_policy *));
    }
    policies->generation++;
    return true;
}

void policies_assign(struct policies *policies, const struct policies *source)
{
    clear(policies);
    struct policy_setting setting;
    for (size_t position = 0; policies_next(source, &position, &setting);)
        policies_set(policies, &setting);
}

/* Values go as text, so that loading checks them as it would a user's. */
void policies_dump(const struct policies *policies, struct buffer *out)
{
    struct policy_setting setting;
    for (size_t position = 0; policies_next(policies, &position, &setting);) {
        char text[POLICY_TEXT_SIZE];
        put_bytes(out, setting.pattern);
        put_u8(out, (uint8_t)setting.key);
        put_bytes(out, slice_of(policy_value_format(setting.key, setting.value, text)));
    }
}

bool policies_load(struct policies *policies, struct slice bytes)
{
    for (struct reader in = reader_of(bytes); in.left > 0;) {
        struct policy_setting setting = {.pattern = get_bytes(&in)};
        setting.key = (enum policy_key)get_u8(&in);
        struct slice text = get_bytes(&in);
        if (in.failed || setting.key >= policy_key_count(policies->version) ||
            !pattern_check(setting.pattern, "pattern", NULL) ||
            !policy_value_parse(setting.key, text, &setting.value, NULL) ||
            !policies_set(policies, &setting))
            return false;
    }
    return true;
}
