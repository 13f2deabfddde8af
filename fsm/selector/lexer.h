/* Cuts a selector into tokens, and formats its errors. */
#ifndef FSM_SELECTOR_LEXER_H
#define FSM_SELECTOR_LEXER_H

#include "wire/base/bytes.h"
#include "wire/base/problem.h"
#include "wire/version.h"

enum token_kind {
    TOKEN_END,
    TOKEN_IDENTIFIER,
    TOKEN_QUOTED_NAME,
    TOKEN_NUMBER,
    TOKEN_TEXT,
    TOKEN_SYMBOL, /* Also a keyword. */
};

struct token {
    enum token_kind kind;
    size_t at;
    struct slice source;
    uint8_t *literal; /* What is quoted, followed by a NUL and then the next literal. */
    size_t literal_size;
};

struct lexer {
    struct slice text;
    uint8_t *literals; /* Room for as many bytes as the text has. */
    struct problem *problem;
    struct token token; /* The next token. After a failure, always TOKEN_END. */
    bool failed;
    enum cluster_version version;
    bool checking;                 /* For selector_check, which refuses more. */
    bool text_numbers, hyphenated; /* A prefix of the text may set them. */
};

/* Checks the encoding, and reads any prefixes and the first token. */
void lexer_start(struct lexer *lexer);
/* Returns the token that it passes. */
struct token lexer_advance(struct lexer *lexer);
/* Passes a symbol, or a keyword in any letter case, if it is next. */
bool lexer_accept(struct lexer *lexer, const char *symbol);

/* How much of a token an error quotes. */
enum { TOKEN_QUOTED_MAX = 40 };

/* Only the first failure is reported. */
__attribute__((format(printf, 3, 4))) void lexer_fail(struct lexer *lexer, size_t at,
                                                      const char *format, ...);
/* Fails at the next token. */
void lexer_expected(struct lexer *lexer, const char *wanted);

#endif
