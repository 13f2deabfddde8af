/* OpenWire's frames in the loose encoding without a cache, which is the same in versions 10 to 12.
 *
 * Every struct starts with its type, which is 0 for null. A string or array of bytes whose `data`
 * is NULL is null. Strings stay in modified UTF-8, and decoded slices borrow from the frame. The
 * fields that the gateway has no use for are skipped when read, and written as null or zero. */
#ifndef NODE_GATEWAY_OPENWIRE_CODEC_H
#define NODE_GATEWAY_OPENWIRE_CODEC_H

#include "wire/base/problem.h"
#include "wire/java_data.h"
#include "wire/limits.h"

enum {
    OPENWIRE_OLDEST_VERSION = 10,
    OPENWIRE_NEWEST_VERSION = 12,
    /* Modified UTF-8 can double the size of a body. */
    OPENWIRE_LIMIT_FRAME = 2 * LIMIT_BODY + (512 << 10),
    OPENWIRE_LIMIT_NESTING = 8,
};

#define OPENWIRE_MAGIC "ActiveMQ"

enum openwire_type {
    OPENWIRE_WIRE_FORMAT_INFO = 1,
    OPENWIRE_BROKER_INFO = 2,
    OPENWIRE_CONNECTION_INFO = 3,
    OPENWIRE_SESSION_INFO = 4,
    OPENWIRE_CONSUMER_INFO = 5,
    OPENWIRE_PRODUCER_INFO = 6,
    OPENWIRE_TRANSACTION_INFO = 7,
    OPENWIRE_DESTINATION_INFO = 8,
    OPENWIRE_REMOVE_SUBSCRIPTION_INFO = 9,
    OPENWIRE_KEEP_ALIVE_INFO = 10,
    OPENWIRE_SHUTDOWN_INFO = 11,
    OPENWIRE_REMOVE_INFO = 12,
    OPENWIRE_CONNECTION_ERROR = 16,
    OPENWIRE_CONSUMER_CONTROL = 17,
    OPENWIRE_CONNECTION_CONTROL = 18,
    OPENWIRE_PRODUCER_ACK = 19,
    OPENWIRE_MESSAGE_PULL = 20,
    OPENWIRE_MESSAGE_DISPATCH = 21,
    OPENWIRE_MESSAGE_ACK = 22,
    OPENWIRE_PLAIN_MESSAGE = 23,
    OPENWIRE_BYTES_MESSAGE = 24,
    OPENWIRE_MAP_MESSAGE = 25,
    OPENWIRE_OBJECT_MESSAGE = 26,
    OPENWIRE_STREAM_MESSAGE = 27,
    OPENWIRE_TEXT_MESSAGE = 28,
    OPENWIRE_BLOB_MESSAGE = 29,
    OPENWIRE_RESPONSE = 30,
    OPENWIRE_EXCEPTION_RESPONSE = 31,
    OPENWIRE_DATA_ARRAY_RESPONSE = 33,
    OPENWIRE_INTEGER_RESPONSE = 34,
    OPENWIRE_QUEUE = 100,
    OPENWIRE_TOPIC = 101,
    OPENWIRE_TEMPORARY_QUEUE = 102,
    OPENWIRE_TEMPORARY_TOPIC = 103,
    OPENWIRE_MESSAGE_ID = 110,
    OPENWIRE_LOCAL_TRANSACTION_ID = 111,
    OPENWIRE_XA_TRANSACTION_ID = 112,
    OPENWIRE_CONNECTION_ID = 120,
    OPENWIRE_SESSION_ID = 121,
    OPENWIRE_CONSUMER_ID = 122,
    OPENWIRE_PRODUCER_ID = 123,
    OPENWIRE_BROKER_ID = 124,
    OPENWIRE_TYPES,
};

struct openwire_destination {
    uint8_t type;
    struct slice name;
};

/* Of a broker, connection, session, consumer or producer. */
struct openwire_id {
    uint8_t type;
    struct slice name; /* The broker's, or the connection's. */
    int64_t session, number;
};

struct openwire_message_id {
    uint8_t type;
    struct slice text; /* What JMSMessageID shows, unless it is null. */
    struct openwire_id producer;
    int64_t producer_sequence, broker_sequence;
};

struct openwire_transaction_id {
    uint8_t type;
    int64_t number; /* Of a local one. */
    int32_t format;
    struct slice global, branch;
};

struct openwire_exception {
    struct slice class_name, text;
};

/* Objects that stay encoded, each as openwire_put_object writes it. */
struct openwire_array {
    size_t count;
    struct slice items;
};

struct openwire_head {
    uint8_t type;
    bool wants_answer;
    int32_t id;
};

struct openwire_wire_format_info {
    struct openwire_head head;
    struct slice magic, options;
    int32_t version;
};

struct openwire_broker_info {
    struct openwire_head head;
    struct openwire_id broker;
    struct slice name;
};

