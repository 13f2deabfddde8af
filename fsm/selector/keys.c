#include "fsm/selector/keys.h"

#include "fsm/selector/names.h"
#include "fsm/selector/program.h"
#include "wire/base/alloc.h"

#include <stdlib.h>
#include <xxhash.h>

enum { NAMES_MAX = 4, PRODUCT_MAX = 256 };

/* Names that must all have certain values. */
struct conjunction {
    const struct step *names[NAMES_MAX];
    size_t count;
    uint64_t hash;
};

/* What is known of a part of a selector: it is a bare name or literal, or can be true only if one
 * of the alternatives is, or neither. */
struct condition {
    const struct step *leaf;
    struct buffer alternatives; /* struct conjunction */
};

static size_t count_of(const struct condition *condition)
{
    return condition->alternatives.size / sizeof(struct conjunction);
}

static const struct conjunction *alternative(const struct condition *condition, size_t position)
{
    return (const struct conjunction *)(void *)condition->alternatives.data + position;
}

static uint64_t term_hash(struct slice name, uint64_t value_hash)
{
    return XXH3_64bits_withSeed(name.data, name.size, value_hash);
}

/* A message's expiry and attempts differ from copy to copy, so they cannot be part of its key. */
static bool is_indexable(const struct step *step)
{
    return step != NULL && step->operation == STEP_IDENTIFIER && !step_reads_attempts(step) &&
           (step->builtin == NULL || step->builtin->builtin != BUILTIN_EXPIRATION);
}

static void add_equality(struct condition *condition, const struct step *name, struct value value)
{
    struct conjunction equality = {{name}, 1, term_hash(name->value.text, value_hash(value))};
    put_raw(&condition->alternatives, &equality, sizeof equality);
}

static struct condition of_equality(const struct step *left, const struct step *right)
{
    struct condition condition = {0};
    const struct step *name = is_indexable(left) ? left : right,
                      *literal = name == left ? right : left;
    if (is_indexable(name) && literal != NULL && literal->operation == STEP_LITERAL)
        add_equality(&condition, name, literal->value);
    return condition;
}

static struct condition of_list(const struct step *name, struct slice list)
{
    struct condition condition = {0};
    for (size_t at = 0; is_indexable(name) && at < list.size;) {
        struct slice item = slice_of((const char *)list.data + at);
        add_equality(&condition, name, (struct value){VALUE_TEXT, .text = item});
        at += item.size + 1;
    }
    return condition;
}

static struct condition take(struct condition *condition)
{
    struct condition taken = {.alternatives = condition->alternatives};
    condition->alternatives = (struct buffer){0};
    return taken;
}

/* Joins each alternative of one side with each of the other, as far as names fit. Where that would
 * make too many, the side with more alternatives is taken to be the more selective. */
static struct condition of_both(struct condition *left, struct condition *right)
{
    size_t across = count_of(right), product = count_of(left) * across;
    if (across == 0 || product == 0 || product > PRODUCT_MAX)
        return take(count_of(left) > count_of(right) ? left : right);
    struct condition both = {0};
    for (size_t i = 0; i < product; i++) {
        struct conjunction joined = *alternative(left, i / across);
        const struct conjunction *other = alternative(right, i % across);
        if (joined.count + other->count <= NAMES_MAX) {
            for (size_t n = 0; n < other->count; n++)
                joined.names[joined.count++] = other->names[n];
            joined.hash += other->hash;
        }
        put_raw(&both.alternatives, &joined, sizeof joined);
    }
    return both;
}

static struct condition of_either(struct condition *left, const struct condition *right)
{
    if (count_of(left) == 0 || count_of(right) == 0)
        return (struct condition){0};
    put_raw(&left->alternatives, right->alternatives.data, right->alternatives.size);
    return take(left);
}

static struct condition of_step(const struct step *step, struct condition *operands)
{
    switch (step->operation) {
    case STEP_LITERAL:
    case STEP_IDENTIFIER:
        return (struct condition){.leaf = step};
    case STEP_EQUAL:
        return of_equality(operands[0].leaf, operands[1].leaf);
    case STEP_IN:
        return of_list(operands[0].leaf, step->value.text);
    case STEP_AND:
        return of_both(&operands[0], &operands[1]);
    case STEP_OR:
        return of_either(&operands[0], &operands[1]);
    default:
        return (struct condition){0};
    }
}

/* A shape is, for each name, a u8 that says whether it is built in, and put_bytes of the name. */
static void put_shape(struct buffer *out, const struct conjunction *conjunction)
{
    for (size_t i = 0; i < conjunction->count; i++) {
        put_u8(out, conjunction->names[i]->builtin != NULL);
        put_bytes(out, conjunction->names[i]->value.text);
    }
}

void selector_keys_find(struct selector_keys *keys, const struct selector *selector)
{
    *keys = (struct selector_keys){0};
    if (selector == NULL || selector->count == 0)
        return;
    struct condition *stack =
        must_alloc(lesser(selector->count, SELECTOR_STACK_MAX) * sizeof *stack);
    size_t depth = 0;
    for (const struct step *step = selector->steps; step < selector->steps + selector->count;
         step++) {
        size_t operands = operands_of(step->operation);
        depth -= operands;
        struct condition result = of_step(step, stack + depth);
        for (size_t i = 0; i < operands; i++)
            buffer_release(&stack[depth + i].alternatives);
        stack[depth++] = result;
    }
    keys->count = count_of(stack);
    keys->items = must_alloc(keys->count * sizeof *keys->items);
    for (size_t i = 0; i < keys->count; i++) {
        size_t start = keys->shapes.size;
        put_shape(&keys->shapes, alternative(stack, i));
        keys->items[i] = (struct selector_key){{NULL, keys->shapes.size - start},
                                               alternative(stack, i)->hash | 1};
    }
    for (size_t i = 0, at = 0; i < keys->count; at += keys->items[i++].shape.size)
        keys->items[i].shape.data = keys->shapes.data + at;
    buffer_release(&stack->alternatives);
    free(stack);
}

void selector_keys_release(struct selector_keys *keys)
{
    free(keys->items);
    buffer_release(&keys->shapes);
}

uint64_t selector_key_of_message(struct slice shape, const struct message *message,
                                 const struct envelope *envelope, enum cluster_version version)
{
    uint64_t hash = 0, value;
    for (struct reader in = reader_of(shape); in.left > 0;) {
        bool built_in = get_u8(&in);
        struct step name = {STEP_IDENTIFIER, .value = {VALUE_TEXT, .text = get_bytes(&in)}};
        name.builtin = built_in ? builtin_find(name.value.text) : NULL;
        if (!identifier_hash(&name, message, envelope, version, &value))
            return 0;
        hash += term_hash(name.value.text, value);
    }
    return hash | 1;
}
