#include "cli/messages/sender.h"

#include "cli/core/events.h"
#include "cli/core/say.h"
#include "cli/core/support.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { SENDER_WINDOW = 4096 };

struct pending_send {
    struct sender *sender;
    size_t line;
    bool in_flight;
};

/* Adjacent lines that failed with the same text are reported together. */
struct failed_lines {
    size_t first, last;
    char *text;
};

struct sender {
    const struct qctl_call *call;
    const char *destination;
    bool to_topic;
    bool prints_ids; /* A stream's ids would only flood a terminal. */
    FILE *ids;       /* Into `output`, so that no callback blocks on stdout. */
    char *output;
    size_t output_size;
    qc_tx *tx;
    struct pending_send pending[SENDER_WINDOW];
    size_t put, last_line;
    int64_t confirmed, duplicates, unrouted;
    struct failed_lines failed;
    int code;
};

static bool is_stream(const struct qctl_call *call)
{
    return call_has(call, OPT_LINES) || call_has(call, OPT_JSONL);
}

struct sender *sender_new(const struct qctl_call *call, bool to_topic)
{
    struct sender *sender = need(calloc(1, sizeof *sender));
    sender->call = call;
    sender->destination = call->words[0];
    sender->to_topic = to_topic;
    sender->prints_ids = call->json || !is_stream(call) || !isatty(STDOUT_FILENO);
    sender->ids = need(open_memstream(&sender->output, &sender->output_size));
    if (call_has(call, OPT_ATOMIC))
        sender->tx = need(qc_tx_begin(call->client));
    return sender;
}

static void report_failed(struct sender *sender)
{
    struct failed_lines *failed = &sender->failed;
    if (!failed->text)
        return;
    if (failed->first == 0)
        say_note("%s", failed->text);
    else if (failed->first == failed->last)
        say_note("line %zu: %s", failed->first, failed->text);
    else
        say_note("lines %zu to %zu: %s", failed->first, failed->last, failed->text);
    free(failed->text);
    failed->text = NULL;
}

static void note_failure(struct sender *sender, const qc_result *result, size_t line)
{
    const char *text = qc_result_text(result);
    if (sender->failed.text && strcmp(sender->failed.text, text) != 0)
        report_failed(sender);
    if (!sender->failed.text)
        sender->failed = (struct failed_lines){line, line, need(strdup(text))};
    sender->failed.last = line;
    sender->code = (int)larger(sender->code, exit_code_of(qc_result_status(result)));
}

/* No subscription took the publication, or the temporary queue of a reply has ended. */
static bool is_unrouted(const qc_result *result, size_t index)
{
    return !qc_result_duplicate(result, index) && qc_result_copies(result, index) == 0;
}

/* An id needs no escaping, and this runs for every message. */
static void print_confirmation(const struct sender *sender, const qc_result *result, size_t index)
{
    bool json = sender->call->json;
    fputs_unlocked(json ? "{\"id\":\"" : "", sender->ids);
    fputs_unlocked(qc_result_id(result, index), sender->ids);
    if (json) {
        fputs_unlocked(qc_result_duplicate(result, index) ? "\",\"duplicate\":true"
                                                          : "\",\"duplicate\":false",
                       sender->ids);
        if (sender->to_topic || is_unrouted(result, index))
            fprintf(sender->ids, ",\"copies\":%" PRIu64, qc_result_copies(result, index));
    }
    fputs_unlocked(json ? "}\n" : "\n", sender->ids);
}

static void note_result(struct sender *sender, const qc_result *result, size_t line)
{
    if (qc_result_status(result) != QC_OK) {
        note_failure(sender, result, line);
        return;
    }
    report_failed(sender);
    for (size_t i = 0; i < qc_result_sent(result); i++) {
        bool duplicate = qc_result_duplicate(result, i);
        sender->confirmed++;
        sender->duplicates += duplicate;
        sender->unrouted += is_unrouted(result, i);
        if (sender->prints_ids)
            print_confirmation(sender, result, i);
    }
}

static void on_answer(void *context, const qc_result *result)
{
    struct pending_send *pending = context;
    pending->in_flight = false;
    note_result(pending->sender, result, pending->line);
}

/* Writes in pieces that a pipe takes without blocking, so that the sends in flight do not time out
 * while the reader is slow. */
