/* Which handler serves a command, the commands that open and end a connection, and the answers. */
#include "node/gateway/openwire/connection.h"

#include "node/gateway/openwire/openwire.h"
#include "wire/envelope.h"

#include <stdlib.h>

enum {
    GREETING_FRAME_LIMIT = 64 << 10,
    INACTIVITY_MS = 30000,
    SHORTEST_INACTIVITY_MS = 300,
    INACTIVITY_GRACE_MS = 1000,
    /* A JMS connection logs in only when it is first used. */
    UNUSED_FOR_MS = 3600 * 1000,
};

/* ---- Answers ---- */

static void write_exception(struct buffer *out, const struct openwire_head *command,
                            const char *class_name, const char *text)
{
    struct buffer room = {0};
    bool answers = command && command->wants_answer;
    openwire_put_frame(
        out, &(struct openwire_response){
                 .head.type = answers ? OPENWIRE_EXCEPTION_RESPONSE : OPENWIRE_CONNECTION_ERROR,
                 .answers = answers ? command->id : 0,
                 .exception = {slice_of(class_name), openwire_string(slice_of(text), &room)},
             });
    buffer_release(&room);
}

void openwire_throw(struct openwire_connection *connection, const struct openwire_head *command,
                    const char *class_name, const char *text)
{
    if (!connection->is_silenced)
        write_exception(&connection->out, command, class_name, text);
}

const char *openwire_exception_for(const struct gateway_result *result)
{
    switch (result->refusal) {
    case QC_REFUSAL_LOGIN:
    case QC_REFUSAL_DENIED:
        return "java.lang.SecurityException";
    case QC_REFUSAL_NOT_FOUND:
        return "javax.jms.InvalidDestinationException";
    case QC_REFUSAL_QUEUE_FULL:
    case QC_REFUSAL_DISK_FULL:
    case QC_REFUSAL_LIMIT:
        return "javax.jms.ResourceAllocationException";
    default:
        return "javax.jms.JMSException";
    }
}

void openwire_answer(struct openwire_connection *connection, const struct openwire_token *token,
                     const struct gateway_result *result)
{
    if (result->status != QC_OK)
        openwire_throw(connection, &token->command, openwire_exception_for(result), result->text);
    else if (token->command.wants_answer && !connection->is_silenced)
        openwire_put_frame(&connection->out,
                           &(struct openwire_response){.head.type = OPENWIRE_RESPONSE,
                                                       .answers = token->command.id});
}

static void note_step(struct openwire_connection *connection, const struct openwire_token *token,
                      const struct gateway_result *result)
{
    (void)token;
    if (result->status == QC_OK || connection->step_failure.status != QC_OK)
        return;
    problem_set(&connection->step_problem, "%s", result->text);
    connection->step_failure = (struct gateway_result){result->status, result->refusal,
                                                       .text = connection->step_problem.text};
}

struct slice openwire_step_token(void)
{
    static const struct openwire_token token = {.completed = note_step};
    return OPENWIRE_TOKEN(&token);
}

bool openwire_finish(struct openwire_command *command)
{
    if (command->token.command.wants_answer || command->token.completed != openwire_answer)
        gateway_sync(command->connection->session, OPENWIRE_TOKEN(&command->token));
    return true;
}

/* A client that fails over is better served by another node than by an exception. It repeats there
 * what was not answered here, and its sends are stored once. */
static void completed(void *self, struct slice bytes, const struct gateway_result *result)
{
    struct openwire_connection *connection = self;
    if (connection->fault_tolerant &&
        (result->status == QC_NOT_DONE || result->status == QC_UNKNOWN ||
         (result->status != QC_OK && gateway_is_aborted(connection->gateway)))) {
        connection->is_silenced = true;
        gateway_abort(connection->gateway, GATEWAY_SERVER_CLOSED);
    }
    if (bytes.size == 0)
        return;
    struct openwire_token token;
    memcpy(&token, bytes.data, sizeof token);
    struct gateway_result outcome = *result;
    if (token.completed != note_step && connection->step_failure.status != QC_OK) {
        outcome = connection->step_failure;
        connection->step_failure.status = QC_OK;
    }
    token.completed(connection, &token, &outcome);
}

