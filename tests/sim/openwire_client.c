/* The frames of an OpenWire client. */
#include "node/gateway/internal.h"
#include "node/gateway/openwire/codec.h"
#include "node/gateway/openwire/openwire.h"
#include "tests/sim/client_protocol.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

/* The tokens of commands that are no request of the history's. */
#define COMMIT_TOKEN (LOGOUT_TOKEN - 1)
#define ROLLBACK_TOKEN (LOGOUT_TOKEN - 2)

enum { LOGIN_COMMAND = -1, SEEN_NONE = -1 };

/* ---- The node's side ----
 *
 * The checker orders deliveries by their tags, which OpenWire does not show. So each dispatch comes
 * after a BrokerInfo of the simulator's own, whose name is the receipt and the count. */

static const struct gateway_protocol *real_protocol;

static void write_tagged_delivery(void *self, void *owner, const struct gateway_delivery *delivery,
                                  const qc_message *message)
{
    char text[RECEIPT_TEXT_SIZE + 24];
    snprintf(text, sizeof text, "%s %" PRIu64, qc_message_receipt(message),
             qc_message_deliveries(message));
    openwire_put_frame(
        delivery->consumer->connection->output,
        &(struct openwire_broker_info){.head.type = OPENWIRE_BROKER_INFO, .name = slice_of(text)});
    real_protocol->write_delivery(self, owner, delivery, message);
}

static void accept_tagging(struct gateway_core *core, struct io_stream *stream)
{
    static struct gateway_protocol tagging;
    openwire_accept(core, stream);
    struct gateway_connection *connection =
        CONTAINER_OF(core->connections.previous, struct gateway_connection, link);
    real_protocol = connection->protocol;
    tagging = *real_protocol;
    tagging.write_delivery = write_tagged_delivery;
    connection->protocol = &tagging;
}

/* ---- Writing ---- */

/* The gateway takes a gap in the ids for a command that was lost. */
static struct openwire_head head_of(struct client_command command, uint8_t type)
{
    return (struct openwire_head){type, command.token != 0, ++command.tracker->last_id};
}

static struct openwire_id id_of(struct client_command command, uint8_t type, uint64_t number)
{
    return (struct openwire_id){type, slice_of(command.client->name), 1, (int64_t)number};
}

static struct openwire_transaction_id transaction_of(struct client_command command)
{
    const struct sim_request *request = command.transaction;
    if (!request)
        return (struct openwire_transaction_id){0};
    if (!command.is_branch)
        return (struct openwire_transaction_id){OPENWIRE_LOCAL_TRANSACTION_ID,
                                                .number = (int64_t)request->began};
    return (struct openwire_transaction_id){
        OPENWIRE_XA_TRANSACTION_ID,
        .global = {(const uint8_t *)&request->began, sizeof request->began},
        .branch = slice_of("b")};
}

/* `object` is the command with the latest id, in the form in which it is replayed. */
static void track(struct client_command command, const void *object, enum tracked_kind kind,
                  uint64_t subject, bool is_last)
{
    struct tracked_command tracked = {kind, subject, command.tracker->last_id, command.token,
                                      .is_last = is_last};
    openwire_put_frame(&tracked.frame, object);
    tracker_add(command.tracker, tracked);
}

/* Writes a command that is never replayed. */
static void put_once(struct client_command command, const void *object)
{
    openwire_put_frame(command.out, object);
    if (command.token != 0)
        track(command, object, TRACKED_ANSWER, command.token, true);
}

static void login(struct client_command command, bool reconnects)
{
    const char *client_id =
        command.client->is_durable_subscriber ? DURABLE_CLIENT_ID : command.client->name;
    openwire_put_frame(command.out,
                       &(struct openwire_wire_format_info){.head.type = OPENWIRE_WIRE_FORMAT_INFO,
                                                           .magic = slice_of(OPENWIRE_MAGIC),
                                                           .version = OPENWIRE_NEWEST_VERSION});
    openwire_put_frame(command.out, &(struct openwire_connection_info){
                                        .head = {OPENWIRE_CONNECTION_INFO, true, LOGIN_COMMAND},
                                        .connection = id_of(command, OPENWIRE_CONNECTION_ID, 0),
                                        .client_id = slice_of(client_id),
                                        .fault_tolerant = command.client->fails_over,
                                        .reconnects = reconnects,
                                    });
}

