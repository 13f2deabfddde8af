/* broker.h over AMQP 0-9-1: persistent sends with confirms, one ack per message. */
#include "cli/core/support.h"
#include "tests/bench/load/broker.h"

#if __has_include(<rabbitmq-c/amqp.h>)
#include <rabbitmq-c/amqp.h>
#include <rabbitmq-c/tcp_socket.h>
#else
#include <amqp.h>
#include <amqp_tcp_socket.h>
#endif
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/time.h>

enum { CHANNEL = 1, ACKS_PER_FLUSH = 100 };

struct link {
    amqp_connection_state_t amqp;
    bool corked;
};

struct producer {
    struct link link;
    uint64_t confirmed_tag;
};

struct consumer {
    struct link link;
};

static struct timeval timeval_of(int ms)
{
    return (struct timeval){.tv_sec = ms / 1000, .tv_usec = ms % 1000 * 1000};
}

static bool succeeded(amqp_rpc_reply_t reply)
{
    return reply.reply_type == AMQP_RESPONSE_NORMAL;
}

static bool link_open(struct link *link, const char *servers, int timeout_ms)
{
    struct timeval timeout = timeval_of(timeout_ms);
    int port = (int)strtol(servers + strlen("127.0.0.1:"), NULL, 10);
    link->amqp = amqp_new_connection();
    amqp_socket_t *socket = link->amqp ? amqp_tcp_socket_new(link->amqp) : NULL;
    return socket && amqp_set_handshake_timeout(link->amqp, &timeout) == AMQP_STATUS_OK &&
           amqp_set_rpc_timeout(link->amqp, &timeout) == AMQP_STATUS_OK &&
           amqp_socket_open_noblock(socket, "127.0.0.1", port, &timeout) == AMQP_STATUS_OK &&
           succeeded(amqp_login(link->amqp, "/", 0, AMQP_DEFAULT_FRAME_SIZE, 0,
                                AMQP_SASL_METHOD_PLAIN, "guest", "guest")) &&
           amqp_channel_open(link->amqp, CHANNEL);
}

/* The library writes each frame separately; corking gathers a burst into few
 * packets, as a buffering client would. */
static void link_cork(struct link *link, bool corked)
{
    int value = corked;
    if (link->corked != corked)
        setsockopt(amqp_get_sockfd(link->amqp), IPPROTO_TCP, TCP_CORK, &value, sizeof value);
    link->corked = corked;
}

static bool link_has_input(const struct link *link)
{
    return amqp_frames_enqueued(link->amqp) || amqp_data_in_buffer(link->amqp);
}

static void producer_close(struct producer *producer)
{
    amqp_destroy_connection(producer->link.amqp);
    free(producer);
}

static struct producer *producer_open(const char *servers, int timeout_ms)
{
    struct producer *producer = need(calloc(1, sizeof *producer));
    if (link_open(&producer->link, servers, timeout_ms) &&
        amqp_confirm_select(producer->link.amqp, CHANNEL))
        return producer;
    producer_close(producer);
    return NULL;
}

static bool publish(struct producer *producer, const void *body, size_t size)
{
    amqp_basic_properties_t properties = {
        ._flags = AMQP_BASIC_DELIVERY_MODE_FLAG,
        .delivery_mode = AMQP_DELIVERY_PERSISTENT,
    };
    amqp_bytes_t bytes = {.len = size, .bytes = (void *)body};
    /* Mandatory, so that a message reaching no queue shows up as a failure. */
    return amqp_basic_publish(producer->link.amqp, CHANNEL, amqp_empty_bytes,
                              amqp_cstring_bytes("bench"), true, false, &properties,
                              bytes) == AMQP_STATUS_OK;
}

static bool producer_send(struct producer *producer, const void *body, size_t size)
{
    link_cork(&producer->link, true);
    return publish(producer, body, size);
}

