/* The rules of JMS selectors, one by one. */
#include "fsm/selector/selector.h"
#include "wire/annotation.h"
#include "wire/base/alloc.h"
#include "wire/field.h"
#include "wire/limits.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include <cmocka.h>

enum truth { NO, YES, UNKNOWN };

struct example {
    const char *text;
    enum truth truth;
};

struct sample {
    struct buffer properties;
    struct message message;
    struct envelope envelope;
    enum cluster_version version;
};

static int make_sample(void **state)
{
    static const char *const texts[][2] = {{"color", "blue"}, {"quote", "it's"}, {"empty", ""},
                                           {"word", "_føø%"}, {"count", "12"},   {"ratio", "1.5e1"},
                                           {"flag", "True"},  {"größe", "L"},    {"$a_1", "x"}};
    struct sample *sample = *state = must_alloc(sizeof *sample);
    sample->version = VERSION_NEWEST;
    field_put_string(&sample->properties, "amount", slice_of("5000"));
    field_put_string(&sample->properties, "rush", slice_of("true"));
    field_put_string(&sample->properties, "trace-id", slice_of("t1"));
    field_put_string(&sample->properties, ANNOTATION_PROPERTY, slice_of("r7"));
    for (size_t i = 0; i < COUNT_OF(texts); i++)
        field_put_string(&sample->properties, texts[i][0], slice_of(texts[i][1]));
    field_put_integer(&sample->properties, "weight", 2600);
    field_put_integer(&sample->properties, "least", INT64_MIN);
    field_put_boolean(&sample->properties, "urgent", true);
    field_put(&sample->properties,
              &(struct field){.name = slice_of("price"), .type = FIELD_FLOAT, .real = 0.1});
    sample->message =
        (struct message){.priority = 7, .properties = buffer_slice(&sample->properties)};
    sample->message.headers[HEADER_TYPE] = slice_of("car");
    sample->envelope = (struct envelope){.id = 0x7f3a19, .timestamp_ms = 1234};
    return 0;
}

static int free_sample(void **state)
{
    buffer_release(&((struct sample *)*state)->properties);
    free(*state);
    return 0;
}

static bool selects(const struct sample *sample, const char *text, bool text_numbers)
{
    struct problem problem;
    struct selector *selector =
        selector_parse(slice_of(text), text_numbers, sample->version, &problem);
    if (selector == NULL || !selector_check(slice_of(text), sample->version, &problem))
        fail_msg("%s: %s", text, problem.text);
    bool selected =
        selector_matches(selector, &sample->message, &sample->envelope, sample->version);
    selector_free(selector);
    return selected;
}

/* Unknown is what neither a condition nor its opposite selects. */
static void check(const struct sample *sample, const struct example *examples, size_t count,
                  bool text_numbers)
{
    for (const struct example *example = examples; example < examples + count; example++) {
        char opposite[256];
        snprintf(opposite, sizeof opposite, "NOT (%s)", example->text);
        if (selects(sample, example->text, text_numbers) != (example->truth == YES) ||
            selects(sample, opposite, text_numbers) != (example->truth == NO))
            fail_msg("%s should be %d", example->text, example->truth);
    }
}

#define CHECK(examples) check(*state, examples, COUNT_OF(examples), false)

static void literals_are_written_as_in_java(void **state)
{
    static const struct example examples[] = {
        {"weight = +2600", YES},
        {"weight = 2600L", YES},
        {"weight = 0xA28", YES},
        {"weight = 05050", YES},
        {"weight = 2600.", YES},
        {"weight = 26E2", YES},
        {"weight = .26e+4f", YES},
        {"weight = 26000e-1D", YES},
        {"price = 0.1", YES},
        {"0xe+1 = 15", YES},
        {"0xffffffffffffffff = -1", YES},
        {"-57.9E2 = -5790", YES},
        {"least = -9223372036854775808", YES},
        {"least + 1 = least", NO},
        {"quote = 'it''s'", YES},
        {"empty = ''", YES},
        {"urgent = tRuE", YES},
        {"urgent", YES},
        {"FALSE", NO},
    };
    CHECK(examples);
}

static void identifiers_have_case_and_keywords_have_none(void **state)
{
    static const struct example examples[] = {
        {"JMSType = 'car' AND color = 'blue' AND weight > 2500", YES},
        {"Color = 'blue'", UNKNOWN},
        {"color = 'Blue'", NO},
        {"größe = 'L' and $a_1 iS nOt NuLl", YES},
        {"\tcolor\r\n=\f'blue' ", YES},
        {"android IS NULL AND note IS NULL", YES},
    };
    CHECK(examples);
}

