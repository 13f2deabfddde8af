/* Transactions. The client library collects their operations until the commit; the core keeps the
 * deliveries that they settle, which are still held until then. */
#include "node/gateway/internal.h"

#include <stdlib.h>

enum { TRANSACTION_BYTES_MAX = 64 << 20 }; /* In all of a connection's transactions. */

struct gateway_transaction *gateway_begin(struct gateway_session *session)
{
    struct gateway_transaction *transaction = must_alloc(sizeof *transaction);
    transaction->connection = session->connection;
    transaction->session = session;
    transaction->tx = qc_tx_begin(session->connection->client);
    INVARIANT(transaction->tx != NULL);
    list_init(&transaction->link);
    list_init(&transaction->deliveries);
    list_append(&session->connection->transactions, &transaction->link);
    return transaction;
}

bool transaction_reserve(struct gateway_operation *operation, size_t bytes)
{
    struct gateway_connection *connection = operation->session->connection;
    if (connection->transaction_bytes + bytes > TRANSACTION_BYTES_MAX) {
        operation_fail(operation, QC_REFUSED, QC_REFUSAL_LIMIT,
                       "the open transactions hold more than 64 MiB together: commit sooner");
        return false;
    }
    operation->transaction->bytes += bytes;
    connection->transaction_bytes += bytes;
    return true;
}

/* For a transaction whose qc_tx has ended. */
static void transaction_free(struct gateway_transaction *transaction)
{
    INVARIANT(list_empty(&transaction->deliveries));
    transaction->connection->transaction_bytes -= transaction->bytes;
    list_remove(&transaction->link);
    free((char *)transaction->failure.text);
    free(transaction);
}

static void discard(struct gateway_transaction *transaction)
{
    qc_tx_discard(transaction->tx);
    deliveries_restore(&transaction->deliveries);
    transaction_free(transaction);
}

void transactions_discard(struct gateway_connection *connection)
{
    LIST_EACH(link, &connection->transactions)
    {
        discard(CONTAINER_OF(link, struct gateway_transaction, link));
    }
}

struct gateway_transaction_end {
    struct gateway_operation operation;
    struct gateway_transaction *transaction;
    enum gateway_end how;
    char *reason;
};

static struct gateway_transaction_end *end_of(struct gateway_operation *operation)
{
    return CONTAINER_OF(operation, struct gateway_transaction_end, operation);
}

static enum gateway_step run_end(struct gateway_operation *operation)
{
    struct gateway_transaction_end *end = end_of(operation);
    struct gateway_transaction *transaction = end->transaction;
    if (end->how == GATEWAY_DISCARD) {
        discard(transaction);
        return STEP_STARTED;
    }
    const struct gateway_result *failure = &transaction->failure;
    bool has_failed = end->how == GATEWAY_COMMIT && failure->status != QC_OK;
    qc_status status =
        end->how == GATEWAY_COMMIT && !has_failed
            ? qc_tx_commit_async(transaction->tx, operation_done, operation)
            : qc_tx_rollback_async(transaction->tx, has_failed ? failure->text : end->reason,
                                   operation_done, operation);
    if (status == QC_BUSY)
        return STEP_RETRY;
    if (has_failed)
        operation_fail(operation, failure->status, failure->refusal, failure->text);
    operation_charge(operation, operation->charge + transaction->bytes);
    deliveries_settled(&transaction->deliveries);
    transaction_free(transaction);
    return operation_request(operation, status);
}

static void release_end(struct gateway_operation *operation)
{
    free(end_of(operation)->reason);
}

void gateway_end(struct gateway_transaction *transaction, struct slice token, enum gateway_end how,
                 const char *reason)
{
    static const struct gateway_operation_kind kind = {sizeof(struct gateway_transaction_end),
                                                       run_end, .release = release_end};
    struct gateway_transaction_end *end =
        operation_new(transaction->session, &kind, token, slice_of(reason).size);
    end->transaction = transaction;
    end->how = how;
    end->reason = gateway_copy_text(reason);
    operation_submit(&end->operation);
}
