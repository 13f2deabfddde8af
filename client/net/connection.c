#include "client/core.h"

#include <stdio.h>

enum {
    GREETING_MS = 500,      /* Doubled after each round of all addresses. */
    ELECTION_MS = 1000,     /* Wait for an election, then try another node: this may be cut off. */
    SUSPECT_MS = 500,       /* Wait for a new leader, then reach the old one through a relay. */
    BUSY_PING_MS = 300,     /* With answers outstanding. */
    IDLE_PING_MS = 2000,    /* With only deliveries to wait for. */
    PING_TIMEOUT_MS = 1000, /* After a PING. Doubled each time that the leader was merely slow. */
    LAGS_PER_PING_TIMEOUT = 4,
    FORGET_TIMEOUTS_MS = 60000,
    DOUBLINGS_MAX = 3,
    BACK_OFF_MS = 4,
    BACK_OFF_DOUBLINGS_MAX = 6,
    REDIRECTS_MAX = 3,
    WRITE_SIZE = 256 << 10,
};

static uint64_t doubled(uint64_t ms, size_t times, size_t times_max)
{
    return ms << lesser(times, times_max);
}

static size_t rounds_failed(const struct client_connection *connection)
{
    return connection->failures / connection->servers.count;
}

static bool is_needed(const qc_client *client)
{
    return client->lifetime < CLIENT_LEAVING &&
           (qc_in_flight(client) > 0 || client->started_consumers > 0 ||
            client->session.has_queues);
}

/* An idle client that stays attached comes back after a break, but sends no PING. */
static bool wants_connection(const qc_client *client)
{
    return is_needed(client) || (session_is_kept(client) && client->connection.was_accepted);
}

void connection_drop(qc_client *client)
{
    struct client_connection *connection = &client->connection;
    if (connection->state == CONNECTION_DOWN)
        return;
    connection->state = CONNECTION_DOWN;
    connection->attachment = DETACHED;
    connection->accepted = connection->was_full = false;
    connection->due_ms = 0;
    connection->out_sent = 0;
    buffer_release(&connection->out);
    queries_rewind(&client->queries);
    client->transport.disconnect(client->context);
    client_request_turn(client);
}

/* All addresses are tried at once; only a whole round of failures is followed by a pause. */
static void fail(qc_client *client, const char *why, bool try_another)
{
    struct client_connection *connection = &client->connection;
    problem_set(&connection->last_error, "%s: %s",
                servers_at(&connection->servers, connection->current), why);
    connection_drop(client);
    if (try_another)
        connection->current = (connection->current + 1) % connection->servers.count;
    connection->failures++;
    if (connection->failures > 1 && (connection->failures - 1) % connection->servers.count == 0) {
        uint64_t pause_ms =
            doubled(BACK_OFF_MS, rounds_failed(connection) - 1, BACK_OFF_DOUBLINGS_MAX);
        pause_ms -= client->transport.random(client->context) % (pause_ms / 2);
        connection->due_ms = client_now(client) + pause_ms;
    }
}

static void fail_as_suspect(qc_client *client, const char *why)
{
    client->connection.suspect = client->connection.current;
    fail(client, why, true);
}

/* The node that served this client until now is tried first: it names the leader at once, or
 * refuses the connection at once. */
void connection_lost(qc_client *client, const char *why)
{
    struct client_connection *connection = &client->connection;
    if (connection->state == CONNECTION_GREETING)
        fail_as_suspect(client, why);
    else if (connection->state != CONNECTION_DOWN)
        fail(client, why, connection->failures > 0 || !connection->accepted);
}

void connection_rejected(qc_client *client, const char *why)
{
    struct client_connection *connection = &client->connection;
    connection_lost(client, why);
    if (connection->was_welcomed || ++connection->rejections < connection->servers.count)
        return;
    struct failure failure;
    failure_refuse(&failure, QC_REFUSAL_PROTOCOL, slice_of(connection->last_error.text));
    connection->rejections = 0;
    session_refuse(client, &failure);
}

void client_set_login_required(qc_client *client, bool login_required)
{
    client->login_required = login_required;
}

void client_set_source(qc_client *client, const uint8_t *node_token, const char *source,
                       const struct client_origin *origin)
{
    client->names_source = true;
    client->origin = *origin;
    memcpy(client->keys.node_token, node_token, LOGIN_KEY_SIZE);
    snprintf(client->source, sizeof client->source, "%s", source);
}

bool client_has_logged_in(const qc_client *client)
{
    return client->connection.was_accepted;
}

void connection_accepted(qc_client *client)
{
    client->connection.accepted = client->connection.was_accepted = true;
    client->connection.last_error.text[0] = '\0';
    client->source[0] = '\0';
}

