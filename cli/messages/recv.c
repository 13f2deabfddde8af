/* recv: a message is settled only after it has been printed, and one that was not is given back. */
#include "cli/commands.h"
#include "cli/core/events.h"
#include "cli/core/say.h"
#include "cli/core/support.h"
#include "cli/messages/printout.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>

enum { RECV_PREFETCH = 2000 };

struct receiver {
    const struct qctl_call *call;
    qc_client *client;
    qc_settlement how;
    const char *reason;
    int64_t delay_ms;
    int64_t printed, settling, unsettled;
    int code; /* Of the first failure. */
    struct printout printout;
};

static void note_failure(struct receiver *receiver, const qc_result *result)
{
    if (receiver->code == EXIT_DONE)
        receiver->code =
            say_failure(exit_code_of(qc_result_status(result)), "%s", qc_result_text(result));
}

static void on_settled(void *context, const qc_result *result)
{
    struct receiver *receiver = context;
    receiver->settling--;
    if (qc_result_status(result) != QC_OK) {
        receiver->unsettled++;
        note_failure(receiver, result);
    }
}

static qc_status submit(struct receiver *receiver, const qc_message *message)
{
    if (receiver->how == QC_ACK)
        return qc_ack_async(receiver->client, message, on_settled, receiver);
    return qc_settle_async(receiver->client, qc_message_receipt(message), receiver->how,
                           receiver->reason, receiver->delay_ms, on_settled, receiver);
}

static void settle(struct receiver *receiver, const qc_message *message)
{
    qc_status status;
    while ((status = submit(receiver, message)) == QC_BUSY)
        events_step(receiver->client, -1, -1);
    receiver->settling++;
    if (status != QC_OK)
        on_settled(receiver, qc_last(receiver->client));
}

static void give_back(const struct receiver *receiver, const qc_message *message)
{
    while (qc_settle_async(receiver->client, qc_message_receipt(message), QC_RELEASE, NULL,
                           QC_BY_POLICY, NULL, NULL) == QC_BUSY)
        events_step(receiver->client, -1, -1);
}

static void await_settlements(const struct receiver *receiver)
{
    while (receiver->settling > 0)
        events_step(receiver->client, -1, -1);
}

/* A receipt must work from the moment that anyone can read it. */
static bool hold_batch(struct receiver *receiver)
{
    for (size_t i = 0; i < receiver->printout.count; i++)
        settle(receiver, receiver->printout.messages[i]);
    await_settlements(receiver);
    receiver->unsettled = 0;
    return receiver->code == EXIT_DONE;
}

static void print_batch(struct receiver *receiver)
{
    struct printout *printout = &receiver->printout;
    bool holds = receiver->how == QC_HOLD;
    if (printout->count == 0)
        return;
    size_t printed = !holds || hold_batch(receiver) ? printout_write(printout) : 0;
    receiver->printed += (int64_t)printed;
    for (size_t i = 0; i < printout->count; i++) {
        const qc_message *message = printout->messages[i];
        if (i >= printed)
            give_back(receiver, message);
        else if (!holds)
            settle(receiver, message);
        else if (!receiver->call->json)
            fprintf(stderr, "receipt: %s\n", qc_message_receipt(message));
    }
    printout_clear(printout);
    /* The next write may block for long, and the settlements must not wait for it. */
    qc_step(receiver->client);
}

static void receive(struct receiver *receiver, qc_consumer *consumer, int64_t wanted,
                    int64_t wait_ms)
{
    struct printout *printout = &receiver->printout;
    for (; wanted > 0 && receiver->code == EXIT_DONE && !printout->error; wanted--) {
        qc_message *message;
        qc_status status =
            events_stop_signal() ? QC_EMPTY : qc_receive(consumer, wait_ms, &message);
        if (status != QC_OK) {
            if (status != QC_EMPTY)
                note_failure(receiver, qc_last(receiver->client));
            break;
        }
        printout_add(printout, message);
        if (printout_full(printout) || qc_consumer_buffered(consumer) == 0)
            print_batch(receiver);
    }
    print_batch(receiver);
}

static int check_recv_options(const struct qctl_call *call)
{
    static const enum option exclusive[][2] = {
        {OPT_ALL, OPT_FOLLOW},    {OPT_WAIT, OPT_FOLLOW}, {OPT_ROLLBACK, OPT_REJECT},
        {OPT_ROLLBACK, OPT_HOLD}, {OPT_REJECT, OPT_HOLD}, {OPT_RAW, OPT_JSON},
    };
    for (size_t i = 0; i < LENGTH(exclusive); i++)
        if (call_conflict(call, exclusive[i][0], exclusive[i][1]))
            return EXIT_USAGE;
    if (call_has(call, OPT_REASON) && !call_has(call, OPT_ROLLBACK) && !call_has(call, OPT_REJECT))
        return say_usage(call, "--reason goes with --rollback or --reject");
    if (call_has(call, OPT_DELAY) && !call_has(call, OPT_ROLLBACK))
        return say_usage(call, "--delay goes with --rollback");
    return EXIT_DONE;
}

