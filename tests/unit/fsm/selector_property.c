/* Writes random selectors, working out the value of each part as it is written, and checks that
 * parsing and evaluating the text comes to the same. */
#include "fsm/selector/selector.h"
#include "tests/unit/support/random.h"
#include "wire/field.h"

#include <inttypes.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>

#include <cmocka.h>

enum { SEEDS = 20000, PROPERTIES = 5, WORD_MAX = 5, DEPTH = 4 };

enum kind { ABSENT, TRUTH, WHOLE, REAL, WORD };

/* Loosest first. A part is put in brackets only where its place asks for a tighter one. */
enum level { LEVEL_OR, LEVEL_AND, LEVEL_NOT, LEVEL_TEST, LEVEL_SUM, LEVEL_PRODUCT, LEVEL_ATOM };

struct naive {
    enum kind kind;
    double number; /* Small enough to be exact, if it is whole. */
    char word[WORD_MAX + 1];
};

struct writer {
    struct prng prng;
    struct naive properties[PROPERTIES];
    struct buffer text;
};

static const struct naive absent = {.kind = ABSENT};

static struct naive truth(bool value)
{
    return (struct naive){.kind = TRUTH, .number = value};
}

static void write_text(struct writer *writer, const char *text)
{
    put_raw(&writer->text, text, strlen(text));
}

static struct naive random_value(struct prng *prng, enum kind kind)
{
    struct naive value = {.kind = kind,
                          .number =
                              kind == TRUTH ? prng_below(prng, 2) : (int)prng_below(prng, 7) - 3.0};
    if (kind == REAL)
        value.number /= 2;
    for (size_t size = kind == WORD ? prng_below(prng, WORD_MAX) : 0; size > 0; size--)
        value.word[size - 1] = "aab%_"[prng_below(prng, 5)];
    return value;
}

/* A literal of that kind, or a property of any. */
static struct naive write_atom(struct writer *writer, enum kind kind, bool literal)
{
    unsigned property = prng_below(&writer->prng, PROPERTIES);
    struct naive value = literal ? random_value(&writer->prng, kind) : writer->properties[property];
    char text[32];
    if (!literal)
        snprintf(text, sizeof text, "p%u", property);
    else if (kind == TRUTH)
        snprintf(text, sizeof text, "%s", value.number != 0 ? "TRUE" : "false");
    else if (kind == WORD)
        snprintf(text, sizeof text, "'%s'", value.word);
    else
        snprintf(text, sizeof text, kind == WHOLE ? "%.0f" : "%.1f", value.number);
    write_text(writer, text);
    return value;
}

static struct naive write_either(struct writer *writer, enum kind kind)
{
    return write_atom(writer, kind, prng_one_in(&writer->prng, 2));
}

static bool is_number(struct naive value)
{
    return value.kind == WHOLE || value.kind == REAL;
}

static struct naive calculate(char sign, struct naive a, struct naive b)
{
    bool whole = a.kind == WHOLE && b.kind == WHOLE;
    if (!is_number(a) || !is_number(b) || (whole && sign == '/' && b.number == 0))
        return absent;
    double result = sign == '+'   ? a.number + b.number
                    : sign == '-' ? a.number - b.number
                    : sign == '*' ? a.number * b.number
                                  : a.number / b.number;
    return (struct naive){.kind = whole ? WHOLE : REAL,
                          .number = whole ? (double)(int64_t)result : result};
}

static struct naive write_number(struct writer *writer, enum level sort_key, unsigned depth)
{
    if (depth == 0 || prng_one_in(&writer->prng, 2))
        return write_either(writer, prng_one_in(&writer->prng, 3) ? REAL : WHOLE);
    char sign[] = {"+-*/"[prng_below(&writer->prng, 4)], 0};
    enum level level = strchr("+-", *sign) ? LEVEL_SUM : LEVEL_PRODUCT;
    write_text(writer, level < sort_key ? "(" : "");
    struct naive left = write_number(writer, level, depth - 1);
    write_text(writer, sign);
    struct naive right = write_number(writer, level + 1, depth - 1);
    write_text(writer, level < sort_key ? ")" : "");
    return calculate(*sign, left, right);
}

