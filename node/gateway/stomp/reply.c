/* RECEIPT and ERROR frames, in the order of the frames that they answer. */
#include "node/gateway/stomp/connection.h"

#include "wire/base/alloc.h"

#include <stdarg.h>
#include <stdlib.h>

static struct reply *reply_at(struct list *link)
{
    return CONTAINER_OF(link, struct reply, link);
}

void reply_open(struct connection *connection, const struct stomp_frame *frame)
{
    if (connection->current)
        return;
    struct reply *reply;
    if (list_empty(&connection->spare_replies)) {
        reply = must_alloc(sizeof *reply);
        list_init(&reply->link);
    } else {
        reply = reply_at(connection->spare_replies.previous);
    }
    *reply = (struct reply){.link = reply->link, connection, .receipt = reply->receipt};
    list_append(&connection->replies, &reply->link);
    connection->reply_count++;
    connection->current = reply;

    const char *receipt = frame ? stomp_header(frame, "receipt") : NULL;
    reply->receipt.size = 0;
    if (receipt && strlen(receipt) > STOMP_LIMIT_ID)
        refuse(connection, "the receipt is longer than %d bytes: shorten it", STOMP_LIMIT_ID);
    else if (receipt)
        put_raw(&reply->receipt, receipt, strlen(receipt) + 1);
}

static void reply_fail(struct reply *reply, const char *text)
{
    struct connection *connection = reply->connection;
    if (!reply->error)
        reply->error = must_copy(text, strlen(text));
    if (connection->phase < PHASE_FINISHING) {
        connection->phase = PHASE_FINISHING;
        connection->current = NULL;
    }
    connection_wake(connection);
}

enum outcome refuse(struct connection *connection, const char *format, ...)
{
    struct problem problem;
    va_list arguments;
    va_start(arguments, format);
    problem_set_list(&problem, format, arguments);
    va_end(arguments);
    if (connection->phase >= PHASE_FINISHING)
        return SERVED;
    reply_open(connection, NULL);
    reply_fail(connection->current, problem.text);
    return SERVED;
}

void reply_done(void *context, const qc_result *result)
{
    struct reply *reply = context;
    reply->requests--;
    if (qc_result_status(result) != QC_OK)
        reply_fail(reply, qc_result_text(result));
    else if (qc_result_sent(result) == 1)
        reply->duplicate = qc_result_duplicate(result, 0);
    connection_progressed(reply->connection);
}

void reply_done_or_missing(void *context, const qc_result *result)
{
    struct reply *reply = context;
    qc_refusal refusal = qc_result_refusal(result);
    if (refusal != QC_REFUSAL_NOT_FOUND && refusal != QC_REFUSAL_NOT_HELD) {
        reply_done(context, result);
        return;
    }
    reply->requests--;
    reply->missing = true;
    connection_progressed(reply->connection);
}

enum outcome reply_await(struct connection *connection, qc_status status)
{
    if (status == QC_BUSY)
        return WAITING;
    if (status != QC_OK)
        return refuse(connection, "%s", qc_error(connection->client));
    connection->current->requests++;
    return SERVED;
}

enum outcome reply_step(struct connection *connection, qc_status status)
{
    if (status != QC_OK)
        return reply_await(connection, status);
    connection->current->requests++;
    connection->current->stage++;
    return WAITING;
}

enum outcome reply_step_verb(struct connection *connection, const char *verb,
                             const char *const *arguments, qc_done *done)
{
    return reply_step(connection, qc_admin_step_async(connection->client, verb, arguments, NULL,
                                                      done, connection->current));
}

static void write_reply(struct connection *connection, const struct reply *reply)
{
    struct stomp_writer *out = &connection->out;
    const char *receipt = reply->receipt.size ? (const char *)reply->receipt.data : NULL;
    if (reply->error) {
        stomp_put_command(out, "ERROR");
        stomp_put_header(out, "message", reply->error);
        stomp_put_header(out, "receipt-id", receipt);
        stomp_put_header(out, "version", connection->client ? NULL : "1.0,1.1,1.2");
        stomp_put_header(out, "content-type", "text/plain;charset=utf-8");
        stomp_put_body(out, slice_of(reply->error));
        connection->failed = true;
    } else if (receipt) {
        stomp_put_command(out, "RECEIPT");
        stomp_put_header(out, "receipt-id", receipt);
        stomp_put_header(out, "duplicate", reply->duplicate ? "true" : NULL);
        stomp_put_end(out);
    }
}

void replies_write(struct connection *connection)
{
    LIST_EACH(link, &connection->replies)
    {
        struct reply *reply = reply_at(link);
        if (reply->requests > 0 || reply == connection->current)
            return;
        /* ERROR is the last frame of a connection. */
        if (!connection->failed)
            write_reply(connection, reply);
        room_end_request(connection, reply->request_bytes);
        free(reply->error);
        reply->error = NULL;
        list_append(&connection->spare_replies, link);
        connection->reply_count--;
    }
}

void replies_free(struct list *replies)
{
    LIST_EACH(link, replies)
    {
        struct reply *reply = reply_at(link);
        buffer_release(&reply->receipt);
        free(reply->error);
        free(reply);
    }
    list_init(replies);
}
