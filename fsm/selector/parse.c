/* Recursive descent, from the loosest operator to the tightest. Each rule appends its steps and
 * returns what it knows of their result. After a failure the rules just unwind. */
#include "fsm/selector/lexer.h"
#include "fsm/selector/like.h"
#include "fsm/selector/number.h"
#include "wire/base/alloc.h"
#include "wire/base/text.h"
#include "wire/limits.h"

#include <stdlib.h>

struct parser {
    struct lexer lexer;
    struct buffer steps;
    unsigned nesting;
};

struct operand {
    enum value_type type; /* VALUE_INTEGER stands for any number. */
    size_t at;
};

typedef struct operand rule(struct parser *parser);

struct infix {
    const char *symbol;
    enum operation operation;
};

static rule parse_or, parse_not, parse_signed;

static void add_step(struct parser *parser, struct step step)
{
    put_raw(&parser->steps, &step, sizeof step);
}

static void add_operation(struct parser *parser, enum operation operation)
{
    add_step(parser, (struct step){.operation = operation});
}

static void add_with_text(struct parser *parser, enum operation operation, struct slice text)
{
    add_step(parser, (struct step){.operation = operation, .value = {VALUE_TEXT, .text = text}});
}

static void require(struct parser *parser, struct operand operand, enum value_type type)
{
    static const char *const reasons[] = {
        [VALUE_BOOLEAN] = "a condition belongs here, such as color = 'red'",
        [VALUE_INTEGER] = "a number belongs here; text and conditions take only = and <>",
        [VALUE_TEXT] = "LIKE and IN take text; compare a number with = or BETWEEN",
    };
    if (operand.type != VALUE_UNKNOWN && operand.type != type)
        lexer_fail(&parser->lexer, operand.at, "%s", reasons[type]);
}

static void expect(struct parser *parser, const char *symbol)
{
    if (!lexer_accept(&parser->lexer, symbol))
        lexer_expected(&parser->lexer, symbol);
}

static struct token expect_text(struct parser *parser)
{
    if (parser->lexer.token.kind != TOKEN_TEXT)
        lexer_expected(&parser->lexer, "text in single quotes");
    return lexer_advance(&parser->lexer);
}

static struct operand parse_nested(struct parser *parser, rule *inner, size_t at)
{
    if (parser->nesting == SELECTOR_NESTING_MAX) {
        lexer_fail(&parser->lexer, at, "it nests more than 64 deep; flatten it");
        return (struct operand){VALUE_UNKNOWN, at};
    }
    parser->nesting++;
    struct operand operand = inner(parser);
    parser->nesting--;
    return operand;
}

static void add_number(struct parser *parser, bool negative)
{
    struct token token = parser->lexer.token;
    struct value value = number_of_literal(token.source, negative);
    if (value.type == VALUE_UNKNOWN)
        lexer_expected(&parser->lexer, "a number that fits 64 bits, such as 57, 0x1f or 7.5e3");
    add_step(parser, (struct step){.operation = STEP_LITERAL, .value = value});
    lexer_advance(&parser->lexer);
}

/* Refuses the name just passed if it means something on another broker that it cannot mean here. */
static void check_name(struct lexer *lexer, struct token name)
{
    struct slice shown = text_cut(name.source, TOKEN_QUOTED_MAX);
    const char *advice = unsupported_name_advice(name.source);
    bool reads_body = text_is_any_case(shown, "XPATH") || text_is_any_case(shown, "XQUERY");
    if (reads_body && lexer->token.kind == TOKEN_TEXT)
        lexer_fail(lexer, name.at,
                   "%.*s is not supported, since selectors do not read the body; have the sender "
                   "set a property",
                   SLICE_ARGS(shown));
    else if (slice_is(lexer->token.source, "("))
        lexer_fail(
            lexer, name.at,
            "the function %.*s is not supported, nor is any other; use LIKE, IN or a comparison",
            SLICE_ARGS(shown));
    else if (advice)
        lexer_fail(
            lexer, name.at,
            "%.*s is not supported; %s. For a property of that name, put it in double quotes",
            SLICE_ARGS(shown), advice);
}

