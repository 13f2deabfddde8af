/* status: the leader's view, or without one what each node knows by itself. */
#include "cli/admin/nodes.h"
#include "cli/commands.h"
#include "cli/core/events.h"
#include "cli/core/steps.h"
#include "cli/core/support.h"
#include "wire/base/text.h"

#include <stdlib.h>
#include <string.h>

enum { PROBE_TIMEOUT_MS = 1000, SERVERS_LIMIT = 64 };

static const char default_servers[] = "127.0.0.1:7400,127.0.0.1:7401,127.0.0.1:7402";

static json_int_t number_at(const json_t *object, const char *key)
{
    return json_integer_value(json_object_get(object, key));
}

static const char *string_at(const json_t *object, const char *key)
{
    return json_string_value(json_object_get(object, key));
}

/* Adds the node, in order of id, if it is new. */
static json_t *node_with_id(json_t *nodes, json_int_t id)
{
    size_t at = 0;
    while (at < json_array_size(nodes) && number_at(json_array_get(nodes, at), "id") < id)
        at++;
    if (at == json_array_size(nodes) || number_at(json_array_get(nodes, at), "id") != id)
        json_array_insert_new(nodes, at,
                              json_pack("{sIsssb}", "id", id, "role", "unknown", "reachable", 0));
    return json_array_get(nodes, at);
}

static void copy_numbers(json_t *node, const qc_row *status)
{
    static const char *const keys[] = {
        "leader",        "term",       "commit_index",       "last_index",
        "applied_index", "free_bytes", "memory_limit_bytes", "memory_used_bytes"};
    for (size_t i = 0; i < LENGTH(keys); i++)
        if (qc_row_type(status, keys[i]) == QC_INTEGER)
            json_object_set_new(node, keys[i], json_integer(qc_row_integer(status, keys[i])));
}

static void merge_view(json_t *nodes, const qc_row *status)
{
    json_t *self = node_with_id(nodes, qc_row_integer(status, "node")), *sees = json_array();
    const qc_row *member;
    for (size_t i = 0; (member = qc_row_child(status, "nodes", i)); i++) {
        json_t *node = node_with_id(nodes, qc_row_integer(member, "id"));
        json_object_set_new(node, "address", json_string(qc_row_string(member, "address")));
        json_object_set_new(node, "voter", json_boolean(qc_row_boolean(member, "voter")));
        if (node != self && qc_row_boolean(member, "reachable"))
            json_array_append(sees, json_object_get(node, "id"));
    }
    json_object_set_new(self, "reachable", json_true());
    json_object_set_new(self, "role", json_string(qc_row_string(status, "role")));
    if (qc_row_type(status, "waiting") == QC_STRING)
        json_object_set_new(self, "waiting", json_string(qc_row_string(status, "waiting")));
    copy_numbers(self, status);
    json_object_set_new(self, "sees", sees);
}

static void on_view(void *context, const qc_result *result)
{
    if (qc_result_status(result) == QC_OK)
        merge_view(context, qc_result_row(result, 0));
}

static void await_answers(qc_client *const *clients, size_t count)
{
    for (;;) {
        struct pollfd watched[SERVERS_LIMIT];
        int64_t timeout_ms = -1;
        size_t busy = 0;
        for (size_t i = 0; i < count; i++)
            if (qc_in_flight(clients[i]) > 0)
                watched[busy++] = events_of(clients[i], &timeout_ms);
        if (busy == 0)
            return;
        events_poll(watched, busy, timeout_ms);
        for (size_t i = 0; i < count; i++)
            qc_step(clients[i]);
    }
}

