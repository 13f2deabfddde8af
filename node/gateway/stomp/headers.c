#include "node/gateway/stomp/headers.h"

#include "node/gateway/stomp/destination.h"
#include "wire/base/alloc.h"
#include "wire/base/units.h"

#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

enum meaning { PROPERTY, FRAMING, TEXT, PRIORITY, PERSISTENT, EXPIRES, DELAY, START, REPEATS };

/* FRAMING also covers what the gateway adds to a MESSAGE, so that one can be sent on as it is. */
static const struct known {
    const char *name;
    enum meaning meaning;
    qc_header header;
} known[] = {
    {.name = "destination", FRAMING},
    {.name = "content-length", FRAMING},
    {.name = "receipt", FRAMING},
    {.name = "persistent", PERSISTENT},
    {.name = "transaction", FRAMING},
    {"content-type", TEXT, QC_CONTENT_TYPE},
    {"correlation-id", TEXT, QC_CORRELATION_ID},
    {"type", TEXT, QC_TYPE},
    {"JMSXGroupID", TEXT, QC_GROUP},
    {"dedupe-id", TEXT, QC_DEDUPE_ID},
    {.name = "reply-to", FRAMING},
    {.name = "priority", PRIORITY},
    {.name = "expires", EXPIRES},
    {.name = "AMQ_SCHEDULED_DELAY", DELAY},
    {.name = "AMQ_SCHEDULED_TIME", START},
    {.name = "AMQ_SCHEDULED_REPEAT", REPEATS},
    {.name = "AMQ_SCHEDULED_CRON", REPEATS},
    {.name = "message-id", FRAMING},
    {.name = "subscription", FRAMING},
    {.name = "ack", FRAMING},
    {.name = "timestamp", FRAMING},
    {.name = "redelivered", FRAMING},
    {.name = "JMSXDeliveryCount", FRAMING},
    {.name = "original-destination", FRAMING},
    {.name = "dlqDeliveryFailureCause", FRAMING},
};

static const struct known *look_up(const char *name)
{
    static const struct known property = {.meaning = PROPERTY};
    for (size_t i = 0; i < COUNT_OF(known); i++)
        if (known[i].name[0] == name[0] && strcmp(known[i].name, name) == 0)
            return &known[i];
    return &property;
}

/* A SEND while its headers are read. */
struct draft {
    qc_message *message;
    uint64_t expires_ms, delay_ms, start_ms;
};

static bool read_milliseconds(const struct stomp_header *header, uint64_t *ms,
                              struct problem *problem)
{
    return units_parse_count(slice_of(header->value), ms) ||
           problem_set(problem, "%s is '%.64s': give a whole number of milliseconds", header->name,
                       header->value);
}

static bool read_priority(qc_message *message, const char *text, struct problem *problem)
{
    uint64_t priority;
    if (!units_parse_count(slice_of(text), &priority) || priority > LIMIT_PRIORITY)
        return problem_set(problem, "priority is '%.64s': give 0 to %d", text, LIMIT_PRIORITY);
    qc_message_set_priority(message, (int)priority);
    return true;
}

/* A setter that fails makes the send fail, with its reason. */
static bool read_header(struct draft *draft, const struct stomp_header *header,
                        struct problem *problem)
{
    const struct known *kind = look_up(header->name);
    switch (kind->meaning) {
    case PROPERTY:
        qc_message_set_string(draft->message, header->name, header->value);
        break;
    case TEXT:
        qc_message_set_header(draft->message, kind->header, *header->value ? header->value : NULL);
        break;
    case PERSISTENT:
        qc_message_set_persistent(draft->message, strcasecmp(header->value, "false") != 0);
        break;
    case PRIORITY:
        return read_priority(draft->message, header->value, problem);
    case EXPIRES:
        return read_milliseconds(header, &draft->expires_ms, problem);
    case DELAY:
        return read_milliseconds(header, &draft->delay_ms, problem);
    case START:
        return read_milliseconds(header, &draft->start_ms, problem);
    case REPEATS:
        return strcmp(header->value, "0") == 0 ||
               problem_set(problem,
                           "%s would repeat a message, and each is delivered once: send each "
                           "with its own AMQ_SCHEDULED_DELAY",
                           header->name);
    case FRAMING:
        break;
    }
    return true;
}

static uint64_t time_until(uint64_t moment_ms, uint64_t now_ms)
{
    return moment_ms > now_ms ? moment_ms - now_ms : 0;
}

