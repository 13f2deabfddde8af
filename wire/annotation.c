#include "wire/annotation.h"

#include "wire/envelope.h"
#include "wire/field.h"

struct property_sections properties_split(struct slice properties)
{
    struct reader in = reader_of(properties);
    struct field field;
    for (size_t before = 0; field_next(&in, &field); before = properties.size - in.left)
        if (field.type == FIELD_STRING && slice_is(field.name, ANNOTATION_PROPERTY))
            return (struct property_sections){.untyped = {properties.data, before},
                                              .annotations = field.bytes,
                                              .typed = get_rest(&in)};
    return (struct property_sections){.typed = properties};
}

void properties_join(struct buffer *out, const struct property_sections *sections)
{
    put_raw(out, sections->untyped.data, sections->untyped.size);
    if (sections->untyped.size > 0 || sections->annotations.size > 0)
        field_put_string(out, ANNOTATION_PROPERTY, sections->annotations);
    put_raw(out, sections->typed.data, sections->typed.size);
}

/* The empty slice at the end. */
static struct slice next_item(struct reader *in)
{
    while (in->left > 0 && *in->at == ' ')
        get_u8(in);
    const uint8_t *space = in->left > 0 ? memchr(in->at, ' ', in->left) : NULL;
    return get_raw(in, space ? (size_t)(space - in->at) : in->left);
}

struct slice annotation_find(struct slice annotations, enum annotation_key key)
{
    struct reader in = reader_of(annotations);
    for (struct slice item; (item = next_item(&in)).size > 0;)
        if (item.data[0] == key)
            return (struct slice){item.data + 1, item.size - 1};
    return (struct slice){0};
}

void annotation_replace(struct buffer *out, struct slice annotations, enum annotation_key key,
                        struct slice value)
{
    size_t start = out->size;
    if (value.size > 0) {
        put_u8(out, (uint8_t)key);
        put_raw(out, value.data, value.size);
    }
    struct reader in = reader_of(annotations);
    for (struct slice item; (item = next_item(&in)).size > 0;) {
        if (item.data[0] == key)
            continue;
        if (out->size > start)
            put_u8(out, ' ');
        put_raw(out, item.data, item.size);
    }
}

static void replace_bytes(uint8_t *text, size_t size, uint8_t from, uint8_t to)
{
    for (uint8_t *at = text; (at = memchr(at, from, size - (size_t)(at - text)));)
        *at = to;
}

void annotation_append(struct buffer *annotations, enum annotation_key key, struct slice value)
{
    if (value.size == 0)
        return;
    if (annotations->size > 0)
        put_u8(annotations, ' ');
    put_u8(annotations, (uint8_t)key);
    put_raw(annotations, value.data, value.size);
    if (!annotations->failed)
        replace_bytes(annotations->data + annotations->size - value.size, value.size, ' ', '\t');
}

bool annotation_number(struct slice annotations, enum annotation_key key, uint64_t *number)
{
    uint64_t found;
    if (!id_parse(annotation_find(annotations, key), &found))
        return false;
    *number = found;
    return true;
}

bool annotation_message_id(struct slice annotations, char text[LIMIT_MESSAGE_ID])
{
    struct slice id = annotation_find(annotations, ANNOTATION_MESSAGE_ID);
    if (id.size == 0 || id.size >= LIMIT_MESSAGE_ID)
        return false;
    memcpy(text, id.data, id.size);
    replace_bytes((uint8_t *)text, id.size, '\t', ' ');
    text[id.size] = '\0';
    return true;
}

uint64_t message_resent_from(const struct message *message)
{
    if (message->properties.size == 0)
        return 0;
    struct slice annotations = properties_split(message->properties).annotations;
    uint64_t id = 0;
    annotation_number(annotations, ANNOTATION_RESENT_FROM, &id);
    return id;
}
