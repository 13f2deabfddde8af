/* The order service in a libuv loop: many commits in flight at once, until Ctrl-C.
 *
 *     cc libuv.c order.c $(pkg-config --cflags --libs qclient libuv) && ./a.out [HOST:PORT,...] */
#include "order.h"

#include <stdio.h>
#include <stdlib.h>
#include <uv.h>

struct service {
    qc_client *client;
    uv_prepare_t before_wait;
    uv_timer_t timer;
    uv_signal_t interrupt;
    uv_poll_t *socket; /* One for each connection. */
    int events;
    bool failed;
};

static void on_socket(uv_poll_t *socket, int status, int events)
{
    (void)events;
    struct service *service = socket->data;
    /* libuv stops watching after an error. */
    if (status < 0)
        service->events = 0;
    qc_step(service->client);
}

static void on_timer(uv_timer_t *timer)
{
    qc_step(((struct service *)timer->data)->client);
}

static void free_handle(uv_handle_t *handle)
{
    free(handle);
}

static void on_fd_closing(void *context, int fd)
{
    (void)fd;
    struct service *service = context;
    if (service->socket)
        uv_close((uv_handle_t *)service->socket, free_handle);
    service->socket = NULL;
    service->events = 0;
}

static void watch_socket(struct service *service)
{
    int wanted = qc_events(service->client);
    if (wanted == service->events)
        return;
    if (service->socket == NULL) {
        service->socket = malloc(sizeof *service->socket);
        if (service->socket == NULL ||
            uv_poll_init(service->timer.loop, service->socket, qc_fd(service->client)) != 0)
            abort();
        service->socket->data = service;
    }
    service->events = wanted;
    uv_poll_start(service->socket, wanted & QC_WRITABLE ? UV_READABLE | UV_WRITABLE : UV_READABLE,
                  on_socket);
}

/* Any callback of the loop may have used the client, so it is asked before every wait. */
static void on_before_wait(uv_prepare_t *before_wait)
{
    struct service *service = before_wait->data;
    watch_socket(service);
    int wait_ms = qc_wait_ms(service->client);
    if (wait_ms < 0)
        uv_timer_stop(&service->timer);
    else
        uv_timer_start(&service->timer, on_timer, (uint64_t)wait_ms, 0);
}

static void on_closed(void *context, const qc_result *result)
{
    struct service *service = context;
    service->failed |= qc_result_status(result) != QC_OK;
    uv_close((uv_handle_t *)&service->before_wait, NULL);
    uv_close((uv_handle_t *)&service->timer, NULL);
    uv_close((uv_handle_t *)&service->interrupt, NULL);
}

static void on_interrupt(uv_signal_t *interrupt, int signal_number)
{
    (void)signal_number;
    struct service *service = interrupt->data;
    qc_close_async(service->client, on_closed, service);
}

static void on_commit(void *context, const qc_result *result)
{
    (void)context;
    if (qc_result_status(result) != QC_OK)
        fprintf(stderr, "%s\n", qc_result_text(result));
}

/* The prefetch keeps the commits in flight far below the point of QC_BUSY. */
static const char *on_order(void *context, qc_message *order, qc_tx *none)
{
    (void)none;
    struct service *service = context;
    qc_tx *tx = qc_tx_begin(service->client);
    order_bill(tx, order);
    if (qc_tx_commit_async(tx, on_commit, NULL) != QC_OK)
        on_commit(NULL, qc_last(service->client));
    return NULL;
}

static void on_orders_ended(void *context, const qc_result *result)
{
    struct service *service = context;
    fprintf(stderr, "%s\n", qc_result_text(result));
    service->failed = true;
    qc_close_async(service->client, on_closed, service);
}

int main(int argc, char **argv)
{
    struct service service = {.client = qc_open(argc > 1 ? argv[1] : NULL, NULL)};
    qc_consumer *orders = qc_consumer_new(service.client, ORDER_QUEUE, QC_MANUAL);
    if (qc_listen(orders, on_order, on_orders_ended, &service) != QC_OK) {
        fprintf(stderr, "%s\n", qc_error(service.client));
        qc_free(service.client);
        return 1;
    }
    qc_on_fd_closing(service.client, on_fd_closing, &service);

    uv_loop_t *loop = uv_default_loop();
    uv_prepare_init(loop, &service.before_wait);
    uv_timer_init(loop, &service.timer);
    uv_signal_init(loop, &service.interrupt);
    service.before_wait.data = service.timer.data = service.interrupt.data = &service;
    uv_prepare_start(&service.before_wait, on_before_wait);
    uv_signal_start(&service.interrupt, on_interrupt, SIGINT);
    uv_run(loop, UV_RUN_DEFAULT);

    qc_free(service.client);
    return uv_loop_close(loop) != 0 || service.failed;
}