/* A receipt is as read_dispatch has made it. */
static struct openwire_message_id message_id_of(const char *receipt)
{
    return (struct openwire_message_id){
        OPENWIRE_MESSAGE_ID, .broker_sequence = strtoll(strrchr(receipt, '-') + 1, NULL, 16)};
}

static void remove_object(struct client_command command, uint8_t type, uint64_t number,
                          const char *last_seen)
{
    int64_t sequence = !last_seen   ? OPENWIRE_SEEN_UNKNOWN
                       : *last_seen ? message_id_of(last_seen).broker_sequence
                                    : SEEN_NONE;
    put_once(command, &(struct openwire_remove_info){head_of(command, OPENWIRE_REMOVE_INFO),
                                                     id_of(command, type, number), sequence});
}

static void logout(struct client_command command, const char *last_seen)
{
    remove_object(command, OPENWIRE_CONNECTION_ID, 0, last_seen);
}

static void subscribe(struct client_command command, const struct client_subscribe *asked)
{
    struct openwire_consumer_info info = {
        .head = head_of(command, OPENWIRE_CONSUMER_INFO),
        .consumer = id_of(command, OPENWIRE_CONSUMER_ID, asked->id),
        .destination = {asked->durable_name ? OPENWIRE_TOPIC : OPENWIRE_QUEUE,
                        slice_of(asked->queue)},
        .subscription = slice_of(asked->durable_name),
        .no_local = asked->no_local,
        .selector = slice_of(asked->selector),
        .prefetch = (int32_t)asked->prefetch,
    };
    put_once(command, &info);
    command.token = 0;
    track(command,
          &(struct openwire_consumer_control){.head.type = OPENWIRE_CONSUMER_CONTROL,
                                              .consumer = info.consumer,
                                              .prefetch = info.prefetch},
          TRACKED_PREFETCH, asked->id, false);
    info.prefetch = 0;
    track(command, &info, TRACKED_CONSUMER, asked->id, false);
}

static void unsubscribe(struct client_command command, size_t id, const char *last_seen)
{
    remove_object(command, OPENWIRE_CONSUMER_ID, id, last_seen);
    tracker_forget(command.tracker, TRACKED_CONSUMER, id);
    tracker_forget(command.tracker, TRACKED_PREFETCH, id);
}

static void pull(struct client_command command, size_t id, int64_t timeout_ms)
{
    put_once(command,
             &(struct openwire_message_pull){head_of(command, OPENWIRE_MESSAGE_PULL),
                                             id_of(command, OPENWIRE_CONSUMER_ID, id), timeout_ms});
}

static struct buffer properties_of(const struct sim_message *sent, const char *dedupe_id,
                                   const char *dead_id)
{
    const struct {
        bool present;
        const char *name;
        struct java_value value;
    } entries[] = {
        {true, "serial", {JAVA_INT, .integer = (int64_t)sent->serial}},
        {true, "odd", {JAVA_BOOLEAN, .integer = is_odd(sent)}},
        {sent->delay_ms > 0, "AMQ_SCHEDULED_DELAY", {JAVA_LONG, .integer = sent->delay_ms}},
        {dedupe_id != NULL, "dedupe-id", {JAVA_STRING, .bytes = slice_of(dedupe_id)}},
        {dead_id != NULL, "dead_id", {JAVA_STRING, .bytes = slice_of(dead_id)}},
    };
    struct buffer map = {0};
    java_put_number(&map, 2 + entries[2].present + entries[3].present + entries[4].present, 4);
    for (size_t i = 0; i < COUNT_OF(entries); i++)
        if (entries[i].present)
            java_put_entry(&map, slice_of(entries[i].name), &entries[i].value);
    return map;
}

