#include "node/gateway/stomp/headers.h"

#include "node/gateway/stomp/destination.h"
#include "wire/annotation.h"
#include "wire/base/alloc.h"
#include "wire/base/invariant.h"
#include "wire/base/text.h"
#include "wire/base/units.h"
#include "wire/envelope.h"

#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

/* A property that has the name of a header is shown with this in front, and so cannot pose as it.
 */
#define PROPERTY_PREFIX "property."

/* The longest time to live stands for none, and so overrides a `ttl` policy. */
#define NEVER_EXPIRES ((int64_t)LIMIT_DURATION_MS)

enum stomp_meaning {
    PROPERTY,
    DEATH,   /* A property that the cluster gives to a dead letter, and that is not sent on. */
    FRAMING, /* Read elsewhere, or added to a MESSAGE, so that one can be sent on as it is. */
    TEXT,
    TEXT_ALIAS,
    PRIORITY,
    PERSISTENT,
    EXPIRES,
    TIME_TO_LIVE,
    DELAY,
    DELIVER_AT,
};

/* The commonest headers come first, and then all that are TEXT. */
enum { FIRST_TEXT = 5 };

static const struct stomp_known_header {
    const char *name;
    enum stomp_meaning meaning;
    qc_header header;
} known[] = {
    {.name = "destination", FRAMING},
    {.name = "content-length", FRAMING},
    {.name = "receipt", FRAMING},
    {.name = "persistent", PERSISTENT},
    {.name = "transaction", FRAMING},
    [FIRST_TEXT] = {"content-type", TEXT, QC_CONTENT_TYPE},
    {"correlation-id", TEXT, QC_CORRELATION_ID},
    {"type", TEXT, QC_TYPE},
    {"JMSXGroupID", TEXT, QC_GROUP},
    {"dedupe-id", TEXT, QC_DEDUPE_ID},
    {.name = "reply-to", FRAMING},
    {.name = "priority", PRIORITY},
    {.name = "expires", EXPIRES},
    {.name = "message-id", FRAMING},
    {.name = "subscription", FRAMING},
    {.name = "ack", FRAMING},
    {.name = "timestamp", FRAMING},
    {.name = "redelivered", FRAMING},
    {.name = "JMSXDeliveryCount", FRAMING},
    {.name = "JMSXUserID", FRAMING},
    {.name = "original-destination", FRAMING},
    {.name = "dlqDeliveryFailureCause", FRAMING},
    {.name = "dead_id", FRAMING},
    {.name = "dead_origin", DEATH},
    {.name = "dead_cause", DEATH},
    {.name = "_HQ_ORIG_ADDRESS", DEATH},
    {.name = "_AMQ_ORIG_ADDRESS", DEATH},
    {.name = ANNOTATION_PROPERTY, FRAMING}, /* A node of 1.0.0 shows it as a header. */

    /* ActiveMQ. */
    {.name = "AMQ_SCHEDULED_DELAY", DELAY},
    {.name = "AMQ_SCHEDULED_REPEAT", FRAMING},
    {.name = "AMQ_SCHEDULED_PERIOD", FRAMING},
    {.name = "AMQ_SCHEDULED_CRON", FRAMING},
    {"JMSCorrelationID", TEXT_ALIAS, QC_CORRELATION_ID},
    {"JMSType", TEXT_ALIAS, QC_TYPE},
    {.name = "JMSReplyTo", FRAMING},
    {.name = "JMSDeliveryMode", FRAMING},
    {.name = "JMSPriority", PRIORITY},
    {.name = "JMSExpiration", EXPIRES},

    /* Artemis and HornetQ. */
    {.name = "destination-type", FRAMING},
    {.name = "AMQ_SCHEDULED_TIME", DELIVER_AT},
    {.name = "_AMQ_SCHED_DELIVERY", DELIVER_AT},
    {.name = "_HQ_SCHED_DELIVERY", DELIVER_AT},
    {"_AMQ_GROUP_ID", TEXT_ALIAS, QC_GROUP},
    {"_HQ_GROUP_ID", TEXT_ALIAS, QC_GROUP},

    /* RabbitMQ and its plugins. */
    {.name = "expiration", TIME_TO_LIVE},
    {.name = "x-delay", DELAY},
    {"x-deduplication-header", TEXT_ALIAS, QC_DEDUPE_ID},
};