static bool set_times(const struct draft *draft, uint64_t wall_ms, struct problem *problem)
{
    uint64_t delay_ms = draft->start_ms ? time_until(draft->start_ms, wall_ms) : draft->delay_ms;
    if (delay_ms > LIMIT_DURATION_MS)
        return problem_set(problem, "the scheduled delay is over 100 years: give milliseconds");
    if (delay_ms > 0)
        qc_message_set_delay(draft->message, (int64_t)delay_ms);
    if (draft->expires_ms > 0) {
        uint64_t ttl_ms = time_until(draft->expires_ms, wall_ms + delay_ms);
        qc_message_set_ttl(draft->message,
                           (int64_t)(ttl_ms < LIMIT_DURATION_MS ? ttl_ms : LIMIT_DURATION_MS));
    }
    return true;
}

static bool is_repeat(const struct stomp_frame *frame, size_t index)
{
    const struct stomp_header *header = &frame->headers[index];
    return stomp_header(frame, header->name) != header->value;
}

qc_message *headers_to_message(const struct stomp_frame *frame, const char *reply_to,
                               uint64_t wall_ms, struct problem *problem)
{
    struct draft draft = {.message = qc_message_new(frame->body.data, frame->body.size)};
    bool good = draft.message || problem_set(problem, "the node is out of memory: try another");
    for (size_t i = 0; good && i < frame->header_count; i++)
        good = is_repeat(frame, i) || read_header(&draft, &frame->headers[i], problem);
    if (good && reply_to)
        qc_message_set_header(draft.message, QC_REPLY_TO, reply_to);
    if (good && set_times(&draft, wall_ms, problem))
        return draft.message;
    qc_message_free(draft.message);
    return NULL;
}

static void put_float(struct stomp_writer *out, const char *name, double value)
{
    char text[32];
    snprintf(text, sizeof text, "%.15g", value);
    if (strtod(text, NULL) != value)
        snprintf(text, sizeof text, "%.17g", value);
    stomp_put_header(out, name, text);
}

static void put_properties(struct stomp_writer *out, const qc_row *row)
{
    const char *name;
    for (size_t i = 0; (name = qc_row_name(row, i)); i++) {
        /* A property must not pose as a header that means something. */
        if (look_up(name)->meaning == FRAMING)
            continue;
        qc_type type = qc_row_type(row, name);
        if (type == QC_INTEGER)
            stomp_put_number(out, name, qc_row_integer(row, name));
        else if (type == QC_FLOAT)
            put_float(out, name, qc_row_float(row, name));
        else if (type == QC_BOOLEAN)
            stomp_put_header(out, name, qc_row_boolean(row, name) ? "true" : "false");
        else
            stomp_put_header(out, name, qc_row_string(row, name));
    }
}

static void put_death(struct stomp_writer *out, const char *session, const qc_message *message)
{
    const char *cause = qc_message_dead_cause(message);
    if (!cause)
        return;
    const char *reason = NULL;
    const qc_row *attempt;
    for (size_t i = 0; (attempt = qc_message_attempt(message, i)); i++)
        reason = qc_row_string(attempt, "reason");
    char text[LIMIT_REASON + 32];
    snprintf(text, sizeof text, "%s%s%s", cause, reason ? ": " : "", reason ? reason : "");
    destination_put(out, "original-destination", session, false, qc_message_dead_origin(message));
    stomp_put_header(out, "dlqDeliveryFailureCause", text);
}

void headers_put_message(struct stomp_writer *out, const char *session, const qc_message *message)
{
    stomp_put_header(out, "message-id", qc_message_id(message));
    stomp_put_number(out, "timestamp", qc_message_timestamp(message));
    stomp_put_number(out, "expires", qc_message_expires(message));
    stomp_put_number(out, "priority", qc_message_priority(message));
    stomp_put_header(out, "persistent", qc_message_persistent(message) ? "true" : "false");
    if (qc_message_deliveries(message) > 1) {
        stomp_put_header(out, "redelivered", "true");
        stomp_put_number(out, "JMSXDeliveryCount", (int64_t)qc_message_deliveries(message));
    }
    for (size_t i = 0; i < COUNT_OF(known); i++)
        if (known[i].meaning == TEXT)
            stomp_put_header(out, known[i].name, qc_message_header(message, known[i].header));
    destination_put_reply_to(out, session, qc_message_header(message, QC_REPLY_TO));
    put_death(out, session, message);
    put_properties(out, qc_message_properties(message));
    struct slice body;
    body.data = qc_message_body(message, &body.size);
    stomp_put_body(out, body);
}
