/* BEGIN, COMMIT and ABORT. */
#include "node/gateway/stomp/connection.h"

#include "wire/base/alloc.h"

#include <stdlib.h>

struct transaction {
    struct list link;
    qc_tx *tx;
    size_t size;
    char name[];
};

static struct transaction *find(struct connection *connection, const char *name)
{
    LIST_EACH(link, &connection->transactions)
    {
        struct transaction *transaction = CONTAINER_OF(link, struct transaction, link);
        if (strcmp(transaction->name, name) == 0)
            return transaction;
    }
    return NULL;
}

/* NULL if the frame was refused. */
static struct transaction *named_by(struct connection *connection, const struct stomp_frame *frame)
{
    const char *name = required_header(connection, frame, "transaction");
    struct transaction *transaction = name ? find(connection, name) : NULL;
    if (name && !transaction)
        refuse(connection, "the transaction '%.64s' is not open: BEGIN it first", name);
    return transaction;
}

bool transaction_of(struct connection *connection, const struct stomp_frame *frame, size_t size,
                    qc_tx **tx)
{
    *tx = NULL;
    if (!stomp_header(frame, "transaction"))
        return true;
    struct transaction *transaction = named_by(connection, frame);
    if (!transaction)
        return false;
    if (connection->buffered_bytes + size > STOMP_LIMIT_BUFFERED) {
        refuse(connection, "the open transactions hold more than %d MiB together: commit sooner",
               STOMP_LIMIT_BUFFERED >> 20);
        return false;
    }
    transaction->size += size;
    connection->buffered_bytes += size;
    *tx = transaction->tx;
    return true;
}

enum outcome transaction_added(struct connection *connection, qc_status status)
{
    return status == QC_OK ? SERVED : refuse(connection, "%s", qc_error(connection->client));
}

enum outcome serve_begin(struct connection *connection, const struct stomp_frame *frame)
{
    const char *name = required_header(connection, frame, "transaction");
    if (!name)
        return SERVED;
    if (find(connection, name))
        return refuse(connection, "the transaction '%.64s' is open already: choose another name",
                      name);
    if (connection->transaction_count == STOMP_LIMIT_TRANSACTIONS)
        return refuse(connection, "%d transactions are open already: COMMIT or ABORT one",
                      STOMP_LIMIT_TRANSACTIONS);
    qc_tx *tx = qc_tx_begin(connection->client);
    if (!tx)
        return refuse(connection, "the node is out of memory: try another");
    struct transaction *transaction = must_alloc(sizeof *transaction + strlen(name) + 1);
    memcpy(transaction->name, name, strlen(name) + 1);
    transaction->tx = tx;
    list_init(&transaction->link);
    list_append(&connection->transactions, &transaction->link);
    connection->transaction_count++;
    return SERVED;
}

static enum outcome end(struct connection *connection, struct transaction *transaction,
                        qc_status status)
{
    if (status != QC_BUSY) {
        connection->transaction_count--;
        connection->buffered_bytes -= transaction->size;
        room_add_request(connection, transaction->size);
        list_remove(&transaction->link);
        free(transaction);
    }
    return reply_await(connection, status);
}

enum outcome serve_commit(struct connection *connection, const struct stomp_frame *frame)
{
    struct transaction *transaction = named_by(connection, frame);
    if (!transaction)
        return SERVED;
    return end(connection, transaction,
               qc_tx_commit_async(transaction->tx, reply_done, connection->current));
}

enum outcome serve_abort(struct connection *connection, const struct stomp_frame *frame)
{
    struct transaction *transaction = named_by(connection, frame);
    if (!transaction)
        return SERVED;
    return end(connection, transaction,
               qc_tx_rollback_async(transaction->tx, stomp_header(frame, "reason"), reply_done,
                                    connection->current));
}

void connection_forget_transactions(struct connection *connection)
{
    LIST_EACH(link, &connection->transactions)
    {
        free(CONTAINER_OF(link, struct transaction, link));
    }
}
