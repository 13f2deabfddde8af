/* Runs a selector's steps over one message. An absent value is unknown, and so is all that is
 * computed from one; values of unlike types compare as false. */
#include "fsm/selector/like.h"
#include "fsm/selector/number.h"
#include "fsm/selector/reason_kind.h"
#include "wire/annotation.h"
#include "wire/base/invariant.h"
#include "wire/base/text.h"
#include "wire/field.h"
#include "wire/limits.h"

#include <math.h>
#include <stdio.h>
#include <xxhash.h>

struct subject {
    const struct message *message;
    const struct envelope *envelope;
    struct property_sections properties;
    enum cluster_version version;
    bool text_numbers;
    char id[ID_TEXT_SIZE], jms_id[LIMIT_MESSAGE_ID], reply_to[sizeof "queue://" + LIMIT_HEADER];
    uint8_t reason_kind[LIMIT_REASON];
};

static const struct value unknown = {.type = VALUE_UNKNOWN};

static struct value boolean(bool truth)
{
    return (struct value){VALUE_BOOLEAN, .truth = truth};
}

static struct value integer(uint64_t bits)
{
    return (struct value){VALUE_INTEGER, .integer = (int64_t)bits};
}

static struct value real(double number)
{
    return (struct value){VALUE_FLOAT, .real = number};
}

static struct value text_unless_empty(struct slice text)
{
    return text.size > 0 ? (struct value){VALUE_TEXT, .text = text} : unknown;
}

static struct value property_value(const struct subject *subject, struct slice name)
{
    struct field field;
    bool untyped = field_find(subject->properties.untyped, name, &field);
    if (!untyped && !field_find(subject->properties.typed, name, &field))
        return unknown;
    if (field.type == FIELD_INTEGER)
        return integer((uint64_t)field.integer);
    if (field.type == FIELD_FLOAT)
        return real(field.real);
    if (field.type == FIELD_BOOLEAN)
        return boolean(field.integer != 0);
    return (struct value){VALUE_TEXT, .untyped = untyped, .text = field.bytes};
}

/* As ActiveMQ writes a destination. A reply-to names a topic by STOMP's prefix. */
static struct value reply_to_value(struct subject *subject)
{
    struct reader in = reader_of(subject->message->headers[HEADER_REPLY_TO]), rest = in;
    if (in.left == 0)
        return unknown;
    struct slice prefix = get_raw(&rest, strlen("/topic/"));
    bool is_topic = slice_is(prefix, "/topic/");
    struct slice name = get_rest(is_topic || slice_is(prefix, "/queue/") ? &rest : &in);
    snprintf(subject->reply_to, sizeof subject->reply_to, "%s://%.*s", is_topic ? "topic" : "queue",
             SLICE_ARGS(name));
    return text_unless_empty(slice_of(subject->reply_to));
}

static struct slice dead_reason(const struct envelope *envelope)
{
    return envelope->dead_cause ? attempts_last_reason(envelope->history) : (struct slice){0};
}

/* To 1.0.0 the annotations are an ordinary property. */
static struct slice annotations_of(const struct subject *subject)
{
    return subject->version > VERSION_1_0 ? subject->properties.annotations : (struct slice){0};
}

static struct value timestamp_value(const struct subject *subject)
{
    uint64_t timestamp_ms = subject->envelope->timestamp_ms;
    annotation_number(annotations_of(subject), ANNOTATION_TIMESTAMP, &timestamp_ms);
    return integer(timestamp_ms);
}

static struct value cluster_id_value(struct subject *subject)
{
    id_format(subject->envelope->id, subject->id);
    return (struct value){VALUE_TEXT, .is_id = subject->version > VERSION_1_0,
                          .text = slice_of(subject->id)};
}