static void take_row(void *self, struct slice bytes, const qc_row *row)
{
    struct openwire_token token;
    memcpy(&token, bytes.data, sizeof token);
    if (token.row)
        token.row(self, &token, row);
}

/* ---- Negotiation ---- */

/* An option is on only if both sides ask for it, so leaving out the tight encoding, the cache and
 * stack traces turns them off. */
static void write_wire_format(struct buffer *out)
{
    static const struct {
        const char *name;
        struct java_value value;
    } options[] = {
        {"TcpNoDelayEnabled", {JAVA_BOOLEAN, .integer = true}},
        {"MaxFrameSize", {JAVA_LONG, .integer = OPENWIRE_LIMIT_FRAME}},
        {"MaxInactivityDuration", {JAVA_LONG, .integer = INACTIVITY_MS}},
        {"MaxInactivityDurationInitalDelay", {JAVA_LONG, .integer = INACTIVITY_MS / 3}},
    };
    struct buffer map = {0};
    java_put_number(&map, COUNT_OF(options), 4);
    for (size_t i = 0; i < COUNT_OF(options); i++)
        java_put_entry(&map, slice_of(options[i].name), &options[i].value);
    openwire_put_frame(out, &(struct openwire_wire_format_info){
                                .head.type = OPENWIRE_WIRE_FORMAT_INFO,
                                .magic = slice_of(OPENWIRE_MAGIC),
                                .version = OPENWIRE_NEWEST_VERSION,
                                .options = buffer_slice(&map),
                            });
    buffer_release(&map);
}

static void watch_for_silence(struct openwire_connection *connection)
{
    uint64_t period_ms = connection->inactivity_ms,
             unwatched_ms = connection->name ? 0 : UNUSED_FOR_MS;
    gateway_set_heartbeats(connection->gateway, period_ms / 3,
                           period_ms > 0 ? period_ms + INACTIVITY_GRACE_MS : unwatched_ms);
}

static bool negotiate(struct openwire_command *command)
{
    struct openwire_connection *connection = command->connection;
    const struct openwire_wire_format_info *info = &command->is->wire_format_info;
    struct slice options;
    command->is_broken = true;
    if (!slice_is(info->magic, OPENWIRE_MAGIC) || !java_map_entries(info->options, &options))
        return problem_set(&command->problem, "the WireFormatInfo is malformed");
    if (info->version < OPENWIRE_OLDEST_VERSION)
        return problem_set(&command->problem,
                           "OpenWire version %d is too old: use version %d or later, as clients "
                           "since ActiveMQ 5.9 do",
                           info->version, OPENWIRE_OLDEST_VERSION);
    struct reader in = reader_of(options);
    struct java_value value;
    for (struct slice name; java_next_entry(&in, &name, &value);)
        if (slice_is(name, "MaxInactivityDuration") && value.integer > 0)
            connection->inactivity_ms =
                lesser(greater((uint64_t)value.integer, SHORTEST_INACTIVITY_MS), INACTIVITY_MS);
    connection->has_greeted = true;
    watch_for_silence(connection);
    /* A transaction manager joins the work of connections with one broker id into one branch, and
     * prepares it through only one of them. An open transaction lives in its connection, so each
     * must pass for a resource manager of its own. */
    openwire_put_frame(&connection->out,
                       &(struct openwire_broker_info){
                           .head.type = OPENWIRE_BROKER_INFO,
                           .broker = {OPENWIRE_BROKER_ID,
                                      .name = slice_of(gateway_connection_id(connection->gateway))},
                           .name = slice_of("RaftQ"),
                       });
    return true;
}

