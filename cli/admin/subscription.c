/* subscribe, unsubscribe and subscriptions. */
#include "cli/commands.h"
#include "cli/core/steps.h"

static int change_subscription(const struct qctl_call *call, bool subscribed)
{
    const char *topic = call->words[0], *queue = call->words[1];
    const char *selector = call_text(call, OPT_SELECTOR);
    int code = run_verb(call, subscribed ? "subscribe" : "unsubscribe",
                        QC_ARGS("topic", topic, "queue", queue, "selector", selector));
    if (code != EXIT_DONE)
        return code;
    return say_done(call,
                    json_pack("{ssssss*sb}", "topic", topic, "queue", queue, "selector", selector,
                              "subscribed", subscribed),
                    "%s %s %s", queue, subscribed ? "subscribed to" : "unsubscribed from", topic);
}

static int run_subscribe(struct qctl_call *call)
{
    return change_subscription(call, true);
}

static int run_unsubscribe(struct qctl_call *call)
{
    return change_subscription(call, false);
}

static void add_subscription(struct table *table, const qc_row *row)
{
    table_text(table, qc_row_string(row, "topic"));
    table_text(table, qc_row_string(row, "queue"));
    table_text(table, qc_row_string(row, "selector"));
}

static int run_subscriptions(struct qctl_call *call)
{
    struct table table = {.headings = {"TOPIC", "QUEUE", "SELECTOR"}};
    int code = list_verb(call, "subscriptions", NULL, &table, add_subscription);
    if (code == EXIT_DONE && !call->json && !table.headed)
        say_note("no subscriptions");
    return code;
}

const struct qctl_command subscription_commands[] = {
    {"subscribe", "TOPIC QUEUE", 2, 2, run_subscribe, "Copy what a topic gets into a queue",
     "TOPIC may be a pattern. Subscribing again replaces the selector.",
     FLAGS({OPT_SELECTOR, "Only messages that match"}),
     "qctl subscribe 'events.>' audit\n"
     "qctl subscribe events.orders billing --selector \"JMSType = 'OrderPlaced'\""},
    {"unsubscribe", "TOPIC QUEUE", 2, 2, run_unsubscribe, "End a subscription; the queue stays",
     NULL, NULL, "qctl unsubscribe 'events.>' audit"},
    {"subscriptions", "", 0, 0, run_subscriptions, "List the subscriptions", NULL, NULL,
     "qctl subscriptions"},
    {0},
};