static struct value builtin_value(struct subject *subject, enum builtin builtin)
{
    const struct message *message = subject->message;
    const struct envelope *envelope = subject->envelope;
    switch (builtin) {
    case BUILTIN_TYPE:
        return text_unless_empty(message->headers[HEADER_TYPE]);
    case BUILTIN_CORRELATION_ID:
        return text_unless_empty(message->headers[HEADER_CORRELATION_ID]);
    case BUILTIN_GROUP:
        return text_unless_empty(message->headers[HEADER_GROUP]);
    case BUILTIN_GROUP_SEQUENCE: {
        struct value given = property_value(subject, slice_of(PROPERTY_GROUP_SEQUENCE));
        return given.type == VALUE_UNKNOWN ? integer(0) : given;
    }
    case BUILTIN_CONTENT_TYPE:
        return text_unless_empty(message->headers[HEADER_CONTENT_TYPE]);
    case BUILTIN_DEDUPE_ID:
        return text_unless_empty(message_dedupe_id(message));
    case BUILTIN_REPLY_TO:
        return reply_to_value(subject);
    case BUILTIN_EXPIRATION:
        return integer(envelope->expires_ms);
    case BUILTIN_DURABLE:
        return text_unless_empty(slice_of(message->non_persistent ? "NON_DURABLE" : "DURABLE"));
    case BUILTIN_PRIORITY:
        return integer(message->priority);
    case BUILTIN_TIMESTAMP:
        return timestamp_value(subject);
    case BUILTIN_ARRIVAL:
        return integer(envelope->timestamp_ms);
    case BUILTIN_MESSAGE_ID:
        return annotation_message_id(annotations_of(subject), subject->jms_id)
                   ? text_unless_empty(slice_of(subject->jms_id))
                   : cluster_id_value(subject);
    case BUILTIN_CLUSTER_ID:
        return cluster_id_value(subject);
    case BUILTIN_DELIVERY_MODE:
        return text_unless_empty(
            slice_of(message->non_persistent ? "NON_PERSISTENT" : "PERSISTENT"));
    case BUILTIN_DEAD_ORIGIN:
        return envelope->dead_cause ? text_unless_empty(envelope->dead_origin) : unknown;
    case BUILTIN_DEAD_CAUSE:
        return text_unless_empty(slice_of(dead_cause_name(envelope->dead_cause)));
    case BUILTIN_DEAD_REASON:
        return text_unless_empty(dead_reason(envelope));
    case BUILTIN_DEAD_REASON_KIND:
        return text_unless_empty(reason_kind(dead_reason(envelope), subject->reason_kind));
    }
    return unknown;
}

static struct value look_up(struct subject *subject, const struct step *step)
{
    if (step->builtin != NULL && step->builtin->since <= subject->version) {
        struct value value = builtin_value(subject, step->builtin->builtin);
        /* In 1.0.0, a property of the same name stands in for an absent header. */
        if (value.type != VALUE_UNKNOWN || subject->version > VERSION_1_0)
            return value;
    }
    return property_value(subject, step->value.text);
}

static bool is_number(struct value value)
{
    return value.type == VALUE_INTEGER || value.type == VALUE_FLOAT;
}

static double real_of(struct value number)
{
    return number.type == VALUE_FLOAT ? number.real : (double)number.integer;
}

static struct value as_number(const struct subject *subject, struct value value)
{
    if (value.type == VALUE_TEXT && (value.untyped || subject->text_numbers))
        return number_of_text(value.text);
    return is_number(value) ? value : unknown;
}

static struct value as_boolean(const struct subject *subject, struct value value)
{
    if (value.type == VALUE_TEXT && (value.untyped || subject->text_numbers)) {
        bool truth = text_is_any_case(value.text, "true");
        return truth || text_is_any_case(value.text, "false") ? boolean(truth) : unknown;
    }
    return value.type == VALUE_BOOLEAN ? value : unknown;
}

/* AND is decided by a false operand, and OR by a true one. */
static struct value connect(bool deciding, struct value left, struct value right)
{
    if (left.type == VALUE_BOOLEAN && left.truth == deciding)
        return left;
    if (right.type == VALUE_BOOLEAN && right.truth == deciding)
        return right;
    return left.type == VALUE_BOOLEAN ? right : unknown;
}

