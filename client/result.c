#include "client/result.h"

#include "wire/base/alloc.h"
#include "wire/base/text.h"
#include "wire/base/units.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

const char *qc_version(void)
{
    return QC_VERSION;
}

const char *qc_status_name(qc_status status)
{
    static const char *const names[] = {
        [QC_OK] = "done",     [QC_REFUSED] = "refused",         [QC_INVALID] = "invalid",
        [QC_EMPTY] = "empty", [QC_NOT_DONE] = "not done",       [QC_UNKNOWN] = "outcome unknown",
        [QC_BUSY] = "busy",   [QC_NO_MEMORY] = "out of memory",
    };
    return (size_t)status < COUNT_OF(names) ? names[status] : "no such status";
}

bool qc_parse_duration(const char *text, int64_t *ms)
{
    uint64_t parsed;
    if (!units_parse_duration(slice_of(text), &parsed, NULL))
        return false;
    *ms = (int64_t)parsed;
    return true;
}

void result_init(qc_result *result)
{
    memset(result, 0, offsetof(qc_result, failure.problem) + 1);
}

void result_clear(qc_result *result)
{
    rows_free(result->rows);
    free(result->cursor);
    result_init(result);
}

qc_status failure_set(struct failure *failure, qc_status status, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(failure->problem.text, sizeof failure->problem.text, format, arguments);
    va_end(arguments);
    text_make_printable(failure->problem.text);
    failure->refusal = QC_REFUSAL_NONE;
    return failure->status = status;
}

qc_status failure_refuse(struct failure *failure, qc_refusal refusal, struct slice text)
{
    if (text.size == 0)
        text = slice_of("the cluster refused, and gave no reason");
    failure_set(failure, QC_REFUSED, "%.*s", SLICE_ARGS(text));
    failure->refusal = refusal;
    return QC_REFUSED;
}

static enum decoded decode_sent(qc_result *result, struct reader *in)
{
    result->sent = (struct slice){in->at, in->left};
    for (; in->left > 0; result->sent_count++)
        sent_get(in);
    return in->failed ? DECODED_MALFORMED : DECODED;
}

static enum decoded decode_report(qc_result *result, struct reader *in)
{
    struct slice cursor = get_bytes(in);
    if (in->failed)
        return DECODED_MALFORMED;
    if (cursor.size > 0) {
        uint8_t *room = malloc(cursor.size + 1);
        if (room == NULL)
            return DECODED_NO_MEMORY;
        result->cursor = (char *)room;
        place_text(&room, cursor);
    }
    return rows_decode(get_rest(in), &result->rows);
}

enum decoded result_decode(qc_result *result, enum frame_type type, struct reader *in)
{
    result_init(result);
    uint8_t refusal = get_u8(in);
    enum decoded outcome = DECODED;
    if (in->failed)
        return DECODED_MALFORMED;
    if (refusal != REFUSAL_NONE)
        failure_refuse(&result->failure, (qc_refusal)refusal, get_rest(in));
    else if (type == FRAME_SEND || type == FRAME_PUBLISH)
        outcome = in->left > 0 ? decode_sent(result, in) : DECODED_MALFORMED;
    else if (type == FRAME_COMMIT)
        outcome = decode_sent(result, in);
    else if (type == FRAME_ADMIN || type == FRAME_QUERY)
        outcome = decode_report(result, in);
    if (outcome != DECODED)
        result_clear(result);
    return outcome;
}

qc_status qc_result_status(const qc_result *result)
{
    return result ? result->failure.status : QC_NO_MEMORY;
}

qc_refusal qc_result_refusal(const qc_result *result)
{
    return result ? result->failure.refusal : QC_REFUSAL_NONE;
}

const char *qc_result_text(const qc_result *result)
{
    return result ? result->failure.problem.text : "out of memory";
}

size_t qc_result_sent(const qc_result *result)
{
    return result ? result->sent_count : 0;
}

static struct sent sent_at(const qc_result *result, size_t index)
{
    qc_result *cache = (qc_result *)result;
    if (index >= qc_result_sent(result))
        return (struct sent){0};
    if (index < cache->sent_index)
        cache->sent_index = cache->sent_offset = 0;
    struct reader in = reader_of(result->sent);
    get_raw(&in, cache->sent_offset);
    for (; cache->sent_index < index; cache->sent_index++)
        sent_get(&in);
    cache->sent_offset = result->sent.size - in.left;
    return sent_get(&in);
}

const char *qc_result_id(const qc_result *result, size_t index)
{
    if (index >= qc_result_sent(result))
        return NULL;
    id_format(sent_at(result, index).id, ((qc_result *)result)->id);
    return result->id;
}

bool qc_result_duplicate(const qc_result *result, size_t index)
{
    return sent_at(result, index).duplicate;
}

uint64_t qc_result_copies(const qc_result *result, size_t index)
{
    return sent_at(result, index).copies;
}

const qc_row *qc_result_row(const qc_result *result, size_t index)
{
    qc_result *cache = (qc_result *)result;
    if (result == NULL)
        return NULL;
    bool onward = cache->row_at && index >= cache->row_index;
    cache->row_at =
        onward ? rows_at(cache->row_at, index - cache->row_index) : rows_at(result->rows, index);
    cache->row_index = index;
    return cache->row_at;
}

const char *qc_result_cursor(const qc_result *result)
{
    return result ? result->cursor : NULL;
}