static void add_identifier(struct parser *parser)
{
    struct token token = lexer_advance(&parser->lexer);
    bool quoted = token.kind == TOKEN_QUOTED_NAME;
    struct slice name = quoted ? (struct slice){token.literal, token.literal_size} : token.source;
    if (parser->lexer.checking && !quoted)
        check_name(&parser->lexer, token);
    add_step(parser,
             (struct step){STEP_IDENTIFIER, builtin_find(name), {VALUE_TEXT, .text = name}});
}

static struct operand parse_primary(struct parser *parser)
{
    struct lexer *lexer = &parser->lexer;
    struct token token = lexer->token;
    struct operand result = {VALUE_UNKNOWN, token.at};
    bool truth = lexer_accept(lexer, "TRUE");
    if (truth || lexer_accept(lexer, "FALSE")) {
        add_step(parser, (struct step){.value = {VALUE_BOOLEAN, .truth = truth}});
        result.type = VALUE_BOOLEAN;
    } else if (lexer_accept(lexer, "(")) {
        result.type = parse_nested(parser, parse_or, token.at).type;
        expect(parser, ")");
    } else if (token.kind == TOKEN_NUMBER) {
        add_number(parser, false);
        result.type = VALUE_INTEGER;
    } else if (token.kind == TOKEN_TEXT) {
        add_with_text(parser, STEP_LITERAL, (struct slice){token.literal, token.literal_size});
        lexer_advance(lexer);
        result.type = VALUE_TEXT;
    } else if (token.kind == TOKEN_IDENTIFIER || token.kind == TOKEN_QUOTED_NAME) {
        add_identifier(parser);
    } else if (lexer_accept(lexer, "NULL")) {
        lexer_fail(lexer, token.at, "write IS NULL or IS NOT NULL to test for an absent value");
    } else {
        lexer_expected(lexer, "a property's name, a number or text in single quotes");
    }
    return result;
}

static struct operand parse_signed(struct parser *parser)
{
    size_t at = parser->lexer.token.at;
    bool negative = lexer_accept(&parser->lexer, "-");
    if (!negative && !lexer_accept(&parser->lexer, "+"))
        return parse_primary(parser);
    if (parser->lexer.token.kind == TOKEN_NUMBER) {
        add_number(parser, negative);
    } else {
        require(parser, parse_nested(parser, parse_signed, at), VALUE_INTEGER);
        add_operation(parser, negative ? STEP_NEGATE : STEP_AS_NUMBER);
    }
    return (struct operand){VALUE_INTEGER, at};
}

static const struct infix *accept_infix(struct parser *parser, const struct infix *choices)
{
    for (; choices->symbol; choices++)
        if (lexer_accept(&parser->lexer, choices->symbol))
            return choices;
    return NULL;
}

/* Operands of one type, joined from the left. */
static struct operand parse_chain(struct parser *parser, rule *next, const struct infix *choices,
                                  enum value_type type)
{
    struct operand left = next(parser);
    for (const struct infix *infix; (infix = accept_infix(parser, choices));) {
        require(parser, left, type);
        require(parser, next(parser), type);
        add_operation(parser, infix->operation);
        left.type = type;
    }
    return left;
}

static struct operand parse_product(struct parser *parser)
{
    static const struct infix choices[] = {
        {"%", STEP_REMAINDER}, {"*", STEP_MULTIPLY}, {"/", STEP_DIVIDE}, {0}};
    bool has_remainder = parser->lexer.version >= VERSION_1_1;
    return parse_chain(parser, parse_signed, has_remainder ? choices : choices + 1, VALUE_INTEGER);
}

static struct operand parse_sum(struct parser *parser)
{
    static const struct infix choices[] = {{"+", STEP_ADD}, {"-", STEP_SUBTRACT}, {0}};
    return parse_chain(parser, parse_product, choices, VALUE_INTEGER);
}

static void parse_between(struct parser *parser, bool negated)
{
    require(parser, parse_sum(parser), VALUE_INTEGER);
    expect(parser, "AND");
    require(parser, parse_sum(parser), VALUE_INTEGER);
    add_operation(parser, negated ? STEP_NOT_BETWEEN : STEP_BETWEEN);
}

static void parse_in(struct parser *parser)
{
    expect(parser, "(");
    struct slice list = {parser->lexer.token.literal, 0};
    do
        list.size += expect_text(parser).literal_size + 1;
    while (lexer_accept(&parser->lexer, ","));
    expect(parser, ")");
    add_with_text(parser, STEP_IN, list);
}