struct openwire_connection_info {
    struct openwire_head head;
    struct openwire_id connection;
    struct slice client_id, user, password;
    bool fault_tolerant, reconnects;
};

struct openwire_consumer_info {
    struct openwire_head head;
    struct openwire_id consumer;
    struct openwire_destination destination;
    struct slice selector, subscription;
    int32_t prefetch;
    uint8_t priority;
    bool browser, no_local, exclusive, retroactive;
};

struct openwire_producer_info {
    struct openwire_head head;
    struct openwire_id producer;
    struct openwire_destination destination;
    int32_t window;
};

enum openwire_step {
    OPENWIRE_BEGIN,
    OPENWIRE_PREPARE,
    OPENWIRE_COMMIT_ONE_PHASE,
    OPENWIRE_COMMIT_TWO_PHASE,
    OPENWIRE_ROLLBACK,
    OPENWIRE_RECOVER,
    OPENWIRE_FORGET,
    OPENWIRE_END,
};

struct openwire_transaction_info {
    struct openwire_head head;
    struct openwire_transaction_id transaction;
    uint8_t step;
};

struct openwire_destination_info {
    struct openwire_head head;
    struct openwire_destination destination;
    bool removes;
};

struct openwire_remove_subscription_info {
    struct openwire_head head;
    struct slice subscription;
};

enum { OPENWIRE_SEEN_UNKNOWN = -2 };

struct openwire_remove_info {
    struct openwire_head head;
    struct openwire_id what;
    int64_t last_seen; /* A broker sequence number. */
};

struct openwire_consumer_control {
    struct openwire_head head;
    struct openwire_id consumer;
    int32_t prefetch;
    bool closes;
};

struct openwire_producer_ack {
    struct openwire_head head;
    struct openwire_id producer;
    int32_t size;
};

struct openwire_message_pull {
    struct openwire_head head;
    struct openwire_id consumer;
    int64_t timeout_ms; /* 0 waits for ever, and a negative one not at all. */
};

struct openwire_message {
    struct openwire_head head;
    struct openwire_id producer;
    struct openwire_destination destination, original_destination, reply_to;
    struct openwire_transaction_id transaction;
    struct openwire_message_id id;
    struct slice group, correlation_id, jms_type, content, properties;
    struct slice structure; /* An object, which stays encoded. */
    int64_t expiration_ms, timestamp_ms, arrival_ms;
    int32_t group_sequence, redeliveries;
    uint8_t priority;
    bool persistent, compressed, first_of_group;
};

struct openwire_message_dispatch {
    struct openwire_head head;
    struct openwire_id consumer;
    struct openwire_destination destination;
    struct openwire_message message; /* Null ends a pull or a browse. */
    int32_t redeliveries;
};

enum openwire_ack_kind {
    OPENWIRE_ACK_DELIVERED,
    OPENWIRE_ACK_POISON,
    OPENWIRE_ACK_STANDARD,
    OPENWIRE_ACK_REDELIVERED,
    OPENWIRE_ACK_INDIVIDUAL,
    OPENWIRE_ACK_UNMATCHED,
    OPENWIRE_ACK_EXPIRED,
};

struct openwire_message_ack {
    struct openwire_head head;
    struct openwire_transaction_id transaction;
    struct openwire_id consumer;
    struct openwire_message_id first, last;
    struct openwire_exception cause;
    int32_t count;
    uint8_t kind;
};

/* The four kinds of response, and ConnectionError. */
struct openwire_response {
    struct openwire_head head;
    int32_t answers, result;
    struct openwire_exception exception;
    struct openwire_array array;
};

union openwire_object {
    struct openwire_head head;
    struct openwire_wire_format_info wire_format_info;
    struct openwire_broker_info broker_info;
    struct openwire_connection_info connection_info;
    struct openwire_consumer_info consumer_info;
    struct openwire_producer_info producer_info;
    struct openwire_transaction_info transaction_info;
    struct openwire_destination_info destination_info;
    struct openwire_remove_subscription_info remove_subscription_info;
    struct openwire_remove_info remove_info;
    struct openwire_consumer_control consumer_control;
    struct openwire_producer_ack producer_ack;
    struct openwire_message_pull message_pull;
    struct openwire_message message;
    struct openwire_message_dispatch message_dispatch;
    struct openwire_message_ack message_ack;
    struct openwire_response response;
};

enum openwire_parsed { OPENWIRE_INCOMPLETE, OPENWIRE_COMPLETE, OPENWIRE_MALFORMED };

/* Decodes the first frame, of `limit` bytes at most, and sets `used` to its size. */
enum openwire_parsed openwire_parse(struct slice bytes, size_t limit, union openwire_object *object,
                                    size_t *used, struct problem *problem);
/* `object` is any of the structs above that start with a type. */
void openwire_put_frame(struct buffer *out, const void *object);
/* The same as a part of another object. */
void openwire_put_object(struct buffer *out, const void *object);
/* ActiveMQ's name for a type that openwire_parse has accepted. */
const char *openwire_type_name(uint8_t type);

#endif
