/* Receives one message, waiting up to five seconds for it, and acks it.
 *
 *     cc receive.c $(pkg-config --cflags --libs qclient) -o receive && ./receive [HOST:PORT,...] */
#include <qclient.h>
#include <stdio.h>

int main(int argc, char **argv)
{
    qc_client *client = qc_open(argc > 1 ? argv[1] : NULL, NULL);
    qc_message *message;
    qc_status status = qc_receive(qc_consumer_new(client, "greetings", QC_MANUAL), 5000, &message);
    if (status == QC_OK) {
        puts(qc_message_body(message, NULL));
        status = qc_ack(client, message);
    }
    if (status != QC_OK)
        fprintf(stderr, "%s\n", qc_error(client));
    qc_message_free(message);
    qc_close(client);
    return status != QC_OK;
}
