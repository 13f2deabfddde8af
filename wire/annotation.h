/* Annotations: what a message carries besides its headers, properties and body.
 *
 * Nodes and clients of 1.0.0 reject a message that has an unknown part, so annotations travel in a
 * reserved string property, which those accept and send on. Newer code hides it from users.
 *
 * Its text is items separated by spaces, each a key of one letter followed by a value. Code that
 * edits a message keeps the items that it does not know.
 *
 * Its position is an annotation too: the properties before it are untyped, which means that they
 * arrived as text by a protocol that has no types. A 1.0.0 client appends each property that it
 * sets, so that property is rightly typed. */
#ifndef WIRE_ANNOTATION_H
#define WIRE_ANNOTATION_H

#include "wire/message.h"

/* The hyphen keeps the name out of reach of the selectors of 1.0.0. */
#define ANNOTATION_PROPERTY "x-raftq"

/* Stored messages hold these letters. */
enum annotation_key {
    ANNOTATION_RESENT_FROM = 'r', /* A dead letter's id, as id_format writes it. */

    /* What a JMS message has, and ours has no other place for. Numbers are hexadecimal. */
    ANNOTATION_MESSAGE_ID = 'i', /* The producer's JMSMessageID. */
    ANNOTATION_TIMESTAMP = 't',  /* The producer's, in milliseconds since 1970; 0 for none. */
    ANNOTATION_EXPIRATION = 'x',
    ANNOTATION_BODY_TYPE = 'b', /* OpenWire's type of message, if the content type misleads. */
    ANNOTATION_NULL_TEXT = 'n', /* 1 if the empty body stands for a null text. */
    /* A character for each typed property in turn: WIDTH_USUAL, or '0' plus its java_tag. */
    ANNOTATION_WIDTHS = 'w',
    /* In hexadecimal, entries of wire/java_data.h that our properties and headers cannot hold. */
    ANNOTATION_FOREIGN = 'f',
};

enum { WIDTH_USUAL = '-', LIMIT_MESSAGE_ID = 320 };

/* A message's encoded properties, cut at the reserved one. */
struct property_sections {
    struct slice untyped, typed; /* Fields. */
    struct slice annotations;    /* The text of the reserved property. */
};

struct property_sections properties_split(struct slice properties);
/* Leaves the reserved property out if it would say nothing. */
void properties_join(struct buffer *out, const struct property_sections *sections);

/* The value of `key`, or the empty slice. */
struct slice annotation_find(struct slice annotations, enum annotation_key key);
/* Writes `annotations` with the value of `key` replaced. A value is UTF-8 without spaces or NUL,
 * and an empty value removes the item. */
void annotation_replace(struct buffer *out, struct slice annotations, enum annotation_key key,
                        struct slice value);

/* Adds an item that `annotations` does not have yet, unless the value is empty. Its spaces become
 * tabs. */
void annotation_append(struct buffer *annotations, enum annotation_key key, struct slice value);
/* These leave their result alone, and return false, unless the item is there and well formed. */
bool annotation_number(struct slice annotations, enum annotation_key key, uint64_t *number);
bool annotation_message_id(struct slice annotations, char text[LIMIT_MESSAGE_ID]);

/* The id of the dead letter that this message is a resend of, or 0. */
uint64_t message_resent_from(const struct message *message);

#endif
