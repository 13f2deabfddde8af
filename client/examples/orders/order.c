#include "order.h"

enum { QUANTITY_MAX = 1000, CENTS_MAX = 100000000 };

void order_bill(qc_tx *tx, const qc_message *order)
{
    int64_t quantity = qc_row_integer(qc_message_properties(order), "quantity");
    int64_t cents = qc_row_integer(qc_message_properties(order), "cents");
    if (quantity < 1 || quantity > QUANTITY_MAX || cents < 1 || cents > CENTS_MAX) {
        /* No retry would mend it. */
        qc_tx_settle(tx, qc_message_receipt(order), QC_REJECT, "bad quantity or price",
                     QC_BY_POLICY);
        return;
    }
    size_t size;
    const void *item = qc_message_body(order, &size);
    qc_message *invoice = qc_message_new(item, size);
    qc_message_set_header(invoice, QC_CORRELATION_ID, qc_message_id(order));
    qc_message_set_integer(invoice, "total_cents", quantity * cents);
    qc_tx_publish(tx, "orders.billed", invoice);
    qc_message_free(invoice);
    qc_tx_ack(tx, order);
}
