/* The frames of a STOMP 1.2 client. */
#include "node/gateway/stomp/frame.h"
#include "node/gateway/stomp/stomp.h"
#include "tests/sim/client_protocol.h"
#include "wire/base/alloc.h"

#include <stdlib.h>

#define QUEUE_PREFIX "/queue/"

static const struct {
    const char *name;
    qc_header header;
} text_headers[] = {
    {"correlation-id", QC_CORRELATION_ID},
    {"JMSXGroupID", QC_GROUP},
    {"dedupe-id", QC_DEDUPE_ID},
};

/* ---- Writing ---- */

static struct stomp_writer begin_frame(struct client_command command, const char *name)
{
    struct stomp_writer out = {*command.out, STOMP_1_2};
    stomp_put_command(&out, name);
    stomp_put_header(&out, "transaction", command.transaction ? "t" : NULL);
    if (command.token != 0)
        stomp_put_number(&out, "receipt", (int64_t)command.token);
    return out;
}

static void end_frame(struct client_command command, struct stomp_writer out)
{
    stomp_put_end(&out);
    *command.out = out.bytes;
}

static void login(struct client_command command, bool reconnects)
{
    (void)reconnects;
    struct stomp_writer out = begin_frame(command, "CONNECT");
    stomp_put_header(&out, "accept-version", "1.2");
    stomp_put_header(&out, "client-id", command.client->name);
    end_frame(command, out);
}

static void logout(struct client_command command, const char *last_seen)
{
    (void)last_seen;
    end_frame(command, begin_frame(command, "DISCONNECT"));
}

static void subscribe(struct client_command command, const struct client_subscribe *asked)
{
    static const char *const modes[] = {[CLIENT_ACK_AUTO] = NULL,
                                        [CLIENT_ACK_CUMULATIVE] = "client",
                                        [CLIENT_ACK_INDIVIDUAL] = "client-individual"};
    struct stomp_writer out = begin_frame(command, "SUBSCRIBE");
    stomp_put_number(&out, "id", (int64_t)asked->id);
    stomp_put_prefixed(&out, "destination", QUEUE_PREFIX, asked->queue);
    stomp_put_header(&out, "ack", modes[asked->mode]);
    stomp_put_header(&out, "selector", asked->selector);
    stomp_put_number(&out, "activemq.prefetchSize", asked->prefetch);
    end_frame(command, out);
}

static void unsubscribe(struct client_command command, size_t id, const char *last_seen)
{
    (void)last_seen;
    struct stomp_writer out = begin_frame(command, "UNSUBSCRIBE");
    stomp_put_number(&out, "id", (int64_t)id);
    end_frame(command, out);
}

static void send_message(struct client_command command, const struct sim_message *sent,
                         const char *dead_id)
{
    qc_message *message = content_make(sent);
    struct stomp_writer out = begin_frame(command, "SEND");
    stomp_put_prefixed(&out, "destination", sent->target < QUEUES ? QUEUE_PREFIX : "/topic/",
                       traits(sent->target)->name);
    stomp_put_number(&out, "serial", (int64_t)sent->serial);
    stomp_put_header(&out, "odd", is_odd(sent) ? "true" : "false");
    for (size_t i = 0; i < COUNT_OF(text_headers); i++)
        stomp_put_header(&out, text_headers[i].name,
                         qc_message_header(message, text_headers[i].header));
    stomp_put_number(&out, "priority", sent->priority);
    stomp_put_header(&out, "persistent", qc_message_persistent(message) ? "true" : "false");
    stomp_put_header(&out, "dead_id", dead_id);
    stomp_put_header(&out, "JMSXGroupSeq", sent->closes_group ? "-1" : NULL);
    if (sent->ttl_ms != QC_BY_POLICY)
        stomp_put_number(&out, "expiration", sent->ttl_ms);
    if (sent->delay_ms > 0)
        stomp_put_number(&out, "AMQ_SCHEDULED_DELAY", sent->delay_ms);
    struct slice body;
    body.data = qc_message_body(message, &body.size);
    stomp_put_body(&out, body);
    *command.out = out.bytes;
    qc_message_free(message);
}

static void settle(struct client_command command, const struct client_settle *asked)
{
    struct stomp_writer out = begin_frame(command, asked->how == QC_ACK ? "ACK" : "NACK");
    stomp_put_header(&out, "id", asked->receipt);
    stomp_put_header(&out, "requeue", asked->how == QC_REJECT ? "false" : NULL);
    end_frame(command, out);
}

static void begin(struct client_command command)
{
    end_frame(command, begin_frame(command, "BEGIN"));
}

static void end(struct client_command command, bool commits)
{
    end_frame(command, begin_frame(command, commits ? "COMMIT" : "ABORT"));
}

/* ---- Reading ---- */