/* Overflow wraps, as in Java. */
static struct value calculate_exactly(enum operation operation, int64_t left, int64_t right)
{
    if (operation == STEP_ADD)
        return integer((uint64_t)left + (uint64_t)right);
    if (operation == STEP_SUBTRACT)
        return integer((uint64_t)left - (uint64_t)right);
    if (operation == STEP_REMAINDER)
        return right == 0 ? unknown : integer(right == -1 ? 0 : (uint64_t)(left % right));
    if (operation == STEP_MULTIPLY || right == -1)
        return integer((uint64_t)left * (uint64_t)right);
    return right == 0 ? unknown : integer((uint64_t)(left / right));
}

static struct value calculate(enum operation operation, struct value left, struct value right)
{
    if (!is_number(left) || !is_number(right))
        return unknown;
    if (left.type == VALUE_INTEGER && right.type == VALUE_INTEGER)
        return calculate_exactly(operation, left.integer, right.integer);
    double a = real_of(left), b = real_of(right);
    if (operation == STEP_ADD || operation == STEP_SUBTRACT)
        return real(operation == STEP_ADD ? a + b : a - b);
    /* fmod is exact, so replicas agree whatever their libm. */
    if (operation == STEP_REMAINDER)
        return real(fmod(a, b));
    return real(operation == STEP_MULTIPLY ? a * b : a / b);
}

static bool compare_numbers(enum operation operation, struct value left, struct value right)
{
    bool exact = left.type == VALUE_INTEGER && right.type == VALUE_INTEGER;
    bool less = exact ? left.integer < right.integer : real_of(left) < real_of(right);
    bool equal = exact ? left.integer == right.integer : real_of(left) == real_of(right);
    bool more = exact ? left.integer > right.integer : real_of(left) > real_of(right);
    switch (operation) {
    case STEP_EQUAL:
        return equal;
    case STEP_UNEQUAL:
        return !equal;
    case STEP_LESS:
        return less;
    case STEP_LESS_OR_EQUAL:
        return less || equal;
    case STEP_GREATER:
        return more;
    default:
        return more || equal;
    }
}

static bool is_text(struct value value, struct slice text)
{
    if (value.is_id)
        text_take_prefix(&text, "ID:");
    return slice_equal(value.text, text);
}

static struct value compare(const struct subject *subject, enum operation operation,
                            struct value left, struct value right)
{
    if (left.type == VALUE_UNKNOWN || right.type == VALUE_UNKNOWN)
        return unknown;
    bool equality = operation == STEP_EQUAL || operation == STEP_UNEQUAL;
    if (equality && left.type == VALUE_TEXT && right.type == VALUE_TEXT)
        return boolean((right.is_id ? is_text(right, left.text) : is_text(left, right.text)) ==
                       (operation == STEP_EQUAL));
    if (equality && (left.type == VALUE_BOOLEAN || right.type == VALUE_BOOLEAN)) {
        left = as_boolean(subject, left);
        right = as_boolean(subject, right);
        return boolean(left.type == right.type &&
                       (left.truth == right.truth) == (operation == STEP_EQUAL));
    }
    left = as_number(subject, left);
    right = as_number(subject, right);
    return boolean(is_number(left) && is_number(right) && compare_numbers(operation, left, right));
}

static bool is_listed(struct slice list, struct value value)
{
    for (size_t at = 0; at < list.size;) {
        struct slice item = slice_of((const char *)list.data + at);
        if (is_text(value, item))
            return true;
        at += item.size + 1;
    }
    return false;
}

static struct value run_unary(const struct subject *subject, const struct step *step,
                              struct value operand)
{
    if (step->operation == STEP_IS_NULL)
        return boolean(operand.type == VALUE_UNKNOWN);
    if (operand.type == VALUE_UNKNOWN)
        return unknown;
    switch (step->operation) {
    case STEP_NOT:
        operand = as_boolean(subject, operand);
        return operand.type == VALUE_BOOLEAN ? boolean(!operand.truth) : unknown;
    case STEP_NEGATE:
        return calculate(STEP_MULTIPLY, as_number(subject, operand), integer(UINT64_MAX));
    case STEP_LIKE:
        return boolean(operand.type == VALUE_TEXT && like_matches(step->value.text, operand.text));
    case STEP_IN:
        return boolean(operand.type == VALUE_TEXT && is_listed(step->value.text, operand));
    default:
        return as_number(subject, operand);
    }
}