static void write_output(struct sender *sender)
{
    qc_client *client = sender->call->client;
    for (size_t done = 0; fflush(sender->ids) == 0 && done < sender->output_size;) {
        int64_t timeout_ms = -1;
        struct pollfd watched[] = {{STDOUT_FILENO, POLLOUT, 0}, events_of(client, &timeout_ms)};
        events_poll(watched, LENGTH(watched), timeout_ms);
        if (!watched[0].revents) {
            qc_step(client);
            continue;
        }
        size_t size = (size_t)smaller(PIPE_BUF, (int64_t)(sender->output_size - done));
        fwrite(sender->output + done, 1, size, stdout);
        fflush(stdout);
        done += size;
    }
    rewind(sender->ids);
}

bool sender_wait(struct sender *sender, int fd)
{
    size_t in_flight = qc_in_flight(sender->call->client);
    write_output(sender);
    if (qc_in_flight(sender->call->client) < in_flight)
        return false;
    if (sender->confirmed > 0 && !sender->prints_ids && !isatty(STDIN_FILENO))
        say_progress("%" PRId64 " confirmed", sender->confirmed);
    return events_step(sender->call->client, fd, -1);
}

static void drain(struct sender *sender)
{
    while (qc_in_flight(sender->call->client) > 0)
        sender_wait(sender, -1);
    write_output(sender);
}

static qc_status submit(struct sender *sender, const qc_message *message,
                        struct pending_send *pending)
{
    if (sender->tx)
        return (sender->to_topic ? qc_tx_publish : qc_tx_send)(sender->tx, sender->destination,
                                                               message);
    qc_status status = (sender->to_topic ? qc_publish_async : qc_send_async)(
        sender->call->client, sender->destination, message, on_answer, pending);
    pending->in_flight = status == QC_OK;
    return status;
}

void sender_put(struct sender *sender, const qc_message *message, size_t line)
{
    struct pending_send *pending = &sender->pending[sender->put++ % SENDER_WINDOW];
    qc_status status = QC_BUSY;
    while (!sender_failed(sender)) {
        if (!pending->in_flight) {
            *pending = (struct pending_send){sender, line, false};
            status = submit(sender, message, pending);
        }
        if (status != QC_BUSY)
            break;
        sender_wait(sender, -1);
    }
    if (status == QC_BUSY)
        return;
    sender->last_line = line;
    if (status != QC_OK)
        note_failure(sender, qc_last(sender->call->client), line);
}

bool sender_failed(const struct sender *sender)
{
    return sender->code != EXIT_DONE || ferror_unlocked(stdout);
}

static void end_transaction(struct sender *sender, bool whole)
{
    if (!whole || sender_failed(sender) || sender->put == 0) {
        qc_tx_discard(sender->tx);
        return;
    }
    qc_tx_commit(sender->tx);
    note_result(sender, qc_last(sender->call->client), 0);
}

static void summarise(const struct sender *sender, bool whole)
{
    const struct qctl_call *call = sender->call;
    if (!sender->prints_ids)
        say("%" PRId64 " message%s confirmed", sender->confirmed, plural(sender->confirmed));
    if (sender->duplicates > 0 && !call->json)
        say_note("%" PRId64 " duplicate%s not stored again", sender->duplicates,
                 plural(sender->duplicates));
    if (sender->unrouted > 0 && !call->json)
        say_note(sender->to_topic
                     ? "no subscription took %" PRId64 " message%s; see: qctl subscriptions"
                     : "%" PRId64 " message%s not stored: the temporary queue has ended",
                 sender->unrouted, plural(sender->unrouted));
    if (!is_stream(call) || (whole && !sender_failed(sender)))
        return;
    if (sender->last_line > 0 && !sender->tx)
        say_note("%" PRId64 " confirmed; nothing after line %zu was sent", sender->confirmed,
                 sender->last_line);
    else if (sender->confirmed == 0 && sender->code != EXIT_UNKNOWN)
        say_note("nothing was sent");
}

int sender_finish(struct sender *sender, bool whole)
{
    if (sender->tx)
        end_transaction(sender, whole);
    drain(sender);
    report_failed(sender);
    summarise(sender, whole);
    int code = sender->code;
    fclose(sender->ids);
    free(sender->output);
    free(sender);
    return code;
}
