#include "wire/name.h"

#include "wire/base/alloc.h"
#include "wire/base/text.h"
#include "wire/limits.h"

struct slice name_take_segment(struct slice *rest)
{
    const uint8_t *dot = rest->size ? memchr(rest->data, '.', rest->size) : NULL;
    struct slice segment = {rest->data, dot ? (size_t)(dot - rest->data) : rest->size};
    *rest = dot ? (struct slice){dot + 1, rest->size - segment.size - 1} : (struct slice){0};
    return segment;
}

static bool has_wildcard(struct slice segment)
{
    return memchr(segment.data, '*', segment.size) || memchr(segment.data, '>', segment.size);
}

/* What is wrong with a segment, or NULL. */
static const char *segment_fault(struct slice segment, bool last, bool wildcards)
{
    if (segment.size == 0)
        return "an empty segment; put something between the dots";
    if (!has_wildcard(segment))
        return NULL;
    if (!wildcards)
        return "a wildcard; '*' and '>' belong in patterns only";
    if (segment.size > 1)
        return "a wildcard inside a segment; let it stand alone, as in orders.* or orders.>";
    return segment.data[0] == '>' && !last ? "'>' before the end; use '*' for one segment" : NULL;
}

static bool check(struct slice text, bool wildcards, const char *what, struct problem *problem)
{
    if (text.size == 0)
        return problem_set(problem, "the %s is empty; give one such as orders.new", what);
    if (text.size > LIMIT_NAME)
        return problem_set(problem, "the %s has %zu bytes; the limit is %d", what, text.size,
                           LIMIT_NAME);
    if (!text_is_printable(text))
        return problem_set(problem, "the %s '%.*s' must be UTF-8 without control characters", what,
                           SLICE_ARGS(text));
    for (size_t at = 0; at <= text.size;) {
        struct slice rest = {text.data + at, text.size - at};
        struct slice segment = name_take_segment(&rest);
        const char *fault = segment_fault(segment, at + segment.size == text.size, wildcards);
        if (fault)
            return problem_set(problem, "the %s '%.*s' has, at position %zu, %s", what,
                               SLICE_ARGS(text), at + 1, fault);
        at += segment.size + 1;
    }
    return true;
}

/* Every send has its name checked, and nearly all pass this quicker test. It takes whole blocks, so
 * that the compiler can use vector instructions. */
static bool is_plain_ascii_name(struct slice name)
{
    enum { BLOCK = 16 };
    if (name.size == 0 || name.data[name.size - 1] == '.')
        return false;
    uint8_t text[1 + LIMIT_NAME + BLOCK], faults = 0;
    text[0] = '.';
    memcpy(text + 1, name.data, name.size);
    memset(text + 1 + name.size, 'a', BLOCK);
    for (const uint8_t *block = text; block < text + name.size; block += BLOCK)
        for (size_t i = 0; i < BLOCK; i++) {
            uint8_t previous = block[i], byte = block[i + 1];
            faults |= (uint8_t)((byte < '-') | (byte > 'z') | (byte == '>') |
                                ((byte == '.') & (previous == '.')));
        }
    return faults == 0;
}

bool name_check(struct slice name, const char *what, struct problem *problem)
{
    return (name.size <= LIMIT_NAME && is_plain_ascii_name(name)) ||
           check(name, false, what, problem);
}

bool pattern_check(struct slice pattern, const char *what, struct problem *problem)
{
    return check(pattern, true, what, problem);
}

bool pattern_matches(struct slice pattern, struct slice name)
{
    while (pattern.size > 0) {
        struct slice wanted = name_take_segment(&pattern);
        if (slice_is(wanted, ">"))
            return true;
        if (name.size == 0)
            return false;
        struct slice segment = name_take_segment(&name);
        if (slice_is(wanted, "*") ? slice_is(segment, ">") : !slice_equal(wanted, segment))
            return false;
    }
    return name.size == 0;
}

bool name_check_foreign_syntax(struct slice name, struct problem *problem)
{
    static const char *const prefixes[] = {"/queue/", "queue://", "/topic/", "topic://"};
    for (size_t i = 0; i < COUNT_OF(prefixes); i++) {
        struct slice rest = name;
        if (text_take_prefix(&rest, prefixes[i]))
            return problem_set(problem,
                               "'%.*s' starts with %s, which is no part of a name here; leave it "
                               "out%s",
                               SLICE_ARGS(name), prefixes[i],
                               strstr(prefixes[i], "topic")
                                   ? ", and publish or subscribe to the topic, or in a policy's "
                                     "value write topic:NAME"
                                   : "");
    }
    for (struct slice rest = name; rest.size > 0;)
        if (slice_is(name_take_segment(&rest), "#"))
            return problem_set(problem,
                               "'%.*s' uses # as a wildcard; write > for any number of segments at "
                               "the end of a pattern, or * for one segment",
                               SLICE_ARGS(name));
    if (memmem(name.data, name.size, "::", 2))
        return problem_set(problem,
                           "'%.*s' has the form address::queue, which RaftQ does not have; use the "
                           "queue's own name, and subscribe it to the topic",
                           SLICE_ARGS(name));
    const uint8_t *mark = memchr(name.data, '?', name.size);
    if (mark && memchr(mark, '=', name.size - (size_t)(mark - name.data)))
        return problem_set(problem,
                           "'%.*s' has options after the name, which RaftQ does not read; set them "
                           "on the consumer or as a policy",
                           SLICE_ARGS(name));
    return true;
}