static void operators_bind_in_the_order_of_sql(void **state)
{
    static const struct example examples[] = {
        {"1 + 2 * 3 = 7", YES},          {"(1 + 2) * 3 = 9", YES},
        {"10 - 4 - 3 = 3", YES},         {"24 / 4 / 2 = 3", YES},
        {"- -weight = 2600", YES},       {"2 -1 = 1", YES},
        {"TRUE OR TRUE AND FALSE", YES}, {"NOT FALSE AND FALSE", NO},
        {"NOT weight = 1", YES},         {"weight BETWEEN 1 AND 2600 AND urgent", YES},
        {"(1 < 2) = urgent", YES},
    };
    CHECK(examples);
}

static void arithmetic_promotes_and_wraps_and_never_traps(void **state)
{
    static const struct example examples[] = {
        {"7 / 2 = 3", YES},          {"-7 / 2 = -3", YES},
        {"7 / 2.0 = 3.5", YES},      {"1 / 0 = 1", UNKNOWN},
        {"1.0 / 0 > 1e300", YES},    {"0.0 / 0 = 0.0 / 0", NO},
        {"least / -1 = least", YES}, {"-least = least", YES},
        {"least - 1 > 0", YES},      {"9007199254740993 > 9007199254740992", YES},
    };
    CHECK(examples);
}

static void an_absent_value_is_unknown(void **state)
{
    static const struct example examples[] = {
        {"gone = 1", UNKNOWN},        {"gone <> 1", UNKNOWN},
        {"gone = gone", UNKNOWN},     {"gone + 1 > 0", UNKNOWN},
        {"gone AND TRUE", UNKNOWN},   {"gone AND FALSE", NO},
        {"FALSE AND gone", NO},       {"gone OR TRUE", YES},
        {"FALSE OR gone", UNKNOWN},   {"gone OR gone", UNKNOWN},
        {"gone IN ('a')", UNKNOWN},   {"gone NOT IN ('a')", UNKNOWN},
        {"gone LIKE '%'", UNKNOWN},   {"gone NOT BETWEEN 1 AND 2", UNKNOWN},
        {"5 BETWEEN 6 AND gone", NO}, {"gone IS NULL", YES},
        {"empty IS NULL", NO},        {"JMSCorrelationID IS NOT NULL", NO},
    };
    CHECK(examples);
}

static void unlike_types_compare_as_false(void **state)
{
    static const struct example examples[] = {
        {"count = 12", NO},
        {"count <> 12", NO},
        {"count > 1", NO},
        {"weight = '2600'", NO},
        {"urgent = 1", NO},
        {"flag = TRUE", NO},
        {"color < quote", NO},
        {"weight LIKE '26%'", NO},
        {"weight IN ('2600')", NO},
        {"color BETWEEN 1 AND 2", NO},
        {"color NOT BETWEEN 1 AND 2", NO},
        {"count + 1 = 13", UNKNOWN},
        {"color", UNKNOWN},
    };
    CHECK(examples);
}

static void between_in_and_like_test_as_specified(void **state)
{
    static const struct example examples[] = {
        {"weight BETWEEN 2600 AND 2600", YES},
        {"weight NOT BETWEEN 15 AND 19.5", YES},
        {"color IN ('red', '', 'blue')", YES},
        {"empty IN ('red', '')", YES},
        {"color NOT IN ('blu', 'blues')", YES},
        {"'123' LIKE '12%3'", YES},
        {"'12993' LIKE '12%3'", YES},
        {"'1234' LIKE '12%3'", NO},
        {"'lose' LIKE 'l_se'", YES},
        {"'loose' LIKE 'l_se'", NO},
        {"word LIKE '\\_%' ESCAPE '\\'", YES},
        {"color LIKE '\\_%' ESCAPE '\\'", NO},
        {"word LIKE '_f___'", YES},
        {"word LIKE '%éøé%' ESCAPE 'é'", YES},
        {"word LIKE '_f__%%' ESCAPE '%'", YES},
        {"color LIKE 'b.*'", NO},
        {"empty LIKE '%'", YES},
        {"empty NOT LIKE '_'", YES},
    };
    CHECK(examples);
}