static const struct stomp_known_header *look_up(struct slice name)
{
    static const struct stomp_known_header property = {.meaning = PROPERTY};
    for (size_t i = 0; name.size > 0 && i < COUNT_OF(known); i++)
        if (known[i].name[0] == (char)name.data[0] && slice_is(name, known[i].name))
            return &known[i];
    return &property;
}

/* Many clients trim the names of headers. */
static bool would_pose_as_header(const char *property)
{
    enum stomp_meaning meaning = look_up(text_trim(slice_of(property)))->meaning;
    return meaning != PROPERTY && meaning != DEATH;
}

/* ---- SEND ---- */

/* What the headers say of time, in milliseconds. */
struct stomp_times {
    uint64_t expires_ms, ttl_ms, delay_ms, deliver_at_ms;
    bool has_expires, has_ttl;
};

static bool read_milliseconds(const struct stomp_header *header, uint64_t *ms,
                              struct problem *problem)
{
    return units_parse_count(slice_of(header->value), ms) ||
           problem_set(problem, "%s is '%.64s': give a whole number of milliseconds", header->name,
                       header->value);
}

static bool read_priority(qc_message *message, const struct stomp_header *header,
                          struct problem *problem)
{
    uint64_t priority;
    if (!units_parse_count(slice_of(header->value), &priority) || priority > LIMIT_PRIORITY)
        return problem_set(problem, "%s is '%.64s': give 0 to %d", header->name, header->value,
                           LIMIT_PRIORITY);
    qc_message_set_priority(message, (int)priority);
    return true;
}

static void read_property(qc_message *message, const struct stomp_header *header)
{
    size_t size = strlen(PROPERTY_PREFIX);
    bool is_prefixed = strncmp(header->name, PROPERTY_PREFIX, size) == 0 &&
                       would_pose_as_header(header->name + size);
    qc_message_set_untyped(message, header->name + (is_prefixed ? size : 0), header->value);
}

/* A setter that fails makes the send fail, with its reason. */
static bool read_header(const struct stomp_header *header, qc_message *message,
                        struct stomp_times *times, struct problem *problem)
{
    const struct stomp_known_header *kind = look_up(slice_of(header->name));
    switch (kind->meaning) {
    case PROPERTY:
        read_property(message, header);
        break;
    case TEXT:
    case TEXT_ALIAS:
        if (*header->value)
            qc_message_set_header(message, kind->header, header->value);
        break;
    case PERSISTENT:
        qc_message_set_persistent(message, strcasecmp(header->value, "false") != 0);
        break;
    case PRIORITY:
        return read_priority(message, header, problem);
    case EXPIRES:
        times->has_expires = true;
        return read_milliseconds(header, &times->expires_ms, problem);
    case TIME_TO_LIVE:
        times->has_ttl = true;
        return read_milliseconds(header, &times->ttl_ms, problem);
    case DELAY:
        return read_milliseconds(header, &times->delay_ms, problem);
    case DELIVER_AT:
        return read_milliseconds(header, &times->deliver_at_ms, problem);
    case DEATH:
    case FRAMING:
        break;
    }
    return true;
}

static bool set_times(const struct stomp_frame *frame, const struct stomp_times *times,
                      struct gateway_send *send, struct problem *problem)
{
    /* A time in microseconds or nanoseconds, given by mistake, is far past either bound. */
    if (times->delay_ms > LIMIT_DURATION_MS || times->deliver_at_ms > 2 * LIMIT_DURATION_MS)
        return problem_set(problem, "the scheduled delay is over 100 years: give milliseconds");
    send->deliver_at_ms = times->deliver_at_ms;
    if (times->delay_ms > 0)
        qc_message_set_delay(send->message, (int64_t)times->delay_ms);
    /* ActiveMQ's scheduler takes the time to live from the sender's own timestamp, if it gave one.
     */
    uint64_t sent_ms = 0;
    if (times->delay_ms > 0 &&
        !units_parse_count(slice_of(stomp_header(frame, "timestamp")), &sent_ms))
        sent_ms = 0;
    if (times->has_ttl)
        qc_message_set_ttl(send->message, (int64_t)lesser(times->ttl_ms, LIMIT_DURATION_MS));
    else if (times->has_expires && times->expires_ms == 0)
        qc_message_set_ttl(send->message, NEVER_EXPIRES);
    else if (sent_ms > 0 && times->expires_ms > sent_ms)
        qc_message_set_ttl(send->message,
                           (int64_t)lesser(times->expires_ms - sent_ms, LIMIT_DURATION_MS));
    else
        send->expires_at_ms = times->expires_ms;
    return true;
}

