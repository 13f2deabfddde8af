/* Reading messages. What few callers want is decoded when first asked for, and kept in the message;
 * that is why `const` is cast away here. */
#include "client/message/message.h"
#include "wire/annotation.h"
#include "wire/base/alloc.h"

static const char *text_or_null(struct slice text)
{
    return text.size ? (const char *)text.data : NULL;
}

/* NULL, as left by a receive that failed, reads as an empty message. */
static const qc_message *or_empty(const qc_message *message)
{
    static const qc_message empty = {.parts.priority = MESSAGE_DEFAULT_PRIORITY};
    return message ? message : &empty;
}

const void *qc_message_body(const qc_message *message, size_t *size)
{
    struct slice body = or_empty(message)->parts.body;
    if (size)
        *size = body.size;
    return body.data ? (const void *)body.data : "";
}

const char *qc_message_header(const qc_message *message, qc_header header)
{
    if ((unsigned)header >= HEADER_COUNT)
        return NULL;
    return text_or_null(or_empty(message)->parts.headers[header]);
}

int qc_message_priority(const qc_message *message)
{
    return or_empty(message)->parts.priority;
}

int64_t qc_message_ttl(const qc_message *message)
{
    return or_empty(message)->parts.has_ttl ? (int64_t)message->parts.ttl_ms : QC_BY_POLICY;
}

int64_t qc_message_delay(const qc_message *message)
{
    return (int64_t)or_empty(message)->parts.delay_ms;
}

bool qc_message_persistent(const qc_message *message)
{
    return !or_empty(message)->parts.non_persistent;
}

/* The facts of a death, which programs read as properties. A sender's properties of these names are
 * hidden, in a live message too, so that they cannot pose as those facts. */
static const char *const death_names[] = {"dead_origin", "dead_cause", "_HQ_ORIG_ADDRESS",
                                          "_AMQ_ORIG_ADDRESS"};

bool message_hides_property(struct slice name)
{
    for (size_t i = 0; i < COUNT_OF(death_names); i++)
        if (slice_is(name, death_names[i]))
            return true;
    return false;
}

static void put_own_properties(struct buffer *out, struct slice fields)
{
    struct reader in = reader_of(fields);
    for (struct field own; field_next(&in, &own);)
        if (!message_hides_property(own.name))
            field_put(out, &own);
}

static void decode_properties(qc_message *message)
{
    struct buffer all = {.recoverable = true};
    struct property_sections own = properties_split(message->parts.properties);
    put_own_properties(&all, own.untyped);
    put_own_properties(&all, own.typed);
    const char *cause = qc_message_dead_cause(message);
    for (size_t i = 0; cause && i < COUNT_OF(death_names); i++)
        field_put_string(&all, death_names[i],
                         strcmp(death_names[i], "dead_cause") == 0 ? slice_of(cause)
                                                                   : message->envelope.dead_origin);
    if (all.size > 0 && !all.failed)
        row_decode(buffer_slice(&all), &message->properties);
    buffer_release(&all);
}

const qc_row *qc_message_properties(const qc_message *message)
{
    if (message && message->properties == NULL)
        decode_properties((qc_message *)message);
    return or_empty(message)->properties;
}

bool qc_message_untyped(const qc_message *message, const char *name)
{
    struct field property;
    return field_find(properties_split(or_empty(message)->parts.properties).untyped, slice_of(name),
                      &property);
}

const char *qc_message_id(const qc_message *message)
{
    if (message == NULL || message->queue.data == NULL)
        return NULL;
    if (message->id[0] == '\0')
        id_format(message->envelope.id, ((qc_message *)message)->id);
    return message->id;
}

const char *qc_message_queue(const qc_message *message)
{
    return text_or_null(or_empty(message)->queue);
}

const char *qc_message_topic(const qc_message *message)
{
    return text_or_null(or_empty(message)->topic);
}

int64_t qc_message_timestamp(const qc_message *message)
{
    return (int64_t)or_empty(message)->envelope.timestamp_ms;
}

int64_t qc_message_expires(const qc_message *message)
{
    return (int64_t)or_empty(message)->envelope.expires_ms;
}

uint64_t qc_message_deliveries(const qc_message *message)
{
    return or_empty(message)->envelope.deliveries;
}

bool qc_message_redelivered(const qc_message *message)
{
    const struct envelope *envelope = &or_empty(message)->envelope;
    return envelope->returned || envelope->deliveries > 1;
}

void receipt_format(uint64_t tag, uint64_t id, char text[RECEIPT_TEXT_SIZE])
{
    text += id_format(tag, text);
    *text = '-';
    id_format(id, text + 1);
}

const char *qc_message_receipt(const qc_message *message)
{
    if (message == NULL || message->tag == 0)
        return NULL;
    if (message->receipt[0] == '\0')
        receipt_format(message->tag, message->envelope.id, ((qc_message *)message)->receipt);
    return message->receipt;
}

const char *qc_message_dead_origin(const qc_message *message)
{
    return text_or_null(or_empty(message)->envelope.dead_origin);
}

const char *qc_message_dead_cause(const qc_message *message)
{
    enum dead_cause cause = or_empty(message)->envelope.dead_cause;
    return cause == DEAD_NOT ? NULL : dead_cause_name(cause);
}

int64_t qc_message_dead_time(const qc_message *message)
{
    return (int64_t)or_empty(message)->envelope.dead_ms;
}

struct slice attempt_reason(const struct attempt *attempt)
{
    return attempt->reason.size ? attempt->reason : slice_of(outcome_name(attempt->outcome));
}

static void decode_attempts(qc_message *message)
{
    struct buffer rows = {.recoverable = true}, row = {.recoverable = true};
    struct reader in = reader_of(message->envelope.history);
    for (struct attempt attempt; attempt_next(&in, &attempt); row.size = 0) {
        field_put_integer(&row, "time_ms", (int64_t)attempt.time_ms);
        field_put_string(&row, "consumer", attempt.consumer);
        field_put_string(&row, "outcome", slice_of(outcome_name(attempt.outcome)));
        field_put_string(&row, "reason", attempt_reason(&attempt));
        put_bytes(&rows, buffer_slice(&row));
    }
    if (!rows.failed && !row.failed)
        rows_decode(buffer_slice(&rows), &message->attempts);
    buffer_release(&row);
    buffer_release(&rows);
}

const qc_row *qc_message_attempt(const qc_message *message, size_t index)
{
    if (message && message->attempts == NULL)
        decode_attempts((qc_message *)message);
    return rows_at(or_empty(message)->attempts, index);
}

const char *qc_message_dead_reason(const qc_message *message)
{
    const char *reason = NULL;
    const qc_row *attempt;
    for (size_t i = 0; qc_message_dead_cause(message) && (attempt = qc_message_attempt(message, i));
         i++)
        if (strcmp(qc_row_string(attempt, "outcome"), outcome_name(OUTCOME_EDITED)) != 0)
            reason = qc_row_string(attempt, "reason");
    return reason;
}
