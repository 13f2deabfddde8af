/* Prints greetings as they come, until Ctrl-C. An empty one fails: it is retried, and in the end
 * dead-lettered with the reason.
 *
 *     cc listener.c $(pkg-config --cflags --libs qclient) -o listener && ./listener [HOST:PORT,...]
 */
#include <qclient.h>
#include <signal.h>
#include <stdio.h>

static qc_client *client;

static void stop(int signal_number)
{
    (void)signal_number;
    qc_stop(client); /* NOLINT(bugprone-signal-handler): it only sets an atomic flag. */
}

static const char *greet(void *out, qc_message *message, qc_tx *tx)
{
    (void)tx;
    size_t size;
    const char *body = qc_message_body(message, &size);
    if (size == 0)
        return "the greeting is empty";
    return fprintf(out, "%s\n", body) < 0 || fflush(out) != 0 ? "cannot print it" : NULL;
}

int main(int argc, char **argv)
{
    client = qc_open(argc > 1 ? argv[1] : NULL, NULL);
    signal(SIGINT, stop);
    qc_status status =
        qc_listen(qc_consumer_new(client, "greetings", QC_AUTO), greet, NULL, stdout);
    if (status == QC_OK)
        status = qc_run(client, QC_FOREVER);
    if (status != QC_OK)
        fprintf(stderr, "%s\n", qc_error(client));
    signal(SIGINT, SIG_DFL);
    return qc_close(client) != QC_OK || status != QC_OK;
}