/* One queue confirms in order, so the highest tag counts the confirms. */
static int64_t producer_wait(struct producer *producer, int timeout_ms)
{
    uint64_t before = producer->confirmed_tag;
    link_cork(&producer->link, false);
    do {
        amqp_frame_t frame;
        struct timeval timeout = timeval_of(timeout_ms);
        int status = amqp_simple_wait_frame_noblock(producer->link.amqp, &frame, &timeout);
        if (status == AMQP_STATUS_TIMEOUT)
            break;
        if (status != AMQP_STATUS_OK || frame.frame_type != AMQP_FRAME_METHOD ||
            frame.payload.method.id != AMQP_BASIC_ACK_METHOD)
            return -1;
        const amqp_basic_ack_t *ack = frame.payload.method.decoded;
        if (ack->delivery_tag > producer->confirmed_tag)
            producer->confirmed_tag = ack->delivery_tag;
    } while (link_has_input(&producer->link));
    amqp_maybe_release_buffers(producer->link.amqp);
    return (int64_t)(producer->confirmed_tag - before);
}

static bool producer_send_confirmed(struct producer *producer, const void *body, size_t size,
                                    int timeout_ms)
{
    return publish(producer, body, size) && producer_wait(producer, timeout_ms) == 1;
}

static struct consumer *consumer_open(const char *servers, int timeout_ms)
{
    struct consumer *consumer = need(calloc(1, sizeof *consumer));
    if (link_open(&consumer->link, servers, timeout_ms) &&
        amqp_basic_qos(consumer->link.amqp, CHANNEL, 0, WINDOW, false) &&
        amqp_basic_consume(consumer->link.amqp, CHANNEL, amqp_cstring_bytes("bench"),
                           amqp_cstring_bytes("load"), false, false, false, amqp_empty_table))
        return consumer;
    amqp_destroy_connection(consumer->link.amqp);
    free(consumer);
    return NULL;
}

static bool consumer_poll(struct consumer *consumer, on_message_fn *on_message, void *context)
{
    struct link *link = &consumer->link;
    int status = AMQP_STATUS_OK;
    for (int i = 0; i < ACKS_PER_FLUSH && status == AMQP_STATUS_OK; i++) {
        if (i > 0 && !link_has_input(link))
            break;
        amqp_envelope_t envelope;
        struct timeval timeout = timeval_of(POLL_MS);
        amqp_maybe_release_buffers(link->amqp);
        amqp_rpc_reply_t reply = amqp_consume_message(link->amqp, &envelope, &timeout, 0);
        if (!succeeded(reply)) {
            link_cork(link, false);
            return reply.library_error == AMQP_STATUS_TIMEOUT;
        }
        on_message(context, envelope.message.body.bytes, envelope.message.body.len);
        link_cork(link, true);
        status = amqp_basic_ack(link->amqp, CHANNEL, envelope.delivery_tag, false);
        amqp_destroy_envelope(&envelope);
    }
    link_cork(link, false);
    return status == AMQP_STATUS_OK;
}

static void consumer_close(struct consumer *consumer)
{
    /* Cancelling flushes the acks that the broker's channel still holds; closing drops them. */
    amqp_basic_cancel(consumer->link.amqp, CHANNEL, amqp_cstring_bytes("load"));
    amqp_channel_close(consumer->link.amqp, CHANNEL, AMQP_REPLY_SUCCESS);
    amqp_connection_close(consumer->link.amqp, AMQP_REPLY_SUCCESS);
    amqp_destroy_connection(consumer->link.amqp);
    free(consumer);
}

const struct broker rabbitmq_broker = {
    .name = "rabbitmq",
    .producer_open = producer_open,
    .producer_send = producer_send,
    .producer_wait = producer_wait,
    .producer_send_confirmed = producer_send_confirmed,
    .producer_close = producer_close,
    .consumer_open = consumer_open,
    .consumer_poll = consumer_poll,
    .consumer_close = consumer_close,
};
