/* A browser peeks at its queues a page at a time, as fast as its client reads. */
#include "node/gateway/openwire/consumer.h"

#include "client/message/message.h"

#include <stdlib.h>

/* NULL after the last. */
static const struct gateway_destination *present_queue(const struct openwire_consumer *browser)
{
    const struct gateway_destination *queues = (void *)browser->destinations.data;
    return browser->browsed < browser->destinations.size / sizeof *queues
               ? &queues[browser->browsed]
               : NULL;
}

/* As in ActiveMQ, a scheduled message is not in its queue yet. */
static void show_row(struct openwire_connection *connection, const struct openwire_token *token,
                     const qc_row *row)
{
    struct openwire_consumer *browser = openwire_consumer_of(connection, token);
    const qc_message *message = qc_row_message(row, "message");
    struct slice state = slice_of(qc_row_string(row, "state"));
    if (!browser || !message || (slice_is(state, "delayed") && qc_message_deliveries(message) == 0))
        return;
    /* A message that waits is shown with the count of its next delivery. */
    qc_message shown = *message;
    shown.envelope.deliveries += !slice_is(state, "held");
    openwire_dispatch_message(browser, present_queue(browser), 0, &shown);
}

/* The first page answers the ConsumerInfo. A queue that does not exist is empty. */
static void page_ended(struct openwire_connection *connection, const struct openwire_token *token,
                       const struct gateway_result *result)
{
    static const struct gateway_result empty = {.status = QC_OK};
    struct openwire_consumer *browser = openwire_consumer_of(connection, token);
    if (result->refusal == QC_REFUSAL_NOT_FOUND)
        result = &empty;
    if (browser && result->status != QC_OK && !token->command.wants_answer)
        openwire_dispatch_nothing(browser);
    openwire_consumer_started(connection, token, result);
    if (!browser || result->status != QC_OK)
        return;
    free(browser->cursor);
    browser->cursor = result->cursor ? must_copy(result->cursor, strlen(result->cursor)) : NULL;
    browser->browsed += !result->cursor;
    browser->awaits_page = false;
    if (present_queue(browser))
        openwire_browse(browser);
    else
        openwire_dispatch_nothing(browser);
}

static void fetch_page(struct openwire_consumer *browser, struct openwire_head command)
{
    struct openwire_token token = {page_ended, show_row, command, browser->key,
                                   .serial = browser->serial};
    const struct gateway_destination *queue = present_queue(browser);
    browser->awaits_page = true;
    if (gateway_is_queue_pattern(queue))
        gateway_sync(browser->connection->session, OPENWIRE_TOKEN(&token));
    else
        gateway_call(browser->connection->session, OPENWIRE_TOKEN(&token), "peek",
                     QC_ARGS("queue", queue->name, "selector", browser->selector), browser->cursor);
}

void openwire_browse(struct openwire_consumer *browser)
{
    if (!browser->awaits_page && present_queue(browser) &&
        browser->in_window <= browser->prefetch / 2 &&
        gateway_is_open(browser->connection->gateway))
        fetch_page(browser, (struct openwire_head){0});
}

struct openwire_matching {
    const struct buffer *patterns;
    struct buffer queues;
};

static void add_if_matched(void *context, struct slice queue, bool temporary, bool exists)
{
    (void)exists;
    struct openwire_matching *matching = context;
    struct gateway_destination matched = {0};
    memcpy(matched.name, queue.data, queue.size);
    if (gateway_wildcard_matches((void *)matching->patterns->data,
                                 matching->patterns->size / sizeof matched, queue, temporary))
        put_raw(&matching->queues, &matched, sizeof matched);
}

/* The queues that its wildcards match now follow its destinations. */
void openwire_start_browser(struct openwire_consumer *browser, const struct openwire_head *command)
{
    struct openwire_matching matching = {.patterns = &browser->destinations};
    if (browser->has_wildcard)
        gateway_list_queues(browser->connection->gateway, (struct slice){0}, add_if_matched,
                            &matching);
    put_raw(&browser->destinations, matching.queues.data, matching.queues.size);
    buffer_release(&matching.queues);
    fetch_page(browser, *command);
}