static qc_settlement chosen_settlement(const struct qctl_call *call)
{
    if (call_has(call, OPT_ROLLBACK))
        return QC_ROLLBACK;
    if (call_has(call, OPT_REJECT))
        return QC_REJECT;
    return call_has(call, OPT_HOLD) ? QC_HOLD : QC_ACK;
}

static qc_status open_consumer(const struct receiver *receiver, qc_consumer *consumer,
                               int64_t wanted)
{
    const struct qctl_call *call = receiver->call;
    int64_t prefetch = smaller(wanted, call_number(call, OPT_PREFETCH, RECV_PREFETCH));
    qc_status status = qc_consumer_set_prefetch(consumer, (uint32_t)prefetch);
    if (status == QC_OK && wanted < INT64_MAX)
        status = qc_consumer_set_limit(consumer, (uint64_t)wanted);
    /* An acked message cannot come again, so the cluster need not remember those. */
    if (status == QC_OK && receiver->how != QC_ACK)
        status = qc_consumer_set_once(consumer, true);
    if (status == QC_OK)
        status = qc_consumer_set_exclusive(consumer, call_has(call, OPT_EXCLUSIVE));
    if (status == QC_OK && call_has(call, OPT_SELECTOR))
        status = qc_consumer_set_selector(consumer, call_text(call, OPT_SELECTOR), false);
    return status;
}

static int conclude(const struct receiver *receiver)
{
    int error = receiver->printout.error;
    if (receiver->unsettled > 0)
        say_note("%" PRId64 " printed message%s may be delivered again", receiver->unsettled,
                 plural(receiver->unsettled));
    if (error && error != EPIPE && error != EINTR)
        return say_failure(EXIT_REFUSED, "cannot write to stdout: %s; the rest stays in the queue",
                           strerror(error));
    if (receiver->code != EXIT_DONE || receiver->printed > 0)
        return receiver->code;
    if (error == EPIPE)
        return EXIT_REFUSED;
    return call_has(receiver->call, OPT_FOLLOW) ? EXIT_DONE : EXIT_NOTHING;
}

static int run_recv(struct qctl_call *call)
{
    if (check_recv_options(call) != EXIT_DONE)
        return EXIT_USAGE;
    struct receiver receiver = {.call = call,
                                .client = call->client,
                                .how = chosen_settlement(call),
                                .reason = call_text(call, OPT_REASON),
                                .delay_ms = call_number(call, OPT_DELAY, QC_BY_POLICY)};
    bool follows = call_has(call, OPT_FOLLOW);
    int64_t wanted =
        call_number(call, OPT_COUNT, follows || call_has(call, OPT_ALL) ? INT64_MAX : 1);
    qc_consumer *consumer = need(qc_consumer_new(call->client, call->words[0], QC_MANUAL));
    qc_status status = open_consumer(&receiver, consumer, wanted);
    if (status != QC_OK)
        return say_status(call->client, status);
    printout_start(&receiver.printout, call);
    events_catch_stop(call->client);
    receive(&receiver, consumer, wanted, follows ? QC_FOREVER : call_number(call, OPT_WAIT, 0));
    /* Closing goes out with the last settlements, so that what they free is not sent here. */
    if (receiver.code < EXIT_UNREACHABLE)
        qc_consumer_close_async(consumer, NULL, NULL);
    await_settlements(&receiver);
    return conclude(&receiver);
}

const struct qctl_command recv_commands[] = {
    {"recv", "QUEUE", 1, 1, run_recv, "Take messages and print them",
     "Each is acked once its output is flushed; what was not printed goes back uncounted.\n"
     "Exits 3 if there was nothing to receive.",
     FLAGS({OPT_COUNT, "Take up to N; the default is 1"},
           {OPT_ALL, "Take them until none comes within --wait"},
           {OPT_FOLLOW, "Keep waiting for more, until interrupted"},
           {OPT_WAIT, "The longest gap; the default, 0, searches once"},
           {OPT_SELECTOR, "Only messages that match"},
           {OPT_EXCLUSIVE, "Shut out other consumers, or stand by for an exclusive one"},
           {OPT_RAW, "Print the bytes alone, with no newline"},
           {OPT_ROLLBACK, "Count a failed attempt instead of acking"},
           {OPT_REJECT, "Dead-letter it instead of acking"},
           {OPT_REASON, "Why, for --rollback and --reject"},
           {OPT_DELAY, "When to retry after --rollback, in place of the policy"},
           {OPT_HOLD, "Leave it leased, and print a receipt to settle it with"},
           {OPT_PREFETCH, "The most to hold at once; the default is 2000"}),
     "qctl recv orders --wait 5s\n"
     "qctl recv orders --all --json > orders.jsonl\n"
     "qctl recv orders --selector \"region = 'eu'\" --rollback --reason 'card declined'\n"
     "qctl recv orders --hold --json"},
    {0},
};
