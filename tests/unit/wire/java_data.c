/* Modified UTF-8, and the tagged values of JMS. */
#include "wire/java_data.h"
#include "wire/base/alloc.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>

#include <cmocka.h>

#define BYTES(literal) ((struct slice){(const uint8_t *)(literal), sizeof(literal) - 1})

static void text_converts_both_ways(void **state)
{
    (void)state;
    const struct slice pairs[][2] = {
        {BYTES("long enough to be read eight at a time"),
         BYTES("long enough to be read eight at a time")},
        {BYTES("0123456\0é€"), BYTES("0123456\xc0\x80é€")},
        {BYTES("\U0001F30D\U0010FFFF"), BYTES("\xed\xa0\xbc\xed\xbc\x8d\xed\xaf\xbf\xed\xbf\xbf")},
        {BYTES("\xed\xb0\x80\xed\xa0\x80!"), BYTES("\xed\xb0\x80\xed\xa0\x80!")},
    };
    for (size_t i = 0; i < COUNT_OF(pairs); i++) {
        struct buffer text = {0}, modified = {0};
        java_text_encode(&modified, pairs[i][0]);
        assert_true(java_text_decode(&text, pairs[i][1]));
        assert_true(slice_equal(buffer_slice(&modified), pairs[i][1]));
        assert_true(slice_equal(buffer_slice(&text), pairs[i][0]));
        assert_int_equal(java_text_is_portable(pairs[i][0]), i == 0);
        buffer_release(&text);
        buffer_release(&modified);
    }
}

static void broken_text_is_refused_or_replaced(void **state)
{
    (void)state;
    struct buffer out = {0};
    assert_false(java_text_decode(&out, BYTES("\xc0")));
    assert_false(java_text_decode(&out, BYTES("\xed\xa0")));
    java_text_encode(&out, BYTES("a\xff"));
    assert_true(slice_equal(buffer_slice(&out), BYTES("a\xef\xbf\xbd")));
    buffer_release(&out);
}

static void entries_keep_their_tags_and_values(void **state)
{
    (void)state;
    static uint8_t long_text[70000];
    memset(long_text, 'x', sizeof long_text);
    const struct java_value values[] = {
        {JAVA_BOOLEAN, .integer = 1},      {JAVA_BYTE, .integer = -128},
        {JAVA_SHORT, .integer = -300},     {JAVA_INT, .integer = INT32_MIN},
        {JAVA_LONG, .integer = INT64_MAX}, {JAVA_FLOAT, .real = 0.1F},
        {JAVA_DOUBLE, .real = 0.1},        {JAVA_STRING, .bytes = {long_text, sizeof long_text}},
    };
    struct buffer map = {0};
    java_put_number(&map, COUNT_OF(values), 4);
    for (size_t i = 0; i < COUNT_OF(values); i++)
        java_put_entry(&map, slice_of("key"), &values[i]);
    struct slice entries, name;
    assert_true(java_map_entries(buffer_slice(&map), &entries));
    struct reader in = reader_of(entries);
    for (size_t i = 0; i < COUNT_OF(values); i++) {
        struct java_value value;
        assert_true(java_next_entry(&in, &name, &value));
        assert_true(value.tag == values[i].tag && value.real == values[i].real);
        assert_true(value.real != 0 || value.integer == values[i].integer);
        assert_true(slice_equal(value.bytes, values[i].bytes));
    }
    map.size--;
    assert_false(java_map_entries(buffer_slice(&map), &entries));
    buffer_release(&map);
}

static void nesting_has_a_limit(void **state)
{
    (void)state;
    for (int depth = JAVA_NESTING_MAX; depth <= JAVA_NESTING_MAX + 1; depth++) {
        struct buffer map = {0};
        for (int i = 1; i < depth; i++)
            put_raw(&map, "\0\0\0\1\0\0\x0b", 7);
        java_put_number(&map, -1, 4);
        struct slice entries;
        assert_int_equal(java_map_entries(buffer_slice(&map), &entries), depth == JAVA_NESTING_MAX);
        buffer_release(&map);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(text_converts_both_ways),
        cmocka_unit_test(broken_text_is_refused_or_replaced),
        cmocka_unit_test(entries_keep_their_tags_and_values),
        cmocka_unit_test(nesting_has_a_limit),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
