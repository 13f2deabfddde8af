/* Making and changing messages. */
#include "client/message/message.h"

#include "wire/annotation.h"
#include "wire/limits.h"

#include <stdlib.h>

enum { POOL_BYTES = 4 << 20, POOLED_ROOM_MAX = 256 << 10, ROOM_STEP = 64 };

static qc_message *initialise(qc_message *message, size_t room)
{
    atomic_init(&message->references, 1);
    message->room = room;
    message->fault = QC_OK;
    message->edits = NULL;
    message->queue = message->topic = message->received_dedupe_id = (struct slice){0};
    message->tag = message->token = 0;
    message->next = NULL;
    message->properties = message->attempts = NULL;
    message->id[0] = message->receipt[0] = '\0';
    return message;
}

static qc_message *allocate(size_t room)
{
    qc_message *message = room <= SIZE_MAX / 2 ? malloc(sizeof *message + room) : NULL;
    return message ? initialise(message, room) : NULL;
}

/* Frees what has been added to a message since it was made. */
static void free_additions(qc_message *message)
{
    if (message->edits) {
        for (unsigned h = 0; h < HEADER_COUNT; h++)
            free(message->edits->headers[h]);
        free(message->edits->properties);
        free(message->edits->body);
        free(message->edits);
    }
    if (message->properties || message->attempts) {
        rows_free(message->properties);
        rows_free(message->attempts);
    }
}

static qc_message *pool_take_oldest(struct message_pool *pool)
{
    qc_message *message = pool->oldest;
    pool->oldest = message->younger;
    pool->bytes -= sizeof *message + message->room;
    return message;
}

/* The oldest message, if it has been freed and is of about that size; otherwise NULL. */
static qc_message *pool_reuse(struct message_pool *pool, size_t room)
{
    if (pool->oldest == NULL || atomic_load(&pool->oldest->references) > 1)
        return NULL;
    qc_message *message = pool_take_oldest(pool);
    free_additions(message);
    if (message->room >= room && message->room / 2 <= room + ROOM_STEP)
        return initialise(message, message->room);
    free(message);
    return NULL;
}

static qc_message *pool_allocate(struct message_pool *pool, size_t room)
{
    if (pool == NULL || room > POOLED_ROOM_MAX)
        return allocate(room);
    qc_message *message = pool_reuse(pool, room);
    if (message == NULL && (message = allocate(room + ROOM_STEP - room % ROOM_STEP)) == NULL)
        return NULL;
    pool->bytes += sizeof *message + message->room;
    while (pool->oldest && pool->bytes > POOL_BYTES)
        qc_message_free(pool_take_oldest(pool));
    atomic_init(&message->references, 2);
    message->younger = NULL;
    *(pool->oldest ? &pool->youngest->younger : &pool->oldest) = message;
    pool->youngest = message;
    return message;
}

