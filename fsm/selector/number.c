#include "fsm/selector/number.h"

#include "wire/base/units.h"

#include <stdio.h>
#include <stdlib.h>

enum { DIGITS_MAX = 128, EXPONENT_MAX = 100000 };

static const struct value no_number = {.type = VALUE_UNKNOWN};

static bool take(struct reader *in, const char *choices)
{
    bool found = in->left > 0 && *in->at != 0 && strchr(choices, *in->at);
    if (found)
        get_u8(in);
    return found;
}

static bool take_sign(struct reader *in)
{
    return !take(in, "+") && take(in, "-");
}

static struct slice take_digits(struct reader *in)
{
    struct slice digits = {in->at, 0};
    while (take(in, "0123456789"))
        digits.size++;
    return digits;
}

static struct value integer_of(uint64_t magnitude, bool negative)
{
    if (magnitude > (uint64_t)INT64_MAX + negative)
        return no_number;
    return (struct value){VALUE_INTEGER, .integer = (int64_t)(negative ? -magnitude : magnitude)};
}

static struct value float_of(struct slice text, bool negative)
{
    struct reader in = reader_of(text);
    struct slice whole = take_digits(&in);
    struct slice fraction = take(&in, ".") ? take_digits(&in) : (struct slice){0};
    uint64_t exponent = 0;
    bool shrinks = false;
    if (take(&in, "eE")) {
        shrinks = take_sign(&in);
        if (!units_parse_count(take_digits(&in), &exponent) || exponent > EXPONENT_MAX)
            return no_number;
    }
    size_t digits = whole.size + fraction.size;
    if (in.left > 0 || digits == 0 || digits > DIGITS_MAX)
        return no_number;
    /* Without a decimal point the locale has no say in what strtod reads. */
    char plain[DIGITS_MAX + 16];
    snprintf(plain, sizeof plain, "%.*s%.*se%d", SLICE_ARGS(whole), SLICE_ARGS(fraction),
             (shrinks ? -(int)exponent : (int)exponent) - (int)fraction.size);
    double real = strtod(plain, NULL);
    if (!__builtin_isfinite(real))
        return no_number;
    return (struct value){VALUE_FLOAT, .real = negative ? -real : real};
}

struct value number_of_text(struct slice text)
{
    struct reader in = reader_of(text);
    bool negative = take_sign(&in);
    struct slice rest = get_rest(&in);
    uint64_t magnitude;
    struct value exact =
        units_parse_count(rest, &magnitude) ? integer_of(magnitude, negative) : no_number;
    return exact.type == VALUE_INTEGER ? exact : float_of(rest, negative);
}

static bool drop_suffix(struct slice *text, const char *choices)
{
    bool found = text->size > 1 && strchr(choices, text->data[text->size - 1]);
    text->size -= found;
    return found;
}

/* Hexadecimal and octal literals give all 64 bits, the sign among them. */
static struct value bits_of(struct slice digits, unsigned width, bool negative)
{
    uint64_t bits = 0;
    for (size_t at = 0; at < digits.size; at++) {
        uint64_t digit;
        if (!id_parse((struct slice){digits.data + at, 1}, &digit) || digit >> width ||
            bits >> (64 - width))
            return no_number;
        bits = bits << width | digit;
    }
    struct value value = {VALUE_INTEGER, .integer = (int64_t)(negative ? -bits : bits)};
    return digits.size > 0 ? value : no_number;
}

struct value number_of_literal(struct slice text, bool negative)
{
    bool is_long = drop_suffix(&text, "lL");
    struct reader in = reader_of(text);
    bool leading_zero = take(&in, "0");
    if (leading_zero && take(&in, "xX"))
        return bits_of(get_rest(&in), 4, negative);
    take_digits(&in);
    if (in.left > 0) {
        drop_suffix(&text, "fFdD");
        return is_long ? no_number : float_of(text, negative);
    }
    if (leading_zero)
        return bits_of(text, 3, negative);
    uint64_t magnitude;
    return units_parse_count(text, &magnitude) ? integer_of(magnitude, negative) : no_number;
}
