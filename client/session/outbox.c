#include "client/core.h"
#include "wire/base/text.h"

/* The operation follows, then the trailer. */
struct outbox_record {
    uint64_t serial;
    uint64_t deadline_ms; /* The timeout, until it is stamped. */
    qc_done *done;
    void *context;
    uint32_t size, trailer_size;
    enum frame_type type;
    bool completed; /* If it has a number, SKIP now stands in for it. */
};

static struct outbox_record *record_at(const struct outbox *outbox, size_t offset)
{
    return (struct outbox_record *)(void *)(outbox->records.data + offset);
}

static size_t aligned(size_t size)
{
    return (size + _Alignof(struct outbox_record) - 1) & ~(_Alignof(struct outbox_record) - 1);
}

static size_t span_of(const struct outbox_record *record)
{
    return aligned(sizeof *record + record->size + record->trailer_size);
}

size_t outbox_begin(struct outbox *outbox)
{
    size_t start = outbox->records.size;
    if (buffer_room(&outbox->records, sizeof(struct outbox_record)) != NULL)
        outbox->records.size += sizeof(struct outbox_record);
    return start;
}

bool outbox_end(qc_client *client, size_t start, const struct order *order)
{
    struct outbox *outbox = &client->outbox;
    struct buffer *records = &outbox->records;
    size_t end = records->size;
    if (records->failed || buffer_room(records, aligned(end) - end) == NULL) {
        records->size = start;
        records->failed = false;
        return false;
    }
    records->size = aligned(end);
    *record_at(outbox, start) = (struct outbox_record){
        .serial = ++outbox->last_serial,
        .deadline_ms = order->no_deadline ? NEVER_MS : client->timeout_ms,
        .done = order->done,
        .context = order->context,
        .size = (uint32_t)(end - start - sizeof(struct outbox_record) - order->trailer_size),
        .trailer_size = (uint32_t)order->trailer_size,
        .type = order->type,
    };
    outbox->in_flight++;
    client_request_turn(client);
    return true;
}

bool outbox_abort(qc_client *client, const char *reason, struct slice deliveries)
{
    if (deliveries.size == 0)
        return true;
    size_t start = outbox_begin(&client->outbox);
    put_bytes(&client->outbox.records, text_cut(slice_of(reason), LIMIT_REASON));
    put_raw(&client->outbox.records, deliveries.data, deliveries.size);
    return outbox_end(client, start, &(struct order){.type = FRAME_ABORT, .no_deadline = true});
}

static uint64_t serial_at(const struct outbox *outbox, size_t offset)
{
    return offset < outbox->records.size ? record_at(outbox, offset)->serial : UINT64_MAX;
}

uint64_t outbox_head_serial(const struct outbox *outbox)
{
    return serial_at(outbox, outbox->head);
}

uint64_t outbox_next_serial(const struct outbox *outbox)
{
    return serial_at(outbox, outbox->written);
}

/* Answered records are dropped once they are most of the buffer, so that few bytes move. */
static void drop_answered(struct outbox *outbox)
{
    size_t answered = outbox->head;
    if (answered < 3 * (outbox->records.size - answered))
        return;
    buffer_consume(&outbox->records, answered);
    outbox->head = 0;
    outbox->written -= answered;
    outbox->numbered -= answered;
    outbox->timed -= answered;
}

void outbox_stamp(struct outbox *outbox, uint64_t now_ms)
{
    while (outbox->timed < outbox->records.size) {
        struct outbox_record *record = record_at(outbox, outbox->timed);
        record->deadline_ms = time_after(now_ms, record->deadline_ms);
        outbox->sweep_ms = lesser(outbox->sweep_ms, record->deadline_ms);
        outbox->timed += span_of(record);
    }
    if (outbox_empty(outbox))
        outbox->sweep_ms = NEVER_MS;
    drop_answered(outbox);
}

bool outbox_write(struct outbox *outbox, struct buffer *out, uint64_t serial, size_t size)
{
    size_t from = outbox->written;
    while (outbox->written < outbox->timed && out->size < size &&
           outbox->next_number - outbox->head_number < LIMIT_WINDOW) {
        const struct outbox_record *record = record_at(outbox, outbox->written);
        size_t operation_size = record->completed ? 0 : record->size;
        uint8_t *head = record->serial <= serial
                            ? buffer_room(out, REQUEST_FRAME_HEAD_MAX + operation_size)
                            : NULL;
        if (head == NULL)
            break;
        uint8_t *operation =
            request_store_head(head, record->completed ? FRAME_SKIP : record->type,
                               outbox->next_number++, outbox->head_number, operation_size);
        buffer_end_at(out, operation + operation_size);
        memcpy(operation, record + 1, operation_size);
        outbox->written += span_of(record);
    }
    if (outbox->numbered < outbox->written)
        outbox->numbered = outbox->written;
    return outbox->written > from;
}

bool outbox_resume(struct outbox *outbox, uint64_t next_number)
{
    outbox->written = outbox->head;
    outbox->next_number = outbox->head_number;
    for (; outbox->next_number < next_number && outbox->written < outbox->numbered;
         outbox->next_number++)
        outbox->written += span_of(record_at(outbox, outbox->written));
    return outbox->next_number == next_number;
}