static void write_heartbeat(void *self)
{
    openwire_put_frame(&((struct openwire_connection *)self)->out,
                       &(struct openwire_head){.type = OPENWIRE_KEEP_ALIVE_INFO});
}

static bool keep_alive(struct openwire_command *command)
{
    if (command->is->head.wants_answer)
        write_heartbeat(command->connection);
    return true;
}

/* ---- Logging in and out ---- */

static void forget_login(struct openwire_connection *connection)
{
    openwire_free_consumers(connection);
    openwire_free_transactions(connection);
    btree_clear(&connection->windowed_producers);
    buffer_release(&connection->presumed_names);
    connection->advisory_consumer.type = 0;
    free(connection->name);
    free(connection->client_id);
    connection->name = connection->client_id = NULL;
}

/* A client that reconnects does not look at this answer. */
static void logged_in(struct openwire_connection *connection, const struct openwire_token *token,
                      const struct gateway_result *result)
{
    if (result->refusal == QC_REFUSAL_CONFLICT)
        openwire_throw(connection, &token->command, "javax.jms.InvalidClientIDException",
                       result->text);
    else
        openwire_answer(connection, token, result);
    if (result->status != QC_OK && connection->reconnects) {
        openwire_throw(connection, NULL, openwire_exception_for(result), result->text);
        gateway_close(connection->gateway, GATEWAY_SERVER_CLOSED);
    }
    if (result->status != QC_OK)
        forget_login(connection);
    watch_for_silence(connection);
}

static bool log_in(struct openwire_command *command)
{
    struct openwire_connection *connection = command->connection;
    const struct openwire_connection_info *info = &command->is->connection_info;
    if (connection->name && slice_is(info->connection.name, connection->name))
        return openwire_finish(command);
    if (connection->name)
        return problem_set(&command->problem, "a socket carries one connection at a time");
    struct slice name = info->connection.name;
    if (name.size == 0 || name.size > LIMIT_NAME || memchr(name.data, 0, name.size))
        return problem_set(&command->problem, "a connection's id must have 1 to %d bytes",
                           LIMIT_NAME);
    connection->name = must_copy(name.data, name.size);
    connection->client_id = openwire_copy_string(info->client_id.size ? info->client_id : name);
    connection->fault_tolerant = info->fault_tolerant;
    connection->reconnects = connection->may_replay = info->reconnects;
    char *user = openwire_copy_string(info->user), *password = openwire_copy_string(info->password);
    bool is_text = connection->client_id && (user || !info->user.data);
    struct openwire_token token = {logged_in, .command = info->head};
    if (is_text)
        gateway_login(connection->session, OPENWIRE_TOKEN(&token),
                      &(struct gateway_login){connection->client_id, user, password,
                                              .instance = connection->name});
    else
        forget_login(connection);
    free(user);
    free(password);
    return is_text ||
           problem_set(&command->problem, "the client id or the user's name is not text");
}

static void logged_out(struct openwire_connection *connection, const struct openwire_token *token,
                       const struct gateway_result *result)
{
    openwire_answer(connection, token, result);
    forget_login(connection);
    watch_for_silence(connection);
}

/* Removing a session or the connection removes what belongs to it. */
static bool remove_object(struct openwire_command *command)
{
    struct openwire_connection *connection = command->connection;
    const struct openwire_remove_info *info = &command->is->remove_info;
    uint8_t type = info->what.type;
    struct btree_key first = openwire_key(&info->what), last = first;
    if (!type)
        return problem_set(&command->problem, "a RemoveInfo must say what it removes");
    if (type == OPENWIRE_SESSION_ID)
        last.low = UINT64_MAX;
    if (type == OPENWIRE_CONNECTION_ID)
        last = (struct btree_key){UINT64_MAX, UINT64_MAX};
    if (type != OPENWIRE_CONSUMER_ID)
        openwire_remove_producers(connection, first, last);
    if (type != OPENWIRE_PRODUCER_ID)
        openwire_remove_consumers(connection, first, last, info->last_seen);
    if (type == OPENWIRE_CONSUMER_ID &&
        info->what.session == connection->advisory_consumer.session &&
        info->what.number == connection->advisory_consumer.number)
        connection->advisory_consumer.type = 0;
    if (type != OPENWIRE_CONNECTION_ID)
        return openwire_finish(command);
    /* The client's close fails if the socket ends before it has sent ShutdownInfo. */
    command->token.completed = logged_out;
    gateway_logout_and_stay(connection->gateway, OPENWIRE_TOKEN(&command->token));
    return true;
}