static struct naive compare(const char *sign, struct naive a, struct naive b)
{
    if (a.kind == ABSENT || b.kind == ABSENT)
        return absent;
    bool unequal = strcmp(sign, "<>") == 0;
    if (!is_number(a) || !is_number(b)) {
        bool same = a.kind == WORD ? strcmp(a.word, b.word) == 0 : a.number == b.number;
        return truth(a.kind == b.kind && (unequal ? !same : same && strcmp(sign, "=") == 0));
    }
    if (unequal)
        return truth(a.number != b.number);
    return truth((strchr(sign, '<') && a.number < b.number) ||
                 (strchr(sign, '=') && a.number == b.number) ||
                 (strchr(sign, '>') && a.number > b.number));
}

/* With false as 0, unknown as 1 and true as 2, AND is the lesser and OR the greater. */
static int degree(struct naive value)
{
    return value.kind == TRUTH ? 2 * (int)value.number : 1;
}

static struct naive of_degree(int value)
{
    return value == 1 ? absent : truth(value == 2);
}

static struct naive join(bool is_or, struct naive a, struct naive b)
{
    return of_degree((degree(a) > degree(b)) == is_or ? degree(a) : degree(b));
}

static bool is_like(const char *pattern, const char *text, char escape)
{
    if (*pattern == 0)
        return *text == 0;
    if (*pattern == escape)
        return *text == pattern[1] && is_like(pattern + 2, text + 1, escape);
    if (*pattern == '%')
        return is_like(pattern + 1, text, escape) || (*text && is_like(pattern, text + 1, escape));
    return *text && (*pattern == '_' || *pattern == *text) &&
           is_like(pattern + 1, text + 1, escape);
}

static bool write_like(struct writer *writer, const char *word)
{
    static const char *const pieces[] = {"a", "a", "b", "%", "%", "_", "!%", "!_"};
    struct buffer pattern = {0};
    for (unsigned count = prng_below(&writer->prng, 5); count > 0; count--) {
        const char *piece = PRNG_PICK(&writer->prng, pieces);
        put_raw(&pattern, piece, strlen(piece));
    }
    put_u8(&pattern, 0);
    bool escaped = prng_one_in(&writer->prng, 2);
    write_text(writer, " LIKE '");
    write_text(writer, (const char *)pattern.data);
    write_text(writer, escaped ? "' ESCAPE '!'" : "'");
    bool like = is_like((const char *)pattern.data, word, escaped ? '!' : 0);
    buffer_release(&pattern);
    return like;
}

static bool write_in(struct writer *writer, const char *word)
{
    bool found = false;
    write_text(writer, " in (");
    for (unsigned count = 1 + prng_below(&writer->prng, 4); count > 0; count--) {
        struct naive item = write_atom(writer, WORD, true);
        found |= strcmp(item.word, word) == 0;
        write_text(writer, count > 1 ? "," : ")");
    }
    return found;
}

static struct naive write_word_test(struct writer *writer, bool negated)
{
    struct naive left = write_either(writer, WORD);
    write_text(writer, negated ? " NOT" : "");
    bool found =
        prng_one_in(&writer->prng, 3) ? write_in(writer, left.word) : write_like(writer, left.word);
    return left.kind == ABSENT ? absent : truth((left.kind == WORD && found) != negated);
}

static struct naive write_between(struct writer *writer, bool negated)
{
    struct naive value = write_number(writer, LEVEL_SUM, 1);
    write_text(writer, negated ? " not between " : " BETWEEN ");
    struct naive low = write_number(writer, LEVEL_SUM, 1);
    write_text(writer, " AND ");
    struct naive high = write_number(writer, LEVEL_SUM, 1);
    return join(negated, compare(negated ? "<" : ">=", value, low),
                compare(negated ? ">" : "<=", value, high));
}

static struct naive write_test(struct writer *writer)
{
    static const char *const signs[] = {"=", "<>", "<", "<=", ">", ">="};
    bool negated = prng_one_in(&writer->prng, 2);
    unsigned choice = prng_below(&writer->prng, 7);
    if (choice < 2)
        return write_word_test(writer, negated);
    if (choice == 2)
        return write_between(writer, negated);
    if (choice == 3) {
        bool is_null = write_atom(writer, ABSENT, false).kind == ABSENT;
        write_text(writer, negated ? " IS NOT NULL" : " is null");
        return truth(is_null != negated);
    }
    bool numeric = choice > 4;
    enum kind kind = negated ? WORD : TRUTH;
    const char *sign = signs[prng_below(&writer->prng, numeric ? COUNT_OF(signs) : 2)];
    struct naive left = numeric ? write_number(writer, LEVEL_SUM, 3) : write_either(writer, kind);
    write_text(writer, sign);
    return compare(sign, left,
                   numeric ? write_number(writer, LEVEL_SUM, 2) : write_either(writer, kind));
}