/* An outage is no failure of the messages, so they return uncounted. */
static void release_deliveries(qc_client *client, struct slice deliveries)
{
    for (struct reader in = reader_of(deliveries); in.left > 0;) {
        struct settle settle = {.how = SETTLE_RELEASE, .tag = get_varint(&in)};
        settle.id = get_varint(&in);
        size_t start = outbox_begin(&client->outbox);
        settle_put(&client->outbox.records, &settle);
        outbox_end(client, start,
                   &(struct order){FRAME_SETTLE, client_ignore, .no_deadline = true});
    }
}

/* Without the memory for this, their leases still bring the messages back. */
static void abort_failed_commit(qc_client *client, const struct outbox_record *record,
                                const qc_result *result)
{
    struct buffer deliveries = {.recoverable = true};
    put_raw(&deliveries, (const uint8_t *)(record + 1) + record->size, record->trailer_size);
    if (result->failure.status == QC_REFUSED)
        outbox_abort(client, result->failure.problem.text, buffer_slice(&deliveries));
    else
        release_deliveries(client, buffer_slice(&deliveries));
    buffer_release(&deliveries);
}

/* Callbacks may add records, which moves them all in memory but changes no offset. */
static void complete(qc_client *client, size_t offset, const qc_result *result)
{
    struct outbox_record *record = record_at(&client->outbox, offset);
    if (record->completed)
        return;
    record->completed = true;
    client->outbox.in_flight--;
    qc_done *done = record->done;
    void *context = record->context;
    if (record->trailer_size > 0 && result->failure.status != QC_OK &&
        client->lifetime != CLIENT_CLOSED)
        abort_failed_commit(client, record, result);
    client_complete(client, done, context, result);
}

static void complete_head(qc_client *client, const qc_result *result)
{
    struct outbox *outbox = &client->outbox;
    size_t offset = outbox->head;
    outbox->head += span_of(record_at(outbox, offset));
    outbox->head_number++;
    complete(client, offset, result);
}

enum decoded outbox_answer(qc_client *client, struct slice payload)
{
    struct outbox *outbox = &client->outbox;
    struct reader in = reader_of(payload);
    uint64_t number = get_varint(&in);
    if (!in.failed && number < outbox->head_number)
        return DECODED;
    if (number != outbox->head_number || !outbox_awaits_answers(outbox))
        return DECODED_MALFORMED;
    const struct outbox_record *record = record_at(outbox, outbox->head);
    qc_result result;
    enum decoded outcome =
        result_decode(&result, record->completed ? FRAME_SKIP : record->type, &in);
    if (outcome != DECODED)
        return outcome;
    complete_head(client, &result);
    if (result.rows != NULL || result.cursor != NULL)
        result_clear(&result);
    return DECODED;
}

/* Removes completed records. A completed record that has a number keeps just that, for its SKIP. */
static void compact(struct outbox *outbox)
{
    struct outbox old = *outbox;
    size_t to = 0;
    outbox->head = outbox->written = outbox->numbered = outbox->timed = 0;
    for (size_t from = old.head; from < old.records.size;) {
        struct outbox_record *record = record_at(outbox, from);
        from += span_of(record);
        if (record->completed)
            record->size = record->trailer_size = 0;
        size_t span = record->completed && from > old.numbered ? 0 : span_of(record);
        memmove(record_at(outbox, to), record, span);
        to += span;
        outbox->written = from <= old.written ? to : outbox->written;
        outbox->numbered = from <= old.numbered ? to : outbox->numbered;
        outbox->timed = from <= old.timed ? to : outbox->timed;
    }
    outbox->records.size = to;
}

void outbox_sweep(qc_client *client, uint64_t now_ms)
{
    struct outbox *outbox = &client->outbox;
    if (now_ms < outbox->sweep_ms)
        return;
    outbox->sweep_ms = NEVER_MS;
    qc_result sent, unsent;
    result_init(&sent);
    result_init(&unsent);
    client_explain_timeout(client, true, &sent.failure);
    client_explain_timeout(client, false, &unsent.failure);
    bool has_completed = false;
    for (size_t at = outbox->head; at < outbox->records.size;
         at += span_of(record_at(outbox, at))) {
        const struct outbox_record *record = record_at(outbox, at);
        uint64_t deadline_ms = at < outbox->timed ? record->deadline_ms : NEVER_MS;
        if (record->completed || deadline_ms <= now_ms) {
            has_completed = true;
            complete(client, at, at < outbox->numbered ? &sent : &unsent);
        } else {
            outbox->sweep_ms = lesser(outbox->sweep_ms, deadline_ms);
        }
    }
    if (has_completed)
        compact(outbox);
}

void outbox_lose_session(qc_client *client, const qc_result *result)
{
    struct outbox *outbox = &client->outbox;
    while (outbox->head < outbox->numbered)
        complete_head(client, result);
    outbox->written = outbox->head;
    outbox->head_number = outbox->next_number = 1;
}

void outbox_fail_unsent(qc_client *client, const qc_result *result)
{
    struct outbox *outbox = &client->outbox;
    for (size_t at = outbox->numbered, end = outbox->records.size; at < end;
         at += span_of(record_at(outbox, at)))
        complete(client, at, result);
    compact(outbox);
}

bool outbox_withdraw(struct outbox *outbox, qc_done *done, const void *context)
{
    for (size_t at = outbox->head; at < outbox->records.size;
         at += span_of(record_at(outbox, at))) {
        struct outbox_record *record = record_at(outbox, at);
        if (record->completed || record->done != done || record->context != context)
            continue;
        record->done = client_ignore;
        if (at < outbox->numbered)
            return false;
        record->completed = true;
        outbox->in_flight--;
        outbox->sweep_ms = 0;
        return true;
    }
    return false;
}
