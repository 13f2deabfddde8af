/* Writing messages to a consumer, and keeping track of them. */
#include "node/gateway/openwire/consumer.h"

#include "node/gateway/openwire/message.h"
#include "wire/base/text.h"
#include "wire/base/units.h"

static const struct btree_shape dispatch_shape = {.item_size = sizeof(struct openwire_dispatch)};

/* The tree is never shared, so its items may be changed in place. */
struct openwire_dispatch *openwire_next_dispatch(struct openwire_consumer *consumer,
                                                 uint64_t sequence)
{
    return (struct openwire_dispatch *)btree_seek(&consumer->dispatches, key_of(sequence));
}

void openwire_leave_window(struct openwire_consumer *consumer, struct openwire_dispatch *dispatch)
{
    consumer->in_window -= !dispatch->has_left_window;
    dispatch->has_left_window = true;
}

void openwire_drop_dispatch(struct openwire_consumer *consumer, struct openwire_dispatch *dispatch)
{
    openwire_leave_window(consumer, dispatch);
    btree_take(&consumer->dispatches, key_of(dispatch->sequence), NULL);
}

/* Takes ":NUMBER" off the end of the text, if the client would write that number in the same way.
 */
static bool take_last_number(struct slice *text, int64_t *number)
{
    const uint8_t *colon = memrchr(text->data, ':', text->size);
    size_t size = colon ? (size_t)(colon - text->data) : 0;
    uint64_t count;
    if (!colon || !units_parse_count((struct slice){colon + 1, text->size - size - 1}, &count) ||
        count > INT64_MAX || (colon[1] == '0' && text->size - size > 2))
        return false;
    *number = (int64_t)count;
    text->size = size;
    return true;
}

/* Gives the id in the producer's own parts, if its text has them. */
static void split_id(struct openwire_message_id *id)
{
    struct openwire_message_id parts = *id;
    struct slice rest = id->text;
    if (!rest.data || !take_last_number(&rest, &parts.producer_sequence) ||
        !take_last_number(&rest, &parts.producer.number) ||
        !take_last_number(&rest, &parts.producer.session))
        return;
    parts.producer.name = rest;
    parts.text = (struct slice){0};
    *id = parts;
}

/* Message.equals compares the parts of two ids, and not their text. But a client that fails over
 * drops, and poisons, a message whose parts it has had. It cannot tell whether that message was
 * processed, or has been redriven since. So there each dispatch has parts of its own, unless the
 * text lacks the "ID:" that the client would then put before it. */
uint64_t openwire_write_dispatch(struct openwire_connection *connection,
                                 struct openwire_message_dispatch *dispatch)
{
    struct openwire_message *message = &dispatch->message;
    uint64_t sequence = ++connection->last_sequence;
    message->id.type = OPENWIRE_MESSAGE_ID;
    message->id.producer = (struct openwire_id){
        OPENWIRE_PRODUCER_ID, .name = slice_of(gateway_connection_id(connection->gateway))};
    message->id.producer_sequence = (int64_t)(sequence - connection->sequence_start);
    message->id.broker_sequence = (int64_t)sequence;
    struct slice text = message->id.text;
    if (!connection->fault_tolerant || !text_take_prefix(&text, "ID:"))
        split_id(&message->id);
    message->producer = message->id.producer;
    message->destination = dispatch->destination;
    dispatch->head.type = OPENWIRE_MESSAGE_DISPATCH;
    dispatch->redeliveries = message->redeliveries;
    openwire_put_frame(&connection->out, dispatch);
    return sequence;
}

void openwire_dispatch_message(struct openwire_consumer *consumer,
                               const struct gateway_destination *source, uint64_t tag,
                               const qc_message *message)
{
    struct openwire_connection *connection = consumer->connection;
    openwire_advise_of_reply_to(connection, slice_of(qc_message_header(message, QC_REPLY_TO)));
    const char *topic = source->is_topic ? qc_message_topic(message) : NULL;
    struct openwire_message_room room = {0};
    struct buffer name = {0};
    struct openwire_message_dispatch frame = {
        .consumer = openwire_id_of(connection, OPENWIRE_CONSUMER_ID, consumer->key),
        .destination = openwire_destination_of(source->is_topic,
                                               slice_of(topic ? topic : source->name), &name),
    };
    openwire_message_write(message, gateway_wall_ms(connection->gateway), &frame.message, &room);
    uint64_t sequence = openwire_write_dispatch(connection, &frame);
    openwire_message_room_release(&room);
    buffer_release(&name);

    struct openwire_dispatch *dispatch =
        btree_put(&consumer->dispatches, &dispatch_shape, key_of(sequence));
    *dispatch = (struct openwire_dispatch){sequence, tag, .priority = frame.message.priority,
                                           .is_fresh = frame.redeliveries == 0};
    consumer->in_window++;
}

void openwire_dispatch_nothing(struct openwire_consumer *consumer)
{
    struct openwire_connection *connection = consumer->connection;
    const struct gateway_destination *first = (void *)consumer->destinations.data;
    struct buffer name = {0};
    openwire_put_frame(
        &connection->out,
        &(struct openwire_message_dispatch){
            .head.type = OPENWIRE_MESSAGE_DISPATCH,
            .consumer = openwire_id_of(connection, OPENWIRE_CONSUMER_ID, consumer->key),
            .destination = openwire_destination_of(first->is_topic, slice_of(first->name), &name),
        });
    buffer_release(&name);
}
