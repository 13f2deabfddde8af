/* A parsed selector: steps in postfix order, so that evaluation needs no recursion. */
#ifndef FSM_SELECTOR_PROGRAM_H
#define FSM_SELECTOR_PROGRAM_H

#include "fsm/selector/names.h"
#include "fsm/selector/selector.h"

/* In a parser, VALUE_UNKNOWN is the type of what only a message can tell. */
enum value_type { VALUE_UNKNOWN, VALUE_BOOLEAN, VALUE_INTEGER, VALUE_FLOAT, VALUE_TEXT };

struct value {
    enum value_type type;
    bool untyped; /* Text that is read as a number or boolean when it meets one. */
    bool is_id;   /* A message's id in the cluster, which JMS shows with "ID:" in front. */
    union {
        bool truth;
        int64_t integer;
        double real;
        struct slice text;
    };
};

enum operation {
    /* Without an operand. */
    STEP_LITERAL,
    STEP_IDENTIFIER,
    /* With one operand. */
    STEP_NOT,
    STEP_NEGATE,
    STEP_AS_NUMBER,
    STEP_IS_NULL,
    STEP_LIKE, /* The step's text is a pattern from like_compile. */
    STEP_IN,   /* The step's text is the list, with a NUL after each. */
    /* With two operands. */
    STEP_AND,
    STEP_OR,
    STEP_ADD,
    STEP_SUBTRACT,
    STEP_MULTIPLY,
    STEP_DIVIDE,
    STEP_REMAINDER,
    STEP_EQUAL,
    STEP_UNEQUAL,
    STEP_LESS,
    STEP_LESS_OR_EQUAL,
    STEP_GREATER,
    STEP_GREATER_OR_EQUAL,
    /* With three operands. */
    STEP_BETWEEN,
    STEP_NOT_BETWEEN,
};

static inline size_t operands_of(enum operation operation)
{
    return (size_t)(operation >= STEP_NOT) + (operation >= STEP_AND) + (operation >= STEP_BETWEEN);
}

struct step {
    enum operation operation;
    const struct builtin_name *builtin; /* Of an identifier; NULL for a property. */
    struct value value;
};

static inline bool step_reads_attempts(const struct step *step)
{
    return step->builtin != NULL && (step->builtin->builtin == BUILTIN_DEAD_REASON ||
                                     step->builtin->builtin == BUILTIN_DEAD_REASON_KIND);
}

/* Each level of nesting keeps at most the left sides of OR, AND, a sum and a product waiting, and
 * two operands of BETWEEN. */
enum { SELECTOR_STACK_MAX = 6 * (SELECTOR_NESTING_MAX + 1) + 1 };

struct selector {
    struct slice text;
    bool text_numbers;
    struct step *steps;
    size_t count;
    uint8_t storage[]; /* The text, then its literals without their quotes. */
};

/* Values that can compare as equal, by any rule, have the same hash. */
uint64_t value_hash(struct value value);
/* Gives that hash for the value of an identifier in a message; false if it has none. */
bool identifier_hash(const struct step *identifier, const struct message *message,
                     const struct envelope *envelope, enum cluster_version version, uint64_t *hash);

#endif
