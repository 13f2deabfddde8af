/* Fields decoded for users: with C strings, nested rows and messages. */
#ifndef CLIENT_MESSAGE_ROW_H
#define CLIENT_MESSAGE_ROW_H

#include "client/qclient.h"
#include "wire/field.h"

enum decoded { DECODED, DECODED_MALFORMED, DECODED_NO_MEMORY };

struct row_value {
    struct field field; /* A NUL follows its name, and a string or binary value. */
    qc_row *children;
    qc_message *message;
};

struct qc_row {
    qc_row *next;
    size_t count;
    struct row_value values[];
};

/* Both leave NULL on failure. */
enum decoded row_decode(struct slice fields, qc_row **row);
enum decoded rows_decode(struct slice rows, qc_row **first);
const qc_row *rows_at(const qc_row *first, size_t index);
void rows_free(qc_row *first);

/* Copies `bytes` and a NUL to `*room`, and moves that past them. */
static inline struct slice place_text(uint8_t **room, struct slice bytes)
{
    struct slice copy = {*room, bytes.size};
    if (bytes.size > 0)
        memcpy(*room, bytes.data, bytes.size);
    (*room)[bytes.size] = '\0';
    *room += bytes.size + 1;
    return copy;
}

#endif