static uint64_t number_in(const struct stomp_frame *frame, const char *name, uint64_t otherwise)
{
    const char *text = stomp_header(frame, name);
    return text ? strtoull(text, NULL, 10) : otherwise;
}

static bool is_true(const struct stomp_frame *frame, const char *name)
{
    return slice_is(slice_of(stomp_header(frame, name)), "true");
}

static const char *queue_in(const struct stomp_frame *frame, const char *name)
{
    const char *text = stomp_header(frame, name);
    return text && strncmp(text, QUEUE_PREFIX, strlen(QUEUE_PREFIX)) == 0
               ? text + strlen(QUEUE_PREFIX)
               : "an unknown destination";
}

static void read_message(struct gateway_worker *worker, const struct stomp_frame *frame)
{
    qc_message *content = qc_message_new(frame->body.data, frame->body.size);
    qc_message_set_integer(content, "serial", (int64_t)number_in(frame, "serial", INT64_MAX));
    qc_message_set_boolean(content, "odd", is_true(frame, "odd"));
    for (size_t i = 0; i < COUNT_OF(text_headers); i++)
        qc_message_set_header(content, text_headers[i].header,
                              stomp_header(frame, text_headers[i].name));
    qc_message_set_priority(content, (int)number_in(frame, "priority", 0));
    qc_message_set_persistent(content, is_true(frame, "persistent"));
    gateway_worker_delivered(worker, number_in(frame, "subscription", SIZE_MAX),
                             &(struct shown_message){
                                 .content = content,
                                 .queue = queue_in(frame, "destination"),
                                 .id = stomp_header(frame, "message-id"),
                                 .dead_origin = stomp_header(frame, "dead_origin"),
                                 .dead_cause = stomp_header(frame, "dead_cause"),
                                 .receipt = stomp_header(frame, "ack"),
                                 .count = number_in(frame, "JMSXDeliveryCount", 1),
                                 .redelivered = is_true(frame, "redelivered"),
                             });
    qc_message_free(content);
}

/* STOMP has no codes for errors, so these are the words of all that a valid client may be told. */
static void read_error(struct gateway_worker *worker, const struct stomp_frame *frame)
{
    static const struct {
        const char *words;
        qc_refusal refusal;
    } errors[] = {
        {"is full (", QC_REFUSAL_QUEUE_FULL},
        {"is nearly full", QC_REFUSAL_DISK_FULL},
        {"no longer held", QC_REFUSAL_NOT_HELD},
        {"has taken it back", QC_REFUSAL_NOT_HELD},
        {"the queue was deleted", QC_REFUSAL_NONE},
        {"max-hold", QC_REFUSAL_NONE},
        {"this node is stopping", QC_REFUSAL_NONE},
        {"memory is short", QC_REFUSAL_NONE},
        {"no answer came in time", QC_REFUSAL_NONE},
        {"the cluster did not answer", QC_REFUSAL_NONE},
    };
    const char *text = stomp_header(frame, "message");
    size_t i = 0;
    while (i < COUNT_OF(errors) && !strstr(text, errors[i].words))
        i++;
    uint64_t token = number_in(frame, "receipt-id", 0);
    if (i < COUNT_OF(errors) && errors[i].refusal != QC_REFUSAL_NONE && token != 0)
        gateway_worker_refused(worker, token, errors[i].refusal, text);
    gateway_worker_dismissed(worker, i < COUNT_OF(errors), text);
}

static size_t received(struct gateway_worker *worker, struct slice bytes)
{
    static struct stomp_frame frame;
    struct stomp_parser parser = {.version = STOMP_1_2, .body_limit = LIMIT_BODY};
    struct problem problem;
    size_t used;
    enum stomp_parsed parsed = stomp_parse(&parser, bytes, &frame, &used, &problem);
    if (parsed == STOMP_INCOMPLETE)
        return used;
    if (parsed == STOMP_MALFORMED) {
        gateway_worker_dismissed(worker, false, problem.text);
        return bytes.size;
    }
    if (strcmp(frame.command, "MESSAGE") == 0)
        read_message(worker, &frame);
    else if (strcmp(frame.command, "RECEIPT") == 0)
        gateway_worker_confirmed(worker, number_in(&frame, "receipt-id", 0),
                                 is_true(&frame, "duplicate"));
    else if (strcmp(frame.command, "CONNECTED") == 0)
        gateway_worker_logged_in(worker);
    else
        read_error(worker, &frame);
    return used;
}

const struct client_protocol stomp_client_protocol = {
    .name = "stomp",
    .accept = stomp_accept,
    .login = login,
    .logout = logout,
    .subscribe = subscribe,
    .unsubscribe = unsubscribe,
    .send = send_message,
    .settle = settle,
    .begin = begin,
    .end = end,
    .received = received,
};
