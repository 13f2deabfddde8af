/* Which handler serves a frame, the frames that open and end a connection, and the replies. */
#include "node/gateway/stomp/connection.h"

#include "node/gateway/stomp/stomp.h"
#include "wire/base/alloc.h"
#include "wire/base/invariant.h"
#include "wire/base/units.h"

#include <inttypes.h>
#include <search.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    GREETING_BODY_LIMIT = 1024,
    FASTEST_BEAT_MS = 100,
    SLOWEST_BEAT_MS = 24 * 3600 * 1000,
    BEAT_GRACE_MS = 1000,
};

static const char *const version_names[] = {"1.0", "1.1", "1.2"};

/* ---- Names ---- */

static int compare_names(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

void *stomp_names_find(const struct stomp_names *names, const char *name)
{
    void **found = tfind(&name, &names->root, compare_names);
    return found ? *found : NULL;
}

void stomp_names_add(struct stomp_names *names, void *item)
{
    INVARIANT(tsearch(item, &names->root, compare_names) != NULL);
    names->count++;
}

void stomp_names_remove(struct stomp_names *names, void *item)
{
    INVARIANT(tdelete(item, &names->root, compare_names) != NULL);
    names->count--;
    free(item);
}

/* ---- CONNECT and DISCONNECT ---- */

/* Takes the next item off a list separated by commas. */
static struct slice take_item(const char **list)
{
    *list += strspn(*list, " ");
    struct slice item = {(const uint8_t *)*list, strcspn(*list, ", ")};
    *list += strcspn(*list, ",");
    *list += **list == ',';
    return item;
}

static bool choose_version(const char *offered, enum stomp_version *version)
{
    bool found = !offered;
    *version = STOMP_1_0;
    while (offered && *offered) {
        struct slice item = take_item(&offered);
        for (enum stomp_version each = *version; each <= STOMP_1_2; each++) {
            if (slice_is(item, version_names[each])) {
                *version = each;
                found = true;
            }
        }
    }
    return found;
}

static bool take_interval(const char **list, uint64_t *ms)
{
    if (!units_parse_count(take_item(list), ms))
        return false;
    if (*ms > 0)
        *ms = lesser(greater(*ms, FASTEST_BEAT_MS), SLOWEST_BEAT_MS);
    return true;
}

static char *copy_header(const struct stomp_frame *frame, const char *name)
{
    const char *value = stomp_header(frame, name);
    return value && *value ? must_copy(value, strlen(value)) : NULL;
}

static bool stomp_connect(struct stomp_command *command)
{
    struct stomp_connection *connection = command->connection;
    const struct stomp_frame *frame = command->frame;
    if (!choose_version(stomp_header(frame, "accept-version"), &connection->parser.version))
        return problem_set(&command->problem, "no version in common: offer 1.0, 1.1 or 1.2");
    const char *beats = stomp_header(frame, "heart-beat");
    if (beats && !(take_interval(&beats, &connection->client_beat_ms) &&
                   take_interval(&beats, &connection->our_beat_ms) && !*beats))
        return problem_set(&command->problem,
                           "heart-beat must be two numbers of milliseconds, as in 5000,5000");
    connection->has_greeted = true;
    connection->client_id = copy_header(frame, "client-id");
    connection->request_id = copy_header(frame, "request-id");
    gateway_login(connection->session, command->token,
                  &(struct gateway_login){connection->client_id, stomp_header(frame, "login"),
                                          stomp_header(frame, "passcode"), NULL});
    return true;
}

/* The frame has no escapes, so it is written before the version takes effect. */
static void write_connected(struct stomp_connection *connection)
{
    struct stomp_writer *out = &connection->out;
    char beats[48];
    snprintf(beats, sizeof beats, "%" PRIu64 ",%" PRIu64, connection->our_beat_ms,
             connection->client_beat_ms);
    stomp_put_command(out, "CONNECTED");
    stomp_put_header(out, "version", version_names[connection->parser.version]);
    stomp_put_header(out, "server", "RaftQ/" QC_VERSION);
    stomp_put_header(out, "session", gateway_connection_id(connection->gateway));
    stomp_put_header(out, "heart-beat", beats);
    stomp_put_header(out, "response-id", connection->request_id);
    stomp_put_end(out);

    connection->is_open = true;
    out->version = connection->parser.version;
    connection->parser.body_limit = LIMIT_BODY;
    /* Beats are sent early, so that a late timer or a slow network does not look like silence. */
    gateway_set_heartbeats(
        connection->gateway, connection->our_beat_ms * 3 / 4,
        connection->client_beat_ms > 0 ? 2 * connection->client_beat_ms + BEAT_GRACE_MS : 0);
}

static bool stomp_disconnect(struct stomp_command *command)
{
    gateway_logout(command->connection->gateway, command->token);
    return true;
}

/* ---- Frames from the client ---- */

static const struct {
    const char *name;
    stomp_handler *serve;
} handlers[] = {
    {"SEND", stomp_send},
    {"ACK", stomp_ack},
    {"NACK", stomp_nack},
    {"BEGIN", stomp_begin},
    {"COMMIT", stomp_commit},
    {"ABORT", stomp_abort},
    {"SUBSCRIBE", stomp_subscribe},
    {"UNSUBSCRIBE", stomp_unsubscribe},
    {"CONNECT", stomp_connect},
    {"STOMP", stomp_connect},
    {"DISCONNECT", stomp_disconnect},
};

static bool dispatch(struct stomp_command *command)
{
    const char *name = command->frame->command;
    for (size_t i = 0; i < COUNT_OF(handlers); i++) {
        if (strcmp(handlers[i].name, name) != 0)
            continue;
        bool opens = handlers[i].serve == stomp_connect;
        if (opens && command->connection->has_greeted)
            return problem_set(&command->problem,
                               "this connection is open already: send CONNECT only once");
        if (!opens && !command->connection->has_greeted)
            return problem_set(&command->problem, "%s came before CONNECT: connect first", name);
        return handlers[i].serve(command);
    }
    return problem_set(&command->problem, "'%.64s' is not a command of a STOMP client", name);
}

const char *stomp_required_header(struct stomp_command *command, const char *name)
{
    const char *value = stomp_header(command->frame, name);
    if (!value)
        problem_set(&command->problem, "%s needs the header '%s'", command->frame->command, name);
    else if (strlen(value) > STOMP_LIMIT_ID)
        problem_set(&command->problem, "the header '%s' is longer than %d bytes: shorten it", name,
                    STOMP_LIMIT_ID);
    else
        return value;
    return NULL;
}

static bool read_receipt(struct stomp_command *command)
{
    const char *receipt = stomp_header(command->frame, "receipt");
    struct slice text = slice_of(receipt);
    if (text.size > STOMP_LIMIT_ID)
        return problem_set(&command->problem, "the receipt is longer than %d bytes: shorten it",
                           STOMP_LIMIT_ID);
    command->step_token = text;
    command->token = (struct slice){text.data, receipt ? text.size + 1 : 0};
    return true;
}

/* A client whose own frame is wrong has chosen to leave. Any other failure is not its doing. */
static enum gateway_ending ending_after(qc_status status, qc_refusal refusal)
{
    return status == QC_INVALID || refusal == QC_REFUSAL_INVALID ? GATEWAY_CLIENT_CLOSED
                                                                 : GATEWAY_SERVER_CLOSED;
}

static size_t received(void *self, struct slice bytes)
{
    /* A frame is too large for the stack, and is done with when this call returns. */
    static struct stomp_frame frame;
    struct stomp_connection *connection = self;
    struct stomp_command command;
    command.connection = connection;
    command.frame = &frame;
    command.token = command.step_token = (struct slice){0};
    command.refusal = QC_REFUSAL_INVALID;
    size_t used;
    enum stomp_parsed parsed =
        stomp_parse(&connection->parser, bytes, &frame, &used, &command.problem);
    if (parsed == STOMP_INCOMPLETE ||
        (read_receipt(&command) && parsed == STOMP_COMPLETE && dispatch(&command)))
        return used;
    gateway_refuse(connection->session, command.token, command.refusal, command.problem.text);
    gateway_close(connection->gateway, ending_after(QC_REFUSED, command.refusal));
    return bytes.size;
}

/* ---- Frames to the client ---- */

static void write_error(struct stomp_connection *connection, const char *receipt, const char *text)
{
    struct stomp_writer *out = &connection->out;
    if (connection->has_failed)
        return;
    connection->has_failed = true;
    stomp_put_command(out, "ERROR");
    stomp_put_header(out, "message", text);
    stomp_put_header(out, "receipt-id", receipt);
    stomp_put_header(out, "version", connection->has_greeted ? NULL : "1.0,1.1,1.2");
    stomp_put_header(out, "content-type", "text/plain;charset=utf-8");
    stomp_put_body(out, slice_of(text));
}

static void completed(void *self, struct slice token, const struct gateway_result *result)
{
    struct stomp_connection *connection = self;
    bool was_deleted = stomp_is_match_token(token) && result->refusal == QC_REFUSAL_NOT_FOUND;
    if (was_deleted || stomp_browser_completed(connection, token, result))
        return;
    if (token.size > 1 && token.data[0] == '\0')
        token.size = 0;
    if (result->status != QC_OK) {
        char *receipt = token.size > 0 ? must_copy(token.data, token.size) : NULL;
        if (!connection->has_failed)
            gateway_abort(connection->gateway, ending_after(result->status, result->refusal));
        write_error(connection, receipt, result->text);
        free(receipt);
        return;
    }
    if (connection->has_failed)
        return;
    if (!connection->is_open)
        write_connected(connection);
    if (token.size == 0 || token.data[token.size - 1] != '\0')
        return;
    stomp_put_command(&connection->out, "RECEIPT");
    stomp_put_header(&connection->out, "receipt-id", (const char *)token.data);
    stomp_put_header(&connection->out, "duplicate", result->duplicate ? "true" : NULL);
    stomp_put_end(&connection->out);
}

static void write_heartbeat(void *self)
{
    put_u8(&((struct stomp_connection *)self)->out.bytes, '\n');
}

static void write_fatal(void *self, enum gateway_fault fault, const char *text)
{
    static const char *const advice[GATEWAY_FAULTS] = {
        [GATEWAY_NO_LOGIN] = ": send CONNECT first",
        [GATEWAY_UNFINISHED_FRAME] = ": end each frame with a NUL",
        [GATEWAY_NO_HEARTBEAT] = ": send them, or offer heart-beat:0,0",
        [GATEWAY_EVICTED] = ": read faster, lower activemq.prefetchSize or commit sooner",
        [GATEWAY_UNAVAILABLE] = "",
    };
    struct problem problem;
    problem_set(&problem, "%s%s", text, advice[fault]);
    write_error(self, NULL, problem.text);
}

/* ---- Beginning and end ---- */

static void release(void *self)
{
    struct stomp_connection *connection = self;
    stomp_free_subscriptions(connection);
    tdestroy(connection->transactions.root, free);
    free(connection->client_id);
    free(connection->request_id);
    free(connection);
}

void stomp_accept(struct gateway_core *core, struct io_stream *stream)
{
    static const struct gateway_protocol protocol = {
        .name = "STOMP",
        .short_name = STOMP_SHORT_NAME,
        .received = received,
        .completed = completed,
        .write_delivery = stomp_write_delivery,
        .consumer_ended = stomp_consumer_ended,
        .write_heartbeat = write_heartbeat,
        .write_fatal = write_fatal,
        .row = stomp_browser_row,
        .queue_changed = stomp_follow_wildcards,
        .alarm = stomp_resume_browsers,
        .release = release,
    };
    struct stomp_connection *connection = must_alloc(sizeof *connection);
    connection->parser = (struct stomp_parser){.version = STOMP_1_2, GREETING_BODY_LIMIT};
    list_init(&connection->subscription_list);
    connection->gateway =
        gateway_accept(core, stream, &protocol, connection, &connection->out.bytes);
    connection->session = gateway_session_new(connection->gateway);
}

void stomp_turn_away(struct io_stream *stream)
{
    static const char frame[] = "ERROR\nmessage:this node has no descriptors left for another "
                                "connection; close some, or raise its limit (ulimit -Hn)\n\n";
    io_send(stream, &(struct slice){(const uint8_t *)frame, sizeof frame}, 1);
    io_close(stream);
}
