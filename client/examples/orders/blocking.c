/* The order service with blocking calls: one order at a time, until Ctrl-C.
 *
 *     cc blocking.c order.c $(pkg-config --cflags --libs qclient) && ./a.out [HOST:PORT,...] */
#include "order.h"

#include <signal.h>
#include <stdio.h>

static qc_client *client;

static void interrupt(int signal_number)
{
    (void)signal_number;
    qc_stop(client); /* NOLINT(bugprone-signal-handler): it only sets an atomic flag. */
}

static qc_status serve(qc_consumer *orders)
{
    qc_message *order;
    qc_status status;
    while ((status = qc_receive(orders, QC_FOREVER, &order)) == QC_OK) {
        qc_tx *tx = qc_tx_begin(client);
        order_bill(tx, order);
        /* Even when the outcome is unknown, the order is either billed or comes again. */
        if (qc_tx_commit(tx) != QC_OK)
            fprintf(stderr, "order %s: %s\n", qc_message_id(order), qc_error(client));
        qc_message_free(order);
    }
    return status;
}

int main(int argc, char **argv)
{
    client = qc_open(argc > 1 ? argv[1] : NULL, NULL);
    signal(SIGINT, interrupt);
    bool was_stopped = serve(qc_consumer_new(client, ORDER_QUEUE, QC_MANUAL)) == QC_EMPTY;
    signal(SIGINT, SIG_DFL);
    if (!was_stopped)
        fprintf(stderr, "%s\n", qc_error(client));
    return qc_close(client) != QC_OK || !was_stopped;
}
