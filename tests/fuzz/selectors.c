/* Selectors: parsed, and then tried on a message. */
#include "fsm/selector/selector.h"
#include "tests/fuzz/target.h"
#include "wire/annotation.h"
#include "wire/base/alloc.h"
#include "wire/base/text.h"
#include "wire/field.h"

/* The input is also the text of the property s. */
static void try_on_message(const struct selector *selector, struct slice text)
{
    struct buffer properties = {0};
    field_put_string(&properties, "s", text);
    field_put_string(&properties, "t", slice_of("12"));
    field_put_string(&properties, ANNOTATION_PROPERTY, text);
    field_put_integer(&properties, "i", INT64_MIN);
    field_put_boolean(&properties, "b", true);
    field_put(&properties,
              &(struct field){.name = slice_of("f"), .type = FIELD_FLOAT, .real = 1e300});
    struct message message = {.properties = buffer_slice(&properties)};
    message.headers[HEADER_TYPE] = slice_of("type");
    struct envelope envelope = {.id = 9, .dead_cause = DEAD_EXPIRED, .dead_origin = slice_of("q")};
    message.headers[HEADER_REPLY_TO] = text;
    selector_matches(selector, &message, &envelope, VERSION_1_0);
    selector_matches(selector, &message, &envelope, VERSION_NEWEST);
    buffer_release(&properties);
}

static bool parse(struct slice input, bool text_numbers)
{
    struct problem problem;
    struct selector *old = selector_parse(input, text_numbers, VERSION_1_0, &problem);
    bool passes = selector_check(input, VERSION_NEWEST, &problem);
    REQUIRE(passes || text_is_printable(slice_of(problem.text)));
    struct selector *selector = selector_parse(input, text_numbers, VERSION_NEWEST, &problem);
    /* What 1.0.0 stored must load, and what the leader logs must apply. */
    REQUIRE(selector != NULL || (old == NULL && !passes));
    selector_free(old);
    if (selector == NULL) {
        REQUIRE(text_is_printable(slice_of(problem.text)));
        return false;
    }
    try_on_message(selector, input);
    selector_free(selector);
    return true;
}

static bool run(struct slice input)
{
    bool strict = parse(input, false);
    return parse(input, true) && strict;
}

static void seed(struct buffer *seeds)
{
    static const char *const texts[] = {
        "JMSType = 'it''s' OR NOT (b AND JMSPriority >= 4) AND dead_origin IS NOT NULL",
        "-i / -1 * 2 + f - 1.5e3 NOT BETWEEN t AND 9223372036854775807",
        "s LIKE '%a\\_b_%' ESCAPE '\\' OR JMSMessageID NOT IN ('9', 'é') OR b <> FALSE",
        "hyphenated_props:a-b = 1 OR \"c\"\".d\" % t = 0 OR JMSReplyTo = AMQDurable",
    };
    for (size_t i = 0; i < COUNT_OF(texts); i++)
        put_bytes(seeds, slice_of(texts[i]));
}

const struct fuzz_target fuzz_selectors = {"selectors", run, seed};