/* Other refusals, such as too many connections, are one node's and may pass. Too many failed logins
 * from this host pass too, so a client whose password has worked keeps trying. */
bool connection_refusal_is_final(const qc_client *client, qc_refusal refusal)
{
    if (refusal == QC_REFUSAL_LIMIT)
        return client->login_mode == LOGIN_PASSWORD && !client->connection.was_accepted &&
               client->connection.state == CONNECTION_OPEN;
    return refusal == QC_REFUSAL_LOGIN || refusal == QC_REFUSAL_DENIED ||
           refusal == QC_REFUSAL_PROTOCOL;
}

static void start(qc_client *client, uint64_t now_ms)
{
    struct client_connection *connection = &client->connection;
    connection->state = CONNECTION_GREETING;
    connection->started_ms = now_ms;
    connection->due_ms = now_ms + doubled(GREETING_MS, rounds_failed(connection), DOUBLINGS_MAX);
    client->transport.connect(client->context,
                              servers_at(&connection->servers, connection->current));
    hello_put(&connection->out,
              &(struct hello){.version = PROTOCOL_VERSION,
                              .login_required = client->login_required,
                              .wants_challenge = client->login_mode == LOGIN_SECRET,
                              .node_token = {client->keys.node_token,
                                             client->names_source ? LOGIN_KEY_SIZE : 0},
                              .source = slice_of(client->source),
                              .origin = client->origin});
}

static void log_in(qc_client *client)
{
    struct client_connection *connection = &client->connection;
    connection->state = CONNECTION_OPEN;
    connection->heard = true;
    connection->pinged_ms = NEVER_MS;
    connection->redirects = 0;
    connection->suspect = connection->servers.count;
    if (client->login_mode == LOGIN_SECRET)
        login_keys_put_login(&connection->out, &client->keys,
                             (struct slice){connection->challenge, connection->challenge_size},
                             client->local);
    else
        put_raw(&connection->out, client->login.data, client->login.size);
}

static void await_leader(qc_client *client, uint64_t wait_ms)
{
    client->connection.state = CONNECTION_CHOOSING;
    client->connection.due_ms = client_now(client) + wait_ms;
}

enum decoded connection_welcome(qc_client *client, struct slice payload)
{
    struct client_connection *connection = &client->connection;
    struct welcome welcome;
    if (!welcome_decode(payload, &welcome) || welcome.version != PROTOCOL_VERSION ||
        welcome.challenge.size > LOGIN_CHALLENGE_SIZE)
        return DECODED_MALFORMED;
    if (connection->state == CONNECTION_OPEN)
        return DECODED;
    if (connection->state == CONNECTION_GREETING)
        connection->lag_ms = client_now(client) - connection->started_ms;
    connection->was_welcomed = true;
    connection->challenge_size = welcome.challenge.size;
    if (welcome.challenge.size > 0)
        memcpy(connection->challenge, welcome.challenge.data, welcome.challenge.size);
    connection->leader_id = welcome.leader_id;
    size_t leader = servers_find(&connection->servers, welcome.leader_address);
    bool can_go = leader < connection->servers.count && leader != connection->current &&
                  welcome.leader_id != welcome.node_id && connection->redirects < REDIRECTS_MAX;
    if (welcome.leader_id == 0 && !client->local) {
        problem_set(&connection->last_error, "%s has no leader, so a majority may be down",
                    servers_at(&connection->servers, connection->current));
        await_leader(client, ELECTION_MS);
    } else if (client->local || !can_go) {
        log_in(client);
    } else if (leader == connection->suspect) {
        await_leader(client, SUSPECT_MS);
    } else {
        connection_drop(client);
        connection->current = leader;
        connection->redirects++;
    }
    return DECODED;
}

static void give_up_waiting(qc_client *client)
{
    if (client->connection.state == CONNECTION_GREETING)
        fail_as_suspect(client, "it does not answer");
    else if (client->connection.leader_id == 0)
        fail(client, "it has no leader, so a majority may be down", true);
    else
        log_in(client);
}

/* Requests and queries go in the order of their calls. */
static void fill(qc_client *client)
{
    struct client_connection *connection = &client->connection;
    struct outbox *outbox = &client->outbox;
    session_attach(client);
    if (connection->attachment == ATTACHING)
        return;
    uint64_t serial;
    do
        serial = queries_write(client, &connection->out, outbox_next_serial(outbox));
    while (outbox_write(outbox, &connection->out, serial, WRITE_SIZE));
}

