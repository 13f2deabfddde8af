/* Making and changing messages. */
#include "client/message/message.h"

#include "wire/limits.h"

#include <stdlib.h>

static qc_message *allocate(size_t room)
{
    qc_message *message = room <= SIZE_MAX / 2 ? malloc(sizeof *message + room) : NULL;
    if (message == NULL)
        return NULL;
    atomic_init(&message->references, 1);
    message->fault = QC_OK;
    message->edits = NULL;
    message->queue = message->topic = (struct slice){0};
    message->tag = message->token = 0;
    message->next = NULL;
    message->properties = message->attempts = NULL;
    message->id[0] = message->receipt[0] = '\0';
    return message;
}

static qc_status fail(qc_message *message, qc_status status, const char *text)
{
    if (message->fault == QC_OK) {
        message->fault = status;
        message->fault_text = text;
    }
    return status;
}

static qc_status lack_memory(qc_message *message)
{
    return fail(message, QC_NO_MEMORY, "memory ran out while the message was being made");
}

static qc_status lack_body(qc_message *message)
{
    return fail(message, QC_INVALID, "a body that is NULL must have the size 0");
}

qc_message *qc_message_new(const void *body, size_t size)
{
    struct slice bytes = {body, body ? size : 0};
    qc_message *message = bytes.size < SIZE_MAX ? allocate(bytes.size + 1) : NULL;
    if (message == NULL)
        return NULL;
    uint8_t *room = message->bytes;
    message->parts = (struct message){.priority = MESSAGE_DEFAULT_PRIORITY};
    message->parts.body = place_text(&room, bytes);
    message->envelope = (struct envelope){0};
    if (bytes.size != size)
        lack_body(message);
    return message;
}

static void adopt(uint8_t **room, struct slice *part)
{
    *part = part->size ? place_text(room, *part) : (struct slice){0};
}

enum decoded message_from_copy(struct slice queue, struct slice copy, qc_message **message)
{
    /* The copy's own framing leaves room for every NUL but those of the queue and the body. */
    qc_message *made = allocate(queue.size + copy.size + 2);
    *message = NULL;
    if (made == NULL)
        return DECODED_NO_MEMORY;
    struct reader in = reader_of(copy);
    envelope_get(&in, &made->envelope);
    made->topic = get_bytes(&in);
    if (!message_decode(get_rest(&in), &made->parts)) {
        free(made);
        return DECODED_MALFORMED;
    }
    uint8_t *room = made->bytes;
    made->parts.body = place_text(&room, made->parts.body);
    made->queue = place_text(&room, queue);
    adopt(&room, &made->topic);
    adopt(&room, &made->envelope.dead_origin);
    adopt(&room, &made->envelope.history);
    adopt(&room, &made->parts.properties);
    for (unsigned h = 0; h < HEADER_COUNT; h++)
        adopt(&room, &made->parts.headers[h]);
    *message = made;
    return DECODED;
}

qc_message *qc_message_keep(qc_message *message)
{
    if (message)
        atomic_fetch_add(&message->references, 1);
    return message;
}

void qc_message_free(qc_message *message)
{
    if (message == NULL ||
        (atomic_load(&message->references) > 1 && atomic_fetch_sub(&message->references, 1) > 1))
        return;
    if (message->edits) {
        for (unsigned h = 0; h < HEADER_COUNT; h++)
            free(message->edits->headers[h]);
        free(message->edits->properties);
        free(message->edits->body);
        free(message->edits);
    }
    rows_free(message->properties);
    rows_free(message->attempts);
    free(message);
}

static bool make_editable(qc_message *message)
{
    if (message && message->edits == NULL) {
        message->edits = calloc(1, sizeof *message->edits);
        if (message->edits == NULL)
            lack_memory(message);
    }
    return message && message->edits;
}

/* `bytes` may lie in the part that they replace. */
static qc_status replace(qc_message *message, struct slice *part, void **owned, struct slice bytes)
{
    uint8_t *memory = bytes.size <= SIZE_MAX / 2 ? malloc(bytes.size + 1) : NULL;
    if (memory == NULL)
        return lack_memory(message);
    uint8_t *room = memory;
    *part = place_text(&room, bytes);
    free(*owned);
    *owned = memory;
    return QC_OK;
}