/* A JMS producer awaits one answer at a time. Its numbers rise, with gaps. */
static void send_message(struct client_command command, const struct sim_message *sent,
                         const char *dead_id)
{
    qc_message *message = content_make(sent);
    struct buffer properties =
        properties_of(sent, qc_message_header(message, QC_DEDUPE_ID), dead_id);
    uint64_t number = 0;
    while (tracker_has(command.tracker, TRACKED_SEND, number))
        number++;
    struct openwire_id producer = id_of(command, OPENWIRE_PRODUCER_ID, number);
    struct openwire_head head = head_of(command, OPENWIRE_BYTES_MESSAGE);
    struct openwire_message frame = {
        .head = head,
        .producer = producer,
        .destination = {sent->target < QUEUES ? OPENWIRE_QUEUE : OPENWIRE_TOPIC,
                        slice_of(traits(sent->target)->name)},
        .transaction = transaction_of(command),
        .id = {OPENWIRE_MESSAGE_ID, .producer = producer, .producer_sequence = head.id},
        .group = message->parts.headers[HEADER_GROUP],
        .correlation_id = message->parts.headers[HEADER_CORRELATION_ID],
        .content = message->parts.body,
        .properties = buffer_slice(&properties),
        .group_sequence = sent->closes_group ? -1 : 0,
        .priority = (uint8_t)sent->priority,
        .persistent = qc_message_persistent(message),
    };
    openwire_put_frame(command.out, &frame);
    if (command.transaction)
        track(command, &frame, TRACKED_TRANSACTION, command.transaction->began, false);
    else if (command.token != 0)
        track(command, &frame, TRACKED_SEND, number, true);
    buffer_release(&properties);
    qc_message_free(message);
}

static void settle(struct client_command command, const struct client_settle *asked)
{
    uint64_t consumer = strtoull(strchr(asked->receipt, '-') + 1, NULL, 16);
    put_once(command, &(struct openwire_message_ack){
                          .head = head_of(command, OPENWIRE_MESSAGE_ACK),
                          .transaction = transaction_of(command),
                          .consumer = id_of(command, OPENWIRE_CONSUMER_ID, consumer),
                          .first = message_id_of(asked->first_receipt),
                          .last = message_id_of(asked->receipt),
                          .count = (int32_t)asked->count,
                          .kind = asked->how == QC_REJECT     ? OPENWIRE_ACK_POISON
                                  : asked->how == QC_ROLLBACK ? OPENWIRE_ACK_REDELIVERED
                                  : asked->how == QC_EXTEND   ? OPENWIRE_ACK_DELIVERED
                                  : asked->count > 1          ? OPENWIRE_ACK_STANDARD
                                                              : OPENWIRE_ACK_INDIVIDUAL,
                      });
}

/* A transaction is replayed until the answer to its last step, unless that is a commit in one
 * phase, which must not run twice. */
static void take_step(struct client_command command, enum openwire_step step)
{
    struct openwire_transaction_info info = {head_of(command, OPENWIRE_TRANSACTION_INFO),
                                             transaction_of(command), (uint8_t)step};
    if (step == OPENWIRE_COMMIT_ONE_PHASE) {
        tracker_forget(command.tracker, TRACKED_TRANSACTION, command.transaction->began);
        put_once(command, &info);
        return;
    }
    openwire_put_frame(command.out, &info);
    track(command, &info, TRACKED_TRANSACTION, command.transaction->began,
          step == OPENWIRE_COMMIT_TWO_PHASE || step == OPENWIRE_ROLLBACK);
}

static void begin(struct client_command command)
{
    take_step(command, OPENWIRE_BEGIN);
}

static void end(struct client_command command, bool commits)
{
    take_step(command, commits ? OPENWIRE_COMMIT_ONE_PHASE : OPENWIRE_ROLLBACK);
}

static void prepare(struct client_command command)
{
    take_step(command, OPENWIRE_PREPARE);
}

static void resolve(struct client_command command, bool commits)
{
    command.token = commits ? COMMIT_TOKEN : ROLLBACK_TOKEN;
    take_step(command, commits ? OPENWIRE_COMMIT_TWO_PHASE : OPENWIRE_ROLLBACK);
}

static void recover(struct client_command command)
{
    put_once(command, &(struct openwire_transaction_info){
                          {OPENWIRE_TRANSACTION_INFO, true, ++command.tracker->last_id},
                          .step = OPENWIRE_RECOVER});
}

/* ---- Reading ---- */

static bool lists(struct slice listing, struct sim_request *branch)
{
    struct openwire_transaction_id id =
        transaction_of((struct client_command){.transaction = branch, .is_branch = true});
    struct buffer encoded = {0};
    openwire_put_object(&encoded, &id);
    bool found = listing.size > 0 && memmem(listing.data, listing.size, encoded.data, encoded.size);
    buffer_release(&encoded);
    return found;
}

