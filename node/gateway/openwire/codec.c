/* The table of fields, and the reader and the writer that it drives. */
#include "node/gateway/openwire/codec.h"

#include "wire/base/invariant.h"

enum openwire_encoding {
    END_OF_FIELDS,
    AS_BOOLEAN,
    AS_BYTE,
    AS_INT,
    AS_LONG,
    AS_MAGIC,
    /* The rest start with a flag, which is 0 for null. */
    AS_STRING,
    AS_BYTES,
    AS_OBJECT,
    AS_ENCODED_OBJECT,
    AS_ARRAY,
    AS_EXCEPTION,
};

struct openwire_field {
    enum openwire_encoding encoding;
    uint16_t offset;               /* 0, which is the place of the type, if it is not kept. */
    uint8_t first_type, last_type; /* What an object may be: the types that share its struct. */
};

/* clang-format off */
#define KEPT(encoding, type, member) {AS_##encoding, offsetof(struct openwire_##type, member), 0, 0}
#define UNUSED(encoding, name) {AS_##encoding, 0, 0, 0}
#define OBJECT(type, member, first, last) \
    {AS_OBJECT, offsetof(struct openwire_##type, member), OPENWIRE_##first, OPENWIRE_##last}
#define ID(type, member, kind) OBJECT(type, member, kind##_ID, kind##_ID)
#define DESTINATION(type, member) OBJECT(type, member, QUEUE, TEMPORARY_TOPIC)
#define TRANSACTION(type) OBJECT(type, transaction, LOCAL_TRANSACTION_ID, XA_TRANSACTION_ID)
#define UNUSED_OBJECT(name) UNUSED(ENCODED_OBJECT, name)
#define FIELDS(...) (const struct openwire_field[]){__VA_ARGS__, {0}}
#define COMMAND(...) FIELDS(HEAD, __VA_ARGS__)
#define HEAD KEPT(INT, head, id), KEPT(BOOLEAN, head, wants_answer)

#define MESSAGE_FIELDS \
    ID(message, producer, PRODUCER), DESTINATION(message, destination), TRANSACTION(message), \
    DESTINATION(message, original_destination), ID(message, id, MESSAGE), \
    UNUSED_OBJECT(original_transaction), KEPT(STRING, message, group), \
    KEPT(INT, message, group_sequence), KEPT(STRING, message, correlation_id), \
    KEPT(BOOLEAN, message, persistent), KEPT(LONG, message, expiration_ms), \
    KEPT(BYTE, message, priority), DESTINATION(message, reply_to), \
    KEPT(LONG, message, timestamp_ms), KEPT(STRING, message, jms_type), \
    KEPT(BYTES, message, content), KEPT(BYTES, message, properties), \
    KEPT(ENCODED_OBJECT, message, structure), UNUSED_OBJECT(target), \
    KEPT(BOOLEAN, message, compressed), KEPT(INT, message, redeliveries), UNUSED(ARRAY, path), \
    UNUSED(LONG, arrival), UNUSED(STRING, user), UNUSED(BOOLEAN, bridged), \
    UNUSED(BOOLEAN, droppable), UNUSED(ARRAY, cluster), KEPT(LONG, message, arrival_ms), \
    UNUSED(LONG, out_time), KEPT(BOOLEAN, message, first_of_group)

static const struct openwire_field message[] = {HEAD, MESSAGE_FIELDS, {0}};
static const struct openwire_field destination[] = {KEPT(STRING, destination, name), {0}};

static const struct {
    const char *name;
    const struct openwire_field *fields;
} types[OPENWIRE_TYPES] = {
    [OPENWIRE_WIRE_FORMAT_INFO] = {"WireFormatInfo", FIELDS(
        KEPT(MAGIC, wire_format_info, magic), KEPT(INT, wire_format_info, version),
        KEPT(BYTES, wire_format_info, options))},
    [OPENWIRE_BROKER_INFO] = {"BrokerInfo", COMMAND(
        ID(broker_info, broker, BROKER), UNUSED(STRING, url), UNUSED(ARRAY, peers),
        KEPT(STRING, broker_info, name), UNUSED(BOOLEAN, slave), UNUSED(BOOLEAN, master),
        UNUSED(BOOLEAN, fault_tolerant), UNUSED(BOOLEAN, duplex), UNUSED(BOOLEAN, network),
        UNUSED(LONG, connection), UNUSED(STRING, upload_url), UNUSED(STRING, network_options))},
    [OPENWIRE_CONNECTION_INFO] = {"ConnectionInfo", COMMAND(
        ID(connection_info, connection, CONNECTION), KEPT(STRING, connection_info, client_id),
        KEPT(STRING, connection_info, password), KEPT(STRING, connection_info, user),
        UNUSED(ARRAY, path), UNUSED(BOOLEAN, master_connector), UNUSED(BOOLEAN, manageable),
        UNUSED(BOOLEAN, client_master), KEPT(BOOLEAN, connection_info, fault_tolerant),
        KEPT(BOOLEAN, connection_info, reconnects), UNUSED(STRING, client_address))},
    [OPENWIRE_SESSION_INFO] = {"SessionInfo", COMMAND(UNUSED_OBJECT(session))},
    [OPENWIRE_CONSUMER_INFO] = {"ConsumerInfo", COMMAND(
        ID(consumer_info, consumer, CONSUMER), KEPT(BOOLEAN, consumer_info, browser),
        DESTINATION(consumer_info, destination), KEPT(INT, consumer_info, prefetch),
        UNUSED(INT, pending_limit), UNUSED(BOOLEAN, dispatch_async),
        KEPT(STRING, consumer_info, selector), UNUSED(STRING, client_id),
        KEPT(STRING, consumer_info, subscription), KEPT(BOOLEAN, consumer_info, no_local),
        KEPT(BOOLEAN, consumer_info, exclusive), KEPT(BOOLEAN, consumer_info, retroactive),
        KEPT(BYTE, consumer_info, priority), UNUSED(ARRAY, path), UNUSED_OBJECT(predicate),
        UNUSED(BOOLEAN, network), UNUSED(BOOLEAN, optimized_ack), UNUSED(BOOLEAN, no_range_acks),
        UNUSED(ARRAY, network_path))},
    [OPENWIRE_PRODUCER_INFO] = {"ProducerInfo", COMMAND(
        ID(producer_info, producer, PRODUCER), DESTINATION(producer_info, destination),
        UNUSED(ARRAY, path), UNUSED(BOOLEAN, dispatch_async), KEPT(INT, producer_info, window))},
    [OPENWIRE_TRANSACTION_INFO] = {"TransactionInfo", COMMAND(
        UNUSED_OBJECT(connection), TRANSACTION(transaction_info),
        KEPT(BYTE, transaction_info, step))},
    [OPENWIRE_DESTINATION_INFO] = {"DestinationInfo", COMMAND(
        UNUSED_OBJECT(connection), DESTINATION(destination_info, destination),
        KEPT(BOOLEAN, destination_info, removes), UNUSED(LONG, timeout), UNUSED(ARRAY, path))},
    [OPENWIRE_REMOVE_SUBSCRIPTION_INFO] = {"RemoveSubscriptionInfo", COMMAND(
        UNUSED_OBJECT(connection), KEPT(STRING, remove_subscription_info, subscription),
        UNUSED(STRING, client_id))},
    [OPENWIRE_KEEP_ALIVE_INFO] = {"KeepAliveInfo", FIELDS(HEAD)},
    [OPENWIRE_SHUTDOWN_INFO] = {"ShutdownInfo", FIELDS(HEAD)},
    [OPENWIRE_REMOVE_INFO] = {"RemoveInfo", COMMAND(
        OBJECT(remove_info, what, CONNECTION_ID, PRODUCER_ID), KEPT(LONG, remove_info, last_seen))},
    [OPENWIRE_CONNECTION_ERROR] = {"ConnectionError", COMMAND(
        KEPT(EXCEPTION, response, exception), UNUSED_OBJECT(connection))},
    [OPENWIRE_CONSUMER_CONTROL] = {"ConsumerControl", COMMAND(
        UNUSED_OBJECT(destination), KEPT(BOOLEAN, consumer_control, closes),
        ID(consumer_control, consumer, CONSUMER), KEPT(INT, consumer_control, prefetch),
        UNUSED(BOOLEAN, flush), UNUSED(BOOLEAN, start), UNUSED(BOOLEAN, stop))},
    [OPENWIRE_CONNECTION_CONTROL] = {"ConnectionControl", COMMAND(
        UNUSED(BOOLEAN, close), UNUSED(BOOLEAN, exit), UNUSED(BOOLEAN, fault_tolerant),
        UNUSED(BOOLEAN, resume), UNUSED(BOOLEAN, suspend), UNUSED(STRING, brokers),
        UNUSED(STRING, reconnect_to), UNUSED(BOOLEAN, rebalance), UNUSED(BYTES, token))},
    [OPENWIRE_PRODUCER_ACK] = {"ProducerAck", COMMAND(
        ID(producer_ack, producer, PRODUCER), KEPT(INT, producer_ack, size))},
    [OPENWIRE_MESSAGE_PULL] = {"MessagePull", COMMAND(
        ID(message_pull, consumer, CONSUMER), UNUSED_OBJECT(destination),
        KEPT(LONG, message_pull, timeout_ms), UNUSED(STRING, correlation_id),
        UNUSED_OBJECT(message))},
    [OPENWIRE_MESSAGE_DISPATCH] = {"MessageDispatch", COMMAND(
        ID(message_dispatch, consumer, CONSUMER), DESTINATION(message_dispatch, destination),
        OBJECT(message_dispatch, message, PLAIN_MESSAGE, TEXT_MESSAGE),
        KEPT(INT, message_dispatch, redeliveries))},
    [OPENWIRE_MESSAGE_ACK] = {"MessageAck", COMMAND(
        UNUSED_OBJECT(destination), TRANSACTION(message_ack), ID(message_ack, consumer, CONSUMER),
        KEPT(BYTE, message_ack, kind), ID(message_ack, first, MESSAGE),
        ID(message_ack, last, MESSAGE), KEPT(INT, message_ack, count),
        KEPT(EXCEPTION, message_ack, cause))},
    [OPENWIRE_PLAIN_MESSAGE] = {"Message", message},
    [OPENWIRE_BYTES_MESSAGE] = {"BytesMessage", message},
    [OPENWIRE_MAP_MESSAGE] = {"MapMessage", message},
    [OPENWIRE_OBJECT_MESSAGE] = {"ObjectMessage", message},
    [OPENWIRE_STREAM_MESSAGE] = {"StreamMessage", message},
    [OPENWIRE_TEXT_MESSAGE] = {"TextMessage", message},
    [OPENWIRE_BLOB_MESSAGE] = {"BlobMessage", COMMAND(
        MESSAGE_FIELDS, UNUSED(STRING, url), UNUSED(STRING, mime_type), UNUSED(BOOLEAN, deleted))},
    [OPENWIRE_RESPONSE] = {"Response", COMMAND(KEPT(INT, response, answers))},
    [OPENWIRE_EXCEPTION_RESPONSE] = {"ExceptionResponse", COMMAND(
        KEPT(INT, response, answers), KEPT(EXCEPTION, response, exception))},
    [OPENWIRE_DATA_ARRAY_RESPONSE] = {"DataArrayResponse", COMMAND(
        KEPT(INT, response, answers), KEPT(ARRAY, response, array))},
    [OPENWIRE_INTEGER_RESPONSE] = {"IntegerResponse", COMMAND(
        KEPT(INT, response, answers), KEPT(INT, response, result))},
    [OPENWIRE_QUEUE] = {"Queue", destination},
    [OPENWIRE_TOPIC] = {"Topic", destination},
    [OPENWIRE_TEMPORARY_QUEUE] = {"TempQueue", destination},
    [OPENWIRE_TEMPORARY_TOPIC] = {"TempTopic", destination},
    [OPENWIRE_MESSAGE_ID] = {"MessageId", FIELDS(
        KEPT(STRING, message_id, text), ID(message_id, producer, PRODUCER),
        KEPT(LONG, message_id, producer_sequence), KEPT(LONG, message_id, broker_sequence))},
    [OPENWIRE_LOCAL_TRANSACTION_ID] = {"LocalTransactionId", FIELDS(
        KEPT(LONG, transaction_id, number), UNUSED_OBJECT(connection))},
    [OPENWIRE_XA_TRANSACTION_ID] = {"XATransactionId", FIELDS(
        KEPT(INT, transaction_id, format), KEPT(BYTES, transaction_id, global),
        KEPT(BYTES, transaction_id, branch))},
    [OPENWIRE_CONNECTION_ID] = {"ConnectionId", FIELDS(KEPT(STRING, id, name))},
    [OPENWIRE_SESSION_ID] = {"SessionId", FIELDS(KEPT(STRING, id, name), KEPT(LONG, id, session))},
    [OPENWIRE_CONSUMER_ID] = {"ConsumerId", FIELDS(
        KEPT(STRING, id, name), KEPT(LONG, id, session), KEPT(LONG, id, number))},
    [OPENWIRE_PRODUCER_ID] = {"ProducerId", FIELDS(
        KEPT(STRING, id, name), KEPT(LONG, id, number), KEPT(LONG, id, session))},
    [OPENWIRE_BROKER_ID] = {"BrokerId", FIELDS(KEPT(STRING, id, name))},
};
/* clang-format on */

/* The value of any field. */
union openwire_value {
    struct openwire_exception exception; /* The largest comes first, so that zero covers all. */
    struct openwire_array array;
    struct slice slice;
    int64_t number;
};

const char *openwire_type_name(uint8_t type)
{
    return types[type].name;
}

/* ---- Reading ---- */

struct openwire_reader {
    struct reader in;
    unsigned depth;
    struct problem *problem;
};

/* For a value that is not null, so its data is not NULL even if it is empty. */
static struct slice get_sized(struct reader *in, size_t size_bytes)
{
    struct slice bytes = java_get_sized(in, size_bytes);
    return bytes.data ? bytes : slice_of("");
}

static struct slice get_string(struct reader *in)
{
    return get_u8(in) ? get_sized(in, 2) : (struct slice){0};
}

static bool get_object(struct openwire_reader *reader, void *object, uint8_t first, uint8_t last);

/* Checks so many objects, each after its flag, and gives their bytes. */
static bool get_encoded(struct openwire_reader *reader, size_t count, struct slice *bytes)
{
    struct reader start = reader->in;
    for (; count > 0 && !reader->in.failed; count--) {
        union openwire_object unused;
        if (get_u8(&reader->in) && !get_object(reader, &unused, 1, OPENWIRE_TYPES - 1))
            return false;
    }
    *bytes = get_raw(&start, start.left - reader->in.left);
    return true;
}

static bool get_field(struct openwire_reader *reader, const struct openwire_field *field, void *to)
{
    struct reader *in = &reader->in;
    switch (field->encoding) {
    case AS_BOOLEAN:
        *(bool *)to = get_u8(in) != 0;
        break;
    case AS_BYTE:
        *(uint8_t *)to = get_u8(in);
        break;
    case AS_INT:
        *(int32_t *)to = (int32_t)java_get_number(in, 4);
        break;
    case AS_LONG:
        *(int64_t *)to = java_get_number(in, 8);
        break;
    case AS_MAGIC:
        *(struct slice *)to = get_raw(in, strlen(OPENWIRE_MAGIC));
        break;
    case AS_STRING:
        *(struct slice *)to = get_string(in);
        break;
    case AS_BYTES:
        *(struct slice *)to = get_u8(in) ? get_sized(in, 4) : (struct slice){0};
        break;
    case AS_OBJECT:
        return !get_u8(in) || get_object(reader, to, field->first_type, field->last_type);
    case AS_ENCODED_OBJECT:
        return get_encoded(reader, 1, to);
    case AS_ARRAY: {
        struct openwire_array *array = to;
        array->count = get_u8(in) ? (uint16_t)java_get_number(in, 2) : 0;
        return get_encoded(reader, array->count, &array->items);
    }
    case AS_EXCEPTION:
        if (get_u8(in)) {
            ((struct openwire_exception *)to)->class_name = get_string(in);
            ((struct openwire_exception *)to)->text = get_string(in);
        }
        break;
    case END_OF_FIELDS:
        break;
    }
    return true;
}

/* False with a problem. Bytes that end too soon only fail the reader. */
static bool get_object(struct openwire_reader *reader, void *object, uint8_t first, uint8_t last)
{
    uint8_t type = get_u8(&reader->in);
    if (reader->in.failed)
        return true;
    if (type < first || type > last || !types[type].name)
        return problem_set(reader->problem, "a frame has the unknown or misplaced type %u", type);
    if (++reader->depth > OPENWIRE_LIMIT_NESTING)
        return problem_set(reader->problem, "a frame's objects are nested more than %d deep",
                           OPENWIRE_LIMIT_NESTING);
    *(uint8_t *)object = type;
    for (const struct openwire_field *field = types[type].fields; field->encoding; field++) {
        union openwire_value unused;
        if (!get_field(reader, field,
                       field->offset ? (char *)object + field->offset : (void *)&unused))
            return false;
    }
    reader->depth--;
    return true;
}

enum openwire_parsed openwire_parse(struct slice bytes, size_t limit, union openwire_object *object,
                                    size_t *used, struct problem *problem)
{
    struct reader in = reader_of(bytes);
    size_t size = (uint32_t)java_get_number(&in, 4);
    if (size > limit) {
        problem_set(problem, "a frame has %zu bytes; the limit is %zu", size, limit);
        return OPENWIRE_MALFORMED;
    }
    struct openwire_reader reader = {.in = reader_of(get_raw(&in, size)), .problem = problem};
    if (in.failed)
        return OPENWIRE_INCOMPLETE;
    *used = bytes.size - in.left;
    memset(object, 0, sizeof *object);
    if (!get_object(&reader, object, 1, OPENWIRE_QUEUE - 1))
        return OPENWIRE_MALFORMED;
    if (reader_done(&reader.in))
        return OPENWIRE_COMPLETE;
    problem_set(problem, "a frame of type %u is %s than its fields", object->head.type,
                reader.in.failed ? "shorter" : "longer");
    return OPENWIRE_MALFORMED;
}

/* ---- Writing ---- */

static void put_sized(struct buffer *out, struct slice bytes, size_t size_bytes)
{
    INVARIANT(bytes.size <= (size_bytes == 2 ? UINT16_MAX : INT32_MAX));
    put_u8(out, bytes.data != NULL);
    if (bytes.data)
        java_put_number(out, (int64_t)bytes.size, size_bytes);
    put_raw(out, bytes.data, bytes.data ? bytes.size : 0);
}

static void put_field(struct buffer *out, enum openwire_encoding encoding, const void *from)
{
    const struct slice *bytes = from;
    const struct openwire_array *array = from;
    const struct openwire_exception *exception = from;
    switch (encoding) {
    case AS_BOOLEAN:
    case AS_BYTE:
        put_raw(out, from, 1);
        break;
    case AS_INT:
        java_put_number(out, *(const int32_t *)from, 4);
        break;
    case AS_LONG:
        java_put_number(out, *(const int64_t *)from, 8);
        break;
    case AS_MAGIC:
        put_raw(out, bytes->data, bytes->size);
        break;
    case AS_STRING:
    case AS_BYTES:
        put_sized(out, *bytes, encoding == AS_STRING ? 2 : 4);
        break;
    case AS_OBJECT:
        openwire_put_object(out, from);
        break;
    case AS_ENCODED_OBJECT:
        put_raw(out, bytes->size ? bytes->data : (const uint8_t *)"", greater(bytes->size, 1));
        break;
    case AS_ARRAY:
        put_u8(out, array->items.data != NULL);
        if (array->items.data)
            java_put_number(out, (int64_t)array->count, 2);
        put_raw(out, array->items.data, array->items.data ? array->items.size : 0);
        break;
    case AS_EXCEPTION:
        put_u8(out, exception->class_name.data != NULL);
        if (exception->class_name.data) {
            put_sized(out, exception->class_name, 2);
            put_sized(out, exception->text, 2);
        }
        break;
    case END_OF_FIELDS:
        break;
    }
}

static void put_fields(struct buffer *out, const void *object)
{
    static const union openwire_value null;
    uint8_t type = *(const uint8_t *)object;
    put_u8(out, type);
    for (const struct openwire_field *field = types[type].fields; field->encoding; field++)
        put_field(out, field->encoding,
                  field->offset ? (const char *)object + field->offset : (const void *)&null);
}

void openwire_put_object(struct buffer *out, const void *object)
{
    bool is_null = *(const uint8_t *)object == 0;
    put_u8(out, !is_null);
    if (!is_null)
        put_fields(out, object);
}

void openwire_put_frame(struct buffer *out, const void *object)
{
    java_put_number(out, 0, 4);
    size_t start = out->size;
    put_fields(out, object);
    java_patch_size(out, start, 4);
}
