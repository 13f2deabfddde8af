/* Producers, and the messages that they send. */
#include "node/gateway/openwire/connection.h"

#include "node/gateway/openwire/message.h"
#include "wire/annotation.h"
#include "wire/name.h"

#include <inttypes.h>
#include <stdio.h>

enum {
    WINDOWED_PRODUCERS_MAX = 65536,
    WINDOWS_OWED_MAX = 65536, /* The client keeps its use of a window as a percentage in an int. */
    MESSAGE_OVERHEAD = 1024, /* What the client charges its window beside content and properties. */
};

static bool split_targets(struct openwire_command *command,
                          const struct openwire_destination *destination, struct buffer *targets)
{
    struct gateway_last_destination *last = &command->connection->last_destination;
    const struct gateway_destination *known =
        gateway_recall_destination(last, destination->type, destination->name);
    if (known) {
        put_raw(targets, known, sizeof *known);
        return true;
    }
    bool good = openwire_destination_split(destination, targets, &command->problem);
    const struct gateway_destination *target = (void *)targets->data;
    for (size_t i = 0; good && i < targets->size / sizeof *target; i++)
        good = name_check(slice_of(target[i].name), "destination", &command->problem);
    if (!good)
        command->refusal = QC_REFUSAL_NOT_FOUND;
    else if (targets->size == sizeof *target)
        gateway_remember_destination(last, destination->type, destination->name, target);
    return good;
}

static void widen_window(struct openwire_connection *connection, struct btree_key producer,
                         uint64_t bytes)
{
    openwire_put_frame(&connection->out,
                       &(struct openwire_producer_ack){
                           .head.type = OPENWIRE_PRODUCER_ACK,
                           .producer = openwire_id_of(connection, OPENWIRE_PRODUCER_ID, producer),
                           .size = (int32_t)lesser(bytes, INT32_MAX),
                       });
}

/* A client that fails over waits for ever for the ProducerAcks that its last connection owed. They
 * can come to the window and one message more. */
static void add_window(struct openwire_connection *connection,
                       const struct openwire_producer_info *info)
{
    uint64_t window = (uint64_t)info->window;
    btree_put(&connection->windowed_producers, &btree_of_keys, openwire_key(&info->producer));
    if (connection->reconnects && !connection->has_sent)
        widen_window(connection, openwire_key(&info->producer),
                     window + lesser(OPENWIRE_LIMIT_FRAME, WINDOWS_OWED_MAX * window));
}

bool openwire_add_producer(struct openwire_command *command)
{
    const struct openwire_producer_info *info = &command->is->producer_info;
    struct btree *windowed = &command->connection->windowed_producers;
    struct buffer targets = {0};
    bool good = !info->destination.type || split_targets(command, &info->destination, &targets);
    buffer_release(&targets);
    if (good && info->window > 0 && windowed->count == WINDOWED_PRODUCERS_MAX) {
        command->refusal = QC_REFUSAL_LIMIT;
        return problem_set(&command->problem, "this connection has %d producers: close some",
                           WINDOWED_PRODUCERS_MAX);
    }
    if (good && info->window > 0)
        add_window(command->connection, info);
    return good && openwire_finish(command);
}

void openwire_remove_producers(struct openwire_connection *connection, struct btree_key first,
                               struct btree_key last)
{
    const struct btree_key *key;
    while ((key = btree_seek(&connection->windowed_producers, first)) &&
           openwire_key_is_within(*key, last))
        btree_take(&connection->windowed_producers, *key, NULL);
}

static void sent(struct openwire_connection *connection, const struct openwire_token *token,
                 const struct gateway_result *result)
{
    if (token->to_temporary && token->command.wants_answer && result->no_copy && !result->duplicate)
        openwire_throw(connection, &token->command, "javax.jms.InvalidDestinationException",
                       "the temporary queue has been deleted, or its connection has ended");
    else
        openwire_answer(connection, token, result);
    if (token->window_bytes > 0)
        widen_window(connection, token->key, (uint64_t)token->window_bytes);
}

/* A send outside a JMS transaction needs one of ours if it has several destinations, or if its
 * client may repeat it. NULL if it needs none. */
static struct gateway_transaction *begin_own(struct openwire_connection *connection,
                                             const struct openwire_message_id *id, size_t targets)
{
    bool may_repeat = connection->fault_tolerant && id->producer.type && id->producer_sequence > 0;
    if (!may_repeat && targets == 1)
        return NULL;
    struct gateway_transaction *transaction = gateway_begin(connection->session);
    if (may_repeat) {
        char producer[LIMIT_MESSAGE_ID];
        snprintf(producer, sizeof producer, "%.*s:%" PRId64 ":%" PRId64,
                 SLICE_ARGS(id->producer.name), id->producer.session, id->producer.number);
        gateway_set_sequence(transaction, producer, (uint64_t)id->producer_sequence);
    }
    return transaction;
}

static void send_to_each(struct openwire_command *command, struct gateway_send *send,
                         const struct buffer *targets)
{
    struct openwire_connection *connection = command->connection;
    const struct gateway_destination *target = (void *)targets->data;
    size_t count = targets->size / sizeof *target;
    struct gateway_transaction *own =
        send->transaction ? NULL : begin_own(connection, &command->is->message.id, count);
    if (own)
        send->transaction = own;
    command->token.to_temporary = target->scope != SCOPE_DURABLE && !target->is_topic;
    for (size_t i = 0; i < count; i++) {
        bool is_last = i == count - 1;
        send->destination = &target[i];
        if (!is_last)
            qc_message_keep(send->message);
        gateway_send(connection->session,
                     own       ? OPENWIRE_NO_TOKEN
                     : is_last ? OPENWIRE_TOKEN(&command->token)
                               : openwire_step_token(),
                     send);
    }
    if (own)
        gateway_end(own, OPENWIRE_TOKEN(&command->token), GATEWAY_COMMIT, NULL);
}

bool openwire_send(struct openwire_command *command)
{
    const struct openwire_message *message = &command->is->message;
    command->connection->has_sent = true;
    command->token.completed = sent;
    command->token.key = openwire_key(&message->producer);
    if (!message->head.wants_answer &&
        btree_find(&command->connection->windowed_producers, command->token.key))
        command->token.window_bytes =
            (int32_t)(MESSAGE_OVERHEAD + message->content.size + message->properties.size);
    struct openwire_transaction *transaction;
    if (!openwire_transaction_of(command, &message->transaction, &transaction))
        return false;
    struct gateway_send send = {.transaction = transaction ? transaction->open : NULL};
    struct buffer targets = {0};
    enum openwire_mapped mapped = split_targets(command, &message->destination, &targets)
                                      ? openwire_message_read(message, &send, &command->problem)
                                      : OPENWIRE_REFUSED;
    if (mapped == OPENWIRE_MAPPED)
        send_to_each(command, &send, &targets);
    else if (transaction)
        gateway_fail_transaction(transaction->open, command->problem.text);
    buffer_release(&targets);
    command->is_broken = mapped == OPENWIRE_BROKEN;
    return mapped == OPENWIRE_MAPPED;
}
