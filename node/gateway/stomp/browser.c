/* A browser peeks at its sources a page at a time, as fast as its client reads. */
#include "node/gateway/stomp/headers.h"
#include "node/gateway/stomp/subscription.h"
#include "wire/base/alloc.h"

#include <stdlib.h>

enum { TOKEN_SIZE = 2 + sizeof(uint64_t), PAUSE_MS = 20 };

static bool is_page_token(struct slice token)
{
    return token.size == TOKEN_SIZE && token.data[0] == 0 && token.data[1] == STOMP_TOKEN_PAGE;
}

/* NULL if the client has unsubscribed, or is to hear no more. */
static struct stomp_subscription *browser_of(const struct stomp_connection *connection,
                                             struct slice token)
{
    LIST_EACH(link, &connection->subscription_list)
    {
        if (stomp_subscription_at(link)->browser == load_u64(token.data + 2))
            return connection->has_failed ? NULL : stomp_subscription_at(link);
    }
    return NULL;
}

static void begin_message(const struct stomp_subscription *browser, const char *queue,
                          const char *message_id)
{
    struct stomp_writer *out = &browser->connection->out;
    stomp_put_command(out, "MESSAGE");
    stomp_put_destination(out, "destination",
                          gateway_temporary_prefix(browser->connection->gateway), false, queue);
    stomp_put_header(out, "subscription", browser->has_id ? browser->id : NULL);
    stomp_put_header(out, "ack", browser->mode != ACK_AUTO ? STOMP_BROWSED : NULL);
    stomp_put_header(out, "message-id", message_id);
}

/* As on ActiveMQ, a scheduled message is not in its queue yet. */
void stomp_browser_row(void *self, struct slice token, const qc_row *row)
{
    struct stomp_connection *connection = self;
    const struct stomp_subscription *browser = browser_of(connection, token);
    const qc_message *message = qc_row_message(row, "message");
    if (!browser || !message ||
        (slice_is(slice_of(qc_row_string(row, "state")), "delayed") &&
         qc_message_deliveries(message) == 0))
        return;
    begin_message(browser, qc_message_queue(message), qc_message_id(message));
    stomp_put_message(&connection->out, gateway_temporary_prefix(connection->gateway), message);
}

void stomp_browse(struct stomp_subscription *browser)
{
    struct stomp_connection *connection = browser->connection;
    uint8_t token[TOKEN_SIZE] = {0, STOMP_TOKEN_PAGE};
    store_u64(token + 2, browser->browser);
    browser->is_paused = gateway_is_backed_up(connection->gateway);
    if (browser->is_paused)
        gateway_set_alarm(connection->gateway, gateway_now_ms(connection->gateway) + PAUSE_MS);
    else if (list_empty(&browser->sources))
        gateway_sync(connection->session, (struct slice){token, sizeof token});
    else
        gateway_call(connection->session, (struct slice){token, sizeof token}, "peek",
                     QC_ARGS("queue", stomp_source_at(browser->sources.next)->destination.name,
                             "selector", browser->settings.selector),
                     browser->cursor);
}

/* A queue that does not exist is empty. */
bool stomp_browser_completed(struct stomp_connection *connection, struct slice token,
                             const struct gateway_result *result)
{
    if (!is_page_token(token) ||
        (result->status != QC_OK && result->refusal != QC_REFUSAL_NOT_FOUND))
        return false;
    struct stomp_subscription *browser = browser_of(connection, token);
    if (!browser || !gateway_is_open(connection->gateway))
        return true;
    free(browser->cursor);
    browser->cursor = result->cursor ? must_copy(result->cursor, strlen(result->cursor)) : NULL;
    if (!browser->cursor && !list_empty(&browser->sources))
        stomp_source_free(stomp_source_at(browser->sources.next));
    if (!list_empty(&browser->sources)) {
        stomp_browse(browser);
        return true;
    }
    begin_message(browser, browser->destinations[0].name, "0");
    stomp_put_header(&connection->out, "browser", "end");
    stomp_put_end(&connection->out);
    return true;
}

void stomp_resume_browsers(void *self)
{
    const struct stomp_connection *connection = self;
    LIST_EACH(link, &connection->subscription_list)
    {
        if (stomp_subscription_at(link)->is_paused)
            stomp_browse(stomp_subscription_at(link));
    }
}