static void parse_like(struct parser *parser)
{
    struct token pattern = expect_text(parser);
    struct slice escape = {0};
    if (lexer_accept(&parser->lexer, "ESCAPE")) {
        struct token token = expect_text(parser);
        escape = (struct slice){token.literal, token.literal_size};
        if (escape.size == 0 || text_character_size(escape) != escape.size)
            lexer_fail(&parser->lexer, token.at, "the escape must be one character");
    }
    if (!like_compile(pattern.literal, &pattern.literal_size, escape))
        lexer_fail(&parser->lexer, pattern.at, "this pattern ends in its escape; double it");
    add_with_text(parser, STEP_LIKE, (struct slice){pattern.literal, pattern.literal_size});
}

/* IS NULL, BETWEEN, IN or LIKE, each with its NOT. False if none follows. */
static bool parse_test(struct parser *parser, struct operand left)
{
    struct lexer *lexer = &parser->lexer;
    bool is = lexer_accept(lexer, "IS");
    bool negated = lexer_accept(lexer, "NOT");
    if (is) {
        expect(parser, "NULL");
        add_operation(parser, STEP_IS_NULL);
    } else if (lexer_accept(lexer, "BETWEEN")) {
        require(parser, left, VALUE_INTEGER);
        parse_between(parser, negated);
        return true;
    } else if (lexer_accept(lexer, "IN")) {
        require(parser, left, VALUE_TEXT);
        parse_in(parser);
    } else if (lexer_accept(lexer, "LIKE")) {
        require(parser, left, VALUE_TEXT);
        parse_like(parser);
    } else {
        if (negated)
            lexer_expected(lexer, "BETWEEN, IN or LIKE");
        return false;
    }
    if (negated)
        add_operation(parser, STEP_NOT);
    return true;
}

/* `trace-id` subtracts id from trace. Before a test that makes no sense for a difference, it can
 * only have been meant as a name. */
static void check_hyphens(struct lexer *lexer, struct operand left, size_t end)
{
    struct slice source = text_trim((struct slice){lexer->text.data + left.at, end - left.at});
    if (left.type != VALUE_INTEGER || source.size == 0 || source.data[0] <= '9' ||
        !memchr(source.data, '-', source.size) || memchr(source.data, ' ', source.size))
        return;
    source = text_cut(source, TOKEN_QUOTED_MAX);
    lexer_fail(lexer, left.at, "%.*s is a subtraction; write \"%.*s\" for a name with a hyphen",
               SLICE_ARGS(source), SLICE_ARGS(source));
}

/* Refuses slips with quotes, which would parse and then match nothing. `symbol` has been passed
 * if it is a comparison. */
static void check_quotes(struct lexer *lexer, struct operand left, struct token symbol)
{
    static const char *const textual[] = {"IS", "IN", "LIKE", "TRUE", "FALSE"};
    bool wants_name = lexer->token.kind == TOKEN_TEXT;
    for (size_t i = 0; i < COUNT_OF(textual); i++)
        wants_name |= text_is_any_case(lexer->token.source, textual[i]);
    if (wants_name)
        check_hyphens(lexer, left, symbol.at);
    bool equality = slice_is(symbol.source, "=") || slice_is(symbol.source, "<>");
    if (equality && left.type == VALUE_UNKNOWN && lexer->token.kind == TOKEN_QUOTED_NAME)
        lexer_fail(lexer, lexer->token.at,
                   "text goes in single quotes, as in color = 'red'; to compare with a property, "
                   "put its quoted name in brackets");
}

static struct operand parse_comparison(struct parser *parser)
{
    static const struct infix choices[] = {
        {"=", STEP_EQUAL},
        {"<>", STEP_UNEQUAL},
        {"<", STEP_LESS},
        {">", STEP_GREATER},
        {">=", STEP_GREATER_OR_EQUAL},
        {"<=", STEP_LESS_OR_EQUAL},
        {0},
    };
    struct operand left = parse_sum(parser);
    struct token symbol = parser->lexer.token;
    const struct infix *infix = accept_infix(parser, choices);
    if (parser->lexer.checking && !parser->lexer.failed)
        check_quotes(&parser->lexer, left, symbol);
    if (infix) {
        struct operand right = parse_sum(parser);
        if (infix->operation != STEP_EQUAL && infix->operation != STEP_UNEQUAL) {
            require(parser, left, VALUE_INTEGER);
            require(parser, right, VALUE_INTEGER);
        }
        add_operation(parser, infix->operation);
    }
    if (infix || parse_test(parser, left))
        left.type = VALUE_BOOLEAN;
    return left;
}

