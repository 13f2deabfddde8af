/* Queries wait here for the requests before them, and for proof that this node still leads. */
#include "node/server/internal.h"
#include "wire/base/invariant.h"
#include "wire/field.h"

#include <stdlib.h>
#include <xxhash.h>

enum {
    QUERY_BYTES_MAX = 64 << 10,
    TURN_US = 4000, /* Spent on queries before other work has its turn. */
    RETRY_MS = 10,  /* For a query that waits, whatever else happens. */
    STEP_MS = 1000, /* A verb that waits for a goal reports this often. */
};

struct query {
    struct list link;
    struct connection *connection;
    uint64_t id, ticket, overdue_ms;
    uint64_t after_number; /* The session's next number once the earlier requests are applied. */
    bool audited;
    struct call call;
    uint8_t bytes[];
};

/* The verbs that concern this node or the members, and not the state machine. */
static enum plan (*const own_verbs[VERB_COUNT])(struct server *server,
                                                const struct own_call *call) = {
    [VERB_STATUS] = status_verb,
    [VERB_CLUSTER_CHECK] = check_verb,
    [VERB_CLUSTER_ADD] = cluster_add_verb,
    [VERB_CLUSTER_REMOVE] = cluster_remove_verb,
    [VERB_CLUSTER_TRANSFER] = cluster_transfer_verb,
};

/* A verb is logged at its start, since one that moves the leadership may never be answered here. A
 * client can make up a cursor, so a later step is left out only if this connection's first was
 * logged. */
static void audit(struct query *query)
{
    struct slice arguments = query->call.arguments;
    if (query->audited)
        return;
    query->audited = true;
    static const char *const names[] = {"id", "address", "pattern", "reason", "selector"};
    struct problem line;
    problem_set(&line, "%.*s", SLICE_ARGS(query->call.verb));
    for (size_t i = 0; i < sizeof names / sizeof *names; i++) {
        struct slice value = field_string(arguments, names[i]);
        struct problem start = line;
        if (value.size > 0)
            problem_set(&line, "%s %s=%.*s", start.text, names[i], SLICE_ARGS(value));
    }
    uint64_t hash = XXH3_64bits(line.text, strlen(line.text));
    if (field_string(arguments, "cursor").size == 0 || hash != query->connection->audited)
        leading_audit(query->connection, line.text);
    query->connection->audited = hash;
}

static enum plan run_query(struct query *query, struct buffer *answer)
{
    struct connection *connection = query->connection;
    struct server *server = connection->server;
    const struct verb *verb = verb_named(query->call.verb);
    bool own = verb && own_verbs[verb_id(verb)];
    struct own_call call = {query->call.arguments, connection->state == CONNECTION_LOCAL,
                            io_monotonic_ms(server->io) >= query->overdue_ms, answer};
    struct problem problem;
    if (call.local && !(own && verb->flags & VERB_LOCAL)) {
        fsm_local_query(server->fsm, replica_time_ms(server->replica), &connection->caller,
                        &query->call, answer);
        return PLAN_DONE;
    }
    /* A delivery that waits for its body may yet be withdrawn, and another take its place. */
    if (verb && verb_id(verb) == VERB_CONSUMER_POLL && connection->stalled_tag != 0)
        return PLAN_WAIT;
    bool audited = verb && verb->flags & VERB_AUDITED;
    enum refusal refusal =
        own || audited ? fsm_check_call(server->fsm, &connection->caller, &query->call, &problem)
                       : REFUSAL_NONE;
    if (refusal != REFUSAL_NONE)
        return report_refuse(&call, refusal, &problem);
    if (audited)
        audit(query);
    return own ? own_verbs[verb_id(verb)](server, &call)
               : planner_query(server->planner, &connection->caller, &query->call, answer);
}

/* False if the query has to wait. */
static bool answer_query(struct query *query)
{
    struct buffer result = {0};
    size_t start = frame_begin(&result, FRAME_RESULT);
    put_varint(&result, query->id);
    enum plan plan = run_query(query, &result);
    frame_end(&result, start);
    if (plan == PLAN_DONE)
        outbox_put(query->connection, buffer_slice(&result), 0, 0);
    else if (plan == PLAN_MALFORMED)
        connection_refuse(query->connection, REFUSAL_PROTOCOL,
                          "a query is malformed; see docs/internals/protocol.md");
    buffer_release(&result);
    return plan != PLAN_WAIT;
}

static void free_query(struct query *query)
{
    INVARIANT(query->connection->query_count > 0);
    query->connection->query_count--;
    list_remove(&query->link);
    free(query);
}

static void enqueue(struct query *query)
{
    struct connection *connection = query->connection;
    struct server *server = connection->server;
    query->ticket = replica_read_ticket(server->replica);
    query->after_number = connection->next_number;
    query->overdue_ms = io_monotonic_ms(server->io) + STEP_MS;
    list_append(&server->queries, &query->link);
}

void query_take(struct connection *connection, struct slice payload)
{
    if (payload.size > QUERY_BYTES_MAX || connection->query_count >= LIMIT_QUERIES ||
        outbox_is_full(connection)) {
        connection_refuse(connection, REFUSAL_LIMIT,
                          "a connection may have %d unanswered queries, of %d bytes each",
                          LIMIT_QUERIES, QUERY_BYTES_MAX);
        return;
    }
    struct query *query = must_alloc(sizeof *query + payload.size);
    memcpy(query->bytes, payload.data, payload.size);
    list_init(&query->link);
    query->connection = connection;
    connection->query_count++;

    struct reader in = reader_of((struct slice){query->bytes, payload.size});
    query->id = get_varint(&in);
    if (!call_decode(get_rest(&in), &query->call)) {
        connection_refuse(connection, REFUSAL_PROTOCOL,
                          "a query is malformed; see docs/internals/protocol.md");
    } else if (connection->state == CONNECTION_SERVED) {
        enqueue(query);
        return;
    } else {
        answer_query(query);
        server_wake(connection->server);
    }
    free_query(query);
}

static bool may_run(const struct query *query)
{
    const struct connection *connection = query->connection;
    const struct server *server = connection->server;
    uint64_t session = connection->caller.session;
    return connection->state == CONNECTION_SERVED && !outbox_is_full(connection) &&
           replica_read_confirmed(server->replica) >= query->ticket &&
           (session == 0 || fsm_next_number(server->fsm, session) >= query->after_number);
}

uint64_t queries_answer(struct server *server)
{
    if (list_empty(&server->queries))
        return IO_NEVER;
    uint64_t start_us = io_monotonic_us(server->io), due_ms = IO_NEVER;
    struct list tried;
    list_init(&tried);
    LIST_EACH(link, &server->queries)
    {
        struct query *query = CONTAINER_OF(link, struct query, link);
        list_append(&tried, link);
        if (!may_run(query))
            continue;
        if (answer_query(query))
            free_query(query);
        else
            due_ms = start_us / 1000 + RETRY_MS;
        if (io_monotonic_us(server->io) - start_us > TURN_US && !list_empty(&server->queries)) {
            due_ms = IO_SOON;
            break;
        }
    }
    list_splice(&server->queries, &tried);
    return due_ms;
}

void queries_forget(struct connection *connection)
{
    LIST_EACH(link, &connection->server->queries)
    {
        struct query *query = CONTAINER_OF(link, struct query, link);
        if (connection->query_count == 0)
            return;
        if (query->connection == connection)
            free_query(query);
    }
}