static void set_header(qc_message *content, qc_header header, struct slice value)
{
    char text[LABEL_SIZE];
    snprintf(text, sizeof text, "%.*s", SLICE_ARGS(value));
    qc_message_set_header(content, header, text);
}

struct shown_death {
    char origin[LIMIT_NAME], cause[LIMIT_NAME];
};

static qc_message *content_of(const struct openwire_message *message, struct shown_death *death)
{
    struct buffer text = {0};
    struct reader in = reader_of(message->content);
    if (message->head.type == OPENWIRE_TEXT_MESSAGE)
        java_text_decode(&text, java_get_sized(&in, 4));
    struct slice body =
        message->head.type == OPENWIRE_TEXT_MESSAGE ? buffer_slice(&text) : message->content;
    qc_message *content = qc_message_new(body.data, body.size);
    buffer_release(&text);
    set_header(content, QC_GROUP, message->group);
    set_header(content, QC_CORRELATION_ID, message->correlation_id);
    qc_message_set_priority(content, message->priority);
    qc_message_set_persistent(content, message->persistent);
    struct slice entries = {0}, name;
    struct java_value value;
    java_map_entries(message->properties, &entries);
    for (in = reader_of(entries); java_next_entry(&in, &name, &value);) {
        char key[LABEL_SIZE], string[LIMIT_NAME];
        snprintf(key, sizeof key, "%.*s", SLICE_ARGS(name));
        snprintf(string, sizeof string, "%.*s", SLICE_ARGS(value.bytes));
        if (slice_is(name, "dedupe-id"))
            set_header(content, QC_DEDUPE_ID, value.bytes);
        else if (slice_is(name, "dead_origin") || slice_is(name, "dead_cause"))
            memcpy(slice_is(name, "dead_cause") ? death->cause : death->origin, string,
                   sizeof string);
        else if (value.tag == JAVA_STRING)
            qc_message_set_string(content, key, string);
        else if (value.tag == JAVA_BOOLEAN)
            qc_message_set_boolean(content, key, value.integer);
        else
            qc_message_set_integer(content, key, value.integer);
    }
    return content;
}

static void read_dispatch(struct gateway_worker *worker, struct slice tagging,
                          const struct openwire_message_dispatch *dispatch)
{
    char text[RECEIPT_TEXT_SIZE + 24], receipt[RECEIPT_TEXT_SIZE], queue[LIMIT_NAME], *id;
    snprintf(text, sizeof text, "%.*s", SLICE_ARGS(tagging));
    snprintf(queue, sizeof queue, "%.*s", SLICE_ARGS(dispatch->destination.name));
    uint64_t tag = strtoull(text, &id, 16);
    snprintf(receipt, sizeof receipt, "%" PRIx32 "-%" PRIx16 "-%" PRIx64, (uint32_t)tag,
             (uint16_t)dispatch->consumer.number, (uint64_t)dispatch->message.id.broker_sequence);
    struct shown_death death = {0};
    qc_message *content = content_of(&dispatch->message, &death);
    gateway_worker_delivered(worker, (size_t)dispatch->consumer.number,
                             &(struct shown_message){
                                 .content = content,
                                 .queue = queue,
                                 .id = id + 1,
                                 .dead_origin = death.origin[0] ? death.origin : NULL,
                                 .dead_cause = death.cause[0] ? death.cause : NULL,
                                 .receipt = receipt,
                                 .count = strtoull(strchr(text, ' '), NULL, 10),
                                 .redelivered = dispatch->redeliveries > 0,
                             });
    qc_message_free(content);
}

