/* Transactions that receive, which qctl cannot express. Reads one step a line, and answers each
 * with one line of JSON: the message, true for success, null for no message, or the name of a
 * failure.
 *
 *     receive QUEUE WAIT_MS | send QUEUE BODY | forward QUEUE TARGET | commit | rollback REASON
 */
#include "qclient.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct script {
    qc_client *client;
    qc_tx *tx;
    qc_consumer *consumer;
    char queue[256];
    qc_message *received;
};

static qc_status receive(struct script *script, const char *queue, const char *wait_ms)
{
    if (strcmp(queue, script->queue) != 0) {
        if (script->consumer)
            qc_consumer_close(script->consumer);
        script->consumer = qc_consumer_new(script->client, queue, QC_TRANSACTED);
        snprintf(script->queue, sizeof script->queue, "%s", queue);
    }
    return qc_tx_receive(script->tx, script->consumer, strtoll(wait_ms, NULL, 10),
                         &script->received);
}

static qc_status send_text(const struct script *script, const char *queue, const char *body)
{
    qc_message *message = qc_message_new(body, strlen(body));
    qc_status status = qc_tx_send(script->tx, queue, message);
    qc_message_free(message);
    return status;
}

/* Sends the next message on as it was received, outside the transaction. */
static qc_status forward(struct script *script, const char *queue, const char *target)
{
    qc_status status = receive(script, queue, "30000");
    return status == QC_OK ? qc_send(script->client, target, script->received) : status;
}

static qc_status take_step(struct script *script, const char *line)
{
    char verb[16] = "", first[256] = "", second[256] = "";
    if (sscanf(line, "%15s %255s %255s", verb, first, second) < 1)
        return QC_INVALID;
    if (strcmp(verb, "receive") == 0)
        return receive(script, first, second);
    if (strcmp(verb, "send") == 0)
        return send_text(script, first, second);
    if (strcmp(verb, "forward") == 0)
        return forward(script, first, second);
    qc_status status =
        strcmp(verb, "commit") == 0 ? qc_tx_commit(script->tx) : qc_tx_rollback(script->tx, first);
    script->tx = qc_tx_begin(script->client);
    return status;
}

int main(void)
{
    struct script script = {.client = qc_open(getenv("QCTL_SERVERS"), NULL)};
    qc_set_timeout(script.client, 30000);
    script.tx = qc_tx_begin(script.client);
    for (char line[600]; fgets(line, sizeof line, stdin);) {
        script.received = NULL;
        qc_status status = take_step(&script, line);
        char *json = script.received ? qc_message_json(script.received) : NULL;
        if (json)
            puts(json);
        else if (status == QC_OK || status == QC_EMPTY)
            puts(status == QC_OK ? "true" : "null");
        else
            printf("\"%s\"\n", qc_status_name(status));
        fflush(stdout);
        free(json);
        qc_message_free(script.received);
    }
    return qc_close(script.client) != QC_OK;
}