static bool shut_down(struct openwire_command *command)
{
    gateway_close(command->connection->gateway, GATEWAY_CLIENT_CLOSED);
    return true;
}

static bool refuse_bridge(struct openwire_command *command)
{
    command->is_broken = true;
    return problem_set(&command->problem, "RaftQ does not join a network of brokers: connect as a "
                                          "client, for example through a JMS bridge");
}

/* ---- Commands from the client ---- */

static const struct {
    openwire_handler *serve;
    bool before_login;
} handlers[OPENWIRE_TYPES] = {
    [OPENWIRE_WIRE_FORMAT_INFO] = {negotiate, true},
    [OPENWIRE_KEEP_ALIVE_INFO] = {keep_alive, true},
    [OPENWIRE_BROKER_INFO] = {refuse_bridge, true},
    [OPENWIRE_CONNECTION_CONTROL] = {openwire_finish, true},
    /* After a failover the client repeats its own placeholders for answers, which are Responses. */
    [OPENWIRE_RESPONSE] = {openwire_finish, true},
    [OPENWIRE_CONNECTION_INFO] = {log_in, true},
    [OPENWIRE_SHUTDOWN_INFO] = {shut_down, true},
    [OPENWIRE_SESSION_INFO] = {openwire_finish, false},
    [OPENWIRE_REMOVE_INFO] = {remove_object, false},
    [OPENWIRE_PRODUCER_INFO] = {openwire_add_producer, false},
    [OPENWIRE_PLAIN_MESSAGE] = {openwire_send, false},
    [OPENWIRE_BYTES_MESSAGE] = {openwire_send, false},
    [OPENWIRE_MAP_MESSAGE] = {openwire_send, false},
    [OPENWIRE_OBJECT_MESSAGE] = {openwire_send, false},
    [OPENWIRE_STREAM_MESSAGE] = {openwire_send, false},
    [OPENWIRE_TEXT_MESSAGE] = {openwire_send, false},
    [OPENWIRE_BLOB_MESSAGE] = {openwire_send, false},
    [OPENWIRE_CONSUMER_INFO] = {openwire_add_consumer, false},
    [OPENWIRE_CONSUMER_CONTROL] = {openwire_control_consumer, false},
    [OPENWIRE_MESSAGE_PULL] = {openwire_pull, false},
    [OPENWIRE_MESSAGE_ACK] = {openwire_acknowledge, false},
    [OPENWIRE_REMOVE_SUBSCRIPTION_INFO] = {openwire_unsubscribe, false},
    [OPENWIRE_DESTINATION_INFO] = {openwire_change_destination, false},
    [OPENWIRE_TRANSACTION_INFO] = {openwire_step_transaction, false},
};

static bool serve(struct openwire_command *command)
{
    struct openwire_connection *connection = command->connection;
    uint8_t type = command->is->head.type;
    command->token.command = command->is->head;
    if (connection->has_greeted == (type == OPENWIRE_WIRE_FORMAT_INFO)) {
        command->is_broken = true;
        return problem_set(&command->problem, "WireFormatInfo must come first, and only once");
    }
    if (!handlers[type].serve)
        return problem_set(&command->problem, "%s is not a command of an OpenWire client",
                           openwire_type_name(type));
    if (!handlers[type].before_login && !gateway_is_open(connection->gateway))
        return problem_set(&command->problem, "%s came before the login: send ConnectionInfo first",
                           openwire_type_name(type));
    openwire_count_command(connection, &command->is->head);
    return handlers[type].serve(command);
}

