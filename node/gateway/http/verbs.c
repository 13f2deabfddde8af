/* The routes that are a verb of docs/verbs.md. They differ in how its rows become one response. */
#include "node/gateway/http/exchange.h"

#include <inttypes.h>
#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>

/* A list that takes longer, or grows larger, ends with a cursor. */
enum { PAGE_MS = 1000, PAGE_BYTES = 4 << 20, PEEK_LIMIT = 100 };

enum shape { SHAPE_ROW, SHAPE_LIST, SHAPE_PEEK, SHAPE_WHY, SHAPE_TOTALS };

struct run {
    struct exchange *exchange;
    enum shape shape;
    uint64_t page_until_ms, page_rows, limit, count;
    struct buffer items;
    json_t *totals;
};

static void on_step(void *context, const qc_result *result);

static void end_run(struct run *run)
{
    buffer_release(&run->items);
    json_decref(run->totals);
    free(run);
}

static void take_step(struct run *run, const char *cursor)
{
    struct exchange *exchange = run->exchange;
    const char *arguments[2 * (PARAMETERS_MAX + 1) + 1], **next = arguments;
    char limit[sizeof "18446744073709551615"];
    for (const char *const *pair = parameters_all(exchange); *pair; pair += 2) {
        if (strcmp(pair[0], "cursor") == 0 || strcmp(pair[0], "limit") == 0 ||
            strcmp(pair[0], "at_least") == 0)
            continue;
        *next++ = pair[0];
        *next++ = pair[1];
    }
    if (run->shape == SHAPE_PEEK) {
        snprintf(limit, sizeof limit, "%" PRIu64, run->limit);
        *next++ = "limit";
        *next++ = limit;
    }
    *next = NULL;
    if (respond_if_not_started(exchange,
                               qc_admin_step_async(pool_client(exchange), exchange->route->detail,
                                                   arguments, cursor, on_step, run)))
        end_run(run);
}

static void put_text(struct buffer *out, const char *text)
{
    put_raw(out, text, strlen(text));
}

static void add_item(struct run *run, const qc_row *row)
{
    char *json = qc_row_json(row);
    INVARIANT(json);
    put_text(&run->items, run->count++ ? "," : "");
    put_text(&run->items, json);
    free(json);
}

static void add_to_totals(json_t *totals, const qc_row *row)
{
    const char *name;
    for (size_t i = 0; (name = qc_row_name(row, i)); i++) {
        json_int_t sum = json_integer_value(json_object_get(totals, name));
        json_object_set_new(totals, name, json_integer(sum + qc_row_integer(row, name)));
    }
}

static void respond_page(struct run *run, const char *cursor)
{
    if (run->shape == SHAPE_WHY && run->count == 0 && !cursor &&
        !parameter(run->exchange, "cursor")) {
        respond_error(run->exchange, MHD_HTTP_NOT_FOUND, "not-found",
                      "message %s is not stored: it was settled, or the id is unknown",
                      parameter(run->exchange, "id"));
        return;
    }
    put_text(&run->items, "]");
    if (cursor) {
        json_t *text = json_string(cursor);
        char *quoted = json_dumps(text, JSON_ENCODE_ANY);
        put_text(&run->items, ",\"cursor\":");
        put_text(&run->items, quoted ? quoted : "null");
        free(quoted);
        json_decref(text);
    }
    put_text(&run->items, "}\n");
    respond(run->exchange, MHD_HTTP_OK, JSON_TYPE, &run->items);
}

static void respond_row(struct exchange *exchange, const qc_row *row)
{
    if (!row)
        respond_empty(exchange);
    else
        respond_json(exchange, qc_row_boolean(row, "created") ? MHD_HTTP_CREATED : MHD_HTTP_OK,
                     qc_row_json(row));
}

/* False when the exchange has its response. */
static bool take_rows(struct run *run, const qc_result *result)
{
    struct exchange *exchange = run->exchange;
    const char *cursor = qc_result_cursor(result);
    const qc_row *row;
    if (run->shape == SHAPE_ROW) {
        if (!cursor)
            respond_row(exchange, qc_result_row(result, 0));
    } else if (run->shape == SHAPE_TOTALS) {
        for (size_t i = 0; (row = qc_result_row(result, i)); i++)
            add_to_totals(run->totals, row);
        /* As with qctl, a caller that leaves interrupts the work. */
        if (!cursor) {
            respond_json(exchange, MHD_HTTP_OK, json_dumps(run->totals, JSON_COMPACT));
        } else if (exchange_caller_left(exchange)) {
            char *totals = json_dumps(run->totals, JSON_COMPACT);
            respond_interrupted(exchange, totals);
            free(totals);
        }
    } else {
        for (size_t i = 0; (row = qc_result_row(result, i)); i++)
            add_item(run, row);
        bool ends = !cursor || run->count >= run->page_rows || run->items.size >= PAGE_BYTES ||
                    io_monotonic_ms(exchange->gateway->io) >= run->page_until_ms;
        if (exchange_reserve(exchange, run->items.size) && ends)
            respond_page(run, cursor);
    }
    return !exchange->response;
}

static void on_step(void *context, const qc_result *result)
{
    struct run *run = context;
    if (!respond_if_failed(run->exchange, result) && take_rows(run, result))
        take_step(run, qc_result_cursor(result));
    else
        end_run(run);
}

static void start_run(struct exchange *exchange, enum shape shape)
{
    uint64_t limit = PEEK_LIMIT, page_rows = INT64_MAX;
    if (!parameter_count(exchange, "limit", INT64_MAX, &limit) ||
        !parameter_count(exchange, "at_least", INT64_MAX, &page_rows) ||
        !pool_lend(exchange, false))
        return;
    struct run *run = must_alloc(sizeof *run);
    *run = (struct run){.exchange = exchange,
                        .shape = shape,
                        .page_until_ms = io_monotonic_ms(exchange->gateway->io) + PAGE_MS,
                        .page_rows = page_rows,
                        .limit = limit,
                        .totals = json_object()};
    put_text(&run->items, "{\"items\":[");
    take_step(run, parameter(exchange, "cursor"));
}

void serve_row(struct exchange *exchange)
{
    start_run(exchange, SHAPE_ROW);
}

void serve_list(struct exchange *exchange)
{
    start_run(exchange, SHAPE_LIST);
}

void serve_peek(struct exchange *exchange)
{
    start_run(exchange, SHAPE_PEEK);
}

void serve_why(struct exchange *exchange)
{
    start_run(exchange, SHAPE_WHY);
}

void serve_totals(struct exchange *exchange)
{
    start_run(exchange, SHAPE_TOTALS);
}