/* Asks all at once, so that the nodes that are down cost one timeout together. */
static json_t *ask_each_node(const struct qctl_call *call)
{
    json_t *nodes = need(json_array());
    const char *given = call_text(call, OPT_SERVERS);
    char *servers = need(strdup(given ? given : default_servers));
    qc_client *clients[SERVERS_LIMIT];
    size_t count = 0;
    qc_options_set_local(call->login, true);
    for (char *rest = servers; rest && count < SERVERS_LIMIT; count++) {
        clients[count] = call_new_client(call, text_trim_string(strsep(&rest, ",")));
        qc_set_timeout(clients[count], smaller(call->timeout_ms, PROBE_TIMEOUT_MS));
        qc_admin_step_async(clients[count], "status", NULL, NULL, on_view, nodes);
    }
    await_answers(clients, count);
    while (count > 0)
        qc_free(clients[--count]);
    free(servers);
    return nodes;
}

/* The nodes that neither answered nor are in touch with a node that did. */
static json_t *missing_ids(const json_t *nodes)
{
    json_t *missing = need(json_array());
    for (size_t i = 0; i < json_array_size(nodes); i++) {
        const json_t *node = json_array_get(nodes, i);
        bool found = json_is_true(json_object_get(node, "reachable"));
        for (size_t other = 0; other < json_array_size(nodes); other++) {
            const json_t *sees = json_object_get(json_array_get(nodes, other), "sees");
            for (size_t k = 0; k < json_array_size(sees); k++)
                found = found || json_equal(json_array_get(sees, k), json_object_get(node, "id"));
        }
        if (!found)
            json_array_append(missing, json_object_get(node, "id"));
    }
    return missing;
}

static void add_view(struct table *table, const json_t *node)
{
    bool answered = json_is_true(json_object_get(node, "reachable"));
    table_number(table, number_at(node, "id"));
    table_text(table, string_at(node, "address"));
    table_text(table, answered ? string_at(node, "role") : "no answer");
    static const char *const keys[] = {"term", "commit_index", "sees"};
    for (size_t i = 0; i < LENGTH(keys); i++) {
        char *text = json_dumps(json_object_get(node, keys[i]), JSON_ENCODE_ANY);
        table_text(table, text);
        free(text);
    }
}

static void print_views(json_t *nodes, const json_t *missing)
{
    struct table table = {.headings = {"NODE", "ADDRESS", "ROLE", ">TERM", ">COMMITTED", "SEES"}};
    for (size_t i = 0; i < json_array_size(nodes); i++)
        add_view(&table, json_array_get(nodes, i));
    say("no leader%s", table.cell_count ? "" : ": no node answered; check --servers, and qnode");
    table_print(&table);
    for (size_t i = 0; i < json_array_size(missing); i++) {
        json_int_t id = json_integer_value(json_array_get(missing, i));
        const char *address = string_at(node_with_id(nodes, id), "address");
        say("missing: node %" JSON_INTEGER_FORMAT " at %s", id, address ? address : "?");
    }
    for (size_t i = 0; i < json_array_size(nodes); i++) {
        const char *waiting = string_at(json_array_get(nodes, i), "waiting");
        if (waiting) {
            say("%s", waiting);
            return;
        }
    }
    if (json_array_size(missing) > 0)
        say("a leader is elected once a majority of the voters can reach each other");
}

static int run_status(struct qctl_call *call)
{
    int code = run_verb(call, "status", NULL);
    if (code == EXIT_DONE && call->json)
        say_row(last_row(call->client, 0));
    else if (code == EXIT_DONE)
        nodes_print(last_row(call->client, 0));
    if (code < EXIT_UNREACHABLE)
        return code;
    json_t *nodes = ask_each_node(call), *missing = missing_ids(nodes);
    if (call->json)
        say_json(json_pack("{sOsO}", "nodes", nodes, "missing", missing));
    else
        print_views(nodes, missing);
    json_decref(missing);
    json_decref(nodes);
    return EXIT_UNREACHABLE;
}

const struct qctl_command status_commands[] = {
    {"status", "", 0, 0, run_status, "Show the nodes, their roles, lag, free disk and versions",
     "Without a leader it shows what each node of --servers knows and who is missing, and exits 4.",
     NULL,
     "qctl status\n"
     "qctl -s db1:7400,db2:7400,db3:7400 --timeout 2s status --json"},
    {0},
};
