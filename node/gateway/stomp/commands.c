/* Which command serves a frame, and those that open and end a connection. */
#include "node/gateway/stomp/connection.h"

#include "wire/base/alloc.h"
#include "wire/base/text.h"
#include "wire/base/units.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    CLUSTER_TIMEOUT_MS = 30000,
    FASTEST_BEAT_MS = 100,
    SLOWEST_BEAT_MS = 24 * 3600 * 1000,
    BEAT_GRACE_MS = 1000,
};

static const struct {
    const char *name;
    command *serve;
} commands[] = {
    {"SEND", serve_send},
    {"ACK", serve_ack},
    {"NACK", serve_nack},
    {"BEGIN", serve_begin},
    {"COMMIT", serve_commit},
    {"ABORT", serve_abort},
    {"SUBSCRIBE", serve_subscribe},
    {"UNSUBSCRIBE", serve_unsubscribe},
    {"CONNECT", serve_connect},
    {"STOMP", serve_connect},
    {"DISCONNECT", serve_disconnect},
};

static const char *const version_names[] = {"1.0", "1.1", "1.2"};

enum outcome serve_frame(struct connection *connection, const struct stomp_frame *frame)
{
    for (size_t i = 0; i < COUNT_OF(commands); i++) {
        if (strcmp(commands[i].name, frame->command) != 0)
            continue;
        bool opens = commands[i].serve == serve_connect;
        if (opens && connection->phase != PHASE_GREETING)
            return refuse(connection, "this connection is open already: send CONNECT only once");
        if (!opens && connection->phase == PHASE_GREETING)
            return refuse(connection, "%s came before CONNECT: connect first", frame->command);
        return commands[i].serve(connection, frame);
    }
    return refuse(connection, "'%.64s' is not a command of a STOMP client", frame->command);
}

const char *required_header(struct connection *connection, const struct stomp_frame *frame,
                            const char *name)
{
    const char *value = stomp_header(frame, name);
    if (!value)
        refuse(connection, "%s needs the header '%s'", frame->command, name);
    else if (strlen(value) > STOMP_LIMIT_ID)
        refuse(connection, "the header '%s' is longer than %d bytes: shorten it", name,
               STOMP_LIMIT_ID);
    else
        return value;
    return NULL;
}

/* Takes the next item off a list parted by commas. */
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
    if (*ms > 0 && *ms < FASTEST_BEAT_MS)
        *ms = FASTEST_BEAT_MS;
    if (*ms > SLOWEST_BEAT_MS)
        *ms = SLOWEST_BEAT_MS;
    return true;
}

/* What a CONNECT frame and the gateway agree on. */
struct terms {
    enum stomp_version version;
    uint64_t client_beat_ms, our_beat_ms;
};

static bool agree(const struct stomp_frame *frame, struct terms *terms, struct problem *problem)
{
    if (!choose_version(stomp_header(frame, "accept-version"), &terms->version))
        return problem_set(problem, "no version in common: offer 1.0, 1.1 or 1.2");
    const char *beats = stomp_header(frame, "heart-beat");
    if (!beats || (take_interval(&beats, &terms->client_beat_ms) &&
                   take_interval(&beats, &terms->our_beat_ms) && !*beats))
        return true;
    return problem_set(problem, "heart-beat must be two numbers of milliseconds, as in 5000,5000");
}

static enum outcome log_in(struct connection *connection, const struct stomp_frame *frame)
{
    const char *login = stomp_header(frame, "login"), *passcode = stomp_header(frame, "passcode");
    const char *client_id = stomp_header(frame, "client-id");
    uint64_t session;
    io_random(connection->gateway->io, &session, sizeof session);
    snprintf(connection->session, sizeof connection->session, "%016" PRIx64, session);
    if (client_id && *client_id)
        connection->client_id = must_copy(client_id, strlen(client_id));

    char name[LIMIT_CLIENT_NAME + 1];
    struct slice who = slice_of(connection->client_id ? client_id : connection->session);
    snprintf(name, sizeof name, "stomp:%.*s", SLICE_ARGS(text_cut(who, 100)));
    text_make_printable(name);
    qc_options *options = qc_options_new();
    if (qc_options_set_name(options, name) != QC_OK ||
        (login && *login && qc_options_set_user(options, login, passcode ? passcode : "") != QC_OK))
        refuse(connection, "%s", qc_options_error(options));
    else
        connection->client =
            embedded_client_open(connection->gateway->io, connection->gateway->servers, options);
    qc_options_free(options);
    if (!connection->client)
        return refuse(connection, "the node is out of memory: try another");
    embedded_client_set_source(connection->client, &connection->gateway->servers,
                               io_source(connection->stream));
    qc_set_timeout(connection->client, CLUSTER_TIMEOUT_MS);
    return reply_step(connection,
                      qc_connect_async(connection->client, reply_done, connection->current));
}

enum outcome serve_connect(struct connection *connection, const struct stomp_frame *frame)
{
    struct terms terms = {0};
    struct problem problem;
    if (!agree(frame, &terms, &problem))
        return refuse(connection, "%s", problem.text);
    if (!connection->client)
        return log_in(connection, frame);

    char beats[48];
    snprintf(beats, sizeof beats, "%" PRIu64 ",%" PRIu64, terms.our_beat_ms, terms.client_beat_ms);
    stomp_put_command(&connection->out, "CONNECTED");
    stomp_put_header(&connection->out, "version", version_names[terms.version]);
    stomp_put_header(&connection->out, "server", "RaftQ/" QC_VERSION);
    stomp_put_header(&connection->out, "session", connection->session);
    stomp_put_header(&connection->out, "heart-beat", beats);
    stomp_put_end(&connection->out);

    connection->phase = PHASE_OPEN;
    connection->parser.version = connection->out.version = terms.version;
    connection->parser.body_limit = LIMIT_BODY;
    /* Early, so that a late timer or a slow network does not look like silence. */
    connection->beat_every_ms = terms.our_beat_ms * 3 / 4;
    if (terms.client_beat_ms > 0)
        connection->silence_limit_ms = 2 * terms.client_beat_ms + BEAT_GRACE_MS;
    return SERVED;
}

/* Its reply stays current, and so unanswered, until the session is closed. */
enum outcome serve_disconnect(struct connection *connection, const struct stomp_frame *frame)
{
    (void)frame;
    connection->said_goodbye = true;
    connection->phase = PHASE_FINISHING;
    return WAITING;
}
