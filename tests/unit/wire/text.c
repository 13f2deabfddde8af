/* Names, text, numbers and addresses as users type them. */
#include "wire/base/text.h"
#include "wire/base/address.h"
#include "wire/base/alloc.h"
#include "wire/base/units.h"
#include "wire/envelope.h"
#include "wire/limits.h"
#include "wire/name.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>

#include <cmocka.h>

static void names_have_segments_and_no_wildcards(void **state)
{
    static const char *const good[] = {"a", "DLQ.orders", "with space.é/ü"};
    static const char *const bad[] = {"", ".", "a.", ".a", "a..b", "a.*", "a.>", "a\nb", "\xff"};
    uint8_t longest[LIMIT_NAME + 1];
    struct problem problem;
    (void)state;
    for (size_t i = 0; i < COUNT_OF(good); i++)
        assert_true(name_check(slice_of(good[i]), "name", NULL));
    for (size_t i = 0; i < COUNT_OF(bad); i++) {
        assert_false(name_check(slice_of(bad[i]), "name", &problem));
        assert_true(text_is_printable(slice_of(problem.text)));
    }
    memset(longest, 'x', sizeof longest);
    assert_true(name_check((struct slice){longest, LIMIT_NAME}, "name", NULL));
    assert_false(name_check((struct slice){longest, LIMIT_NAME + 1}, "name", &problem));
    assert_non_null(strstr(problem.text, "255"));
}

static void patterns_match_by_segment(void **state)
{
    static const struct {
        const char *pattern, *name;
        bool matches;
    } cases[] = {
        {">", "a.b", true},      {"a.>", "a", true},     {"a.>", "a.b.c", true},
        {"a.>", "ab", false},    {"a.*", "a", false},    {"a.*", "a.b", true},
        {"*", "a.b", false},     {"*.b.>", "a.b", true}, {"a.b", "a.B", false},
        {"a.b", "a.b.c", false},
    };
    (void)state;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_true(pattern_check(slice_of(cases[i].pattern), "pattern", NULL));
        assert_int_equal(pattern_matches(slice_of(cases[i].pattern), slice_of(cases[i].name)),
                         cases[i].matches);
    }
    assert_false(pattern_check(slice_of("a.>.b"), "pattern", NULL));
    assert_false(pattern_check(slice_of("a*"), "pattern", NULL));
}

static void only_well_formed_utf8_is_text(void **state)
{
    static const char *const broken[] = {"\x80",         "\xc0\xaf",         "\xe0\x80\xaf",
                                         "\xed\xa0\x80", "\xf4\x90\x80\x80", "\xe2\x82"};
    char line[] = "a\x1b[2J\xc2\x9b\xff é";
    (void)state;
    assert_true(text_is_utf8(slice_of("aé€\xf0\x9f\x98\x80")));
    for (size_t i = 0; i < COUNT_OF(broken); i++)
        for (int before = 0; before <= 17; before++) {
            char text[64];
            snprintf(text, sizeof text, "%*s%s%*s", before, "", broken[i], 17 - before, "");
            assert_false(text_is_utf8(slice_of(text)));
        }
    text_make_printable(line);
    assert_string_equal(line, "a?[2J\?\?\? é");
    assert_true(slice_is(text_cut(slice_of("a€"), 3), "a"));
    assert_true(slice_is(text_trim(text_without_bom(slice_of("\xef\xbb\xbf x\r\n"))), "x"));
}

static void durations_need_units_and_come_back_the_same(void **state)
{
    static const struct {
        const char *typed, *shown;
        uint64_t ms;
    } cases[] = {{"250ms", "250ms", 250},
                 {"1.5S", "1500ms", 1500},
                 {"1h30m", "90m", 5400000},
                 {"2 d", "2d", 172800000},
                 {"0", "0s", 0}};
    static const char *const bad[] = {"", "5", "s", "-1s", "1x", "99999999999999999999d", "36600d"};
    char text[UNITS_TEXT_SIZE];
    uint64_t ms;
    (void)state;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_true(units_parse_duration(slice_of(cases[i].typed), &ms, NULL));
        assert_int_equal(ms, cases[i].ms);
        assert_string_equal(units_format_duration(ms, text), cases[i].shown);
    }
    for (size_t i = 0; i < COUNT_OF(bad); i++)
        assert_false(units_parse_duration(slice_of(bad[i]), &ms, NULL));
}

static void sizes_and_counts_do_not_overflow(void **state)
{
    char text[UNITS_TEXT_SIZE];
    uint64_t value;
    (void)state;
    assert_true(units_parse_size(slice_of("64kib"), &value, NULL));
    assert_string_equal(units_format_size(value, text), "64KiB");
    assert_true(units_parse_size(slice_of("2 MB"), &value, NULL));
    assert_int_equal(value, 2000000);
    assert_false(units_parse_size(slice_of("99999999999TiB"), &value, NULL));
    assert_false(units_parse_size(slice_of("1 parsec"), &value, NULL));
    assert_false(units_parse_count(slice_of("18446744073709551616"), &value));
    assert_false(units_parse_count(slice_of(""), &value));
}

static void ids_are_hexadecimal_in_either_case(void **state)
{
    char text[ID_TEXT_SIZE];
    uint64_t id;
    (void)state;
    assert_true(id_parse(slice_of("7F3a19"), &id));
    assert_int_equal(id_format(id, text), 6);
    assert_string_equal(text, "7f3a19");
    assert_false(id_parse(slice_of("10000000000000000"), &id));
    assert_false(id_parse(slice_of("7g"), &id));
}

static void addresses_have_a_host_and_a_port(void **state)
{
    static const char *const bad[] = {"", "host", "host:", "host:65536", "host:x", "::1:7400"};
    struct address address;
    (void)state;
    assert_true(address_parse(slice_of("[::1]:7400"), &address, NULL));
    assert_string_equal(address.host, "::1");
    assert_string_equal(address.port, "7400");
    for (size_t i = 0; i < COUNT_OF(bad); i++)
        assert_false(address_parse(slice_of(bad[i]), &address, NULL));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(names_have_segments_and_no_wildcards),
        cmocka_unit_test(patterns_match_by_segment),
        cmocka_unit_test(only_well_formed_utf8_is_text),
        cmocka_unit_test(durations_need_units_and_come_back_the_same),
        cmocka_unit_test(sizes_and_counts_do_not_overflow),
        cmocka_unit_test(ids_are_hexadecimal_in_either_case),
        cmocka_unit_test(addresses_have_a_host_and_a_port),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
