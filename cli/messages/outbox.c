#include "cli/messages/outbox.h"

#include "cli/core/events.h"
#include "cli/core/say.h"
#include "cli/core/support.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { OUTBOX_WINDOW = 4096 };

struct parcel {
    struct outbox *outbox;
    size_t line;
    bool in_flight;
};

/* Neighbours that failed alike are reported together. */
struct failed_lines {
    size_t first, last;
    char *text;
};

struct outbox {
    const struct call *call;
    const char *destination;
    bool to_topic;
    bool prints_ids; /* A stream's ids would only flood a terminal. */
    qc_tx *tx;
    struct parcel parcels[OUTBOX_WINDOW];
    size_t put, last_line;
    int64_t confirmed, duplicates, unrouted;
    struct failed_lines failed;
    int code;
};

static bool is_stream(const struct call *call)
{
    return call_has(call, OPT_LINES) || call_has(call, OPT_JSONL);
}

struct outbox *outbox_new(const struct call *call, bool to_topic)
{
    struct outbox *outbox = need(calloc(1, sizeof *outbox));
    outbox->call = call;
    outbox->destination = call->words[0];
    outbox->to_topic = to_topic;
    outbox->prints_ids = call->json || !is_stream(call) || !isatty(STDOUT_FILENO);
    if (call_has(call, OPT_ATOMIC))
        outbox->tx = need(qc_tx_begin(call->client));
    return outbox;
}

static void report_failed(struct outbox *outbox)
{
    struct failed_lines *failed = &outbox->failed;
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

static void note_failure(struct outbox *outbox, const qc_result *result, size_t line)
{
    const char *text = qc_result_text(result);
    if (outbox->failed.text && strcmp(outbox->failed.text, text) != 0)
        report_failed(outbox);
    if (!outbox->failed.text)
        outbox->failed = (struct failed_lines){line, line, need(strdup(text))};
    outbox->failed.last = line;
    outbox->code = (int)larger(outbox->code, exit_code_of(qc_result_status(result)));
}

/* An id needs no escaping, and this runs for every message. */
static void print_confirmation(const struct outbox *outbox, const qc_result *result, size_t index)
{
    bool json = outbox->call->json;
    fputs_unlocked(json ? "{\"id\":\"" : "", stdout);
    fputs_unlocked(qc_result_id(result, index), stdout);
    if (json) {
        fputs_unlocked(qc_result_duplicate(result, index) ? "\",\"duplicate\":true"
                                                          : "\",\"duplicate\":false",
                       stdout);
        if (outbox->to_topic)
            printf(",\"copies\":%" PRIu64, qc_result_copies(result, index));
    }
    fputs_unlocked(json ? "}\n" : "\n", stdout);
}

static void note_result(struct outbox *outbox, const qc_result *result, size_t line)
{
    if (qc_result_status(result) != QC_OK) {
        note_failure(outbox, result, line);
        return;
    }
    report_failed(outbox);
    for (size_t i = 0; i < qc_result_sent(result); i++) {
        bool duplicate = qc_result_duplicate(result, i);
        outbox->confirmed++;
        outbox->duplicates += duplicate;
        outbox->unrouted += outbox->to_topic && !duplicate && qc_result_copies(result, i) == 0;
        if (outbox->prints_ids)
            print_confirmation(outbox, result, i);
    }
}

static void on_answer(void *context, const qc_result *result)
{
    struct parcel *parcel = context;
    parcel->in_flight = false;
    note_result(parcel->outbox, result, parcel->line);
}

bool outbox_wait(struct outbox *outbox, int fd)
{
    fflush(stdout);
    if (outbox->confirmed > 0 && !outbox->prints_ids && !isatty(STDIN_FILENO))
        say_progress("%" PRId64 " confirmed", outbox->confirmed);
    return events_step(outbox->call->client, fd, -1);
}

static void drain(struct outbox *outbox)
{
    while (qc_in_flight(outbox->call->client) > 0)
        outbox_wait(outbox, -1);
}

static qc_status submit(struct outbox *outbox, const qc_message *message, struct parcel *parcel)
{
    if (outbox->tx)
        return (outbox->to_topic ? qc_tx_publish : qc_tx_send)(outbox->tx, outbox->destination,
                                                               message);
    qc_status status = (outbox->to_topic ? qc_publish_async : qc_send_async)(
        outbox->call->client, outbox->destination, message, on_answer, parcel);
    parcel->in_flight = status == QC_OK;
    return status;
}

void outbox_put(struct outbox *outbox, const qc_message *message, size_t line)
{
    struct parcel *parcel = &outbox->parcels[outbox->put++ % OUTBOX_WINDOW];
    qc_status status = QC_BUSY;
    while (!outbox_failed(outbox)) {
        if (!parcel->in_flight) {
            *parcel = (struct parcel){outbox, line, false};
            status = submit(outbox, message, parcel);
        }
        if (status != QC_BUSY)
            break;
        outbox_wait(outbox, -1);
    }
    if (status == QC_BUSY)
        return;
    outbox->last_line = line;
    if (status != QC_OK)
        note_failure(outbox, qc_last(outbox->call->client), line);
}

bool outbox_failed(const struct outbox *outbox)
{
    return outbox->code != EXIT_DONE || ferror_unlocked(stdout);
}

static void end_transaction(struct outbox *outbox, bool whole)
{
    if (!whole || outbox_failed(outbox) || outbox->put == 0) {
        qc_tx_discard(outbox->tx);
        return;
    }
    qc_tx_commit(outbox->tx);
    note_result(outbox, qc_last(outbox->call->client), 0);
}

static void summarise(const struct outbox *outbox, bool whole)
{
    const struct call *call = outbox->call;
    if (!outbox->prints_ids)
        say("%" PRId64 " message%s confirmed", outbox->confirmed, plural(outbox->confirmed));
    if (outbox->duplicates > 0 && !call->json)
        say_note("%" PRId64 " duplicate%s not stored again", outbox->duplicates,
                 plural(outbox->duplicates));
    if (outbox->unrouted > 0 && !call->json)
        say_note("no subscription took %" PRId64 " message%s; see: qctl subscriptions",
                 outbox->unrouted, plural(outbox->unrouted));
    if (!is_stream(call) || (whole && !outbox_failed(outbox)))
        return;
    if (outbox->last_line > 0 && !outbox->tx)
        say_note("%" PRId64 " confirmed; nothing after line %zu was sent", outbox->confirmed,
                 outbox->last_line);
    else if (outbox->confirmed == 0 && outbox->code != EXIT_UNKNOWN)
        say_note("nothing was sent");
}

int outbox_finish(struct outbox *outbox, bool whole)
{
    if (outbox->tx)
        end_transaction(outbox, whole);
    drain(outbox);
    report_failed(outbox);
    summarise(outbox, whole);
    int code = outbox->code;
    free(outbox);
    return code;
}