qc_status qc_message_set_body(qc_message *message, const void *body, size_t size)
{
    if (!make_editable(message))
        return QC_NO_MEMORY;
    if (body == NULL && size > 0)
        return lack_body(message);
    return replace(message, &message->parts.body, &message->edits->body,
                   (struct slice){body, size});
}

qc_status qc_message_set_header(qc_message *message, qc_header header, const char *text)
{
    if (!make_editable(message))
        return QC_NO_MEMORY;
    if ((unsigned)header >= HEADER_COUNT)
        return fail(message, QC_INVALID, "there is no such header; use a value of qc_header");
    return replace(message, &message->parts.headers[header], &message->edits->headers[header],
                   slice_of(text));
}

qc_status qc_message_set_priority(qc_message *message, int priority)
{
    if (message == NULL)
        return QC_NO_MEMORY;
    if (priority < 0 || priority > LIMIT_PRIORITY)
        return fail(message, QC_INVALID, "the priority must be from 0 to 9");
    message->parts.priority = (uint8_t)priority;
    return QC_OK;
}

qc_status qc_message_set_ttl(qc_message *message, int64_t ttl_ms)
{
    if (message == NULL)
        return QC_NO_MEMORY;
    if (ttl_ms < QC_BY_POLICY)
        return fail(message, QC_INVALID, "the time to live must be 0 or more, or QC_BY_POLICY");
    message->parts.has_ttl = ttl_ms != QC_BY_POLICY;
    message->parts.ttl_ms = message->parts.has_ttl ? (uint64_t)ttl_ms : 0;
    return QC_OK;
}

qc_status qc_message_set_delay(qc_message *message, int64_t delay_ms)
{
    if (message == NULL)
        return QC_NO_MEMORY;
    if (delay_ms < QC_BY_POLICY)
        return fail(message, QC_INVALID, "the delay must be 0 or more");
    message->parts.delay_ms = delay_ms > 0 ? (uint64_t)delay_ms : 0;
    return QC_OK;
}

qc_status qc_message_set_persistent(qc_message *message, bool persistent)
{
    if (message == NULL)
        return QC_NO_MEMORY;
    message->parts.non_persistent = !persistent;
    return QC_OK;
}

static qc_status set_property(qc_message *message, const char *name, struct field property)
{
    if (!make_editable(message))
        return QC_NO_MEMORY;
    if (name == NULL || (property.type == FIELD_STRING && property.bytes.data == NULL))
        return fail(message, QC_INVALID, "neither a property's name nor its value may be NULL");
    property.name = slice_of(name);
    struct buffer fields = {.recoverable = true};
    struct reader in = reader_of(message->parts.properties);
    for (struct field other; field_next(&in, &other);)
        if (!slice_equal(other.name, property.name))
            field_put(&fields, &other);
    field_put(&fields, &property);
    if (fields.failed) {
        buffer_release(&fields);
        return lack_memory(message);
    }
    free(message->edits->properties);
    message->edits->properties = fields.data;
    message->parts.properties = buffer_slice(&fields);
    rows_free(message->properties);
    message->properties = NULL;
    return QC_OK;
}

qc_status qc_message_set_string(qc_message *message, const char *name, const char *value)
{
    return set_property(message, name,
                        (struct field){.type = FIELD_STRING, .bytes = slice_of(value)});
}

qc_status qc_message_set_integer(qc_message *message, const char *name, int64_t value)
{
    return set_property(message, name, (struct field){.type = FIELD_INTEGER, .integer = value});
}

qc_status qc_message_set_float(qc_message *message, const char *name, double value)
{
    return set_property(message, name, (struct field){.type = FIELD_FLOAT, .real = value});
}

qc_status qc_message_set_boolean(qc_message *message, const char *name, bool value)
{
    return set_property(message, name, (struct field){.type = FIELD_BOOLEAN, .integer = value});
}
