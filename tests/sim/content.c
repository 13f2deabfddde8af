/* A message's content follows from its serial number, so any reader can tell that it is whole. */
#include "tests/sim/history.h"

#include "wire/message.h"

#include <stdio.h>
#include <stdlib.h>

enum { MENDED_MARK = '!' };

/* Two bodies in three compress well. */
static struct buffer body_of(const struct sim_message *sent)
{
    struct buffer body = {0};
    uint64_t word = sent->serial + 1;
    while (body.size < sent->body_size) {
        if (sent->serial % 3 == 0)
            word = word * UINT64_C(6364136223846793005) + UINT64_C(1442695040888963407);
        put_u64(&body, word);
    }
    body.size = sent->body_size;
    return body;
}

static const char *label(char text[LABEL_SIZE], size_t number)
{
    snprintf(text, LABEL_SIZE, "#%zu", number);
    return number > 0 ? text : NULL;
}

static bool persistent(const struct sim_message *sent)
{
    return sent->serial % 7 != 0;
}

const char *content_dedupe_id(const struct sim_message *sent, char text[LABEL_SIZE])
{
    return label(text, sent->dedupe_key);
}

void content_replace(qc_message *message, const struct sim_message *sent)
{
    char text[LABEL_SIZE];
    struct buffer body = body_of(sent);
    qc_message_set_body(message, body.data, body.size);
    buffer_release(&body);
    qc_message_set_integer(message, "serial", (int64_t)sent->serial);
    qc_message_set_boolean(message, "odd", is_odd(sent));
    qc_message_set_header(message, QC_CORRELATION_ID, label(text, sent->serial % 4));
    qc_message_set_header(message, QC_GROUP, label(text, sent->group));
    if (sent->closes_group)
        qc_message_set_integer(message, PROPERTY_GROUP_SEQUENCE, -1);
    qc_message_set_priority(message, sent->priority);
    qc_message_set_persistent(message, persistent(sent));
    qc_message_set_ttl(message, sent->ttl_ms);
    qc_message_set_delay(message, sent->delay_ms);
}

qc_message *content_make(const struct sim_message *sent)
{
    char text[LABEL_SIZE];
    qc_message *message = qc_message_new(NULL, 0);
    qc_message_set_header(message, QC_DEDUPE_ID, content_dedupe_id(sent, text));
    content_replace(message, sent);
    return message;
}

/* An edit adds a byte to the body, which every protocol shows, and sets a property anew. */
qc_message *content_changes(const struct sim_message *sent)
{
    struct buffer body = body_of(sent);
    put_u8(&body, MENDED_MARK);
    qc_message *changes = qc_message_new(body.data, body.size);
    buffer_release(&body);
    qc_message_set_boolean(changes, "odd", is_odd(sent));
    return changes;
}

bool content_is_mended(const struct sim_message *sent, const qc_message *message)
{
    size_t size;
    qc_message_body(message, &size);
    return size == sent->body_size + 1;
}

/* Properties are text once they have passed through a protocol without types. */
size_t content_serial(const qc_message *message)
{
    const qc_row *properties = qc_message_properties(message);
    if (qc_row_type(properties, "serial") == QC_INTEGER)
        return (size_t)qc_row_integer(properties, "serial");
    const char *text = qc_row_string(properties, "serial");
    return text ? strtoul(text, NULL, 10) : SIZE_MAX;
}

static bool says_odd(const qc_message *message)
{
    const qc_row *properties = qc_message_properties(message);
    return qc_row_boolean(properties, "odd") ||
           slice_is(slice_of(qc_row_string(properties, "odd")), "true");
}

static bool header_is(const qc_message *message, qc_header header, size_t number)
{
    char text[LABEL_SIZE];
    return slice_is(slice_of(qc_message_header(message, header)), label(text, number));
}

const char *content_difference(const struct sim_message *sent, const qc_message *message)
{
    struct slice got;
    got.data = qc_message_body(message, &got.size);
    struct buffer body = body_of(sent);
    if (content_is_mended(sent, message))
        put_u8(&body, MENDED_MARK);
    bool same_body = slice_equal(got, buffer_slice(&body));
    buffer_release(&body);
    if (!same_body)
        return "body";
    if (says_odd(message) != is_odd(sent))
        return "property";
    if (!header_is(message, QC_CORRELATION_ID, sent->serial % 4) ||
        !header_is(message, QC_GROUP, sent->group) ||
        !header_is(message, QC_DEDUPE_ID, sent->dedupe_key) ||
        qc_message_priority(message) != sent->priority ||
        qc_message_persistent(message) != persistent(sent))
        return "header";
    /* A gateway does not tell a queue's consumer of the topic. */
    if (!qc_message_queue(message))
        return NULL;
    const char *topic = sent->target >= QUEUES ? traits(sent->target)->name : NULL;
    return slice_is(slice_of(qc_message_topic(message)), topic) ? NULL : "topic";
}