static struct naive write_condition(struct writer *writer, enum level sort_key, unsigned depth)
{
    enum level level = depth > 0 ? prng_below(&writer->prng, LEVEL_TEST + 1) : LEVEL_TEST;
    if (level == LEVEL_TEST)
        return prng_one_in(&writer->prng, 8) ? write_either(writer, TRUTH) : write_test(writer);
    struct naive result;
    write_text(writer, level < sort_key ? "(" : "");
    if (level == LEVEL_NOT) {
        write_text(writer, "NOT ");
        result = of_degree(2 - degree(write_condition(writer, level, depth - 1)));
    } else {
        struct naive left = write_condition(writer, level, depth - 1);
        write_text(writer, level == LEVEL_OR ? " or " : " AND ");
        result = join(level == LEVEL_OR, left, write_condition(writer, level, depth - 1));
    }
    write_text(writer, level < sort_key ? ")" : "");
    return result;
}

static void make_properties(struct writer *writer, struct buffer *fields)
{
    static const enum field_type types[] = {[TRUTH] = FIELD_BOOLEAN,
                                            [WHOLE] = FIELD_INTEGER,
                                            [REAL] = FIELD_FLOAT,
                                            [WORD] = FIELD_STRING};
    for (size_t i = 0; i < PROPERTIES; i++) {
        struct naive *value = &writer->properties[i];
        *value = random_value(&writer->prng, prng_below(&writer->prng, WORD + 1));
        char name[] = {'p', (char)('0' + i), 0};
        if (value->kind != ABSENT)
            field_put(fields,
                      &(struct field){slice_of(name), types[value->kind], slice_of(value->word),
                                      (int64_t)value->number, value->number});
    }
}

static void random_selectors_agree_with_a_naive_evaluator(void **state)
{
    (void)state;
    size_t outcomes[3] = {0};
    for (uint64_t seed = 1; seed <= SEEDS; seed++) {
        struct writer writer = {.prng = {.seed = seed}};
        struct buffer fields = {0};
        make_properties(&writer, &fields);
        int expected = degree(write_condition(&writer, LEVEL_OR, DEPTH));
        struct problem problem = {"it gives another result"};
        struct selector *selector =
            selector_parse(buffer_slice(&writer.text), false, VERSION_NEWEST, &problem);
        struct message message = {.properties = buffer_slice(&fields)};
        if (!selector || selector_matches(selector, &message, &(struct envelope){0},
                                          VERSION_NEWEST) != (expected == 2))
            fail_msg("seed %" PRIu64 ": %.*s: %s", seed, SLICE_ARGS(writer.text), problem.text);
        outcomes[expected]++;
        selector_free(selector);
        buffer_release(&fields);
        buffer_release(&writer.text);
    }
    for (size_t i = 0; i < COUNT_OF(outcomes); i++)
        assert_true(outcomes[i] > SEEDS / 10);
}

static void a_mangled_selector_is_refused_with_a_position_or_else_runs(void **state)
{
    (void)state;
    static const char noise[] = "()'\"<>=!-+.,0x9eL_% \xc3\xff";
    for (uint64_t seed = 1; seed <= SEEDS; seed++) {
        struct writer writer = {.prng = {.seed = seed}};
        write_condition(&writer, LEVEL_OR, 2);
        writer.text.data[prng_below(&writer.prng, writer.text.size)] =
            (uint8_t)PRNG_PICK(&writer.prng, noise);
        if (prng_one_in(&writer.prng, 3))
            writer.text.size = prng_below(&writer.prng, writer.text.size);
        struct problem problem;
        struct selector *selector =
            selector_parse(buffer_slice(&writer.text), true, VERSION_NEWEST, &problem);
        if (selector == NULL)
            assert_non_null(strstr(problem.text, "at position"));
        selector_matches(selector, &(struct message){0}, &(struct envelope){0}, VERSION_NEWEST);
        selector_free(selector);
        buffer_release(&writer.text);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(random_selectors_agree_with_a_naive_evaluator),
        cmocka_unit_test(a_mangled_selector_is_refused_with_a_position_or_else_runs),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
