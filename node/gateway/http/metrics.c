/* /metrics, in Prometheus's text format. It is this node's own view, so it works without a leader.
 */
#include "node/gateway/http/exchange.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

struct metric {
    const char *name, *field, *help;
};

/* A name that ends in _total is a counter, and one in _seconds comes from milliseconds. */
static const struct metric queue_metrics[] = {
    {"queue_ready_messages", "ready", "Messages that wait for a consumer."},
    {"queue_delayed_messages", "delayed", "Messages that wait out a delay."},
    {"queue_held_messages", "held", "Messages that consumers hold."},
    {"queue_parked_messages", "parked", "Dead letters with nowhere to go."},
    {"queue_bytes", "bytes", "Size of the messages."},
    {"queue_consumers", "consumers", "Open consumers."},
    {"queue_oldest_age_seconds", "oldest_age_ms", "Age of the oldest message."},
    {"queue_oldest_held_seconds", "oldest_held_ms", "Longest time that a message has been held."},
    {"queue_sent_total", "sent", "Messages enqueued."},
    {"queue_acked_total", "acked", "Messages acknowledged."},
    {"queue_redelivered_total", "redelivered", "Deliveries after a message's first."},
    {"queue_duplicates_total", "duplicates", "Sends skipped for their dedupe id."},
    {"queue_expired_total", "expired", "Messages that expired."},
    {"queue_dead_lettered_total", "dead_lettered", "Messages that left as dead letters."},
    {"queue_dead_received_total", "dead_received", "Dead letters that arrived."},
    {"queue_discarded_total", "discarded", "Dead letters discarded by policy."},
    {"queue_retained_messages", "retained", "Messages that have ended and are retained."},
    {"queue_retained_bytes", "retained_bytes", "Size of the retained messages."},
    {"queue_retained_evicted_total", "retained_evicted", "Retained messages dropped for room."},
};

static const struct metric node_metrics[] = {
    {"node_term", "term", "The Raft term."},
    {"node_commit_index", "commit_index", "The last log entry known to be committed."},
    {"node_applied_index", "applied_index", "The last log entry applied."},
    {"node_snapshot_index", "snapshot_index", "The last log entry in a snapshot."},
    {"node_elections_total", "elections", "Elections since this node started."},
    {"node_disk_used_bytes", "disk_bytes", "Size of the data directory."},
    {"node_disk_free_bytes", "free_bytes", "Free space beside the data directory."},
    {"node_memory_limit_bytes", "memory_limit_bytes", "The most memory that this node may have."},
    {"node_memory_used_bytes", "memory_used_bytes", "Resident memory, without mapped files."},
    {"node_memory_need_bytes", "memory_need_bytes", "Memory that what is stored may come to need."},
    {"node_memory_allowance_bytes", "memory_allowance_bytes",
     "The need past which sends are refused."},
    {"node_connections", "connections", "Open connections of clients."},
};

struct scrape {
    struct exchange *exchange;
    bool caught_up; /* At every step so far. */
    struct buffer text, cluster;
    /* The format wants each metric's samples together, and rows come queue by queue. */
    struct buffer samples[COUNT_OF(queue_metrics)];
};

__attribute__((format(printf, 2, 3))) static void print(struct buffer *out, const char *format, ...)
{
    enum { LINE_MAX_BYTES = 1024 };
    va_list arguments;
    buffer_reserve(out, LINE_MAX_BYTES);
    va_start(arguments, format);
    out->size +=
        (size_t)vsnprintf((char *)out->data + out->size, LINE_MAX_BYTES, format, arguments);
    va_end(arguments);
}

static bool ends_with(const char *name, const char *end)
{
    return strlen(name) >= strlen(end) && strcmp(name + strlen(name) - strlen(end), end) == 0;
}

static void put_heading(struct buffer *out, const char *name, const char *type, const char *help)
{
    print(out, "# HELP raftq_%s %s\n# TYPE raftq_%s %s\n", name, help, name, type);
}

static void put_metric_heading(struct buffer *out, const struct metric *metric)
{
    put_heading(out, metric->name, ends_with(metric->name, "_total") ? "counter" : "gauge",
                metric->help);
}

static void put_sample(struct buffer *out, const struct metric *metric, struct slice labels,
                       const qc_row *row)
{
    int64_t value = qc_row_integer(row, metric->field);
    if (ends_with(metric->name, "_seconds"))
        print(out, "raftq_%s%.*s %.3f\n", metric->name, SLICE_ARGS(labels), (double)value / 1e3);
    else
        print(out, "raftq_%s%.*s %" PRId64 "\n", metric->name, SLICE_ARGS(labels), value);
}

