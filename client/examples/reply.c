/* Answers each request in the queue "shout" in capitals.
 *
 *     cc reply.c $(pkg-config --cflags --libs qclient) -o reply && ./reply [HOST:PORT,...]
 */
#include <ctype.h>
#include <qclient.h>
#include <stdio.h>

static const char *shout(void *client, qc_message *request, qc_tx *tx)
{
    (void)tx;
    size_t size;
    const unsigned char *body = qc_message_body(request, &size);
    char text[1024];
    if (size > sizeof text)
        return "the request is too long";
    for (size_t i = 0; i < size; i++)
        text[i] = (char)toupper(body[i]);
    qc_message *reply = qc_message_new(text, size);
    qc_status status = qc_reply(client, request, reply);
    qc_message_free(reply);
    return status == QC_OK ? NULL : qc_error(client);
}

int main(int argc, char **argv)
{
    qc_client *client = qc_open(argc > 1 ? argv[1] : NULL, NULL);
    if (qc_listen(qc_consumer_new(client, "shout", QC_AUTO), shout, NULL, client) == QC_OK)
        qc_run(client, QC_FOREVER);
    fprintf(stderr, "%s\n", qc_error(client));
    qc_close(client);
    return 1;
}
