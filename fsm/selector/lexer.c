#include "fsm/selector/lexer.h"

#include "wire/base/alloc.h"
#include "wire/base/text.h"

static const char *const keywords[] = {"AND",  "BETWEEN", "ESCAPE", "FALSE", "IN",  "IS",
                                       "LIKE", "NOT",     "NULL",   "OR",    "TRUE"};

void lexer_fail(struct lexer *lexer, size_t at, const char *format, ...)
{
    struct problem reason;
    va_list arguments;
    va_start(arguments, format);
    problem_set_list(&reason, format, arguments);
    va_end(arguments);
    size_t position = 1;
    for (size_t i = 0; i < at; i++)
        position += (lexer->text.data[i] & 0xc0) != 0x80;
    if (!lexer->failed)
        problem_set(lexer->problem, "the selector is wrong at position %zu: %s", position,
                    reason.text);
    lexer->failed = true;
    lexer->token = (struct token){.kind = TOKEN_END, .at = lexer->text.size};
}

void lexer_expected(struct lexer *lexer, const char *wanted)
{
    struct slice found = lexer->token.kind == TOKEN_END
                             ? slice_of("the end")
                             : text_cut(lexer->token.source, TOKEN_QUOTED_MAX);
    lexer_fail(lexer, lexer->token.at, "expected %s, but found %.*s", wanted, SLICE_ARGS(found));
}

static uint8_t peek(const struct lexer *lexer, size_t at)
{
    return at < lexer->text.size ? lexer->text.data[at] : 0;
}

static bool is_digit(uint8_t c)
{
    return c >= '0' && c <= '9';
}

static bool starts_identifier(uint8_t c)
{
    return ((c | 0x20) >= 'a' && (c | 0x20) <= 'z') || c == '_' || c == '$' || c >= 0x80;
}

static size_t word_end(const struct lexer *lexer, size_t at)
{
    while (starts_identifier(peek(lexer, at)) || is_digit(peek(lexer, at)))
        at++;
    return at;
}

static size_t name_end(const struct lexer *lexer, size_t at)
{
    at = word_end(lexer, at);
    while (lexer->hyphenated && peek(lexer, at) == '-')
        at = word_end(lexer, at + 1);
    return at;
}

/* Takes all that could belong to the number, so that "12abc" is one bad number. */
static size_t number_end(const struct lexer *lexer, size_t start)
{
    size_t at = word_end(lexer, start);
    if (peek(lexer, start) == '0' && (peek(lexer, start + 1) | 0x20) == 'x')
        return at;
    if (peek(lexer, at) == '.')
        at = word_end(lexer, at + 1);
    bool sign = peek(lexer, at) == '+' || peek(lexer, at) == '-';
    return sign && (peek(lexer, at - 1) | 0x20) == 'e' ? word_end(lexer, at + 1) : at;
}

static size_t quoted_end(struct lexer *lexer, struct token *token)
{
    uint8_t quote = peek(lexer, token->at);
    token->literal = lexer->literals;
    for (size_t at = token->at + 1; at < lexer->text.size; at++) {
        if (peek(lexer, at) == quote && peek(lexer, ++at) != quote) {
            token->literal[token->literal_size] = 0;
            lexer->literals += token->literal_size + 1;
            return at;
        }
        token->literal[token->literal_size++] = peek(lexer, at);
    }
    lexer_fail(lexer, token->at, "this %s lacks its closing quote; write %c%c for a quote in it",
               token->kind == TOKEN_TEXT ? "text" : "name", quote, quote);
    return token->at;
}