static size_t received(void *self, struct slice bytes)
{
    struct openwire_connection *connection = self;
    union openwire_object object;
    struct openwire_command command;
    command.connection = connection;
    command.is = &object;
    command.token = (struct openwire_token){.completed = openwire_answer};
    command.refusal = QC_REFUSAL_INVALID;
    size_t used = 0, limit = connection->name ? OPENWIRE_LIMIT_FRAME : GREETING_FRAME_LIMIT;
    enum openwire_parsed parsed = openwire_parse(bytes, limit, &object, &used, &command.problem);
    command.is_broken = parsed == OPENWIRE_MALFORMED;
    if (parsed == OPENWIRE_INCOMPLETE || (parsed == OPENWIRE_COMPLETE && serve(&command)))
        return used;
    gateway_refuse(connection->session, OPENWIRE_TOKEN(&command.token), command.refusal,
                   command.problem.text);
    if (!command.is_broken)
        return used;
    gateway_close(connection->gateway, GATEWAY_CLIENT_CLOSED);
    return bytes.size;
}

/* ---- Beginning and end ---- */

/* The application of a client that fails over need not hear that this node cannot serve it. */
static void write_fatal(void *self, enum gateway_fault fault, const char *text)
{
    struct openwire_connection *connection = self;
    struct problem problem;
    problem_set(&problem, "%s%s", text,
                fault == GATEWAY_EVICTED ? ": lower the prefetch, or commit sooner" : "");
    if (!connection->fault_tolerant || fault == GATEWAY_EVICTED)
        openwire_throw(connection, NULL, "javax.jms.JMSException", problem.text);
}

static void queue_changed(void *self, struct slice name, bool temporary, bool exists)
{
    openwire_advise(self, name, temporary, exists);
    openwire_follow_wildcards(self, name, temporary, exists);
}

static void release(void *self)
{
    forget_login(self);
    free(self);
}

void openwire_accept(struct gateway_core *core, struct io_stream *stream)
{
    static const struct gateway_protocol protocol = {
        .name = "OpenWire",
        .short_name = OPENWIRE_SHORT_NAME,
        .received = received,
        .completed = completed,
        .write_delivery = openwire_write_delivery,
        .consumer_ended = openwire_consumer_ended,
        .write_heartbeat = write_heartbeat,
        .write_fatal = write_fatal,
        .row = take_row,
        .queue_changed = queue_changed,
        .alarm = openwire_end_due_pulls,
        .release = release,
    };
    struct openwire_connection *connection = must_alloc(sizeof *connection);
    list_init(&connection->watching_consumers);
    list_init(&connection->pulling_consumers);
    list_init(&connection->durable_subscribers);
    list_init(&connection->transactions);
    list_init(&connection->replayed_transactions);
    write_wire_format(&connection->out);
    connection->gateway = gateway_accept(core, stream, &protocol, connection, &connection->out);
    connection->session = gateway_session_new(connection->gateway);
    uint64_t random;
    id_parse(slice_of(gateway_connection_id(connection->gateway)), &random);
    connection->sequence_start = connection->last_sequence = random >> 2;
}

void openwire_turn_away(struct io_stream *stream)
{
    struct buffer out = {0};
    write_wire_format(&out);
    write_exception(&out, NULL, "javax.jms.ResourceAllocationException",
                    "this node has no descriptors left for another connection; close some, or "
                    "raise its limit (ulimit -Hn)");
    io_send(stream, (struct slice[]){buffer_slice(&out)}, 1);
    io_close(stream);
    buffer_release(&out);
}