static struct operand parse_not(struct parser *parser)
{
    size_t at = parser->lexer.token.at;
    if (!lexer_accept(&parser->lexer, "NOT"))
        return parse_comparison(parser);
    require(parser, parse_nested(parser, parse_not, at), VALUE_BOOLEAN);
    add_operation(parser, STEP_NOT);
    return (struct operand){VALUE_BOOLEAN, at};
}

static struct operand parse_and(struct parser *parser)
{
    static const struct infix choices[] = {{"AND", STEP_AND}, {0}};
    return parse_chain(parser, parse_not, choices, VALUE_BOOLEAN);
}

static struct operand parse_or(struct parser *parser)
{
    static const struct infix choices[] = {{"OR", STEP_OR}, {0}};
    return parse_chain(parser, parse_and, choices, VALUE_BOOLEAN);
}

static void parse_whole(struct parser *parser)
{
    lexer_start(&parser->lexer);
    if (parser->lexer.token.kind == TOKEN_END)
        return;
    struct operand whole = parse_or(parser);
    if (parser->lexer.token.kind != TOKEN_END)
        lexer_expected(&parser->lexer, "an operator such as =, AND or OR");
    require(parser, whole, VALUE_BOOLEAN);
}

/* `lexer` has the options and the problem. */
static struct selector *compile(struct slice text, struct lexer lexer)
{
    if (text.size > LIMIT_SELECTOR) {
        problem_set(lexer.problem, "the selector has %zu bytes; the limit is %d", text.size,
                    LIMIT_SELECTOR);
        return NULL;
    }
    struct selector *selector = must_alloc(sizeof *selector + 2 * text.size);
    if (text.size > 0)
        memcpy(selector->storage, text.data, text.size);
    selector->text = (struct slice){selector->storage, text.size};
    lexer.text = selector->text;
    lexer.literals = selector->storage + text.size;
    struct parser parser = {.lexer = lexer};
    parse_whole(&parser);
    selector->text_numbers = parser.lexer.text_numbers;
    selector->steps = must_realloc(parser.steps.data, parser.steps.size);
    selector->count = parser.steps.size / sizeof(struct step);
    if (!parser.lexer.failed)
        return selector;
    selector_free(selector);
    return NULL;
}

struct selector *selector_parse(struct slice text, bool text_numbers, enum cluster_version version,
                                struct problem *problem)
{
    return compile(
        text, (struct lexer){.problem = problem, .version = version, .text_numbers = text_numbers});
}

static bool compiles(struct slice text, struct lexer lexer)
{
    struct selector *selector = compile(text, lexer);
    bool good = selector != NULL;
    selector_free(selector);
    return good;
}

bool selector_check(struct slice text, enum cluster_version version, struct problem *problem)
{
    struct lexer newest = {.problem = problem, .version = VERSION_NEWEST, .checking = true};
    if (text.size == 0)
        return true;
    if (version == VERSION_NEWEST)
        return compiles(text, newest);
    /* Any other fault is left to selector_parse, which words it as 1.0.0 does. */
    if (compiles(text, (struct lexer){.problem = problem, .version = version}) ||
        !compiles(text, newest))
        return true;
    return problem_set(problem,
                       "a selector with a quoted name, %% or a prefix needs every node to run %s; "
                       "qctl status shows which do not",
                       version_name(VERSION_NEWEST));
}

void selector_free(struct selector *selector)
{
    if (selector)
        free(selector->steps);
    free(selector);
}

size_t selector_memory(const struct selector *selector)
{
    /* A list is one step, and has a key for every few bytes of its text. */
    return selector ? 2 * selector->count * sizeof(struct step) + 8 * selector->text.size : 0;
}

struct slice selector_text(const struct selector *selector)
{
    return selector ? selector->text : (struct slice){0};
}

bool selector_text_numbers(const struct selector *selector)
{
    return selector && selector->text_numbers;
}