static void headers_and_the_facts_of_death_can_be_selected(void **state)
{
    static const struct example alive[] = {
        {"JMSPriority = 7 AND JMSTimestamp = 1234 AND JMSMessageID = '7f3a19'", YES},
        {"JMSDeliveryMode = 'PERSISTENT' AND JMSXGroupID IS NULL", YES},
        {"dead_origin IS NULL AND dead_cause IS NULL", YES},
    };
    static const struct example dead[] = {
        {"dead_origin = 'orders' AND dead_cause = 'expired' AND JMSCorrelationID = 'c1'", YES},
        {"_HQ_ORIG_ADDRESS = 'orders' AND _AMQ_ORIG_ADDRESS = 'orders'", YES},
    };
    struct sample *sample = *state;
    CHECK(alive);
    sample->envelope.dead_cause = DEAD_EXPIRED;
    sample->envelope.dead_origin = slice_of("orders");
    sample->message.headers[HEADER_CORRELATION_ID] = slice_of("c1");
    CHECK(dead);
}

static void with_text_numbers_text_meets_a_number_as_one(void **state)
{
    static const struct example examples[] = {
        {"count = 12", YES},
        {"count > 9", YES},
        {"count + 1 = 13", YES},
        {"ratio = 15", YES},
        {"count < ratio", YES},
        {"count = '12.0'", NO},
        {"count BETWEEN 2 AND 100", YES},
        {"color = 0", NO},
        {"empty = 0", NO},
        {"flag = TRUE", YES},
        {"flag", YES},
        {"'010' = 10", YES},
    };
    check(*state, examples, COUNT_OF(examples), true);
}

static void untyped_text_meets_a_number_or_boolean_as_one(void **state)
{
    static const struct example examples[] = {
        {"amount > 1000", YES},
        {"amount = 5e3", YES},
        {"amount BETWEEN weight AND 5000", YES},
        {"-amount / 2 = -2500", YES},
        {"amount = '5000'", YES},
        {"amount LIKE '5%'", YES},
        {"amount = '5e3'", NO},
        {"amount > count", NO},
        {"rush AND rush = TRUE", YES},
        {"rush > 0", NO},
        {"\"x-raftq\" IS NULL", YES},
    };
    CHECK(examples);
}

static void any_name_can_be_quoted(void **state)
{
    static const struct example examples[] = {
        {"\"trace-id\" = 't1'", YES},         {"'t1' = \"trace-id\"", YES},
        {"\"trace-id\" IN ('a', 't1')", YES}, {"\"JMSType\" = 'car'", YES},
        {"color = (\"color\")", YES},         {"\"a\"\"b.c\" IS NULL AND \"and\" IS NULL", YES},
        {"\"JMSXUserID\" IS NULL", YES},      {"amount-weight = 2400", YES},
    };
    CHECK(examples);
}

static void other_brokers_names_and_operators_work(void **state)
{
    static const struct example examples[] = {
        {"AMQPriority = 7 AND HQPriority = 7 AND AMQDurable = 'DURABLE'", YES},
        {"AMQTimestamp = 1234 AND JMSActiveMQBrokerInTime = 1234", YES},
        {"JMSExpiration = 99 AND AMQExpiration = 99 AND JMSXGroupSeq = 0", YES},
        {"AMQGroupID = 'g' AND JMSReplyTo = 'queue://answers'", YES},
        {"\"content-type\" = 'a/b' AND \"message-id\" = '7f3a19'", YES},
        {"weight % 7 = 3 AND -7 % 2 = -1 AND 7.5 % 2 = 1.5 AND least % -1 = 0", YES},
        {"1 % 0 = 0", UNKNOWN},
    };
    struct sample *sample = *state;
    sample->envelope.expires_ms = 99;
    sample->message.headers[HEADER_GROUP] = slice_of("g");
    sample->message.headers[HEADER_CONTENT_TYPE] = slice_of("a/b");
    sample->message.headers[HEADER_REPLY_TO] = slice_of("answers");
    CHECK(examples);
    sample->message.headers[HEADER_REPLY_TO] = slice_of("/topic/news");
    sample->message.non_persistent = true;
    assert_true(
        selects(sample, "JMSReplyTo = 'topic://news' AND HQDurable = 'NON_DURABLE'", false));
    assert_true(selects(sample, "convert_string_expressions:count = 12", false));
    assert_false(selects(sample, "no_convert_string_expressions:count = 12", true));
    assert_true(selects(
        sample, "hyphenated_props:convert_string_expressions: trace-id = 't1' AND count - 2 = 10",
        false));
}

static void add_posing_properties(struct sample *sample)
{
    static const char *const names[] = {"JMSCorrelationID", "dead_origin", "_HQ_ORIG_ADDRESS",
                                        "AMQPriority"};
    for (size_t i = 0; i < COUNT_OF(names); i++)
        field_put_string(&sample->properties, names[i], slice_of("x"));
    sample->message.properties = buffer_slice(&sample->properties);
}