/* Requests are taken only while the transport keeps up, so the rest stay certainly unsent. */
static void write_all(qc_client *client)
{
    struct client_connection *connection = &client->connection;
    struct buffer *out = &connection->out;
    while (connection->state != CONNECTION_DOWN) {
        if (connection->state == CONNECTION_OPEN && !connection->was_full)
            fill(client);
        if (out->failed)
            connection_lost(client, "this client is out of memory");
        if (out->size == 0)
            return;
        struct slice rest = {out->data + connection->out_sent, out->size - connection->out_sent};
        size_t taken = client->transport.send(client->context, rest);
        /* Room that was not there before shows that the node is reading. */
        connection->heard |= connection->was_full && taken > 0;
        connection->was_full = taken < rest.size;
        connection->out_sent += taken;
        if (connection->was_full)
            return;
        out->size = connection->out_sent = 0;
    }
}

static bool is_busy(const qc_client *client)
{
    const struct client_connection *connection = &client->connection;
    return !connection->accepted || connection->attachment == ATTACHING ||
           outbox_awaits_answers(&client->outbox) || client->queries.unanswered > 0;
}

static uint64_t ping_timeout_ms(const struct client_connection *connection)
{
    uint64_t earned_ms = doubled(PING_TIMEOUT_MS, connection->timeouts, DOUBLINGS_MAX);
    uint64_t observed_ms = lesser(LAGS_PER_PING_TIMEOUT * connection->lag_ms,
                                  (uint64_t)PING_TIMEOUT_MS << DOUBLINGS_MAX);
    return earned_ms > observed_ms ? earned_ms : observed_ms;
}

static void note_reply(struct client_connection *connection, uint64_t now_ms)
{
    if (connection->pinged_ms == NEVER_MS)
        return;
    uint64_t lag_ms = now_ms - connection->pinged_ms;
    connection->lag_ms = lag_ms > connection->lag_ms ? lag_ms : (connection->lag_ms + lag_ms) / 2;
    connection->pinged_ms = NEVER_MS;
}

static uint64_t silence_due(const qc_client *client)
{
    const struct client_connection *connection = &client->connection;
    if (connection->pinged_ms != NEVER_MS)
        return connection->pinged_ms + ping_timeout_ms(connection);
    if (connection->was_busy)
        return connection->quiet_since_ms + BUSY_PING_MS;
    return is_needed(client) ? connection->quiet_since_ms + IDLE_PING_MS : NEVER_MS;
}

static void leave_silent_node(qc_client *client, uint64_t now_ms)
{
    struct client_connection *connection = &client->connection;
    connection->timeouts++;
    connection->timed_out_leader_id = connection->leader_id;
    connection->timed_out_ms = now_ms;
    connection->leaves_session = connection->attachment != DETACHED;
    fail_as_suspect(client, "it has gone silent");
    connection->leaves_session = false;
}

/* A node counts as dead only when a PING times out. Silence alone proves nothing, since the
 * application may have made no call. */
static void watch_silence(qc_client *client, uint64_t now_ms)
{
    struct client_connection *connection = &client->connection;
    bool busy = is_busy(client);
    if (connection->heard || (busy && !connection->was_busy))
        connection->quiet_since_ms = now_ms;
    if (connection->heard)
        note_reply(connection, now_ms);
    connection->heard = false;
    connection->was_busy = busy;
    if (connection->leader_id != connection->timed_out_leader_id ||
        now_ms - connection->timed_out_ms > FORGET_TIMEOUTS_MS)
        connection->timeouts = 0;
    if (now_ms < silence_due(client))
        return;
    if (connection->pinged_ms != NEVER_MS) {
        leave_silent_node(client, now_ms);
        return;
    }
    connection->pinged_ms = now_ms;
    frame_end(&connection->out, frame_begin(&connection->out, FRAME_PING));
    write_all(client);
}

void client_report_held_up(qc_client *client)
{
    struct client_connection *connection = &client->connection;
    if (connection->state != CONNECTION_OPEN || connection->attachment == DETACHED)
        return;
    size_t start = frame_begin(&connection->out, FRAME_PING);
    put_u8(&connection->out, PING_HELD_UP);
    frame_end(&connection->out, start);
    client_request_turn(client);
}

void connection_work(qc_client *client, uint64_t now_ms)
{
    struct client_connection *connection = &client->connection;
    bool waits =
        connection->state == CONNECTION_GREETING || connection->state == CONNECTION_CHOOSING;
    if (waits && now_ms >= connection->due_ms)
        give_up_waiting(client);
    if (connection->state == CONNECTION_DOWN && now_ms >= connection->due_ms &&
        wants_connection(client))
        start(client, now_ms);
    write_all(client);
    if (connection->state == CONNECTION_OPEN)
        watch_silence(client, now_ms);
}

uint64_t connection_due(const qc_client *client)
{
    const struct client_connection *connection = &client->connection;
    if (connection->state == CONNECTION_OPEN)
        return silence_due(client);
    return connection->state != CONNECTION_DOWN || wants_connection(client) ? connection->due_ms
                                                                            : NEVER_MS;
}