static size_t symbol_end(struct lexer *lexer, size_t at)
{
    uint8_t first = peek(lexer, at), second = peek(lexer, at + 1);
    if (first == '"')
        lexer_fail(lexer, at, "text goes in single quotes, as in color = 'red'");
    else if (first == '!' || (first == '=' && second == '='))
        lexer_fail(lexer, at, "write = for equal, <> for unequal and NOT for the opposite");
    else if (first == '&' || first == '|')
        lexer_fail(lexer, at, "join conditions with AND and OR");
    else if (lexer->checking &&
             ((first == '-' && second == '-') || (first == '/' && second == '*')))
        lexer_fail(lexer, at, "comments are not supported; remove it, or write - - for two signs");
    else if (lexer->checking && (first == '.' || first == '['))
        lexer_fail(lexer, at,
                   "AMQP's sections, as in p.subject, and names in brackets are not supported; use "
                   "a built-in name such as JMSType, or double quotes as in \"app.version\"");
    bool pair =
        (first == '<' && second == '>') || ((first == '<' || first == '>') && second == '=');
    return at + 1 + pair;
}

static bool is_keyword(struct slice word)
{
    for (size_t i = 0; i < COUNT_OF(keywords); i++)
        if (text_is_any_case(word, keywords[i]))
            return true;
    return false;
}

static void read_token(struct lexer *lexer, size_t at)
{
    while (at < lexer->text.size && strchr(" \t\r\n\f", peek(lexer, at)))
        at++;
    struct token token = {.kind = TOKEN_END, .at = at};
    uint8_t first = peek(lexer, at);
    size_t end = at;
    if (starts_identifier(first)) {
        end = name_end(lexer, at);
        bool reserved = is_keyword((struct slice){lexer->text.data + at, end - at});
        token.kind = reserved ? TOKEN_SYMBOL : TOKEN_IDENTIFIER;
    } else if (is_digit(first) || (first == '.' && is_digit(peek(lexer, at + 1)))) {
        token.kind = TOKEN_NUMBER;
        end = number_end(lexer, at);
    } else if (first == '\'' || (first == '"' && lexer->version >= VERSION_1_1)) {
        token.kind = first == '"' ? TOKEN_QUOTED_NAME : TOKEN_TEXT;
        end = quoted_end(lexer, &token);
    } else if (first != 0) {
        token.kind = TOKEN_SYMBOL;
        end = symbol_end(lexer, at);
    }
    token.source = (struct slice){lexer->text.data + at, end - at};
    if (!lexer->failed)
        lexer->token = token;
}

/* ActiveMQ and Artemis take options in front of the condition. Returns where they end. */
static size_t read_prefixes(struct lexer *lexer)
{
    for (size_t at = 0, end;; at = end + 1) {
        end = word_end(lexer, at);
        if (peek(lexer, end) != ':')
            return at;
        struct slice word = {lexer->text.data + at, end - at};
        bool on = word.size < 3 || memcmp(word.data, "no_", 3) != 0;
        struct slice option = on ? word : (struct slice){word.data + 3, word.size - 3};
        if (slice_is(option, "convert_string_expressions"))
            lexer->text_numbers = on;
        else if (slice_is(option, "hyphenated_props"))
            lexer->hyphenated = on;
        else
            return at;
    }
}

void lexer_start(struct lexer *lexer)
{
    struct slice text = lexer->text;
    for (size_t at = 0; at < text.size;) {
        size_t size = text_character_size((struct slice){text.data + at, text.size - at});
        if (size == 0 || text.data[at] == 0) {
            lexer_fail(lexer, at, "it must be UTF-8 without NUL");
            return;
        }
        at += size;
    }
    read_token(lexer, lexer->version >= VERSION_1_1 ? read_prefixes(lexer) : 0);
}

struct token lexer_advance(struct lexer *lexer)
{
    struct token passed = lexer->token;
    if (passed.kind != TOKEN_END)
        read_token(lexer, passed.at + passed.source.size);
    return passed;
}

bool lexer_accept(struct lexer *lexer, const char *symbol)
{
    bool next = lexer->token.kind == TOKEN_SYMBOL && text_is_any_case(lexer->token.source, symbol);
    if (next)
        lexer_advance(lexer);
    return next;
}