/* ---- The node ---- */

static void put_histogram(struct buffer *out, const char *name, const qc_row *status,
                          const char *field, const char *sum_field)
{
    int64_t count = 0;
    for (size_t i = 0; qc_row_child(status, field, i); i++) {
        const qc_row *bucket = qc_row_child(status, field, i);
        count += qc_row_integer(bucket, "count");
        if (qc_row_child(status, field, i + 1))
            print(out, "raftq_%s_bucket{le=\"%.9g\"} %" PRId64 "\n", name,
                  (double)qc_row_integer(bucket, "up_to_us") / 1e6, count);
    }
    print(out, "raftq_%s_bucket{le=\"+Inf\"} %" PRId64 "\n", name, count);
    print(out, "raftq_%s_sum %.6f\n", name, (double)qc_row_integer(status, sum_field) / 1e6);
    print(out, "raftq_%s_count %" PRId64 "\n", name, count);
}

static void put_role(struct buffer *out, const qc_row *status)
{
    static const char *const roles[] = {"leader", "follower", "candidate", "joining", "founding"};
    put_heading(out, "node_role", "gauge", "1 for this node's role.");
    for (size_t i = 0; i < COUNT_OF(roles); i++)
        print(out, "raftq_node_role{role=\"%s\"} %d\n", roles[i],
              slice_is(slice_of(qc_row_string(status, "role")), roles[i]));
    put_heading(out, "node_has_leader", "gauge", "1 while this node knows a leader.");
    print(out, "raftq_node_has_leader %d\n", qc_row_integer(status, "leader") != 0);
}

static void put_members(struct buffer *out, const qc_row *status)
{
    const qc_row *node;
    put_heading(out, "member_reachable", "gauge", "1 while this node hears from the member.");
    for (size_t i = 0; (node = qc_row_child(status, "nodes", i)); i++)
        print(out, "raftq_member_reachable{member=\"%" PRId64 "\"} %d\n",
              qc_row_integer(node, "id"), qc_row_boolean(node, "reachable"));
    put_heading(out, "member_version_info", "gauge", "The release that the member runs, if known.");
    for (size_t i = 0; (node = qc_row_child(status, "nodes", i)); i++)
        if (qc_row_string(node, "version"))
            print(out, "raftq_member_version_info{member=\"%" PRId64 "\",version=\"%s\"} 1\n",
                  qc_row_integer(node, "id"), qc_row_string(node, "version"));
    put_heading(
        out, "member_checks_relaxed", "gauge",
        "1 while the member takes a second secret, or callers without TLS beside those with it.");
    for (size_t i = 0; (node = qc_row_child(status, "nodes", i)); i++)
        print(out, "raftq_member_checks_relaxed{member=\"%" PRId64 "\"} %d\n",
              qc_row_integer(node, "id"),
              qc_row_boolean(node, "second_secret") || qc_row_string(node, "tls_mode"));
    if (qc_row_integer(status, "leader") != qc_row_integer(status, "node"))
        return;
    put_heading(out, "member_lag_entries", "gauge", "Log entries that the member lacks.");
    for (size_t i = 0; (node = qc_row_child(status, "nodes", i)); i++)
        print(out, "raftq_member_lag_entries{member=\"%" PRId64 "\"} %" PRId64 "\n",
              qc_row_integer(node, "id"), qc_row_integer(node, "lag"));
}

static void put_node(struct buffer *out, const qc_row *status)
{
    put_role(out, status);
    put_members(out, status);
    for (size_t i = 0; i < COUNT_OF(node_metrics); i++) {
        put_metric_heading(out, &node_metrics[i]);
        put_sample(out, &node_metrics[i], slice_of(""), status);
    }
    put_heading(out, "node_sync_seconds", "histogram", "Time to write and sync log entries.");
    put_histogram(out, "node_sync_seconds", status, "sync_time", "sync_time_sum_us");
    put_heading(out, "node_commit_seconds", "histogram", "Time from an entry's sealing to apply.");
    put_histogram(out, "node_commit_seconds", status, "commit_time", "commit_time_sum_us");
}

