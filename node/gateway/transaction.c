/* Transactions. The client library collects their operations until the commit; the core keeps the
 * deliveries that they settle, which are still held until then. */
#include "node/gateway/internal.h"

#include "client/session/transaction.h"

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

void gateway_keep_deliveries(struct gateway_transaction *transaction)
{
    transaction->keeps_deliveries = true;
}

/* A call on a qc_tx that fails makes its commit fail, with the reason. */
void gateway_set_sequence(struct gateway_transaction *transaction, const char *producer,
                          uint64_t number)
{
    tx_set_sequence(transaction->tx, producer, number);
}

void gateway_add_stale_ack(struct gateway_transaction *transaction)
{
    static const char receipt_of_no_delivery[] = "1-1";
    qc_tx_settle(transaction->tx, receipt_of_no_delivery, QC_ACK, NULL, QC_BY_POLICY);
}

void gateway_fail_transaction(struct gateway_transaction *transaction, const char *text)
{
    if (!transaction->failure.text)
        transaction->failure = (struct gateway_result){QC_REFUSED, QC_REFUSAL_INVALID,
                                                       .text = gateway_copy_text(text)};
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
    char *text;
    struct list deliveries; /* Kept deliveries, until the cluster has answered. */
};

static struct gateway_transaction_end *end_of(struct gateway_operation *operation)
{
    return CONTAINER_OF(operation, struct gateway_transaction_end, operation);
}

static qc_status ask_to_end(struct gateway_transaction_end *end, bool has_failed)
{
    struct gateway_transaction *transaction = end->transaction;
    if (has_failed || end->how == GATEWAY_ROLLBACK)
        return qc_tx_rollback_async(transaction->tx,
                                    has_failed ? transaction->failure.text : end->text,
                                    operation_done, &end->operation);
    if (transaction->keeps_deliveries)
        tx_keep_deliveries(transaction->tx);
    return end->how == GATEWAY_PREPARE
               ? qc_tx_prepare_async(transaction->tx, end->text, operation_done, &end->operation)
               : qc_tx_commit_async(transaction->tx, operation_done, &end->operation);
}

static enum gateway_step run_end(struct gateway_operation *operation)
{
    struct gateway_transaction_end *end = end_of(operation);
    struct gateway_transaction *transaction = end->transaction;
    const struct gateway_result *failure = &transaction->failure;
    bool commits = end->how == GATEWAY_COMMIT || end->how == GATEWAY_PREPARE;
    bool has_failed = commits && failure->status != QC_OK;
    bool discards = end->how == GATEWAY_DISCARD || (has_failed && transaction->keeps_deliveries);
    qc_status status = discards ? QC_OK : ask_to_end(end, has_failed);
    if (status == QC_BUSY)
        return STEP_RETRY;
    if (has_failed)
        operation_fail(operation, failure->status, failure->refusal, failure->text);
    if (discards) {
        discard(transaction);
        return STEP_STARTED;
    }
    operation_charge(operation, operation->charge + transaction->bytes);
    if (commits && transaction->keeps_deliveries)
        list_splice(&end->deliveries, &transaction->deliveries);
    deliveries_settled(&transaction->deliveries);
    transaction_free(transaction);
    return operation_request(operation, status);
}

static void finish_end(struct gateway_operation *operation)
{
    struct gateway_transaction_end *end = end_of(operation);
    if (operation->result.status == QC_OK && end->how == GATEWAY_COMMIT)
        deliveries_settled(&end->deliveries);
    deliveries_restore(&end->deliveries);
}

static void release_end(struct gateway_operation *operation)
{
    deliveries_restore(&end_of(operation)->deliveries);
    free(end_of(operation)->text);
}

void gateway_end(struct gateway_transaction *transaction, struct slice token, enum gateway_end how,
                 const char *text)
{
    static const struct gateway_operation_kind kind = {sizeof(struct gateway_transaction_end),
                                                       run_end, finish_end, release_end};
    INVARIANT(how != GATEWAY_PREPARE || transaction->keeps_deliveries);
    struct gateway_transaction_end *end =
        operation_new(transaction->session, &kind, token, slice_of(text).size);
    end->transaction = transaction;
    end->how = how;
    end->text = gateway_copy_text(text);
    list_init(&end->deliveries);
    operation_submit(&end->operation);
}