static void a_property_cannot_pose_as_a_header(void **state)
{
    static const struct example examples[] = {
        {"JMSCorrelationID = 'x'", UNKNOWN},
        {"\"dead_origin\" = 'x'", UNKNOWN},
        {"_HQ_ORIG_ADDRESS = 'x'", UNKNOWN},
        {"AMQPriority = 'x'", NO},
    };
    add_posing_properties(*state);
    CHECK(examples);
}

static void a_cluster_of_the_first_version_selects_as_its_old_nodes_do(void **state)
{
    static const struct example examples[] = {
        {"JMSCorrelationID = 'x' AND dead_origin = 'x' AND AMQPriority = 'x'", YES},
        {"amount > 1000", NO},
        {"JMSExpiration = 0", UNKNOWN},
        {"JMSXDeliveryCount = 1", UNKNOWN},
        {"trace-id = 't1'", UNKNOWN},
        {"1--1 = 2", YES},
    };
    static const char *const refusals[][2] = {
        {"\"a\" = 1", "1: text goes in single quotes, as in color = 'red'"},
        {"a % 2 = 0", "3: expected an operator such as =, AND or OR, but found %"},
        {"hyphenated_props:a", "17: expected an operator such as =, AND or OR, but found :"},
        {"REGEX('a', b)", "6: expected an operator such as =, AND or OR, but found ("},
    };
    struct sample *sample = *state;
    struct problem problem;
    sample->version = VERSION_1_0;
    add_posing_properties(sample);
    CHECK(examples);
    for (size_t i = 0; i < COUNT_OF(refusals); i++) {
        assert_null(selector_parse(slice_of(refusals[i][0]), false, VERSION_1_0, &problem));
        assert_string_equal(problem.text + strlen("the selector is wrong at position "),
                            refusals[i][1]);
    }
    for (size_t i = 0; i < COUNT_OF(examples); i++) {
        struct selector *loaded =
            selector_parse(slice_of(examples[i].text), false, VERSION_NEWEST, NULL);
        assert_non_null(loaded);
        assert_int_equal(selector_matches(loaded, &sample->message, &sample->envelope, VERSION_1_0),
                         examples[i].truth == YES);
        selector_free(loaded);
    }
}

static void blank_text_selects_everything(void **state)
{
    assert_true(selects(*state, "", false));
    assert_true(selects(*state, " \r\n", false));
}

static void assert_refused(struct slice text, const char *words)
{
    struct problem problem;
    if (selector_check(text, VERSION_NEWEST, &problem) || strstr(problem.text, words) == NULL)
        fail_msg("%.*s should be refused with '%s'", SLICE_ARGS(text), words);
}

static void a_mistake_is_refused_with_its_position(void **state)
{
    static const char *const mistakes[][2] = {
        {"color =", "position 8: expected a property"},
        {"color = 'red", "position 9: this text lacks"},
        {"color = \"red\"", "position 9: text goes in single"},
        {"a != 1", "position 3: write ="},
        {"a == 1", "position 3"},
        {"a && b", "position 3: join"},
        {"(a = 1", "position 7: expected )"},
        {"a = 1)", "position 6"},
        {"größe 'L'", "position 7"},
        {"a = NULL", "position 5: write IS NULL"},
        {"a = 1 = 2", "position 7"},
        {"a NOT 1", "position 7: expected BETWEEN"},
        {"a IN ()", "position 7"},
        {"a IN ('x', 1)", "position 12"},
        {"a LIKE b", "position 8"},
        {"a LIKE 'x' ESCAPE 'ab'", "position 19"},
        {"a LIKE 'x!' ESCAPE '!'", "position 8"},
        {"a BETWEEN 1 OR 2", "position 13"},
        {"a > 'x'", "position 5: a number"},
        {"TRUE + 1 = 2", "position 1"},
        {"a AND 1", "position 7: a condition"},
        {"1 + 2", "position 1"},
        {"1 LIKE 'x'", "position 1"},
        {"a = 9223372036854775808", "position 5"},
        {"a = 1e999", "position 5"},
        {"a = 12abc", "position 5"},
        {"a = 09", "position 5"},
        {"a = 0x", "position 5"},
        {"a = 1.5L", "position 5"},
        {"and = 1", "position 1"},
        {"a = '\xff'", "position 6: it must be UTF-8"},
        {"a ; b", "position 3"},
    };
    (void)state;
    for (size_t i = 0; i < COUNT_OF(mistakes); i++)
        assert_refused(slice_of(mistakes[i][0]), mistakes[i][1]);
    assert_refused((struct slice){(const uint8_t *)"a\0", 2}, "position 2");
}

