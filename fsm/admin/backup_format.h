/* The content of a backup: chunks of items, each a kind and put_bytes of its payload. It names no
 * place in the log, and outlives changes to snapshots. docs/internals/backup-format.md gives the
 * bytes. */
#ifndef FSM_ADMIN_BACKUP_FORMAT_H
#define FSM_ADMIN_BACKUP_FORMAT_H

#include "fsm/queue/copy.h"
#include "wire/request.h"

enum { BACKUP_CHUNK_MESSAGES = 4096 };

enum backup_item_kind {
    BACKUP_ITEM_START = 1,
    BACKUP_ITEM_POLICIES = 2,
    /* Each of these two is what the items after it in the same chunk belong to. */
    BACKUP_ITEM_QUEUE = 3,
    BACKUP_ITEM_TOPIC = 4,
    BACKUP_ITEM_SUBSCRIPTION = 5,
    BACKUP_ITEM_DEDUPE_IDS = 6,
    BACKUP_ITEM_MESSAGE = 7,
    BACKUP_ITEM_USER = 8,
    BACKUP_ITEM_POLICY_CHANGES = 9,
    BACKUP_ITEM_REPEAT = 10, /* A further copy of a message that an earlier item has brought. */
    /* A prepared transaction, after all queues; a delivery that it holds; and, as a heading like a
       queue's, the messages that it sends to one queue. */
    BACKUP_ITEM_BRANCH = 16,
    BACKUP_ITEM_BRANCH_INPUT = 17,
    BACKUP_ITEM_BRANCH_QUEUE = 18,
};

struct backup_item {
    enum backup_item_kind kind;
    struct slice payload;
};

void backup_item_put(struct buffer *out, enum backup_item_kind kind, struct slice payload);
/* False at the end, and for malformed bytes, which also fail the reader. */
bool backup_item_next(struct reader *in, struct backup_item *item);

/* Writes what a backup keeps of a copy beside its message. A held copy is kept as ready. */
void backup_put_copy(struct buffer *out, const struct copy *copy, int64_t wall_offset_ms);
/* Completes a fresh copy of its message. The caller releases the copy's history. False, with no
 * history, for what no cluster could have stored. */
bool backup_get_copy(struct slice bytes, struct copy *copy);

#endif