static struct value run_binary(const struct subject *subject, enum operation operation,
                               struct value left, struct value right)
{
    if (operation == STEP_AND || operation == STEP_OR)
        return connect(operation == STEP_OR, as_boolean(subject, left), as_boolean(subject, right));
    if (operation < STEP_EQUAL)
        return calculate(operation, as_number(subject, left), as_number(subject, right));
    return compare(subject, operation, left, right);
}

static struct value run_between(const struct subject *subject, bool negated,
                                const struct value operands[3])
{
    enum operation low = negated ? STEP_LESS : STEP_GREATER_OR_EQUAL;
    enum operation high = negated ? STEP_GREATER : STEP_LESS_OR_EQUAL;
    return connect(negated, compare(subject, low, operands[0], operands[1]),
                   compare(subject, high, operands[0], operands[2]));
}

static struct value run_step(struct subject *subject, const struct step *step,
                             const struct value *operands)
{
    switch (operands_of(step->operation)) {
    case 0:
        return step->operation == STEP_LITERAL ? step->value : look_up(subject, step);
    case 1:
        return run_unary(subject, step, operands[0]);
    case 2:
        return run_binary(subject, step->operation, operands[0], operands[1]);
    default:
        return run_between(subject, step->operation == STEP_NOT_BETWEEN, operands);
    }
}

/* The fields are set one by one, since clearing the buffers would cost more than most selectors. */
static void set_subject(struct subject *subject, const struct message *message,
                        const struct envelope *envelope, enum cluster_version version,
                        bool text_numbers)
{
    subject->message = message;
    subject->envelope = envelope;
    subject->version = version;
    subject->text_numbers = text_numbers;
    subject->properties = version > VERSION_1_0
                              ? properties_split(message->properties)
                              : (struct property_sections){.typed = message->properties};
}

uint64_t value_hash(struct value value)
{
    static const struct subject lenient = {.text_numbers = true};
    /* A message's id equals itself with this in front. */
    while (value.type == VALUE_TEXT && text_take_prefix(&value.text, "ID:"))
        continue;
    struct value truth = as_boolean(&lenient, value), number = as_number(&lenient, value);
    if (truth.type == VALUE_BOOLEAN)
        return truth.truth;
    if (!is_number(number))
        return XXH3_64bits(value.text.data, value.text.size);
    /* Adding zero turns minus zero into zero. */
    double canonical = real_of(number) + 0.0;
    return XXH3_64bits(&canonical, sizeof canonical);
}

bool identifier_hash(const struct step *identifier, const struct message *message,
                     const struct envelope *envelope, enum cluster_version version, uint64_t *hash)
{
    struct subject subject;
    set_subject(&subject, message, envelope, version, true);
    struct value value = look_up(&subject, identifier);
    if (value.type != VALUE_UNKNOWN)
        *hash = value_hash(value);
    return value.type != VALUE_UNKNOWN;
}

bool selector_reads_attempts(const struct selector *selector)
{
    for (size_t i = 0; selector != NULL && i < selector->count; i++)
        if (step_reads_attempts(&selector->steps[i]))
            return true;
    return false;
}

size_t selector_work(const struct selector *selector, const struct message *message)
{
    return selector == NULL ? 0
                            : (1 + message->properties.size / 256) * (1 + selector->text.size / 32);
}

bool selector_matches(const struct selector *selector, const struct message *message,
                      const struct envelope *envelope, enum cluster_version version)
{
    if (selector == NULL || selector->count == 0)
        return true;
    struct subject subject;
    set_subject(&subject, message, envelope, version, selector->text_numbers);
    struct value stack[SELECTOR_STACK_MAX];
    size_t depth = 0;
    for (const struct step *step = selector->steps; step < selector->steps + selector->count;
         step++) {
        size_t operands = operands_of(step->operation);
        INVARIANT(operands <= depth && depth - operands < SELECTOR_STACK_MAX);
        depth -= operands;
        stack[depth] = run_step(&subject, step, stack + depth);
        depth++;
    }
    INVARIANT(depth == 1);
    struct value result = as_boolean(&subject, stack[0]);
    return result.type == VALUE_BOOLEAN && result.truth;
}
