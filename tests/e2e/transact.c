/* Transactions that receive, which qctl cannot express. Reads one step a line, and answers each
 * with one line of JSON: the message, true for success, null for no message, or the name of a
 * failure.
 *
 *     receive QUEUE WAIT_MS | send QUEUE BODY | forward QUEUE TARGET | commit | rollback REASON
 *     requeue QUEUE TARGET | keep QUEUE | relay QUEUE TARGET | prepare XID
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
    const char *target;
    qc_status settled;
};

static void open_consumer(struct script *script, const char *queue)
{
    if (script->consumer)
        qc_consumer_close(script->consumer);
    script->consumer = qc_consumer_new(script->client, queue, QC_TRANSACTED);
    snprintf(script->queue, sizeof script->queue, "%s", queue);
}

static qc_status receive(struct script *script, const char *queue, const char *wait_ms)
{
    if (strcmp(queue, script->queue) != 0)
        open_consumer(script, queue);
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

/* The same inside the transaction. */
static qc_status requeue(struct script *script, const char *queue, const char *target)
{
    qc_status status = receive(script, queue, "30000");
    return status == QC_OK ? qc_tx_send(script->tx, target, script->received) : status;
}

static qc_status start_keeping_leases(struct script *script, const char *queue)
{
    open_consumer(script, queue);
    qc_consumer_set_keep_leases(script->consumer, true);
    return qc_consumer_start(script->consumer);
}

static const char *send_on(void *context, qc_message *message, qc_tx *tx)
{
    const struct script *script = context;
    qc_tx_send(tx, script->target, message);
    return NULL;
}

static void stop_relaying(void *context, const qc_result *result)
{
    struct script *script = context;
    script->settled = qc_result_status(result);
    qc_stop(script->client);
}

/* Runs a listener that sends each message on, until it is told that a commit has failed. */
static qc_status relay(struct script *script, const char *queue, const char *target)
{
    script->target = target;
    qc_on_settle_failed(script->client, stop_relaying, script);
    qc_consumer *consumer = qc_consumer_new(script->client, queue, QC_TRANSACTED);
    qc_listen(consumer, send_on, NULL, script);
    qc_run(script->client, 60000);
    qc_consumer_close(consumer);
    qc_flush(script->client);
    return script->settled;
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
    if (strcmp(verb, "requeue") == 0)
        return requeue(script, first, second);
    if (strcmp(verb, "keep") == 0)
        return start_keeping_leases(script, first);
    if (strcmp(verb, "relay") == 0)
        return relay(script, first, second);
    qc_status status = strcmp(verb, "commit") == 0    ? qc_tx_commit(script->tx)
                       : strcmp(verb, "prepare") == 0 ? qc_tx_prepare(script->tx, first)
                                                      : qc_tx_rollback(script->tx, first);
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
        else {
            printf("\"%s\"\n", qc_status_name(status));
            fprintf(stderr, "%s\n", qc_error(script.client));
        }
        fflush(stdout);
        free(json);
        qc_message_free(script.received);
    }
    return qc_close(script.client) != QC_OK;
}