void message_pool_release(struct message_pool *pool)
{
    while (pool->oldest)
        qc_message_free(pool_take_oldest(pool));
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

static bool make_editable(qc_message *message)
{
    if (message && message->edits == NULL) {
        message->edits = calloc(1, sizeof *message->edits);
        if (message->edits == NULL)
            lack_memory(message);
    }
    return message && message->edits;
}

qc_status message_set_properties(qc_message *message, const struct property_sections *sections)
{
    struct buffer joined = {.recoverable = true};
    properties_join(&joined, sections);
    if (joined.failed || !make_editable(message)) {
        buffer_release(&joined);
        return lack_memory(message);
    }
    free(message->edits->properties);
    message->edits->properties = joined.data;
    message->parts.properties = buffer_slice(&joined);
    return QC_OK;
}

/* Sets `*edited`, a member of `sections`, to `content`, and makes `sections` the message's
 * properties. Releases `content`. */
static qc_status replace_section(qc_message *message, struct property_sections *sections,
                                 struct slice *edited, struct buffer *content)
{
    *edited = buffer_slice(content);
    qc_status status =
        content->failed ? lack_memory(message) : message_set_properties(message, sections);
    buffer_release(content);
    return status;
}

/* A `dead_letter_id` of 0 removes the mark. Only a message with a dedupe id needs one. */
static qc_status mark_resend(qc_message *message, uint64_t dead_letter_id)
{
    char id[ID_TEXT_SIZE] = "";
    if (dead_letter_id != 0 && message_dedupe_id(&message->parts).size > 0)
        id_format(dead_letter_id, id);
    else if (message_resent_from(&message->parts) == 0)
        return QC_OK;
    struct property_sections sections = properties_split(message->parts.properties);
    struct buffer annotations = {.recoverable = true};
    annotation_replace(&annotations, sections.annotations, ANNOTATION_RESENT_FROM, slice_of(id));
    return replace_section(message, &sections, &sections.annotations, &annotations);
}

static void copy_part(uint8_t **room, struct slice *part)
{
    if (part->size > 0)
        *part = place_text(room, *part);
}

enum decoded message_from_copy(struct slice queue, struct slice copy, qc_message **message)
{
    return message_from_delivery(NULL, queue, copy, message);
}

enum decoded message_from_delivery(struct message_pool *pool, struct slice queue, struct slice copy,
                                   qc_message **message)
{
    /* The copy's own framing leaves room for every NUL but those of the queue and the body. */
    qc_message *made = pool_allocate(pool, queue.size + copy.size + 2);
    *message = NULL;
    if (made == NULL)
        return DECODED_NO_MEMORY;
    struct reader in = reader_of(copy);
    envelope_get(&in, &made->envelope);
    made->topic = get_bytes(&in);
    if (!message_decode(get_rest(&in), &made->parts)) {
        qc_message_free(made);
        return DECODED_MALFORMED;
    }
    uint8_t *room = made->bytes;
    made->parts.body = place_text(&room, made->parts.body);
    made->queue = place_text(&room, queue);
    copy_part(&room, &made->topic);
    copy_part(&room, &made->envelope.dead_origin);
    copy_part(&room, &made->envelope.history);
    copy_part(&room, &made->parts.properties);
    bool has_headers = message_headers_size(&made->parts) > 0;
    for (unsigned h = 0; has_headers && h < HEADER_COUNT; h++)
        copy_part(&room, &made->parts.headers[h]);
    made->received_dedupe_id = message_dedupe_id(&made->parts);
    /* A dead letter is marked as it arrives, since sending may not change a message. A live message
     * loses the mark that it was stored with, which would let a repeat pass dedupe. */
    if (mark_resend(made, made->envelope.dead_cause != DEAD_NOT ? made->envelope.id : 0) != QC_OK) {
        qc_message_free(made);
        return DECODED_NO_MEMORY;
    }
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
    free_additions(message);
    free(message);
}

/* `bytes` may lie in the part that they replace. */
static qc_status replace(qc_message *message, struct slice *part, void **owned, struct slice bytes)
{
    /* A producer often sends one message again and again, with parts of the same size. */
    if (*owned != NULL && bytes.size > 0 && bytes.size == part->size) {
        memmove(*owned, bytes.data, bytes.size);
        return QC_OK;
    }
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
    bool changes_dedupe_id =
        header == QC_DEDUPE_ID && !slice_equal(slice_of(text), message_dedupe_id(&message->parts));
    qc_status status = replace(message, &message->parts.headers[header],
                               &message->edits->headers[header], slice_of(text));
    return status == QC_OK && changes_dedupe_id ? mark_resend(message, 0) : status;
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

/* Copies the fields without those of the property's name. With `sets`, the property takes their
 * place, since the widths of JMS's numbers go by position. */
static void put_section(struct buffer *out, struct slice fields, const struct field *property,
                        bool sets)
{
    struct reader in = reader_of(fields);
    for (struct field other; field_next(&in, &other);) {
        bool is_replaced = slice_equal(other.name, property->name);
        if (!is_replaced || sets)
            field_put(out, is_replaced ? property : &other);
        sets &= !is_replaced;
    }
    if (sets)
        field_put(out, property);
}

static qc_status put_property(qc_message *message, const char *name, struct field property,
                              bool untyped)
{
    if (message == NULL)
        return QC_NO_MEMORY;
    if (name == NULL || (property.type == FIELD_STRING && property.bytes.data == NULL))
        return fail(message, QC_INVALID, "neither a property's name nor its value may be NULL");
    if (strcmp(name, ANNOTATION_PROPERTY) == 0)
        return fail(message, QC_INVALID,
                    "the property name " ANNOTATION_PROPERTY " is reserved; choose another");
    property.name = slice_of(name);
    bool changes_dedupe_id = message->parts.headers[HEADER_DEDUPE_ID].size == 0 &&
                             property_is_dedupe_id(property.name) &&
                             !slice_equal(property.bytes, message_dedupe_id(&message->parts));
    struct property_sections sections = properties_split(message->parts.properties);
    struct buffer before = {.recoverable = true}, after = {.recoverable = true};
    put_section(&before, sections.untyped, &property, untyped);
    put_section(&after, sections.typed, &property, !untyped);
    sections.untyped = buffer_slice(&before);
    after.failed |= before.failed;
    qc_status status = replace_section(message, &sections, &sections.typed, &after);
    buffer_release(&before);
    rows_free(message->properties);
    message->properties = NULL;
    return status == QC_OK && changes_dedupe_id ? mark_resend(message, 0) : status;
}

static qc_status set_property(qc_message *message, const char *name, struct field property)
{
    return put_property(message, name, property, false);
}

qc_status qc_message_set_untyped(qc_message *message, const char *name, const char *text)
{
    return put_property(message, name,
                        (struct field){.type = FIELD_STRING, .bytes = slice_of(text)}, true);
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

qc_status qc_message_set_resent_from(qc_message *message, const char *dead_letter_id)
{
    uint64_t id = 0;
    if (message == NULL)
        return QC_NO_MEMORY;
    if (dead_letter_id && !id_parse(slice_of(dead_letter_id), &id))
        return fail(message, QC_INVALID, "a dead letter's id is 1 to 16 hexadecimal digits");
    return mark_resend(message, id);
}