static bool is_repeat(const struct stomp_frame *frame, const struct stomp_header *header)
{
    return stomp_header(frame, header->name) != header->value;
}

bool stomp_read_message(const struct stomp_frame *frame, struct gateway_send *send,
                        struct problem *problem)
{
    struct stomp_times times = {0};
    send->message = qc_message_new(frame->body.data, frame->body.size);
    INVARIANT(send->message != NULL);
    bool good = true;
    for (size_t i = 0; good && i < frame->header_count; i++)
        good = is_repeat(frame, &frame->headers[i]) ||
               read_header(&frame->headers[i], send->message, &times, problem);
    const char *dead_id = stomp_header(frame, "dead_id");
    if (dead_id)
        qc_message_set_resent_from(send->message, dead_id);
    if (good && set_times(frame, &times, send, problem))
        return true;
    qc_message_free(send->message);
    return false;
}

/* ---- MESSAGE ---- */

static void put_property(struct stomp_writer *out, const qc_row *row, const char *name)
{
    qc_type type = qc_row_type(row, name);
    char integer[DECIMAL_TEXT_SIZE], real[FLOAT_TEXT_SIZE];
    const char *value = real;
    if (type == QC_INTEGER)
        value = (const char *)decimal_format(qc_row_integer(row, name), integer).data;
    else if (type == QC_FLOAT)
        units_format_float(qc_row_float(row, name), real);
    else if (type == QC_BOOLEAN)
        value = qc_row_boolean(row, name) ? "true" : "false";
    else
        value = qc_row_string(row, name);
    if (value)
        stomp_put_property(out, name, value);
}

static void put_properties(struct stomp_writer *out, const qc_row *row)
{
    const char *name;
    for (size_t i = 0; (name = qc_row_name(row, i)); i++) {
        if (would_pose_as_header(name))
            put_raw(&out->bytes, PROPERTY_PREFIX, strlen(PROPERTY_PREFIX));
        put_property(out, row, name);
    }
}

static void put_death(struct stomp_writer *out, const char *own, const qc_message *message)
{
    const char *cause = qc_message_dead_cause(message);
    if (!cause)
        return;
    const char *reason = qc_message_dead_reason(message);
    char text[LIMIT_REASON + 32];
    snprintf(text, sizeof text, "%s%s%s", cause, reason ? ": " : "", reason ? reason : "");
    stomp_put_destination(out, "original-destination", own, false, qc_message_dead_origin(message));
    stomp_put_header(out, "dlqDeliveryFailureCause", text);
    /* Programs that send a message on often drop its message-id, and keep what they do not know. */
    stomp_put_header(out, "dead_id", qc_message_id(message));
}

void stomp_put_message(struct stomp_writer *out, const char *own, const qc_message *message)
{
    bool never_expires =
        qc_message_ttl(message) == NEVER_EXPIRES && !qc_message_dead_cause(message);
    stomp_put_number(out, "timestamp", qc_message_timestamp(message));
    stomp_put_number(out, "expires", never_expires ? 0 : qc_message_expires(message));
    stomp_put_number(out, "priority", qc_message_priority(message));
    stomp_put_header(out, "persistent", qc_message_persistent(message) ? "true" : "false");
    if (qc_message_redelivered(message)) {
        stomp_put_header(out, "redelivered", "true");
        stomp_put_number(out, "JMSXDeliveryCount", (int64_t)qc_message_deliveries(message));
    }
    for (const struct stomp_known_header *row = known + FIRST_TEXT; row->meaning == TEXT; row++)
        stomp_put_header(out, row->name, qc_message_header(message, row->header));
    stomp_put_reply_to(out, own, qc_message_header(message, QC_REPLY_TO));
    put_death(out, own, message);
    put_properties(out, qc_message_properties(message));
    struct slice body;
    body.data = qc_message_body(message, &body.size);
    stomp_put_body(out, body);
}
