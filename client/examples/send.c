/* Sends one message.
 *
 *     cc send.c $(pkg-config --cflags --libs qclient) -o send && ./send [HOST:PORT,...] */
#include <qclient.h>
#include <stdio.h>

int main(int argc, char **argv)
{
    qc_client *client = qc_open(argc > 1 ? argv[1] : NULL, NULL);
    qc_message *message = qc_message_new("hello", 5);
    qc_status status = qc_send(client, "greetings", message);
    if (status == QC_OK)
        printf("sent %s\n", qc_result_id(qc_last(client), 0));
    else
        fprintf(stderr, "%s\n", qc_error(client));
    qc_message_free(message);
    qc_close(client);
    return status != QC_OK;
}
