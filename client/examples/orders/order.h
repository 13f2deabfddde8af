/* An order service. It takes orders from orders.new and publishes an invoice for each to the topic
 * orders.billed, in one transaction, so that no order is billed twice or not at all. blocking.c and
 * libuv.c drive this same logic, and orders.sh does the like with qctl. Try any with
 *
 *     qctl subscribe orders.billed invoices
 *     qctl send orders.new teapot -p quantity:=3 -p cents:=1250 */
#ifndef ORDER_H
#define ORDER_H

#include <qclient.h>

#define ORDER_QUEUE "orders.new"

/* Adds to `tx` all that the order leads to, and its settlement. If that fails, so does the commit,
 * and the order is tried again. */
void order_bill(qc_tx *tx, const qc_message *order);

#endif