/* The words of all that a valid client may be told. */
static void read_error(struct gateway_worker *worker, const struct openwire_response *response,
                       uint64_t token)
{
    static const struct {
        const char *words;
        qc_refusal refusal;
        bool is_fatal;
    } errors[] = {
        {"is full (", QC_REFUSAL_QUEUE_FULL, false},
        {"is nearly full", QC_REFUSAL_DISK_FULL, false},
        {"has been taken back", QC_REFUSAL_NOT_HELD, false},
        {"has been refused before", QC_REFUSAL_CONFLICT, false},
        {"the queue was deleted", QC_REFUSAL_NONE, false},
        {"has ended one of its XA branches", QC_REFUSAL_NONE, false},
        {"is in use by the prepared transaction", QC_REFUSAL_NONE, false},
        {"the client id '" DURABLE_CLIENT_ID "' is in use", QC_REFUSAL_NONE, false},
        {"max-hold", QC_REFUSAL_NONE, false},
        {"needs every node", QC_REFUSAL_NONE, false},
        {"no answer came in time", QC_REFUSAL_NONE, false},
        {"this node is stopping", QC_REFUSAL_NONE, true},
        {"memory is short", QC_REFUSAL_NONE, true},
        {"the cluster did not answer", QC_REFUSAL_NONE, true},
    };
    char text[sizeof(struct problem)];
    snprintf(text, sizeof text, "%.*s", SLICE_ARGS(response->exception.text));
    /* The operator may have ended the branch first. A repeated commit succeeds. */
    if (token == ROLLBACK_TOKEN && strstr(text, "no transaction is prepared"))
        return;
    size_t i = 0;
    while (i < COUNT_OF(errors) && !strstr(text, errors[i].words))
        i++;
    if (i == COUNT_OF(errors) || errors[i].is_fatal)
        gateway_worker_dismissed(worker, i < COUNT_OF(errors), text);
    else if (errors[i].refusal == QC_REFUSAL_NONE)
        gateway_worker_gives_up(worker, text);
    else if (token != 0 && token < ROLLBACK_TOKEN)
        gateway_worker_refused(worker, token, errors[i].refusal, text);
}

/* A prepare that is refused, or has found nothing to do, is its transaction's last step. */
static void read_response(struct gateway_worker *worker, const struct openwire_response *response)
{
    bool failed = response->head.type == OPENWIRE_EXCEPTION_RESPONSE;
    bool is_read_only = response->head.type == OPENWIRE_INTEGER_RESPONSE && response->result != 0;
    uint64_t token =
        tracker_answer(gateway_worker_tracker(worker), response->answers, failed || is_read_only);
    if (failed)
        read_error(worker, response, token);
    else if (response->head.type == OPENWIRE_DATA_ARRAY_RESPONSE)
        gateway_worker_recovered(worker, response->array.items);
    else if (response->answers == LOGIN_COMMAND)
        gateway_worker_logged_in(worker);
    else if (token != 0 && token != COMMIT_TOKEN && token != ROLLBACK_TOKEN)
        gateway_worker_confirmed(worker, token, false);
}

static size_t received(struct gateway_worker *worker, struct slice bytes)
{
    union openwire_object frame;
    struct slice tagging = {0};
    struct problem problem;
    size_t used = 0, first = 0;
    enum openwire_parsed parsed =
        openwire_parse(bytes, OPENWIRE_LIMIT_FRAME, &frame, &used, &problem);
    if (parsed == OPENWIRE_COMPLETE && frame.head.type == OPENWIRE_BROKER_INFO &&
        !frame.broker_info.broker.type) {
        tagging = frame.broker_info.name;
        first = used;
        parsed = openwire_parse((struct slice){bytes.data + first, bytes.size - first},
                                OPENWIRE_LIMIT_FRAME, &frame, &used, &problem);
    }
    if (parsed == OPENWIRE_INCOMPLETE)
        return 0;
    if (parsed == OPENWIRE_MALFORMED) {
        gateway_worker_dismissed(worker, false, problem.text);
        return bytes.size;
    }
    uint8_t type = frame.head.type;
    if (first > 0)
        read_dispatch(worker, tagging, &frame.message_dispatch);
    else if (type == OPENWIRE_MESSAGE_DISPATCH)
        gateway_worker_pulled_nothing(worker, (size_t)frame.message_dispatch.consumer.number);
    else if (type == OPENWIRE_CONNECTION_ERROR)
        read_error(worker, &frame.response, 0);
    else if (type >= OPENWIRE_RESPONSE && type <= OPENWIRE_INTEGER_RESPONSE)
        read_response(worker, &frame.response);
    return first + used;
}

const struct client_protocol openwire_client_protocol = {
    .name = "openwire",
    .retries_itself = true,
    .accept = accept_tagging,
    .login = login,
    .logout = logout,
    .subscribe = subscribe,
    .unsubscribe = unsubscribe,
    .pull = pull,
    .send = send_message,
    .settle = settle,
    .begin = begin,
    .end = end,
    .prepare = prepare,
    .resolve = resolve,
    .recover = recover,
    .lists = lists,
    .received = received,
};