static void what_works_only_elsewhere_is_refused_by_name(void **state)
{
    static const char *const refusals[][2] = {
        {"a AND JMSXDeliveryCount < 3", "position 7: JMSXDeliveryCount is not supported"},
        {"JMSRedelivered", "JMSRedelivered is not"},
        {"JMSDestination = 'queue://a'", "JMSDestination is not"},
        {"AMQSize > 1", "AMQSize is not"},
        {"JMSCorrelationId = 'a'", "JMSCorrelationId is not"},
        {"xpath '//a'", "xpath is not"},
        {"REGEX('^a', b)", "function REGEX"},
        {"p.creation_time > UTC()", "p.subject"},
        {"[a b] = 1", "names in brackets"},
        {"a = 1 -- note", "position 7: comments"},
        {"a = 1 /* note */", "position 7: comments"},
        {"trace-id = 't1'", "write \"trace-id\""},
        {"x-b3-flag IS NULL", "write \"x-b3-flag\""},
        {"\"trace-id = 1", "this name lacks its closing quote"},
    };
    (void)state;
    for (size_t i = 0; i < COUNT_OF(refusals); i++)
        assert_refused(slice_of(refusals[i][0]), refusals[i][1]);
}

static const char *repeat(struct buffer *out, const char *piece, size_t times)
{
    for (size_t i = 0; i < times; i++)
        put_raw(out, piece, strlen(piece));
    put_u8(out, 0);
    out->size--;
    return (const char *)out->data;
}

static void length_and_nesting_work_up_to_their_limits(void **state)
{
    struct buffer text = {0};
    repeat(&text, "x OR x AND 1 BETWEEN 1 AND 1 + 1 * (", SELECTOR_NESTING_MAX - 1);
    assert_refused(buffer_slice(&text), "position");
    text.size = 0;
    repeat(&text, "x OR urgent AND (", SELECTOR_NESTING_MAX);
    repeat(&text, "1 BETWEEN 1 AND 1 + 1 * 1", 1);
    assert_true(selects(*state, repeat(&text, ")", SELECTOR_NESTING_MAX), false));
    static const char *const openers[] = {"(", "NOT ", "- "};
    for (size_t i = 0; i < COUNT_OF(openers); i++) {
        text.size = 0;
        assert_refused(slice_of(repeat(&text, openers[i], SELECTOR_NESTING_MAX + 1)), "64 deep");
    }
    text.size = 0;
    repeat(&text, "1+", LIMIT_SELECTOR / 2 - 3);
    assert_true(selects(*state, repeat(&text, "1=4094", 1), false));
    assert_refused(slice_of(repeat(&text, " ", 1)), "the limit is 8192");
    buffer_release(&text);
}

/* Plain backtracking would not end in the life of the universe. */
static void a_pattern_of_many_runs_fails_without_exploding(void **state)
{
    struct buffer text = {0};
    repeat(&text, "'", 1);
    repeat(&text, "a", 4000);
    repeat(&text, "' LIKE '", 1);
    repeat(&text, "%a_", 1000);
    assert_false(selects(*state, repeat(&text, "b'", 1), false));
    buffer_release(&text);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, make_sample, free_sample)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(literals_are_written_as_in_java),
        TEST(identifiers_have_case_and_keywords_have_none),
        TEST(operators_bind_in_the_order_of_sql),
        TEST(arithmetic_promotes_and_wraps_and_never_traps),
        TEST(an_absent_value_is_unknown),
        TEST(unlike_types_compare_as_false),
        TEST(between_in_and_like_test_as_specified),
        TEST(headers_and_the_facts_of_death_can_be_selected),
        TEST(with_text_numbers_text_meets_a_number_as_one),
        TEST(untyped_text_meets_a_number_or_boolean_as_one),
        TEST(any_name_can_be_quoted),
        TEST(other_brokers_names_and_operators_work),
        TEST(a_property_cannot_pose_as_a_header),
        TEST(a_cluster_of_the_first_version_selects_as_its_old_nodes_do),
        TEST(what_works_only_elsewhere_is_refused_by_name),
        TEST(blank_text_selects_everything),
        TEST(a_mistake_is_refused_with_its_position),
        TEST(length_and_nesting_work_up_to_their_limits),
        TEST(a_pattern_of_many_runs_fails_without_exploding),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