static void put_cluster(struct buffer *out, const qc_row *status)
{
    static const struct metric unrouted = {"unrouted_publications_total", "unrouted_publications",
                                           "Publications that reached no queue."};
    put_metric_heading(out, &unrouted);
    put_sample(out, &unrouted, slice_of(""), status);
    put_heading(out, "cluster_version_info", "gauge",
                "The release whose features the cluster has.");
    print(out, "raftq_cluster_version_info{version=\"%s\"} 1\n",
          qc_row_string(status, "cluster_version"));
}

/* ---- Queues ---- */

static void put_queue(struct scrape *scrape, const qc_row *queue)
{
    struct buffer labels = {0};
    print(&labels, "{queue=\"");
    /* A name holds no control character, which leaves these two to escape. */
    for (const char *at = qc_row_string(queue, "name"); at && *at; at++) {
        if (*at == '"' || *at == '\\')
            put_u8(&labels, '\\');
        put_u8(&labels, (uint8_t)*at);
    }
    print(&labels, "\"}");
    for (size_t i = 0; i < COUNT_OF(queue_metrics); i++)
        put_sample(&scrape->samples[i], &queue_metrics[i], buffer_slice(&labels), queue);
    buffer_release(&labels);
}

/* A node that replays its log or loads a snapshot passes through old states. Their counts would be
 * read as counters that fell and then grew again, so replicated values wait until it has caught up.
 */
static bool is_caught_up(const struct scrape *scrape)
{
    struct replica_status status;
    replica_status(scrape->exchange->gateway->replica, &status);
    return status.caught_up;
}

static void end_scrape(struct scrape *scrape)
{
    for (size_t i = 0; i < COUNT_OF(queue_metrics); i++)
        buffer_release(&scrape->samples[i]);
    buffer_release(&scrape->text);
    buffer_release(&scrape->cluster);
    free(scrape);
}

static void ask(struct scrape *scrape, const char *verb, const char *cursor, qc_done *done)
{
    qc_client *client = pool_client(scrape->exchange);
    if (respond_if_not_started(scrape->exchange,
                               qc_admin_step_async(client, verb, NULL, cursor, done, scrape)))
        end_scrape(scrape);
}

static void respond_scrape(struct scrape *scrape)
{
    put_heading(&scrape->text, "node_caught_up", "gauge",
                "1 once this node reports the cluster's queues.");
    print(&scrape->text, "raftq_node_caught_up %d\n", scrape->caught_up);
    if (scrape->caught_up)
        put_raw(&scrape->text, scrape->cluster.data, scrape->cluster.size);
    for (size_t i = 0; scrape->caught_up && i < COUNT_OF(queue_metrics); i++) {
        put_metric_heading(&scrape->text, &queue_metrics[i]);
        put_raw(&scrape->text, scrape->samples[i].data, scrape->samples[i].size);
        buffer_release(&scrape->samples[i]);
    }
    respond(scrape->exchange, MHD_HTTP_OK, "text/plain; version=0.0.4; charset=utf-8",
            &scrape->text);
    end_scrape(scrape);
}

static size_t size_of(const struct scrape *scrape)
{
    size_t size = scrape->text.size;
    for (size_t i = 0; i < COUNT_OF(queue_metrics); i++)
        size += scrape->samples[i].size;
    return size;
}

static void on_queues(void *context, const qc_result *result)
{
    struct scrape *scrape = context;
    const qc_row *row;
    if (respond_if_failed(scrape->exchange, result)) {
        end_scrape(scrape);
        return;
    }
    for (size_t i = 0; (row = qc_result_row(result, i)); i++)
        put_queue(scrape, row);
    scrape->caught_up &= is_caught_up(scrape);
    if (!exchange_reserve(scrape->exchange, size_of(scrape)))
        end_scrape(scrape);
    else if (scrape->caught_up && qc_result_cursor(result))
        ask(scrape, "queue.list", qc_result_cursor(result), on_queues);
    else
        respond_scrape(scrape);
}

static void on_status(void *context, const qc_result *result)
{
    struct scrape *scrape = context;
    if (respond_if_failed(scrape->exchange, result)) {
        end_scrape(scrape);
        return;
    }
    put_node(&scrape->text, qc_result_row(result, 0));
    put_cluster(&scrape->cluster, qc_result_row(result, 0));
    ask(scrape, "queue.list", NULL, on_queues);
}

void serve_metrics(struct exchange *exchange)
{
    if (!pool_lend(exchange, true))
        return;
    struct scrape *scrape = must_alloc(sizeof *scrape);
    scrape->exchange = exchange;
    scrape->caught_up = is_caught_up(scrape);
    ask(scrape, "status", NULL, on_status);
}
