/* The opening of a connection: who the client is, and who will serve it. */
#include "fsm/auth/account.h"
#include "node/server/internal.h"
#include "wire/version.h"

#include <openssl/crypto.h>
#include <stdio.h>

_Static_assert(sizeof((struct io_source){0}.text) > LOGIN_SOURCE_MAX, "a HELLO's source must fit");

void login_configure(struct server *server, const struct server_config *config)
{
    server->anonymous = config->anonymous;
    server->has_secret = config->replica.secret.size > 0;
    server->has_second_secret = config->replica.second_secret.size > 0;
    if (!login_keys_derive(config->replica.secret, &server->keys) ||
        !login_keys_derive(config->replica.second_secret, &server->second_keys))
        io_fail(server->io, "OpenSSL cannot compute HMAC-SHA256; check its configuration");
}

static bool is_key(struct slice given, const uint8_t *key)
{
    return given.size == LOGIN_KEY_SIZE && CRYPTO_memcmp(given.data, key, LOGIN_KEY_SIZE) == 0;
}

static struct slice challenge_of(const struct connection *connection)
{
    return (struct slice){connection->challenge,
                          connection->has_challenge ? LOGIN_CHALLENGE_SIZE : 0};
}

void login_welcome(struct connection *connection)
{
    struct server *server = connection->server;
    struct replica_status status;
    replica_status(server->replica, &status);
    server->frame.size = 0;
    welcome_put(&server->frame,
                &(struct welcome){.version = PROTOCOL_VERSION,
                                  .cluster_id = status.cluster_id,
                                  .node_id = server->id,
                                  .leader_id = server->leader.id,
                                  .leader_address = slice_of(server->leader.address),
                                  .challenge = challenge_of(connection)});
    connection_send(connection, buffer_slice(&server->frame));
}

void login_hello(struct connection *connection, struct slice payload)
{
    struct server *server = connection->server;
    struct hello hello;
    if (!hello_decode(payload, &hello)) {
        connection_refuse(connection, REFUSAL_PROTOCOL,
                          "HELLO is malformed; see docs/internals/protocol.md");
        return;
    }
    connection->from_relay = hello.relayed;
    connection->may_be_anonymous = server->anonymous && !hello.login_required;
    if (is_key(hello.node_token, server->keys.node_token) ||
        (server->has_second_secret && is_key(hello.node_token, server->second_keys.node_token))) {
        snprintf(connection->source.text, sizeof connection->source.text, "%.*s",
                 SLICE_ARGS(hello.source));
        connection->origin = hello.origin;
    } else {
        connection->source = io_source(connection->stream);
    }
    if (connection->origin.node == 0 && !hello.relayed)
        connection->origin = client_origin_of(server->id, "native", connection->source.address);
    connection->has_challenge = hello.wants_challenge && server->has_secret;
    if (connection->has_challenge)
        io_random(server->io, connection->challenge, sizeof connection->challenge);
    connection->state = CONNECTION_GREETED;
    login_welcome(connection);
}

static void log_failure(const struct connection *connection, const char *cause, struct slice user)
{
    const char *source = connection->source.text;
    if (leading_may_warn(connection->server))
        io_log(connection->server->io, IO_WARNING, "a login failed: %s%.*s%s%s", cause,
               SLICE_ARGS(user), source[0] ? ", from " : "", source);
}

/* Only the node that will serve a client checks its password, since another node's users may be out
 * of date. */
static enum login_result check_user(struct connection *connection, const struct login *login)
{
    struct server *server = connection->server;
    bool known = fsm_account(server->fsm, login->user) != NULL;
    if ((!login->local && !server->planner) || (!known && connection->may_be_anonymous)) {
        password_check_cancel(connection);
        return LOGIN_RIGHT;
    }
    struct problem problem;
    enum login_result result = password_check(connection, login, &problem);
    if (result == LOGIN_LIMITED) {
        log_failure(connection, "too many failures", (struct slice){0});
        connection_refuse(connection, REFUSAL_LIMIT, "%s", problem.text);
    } else if (result == LOGIN_WRONG) {
        /* An unknown name is not logged: it may be a password typed in the wrong place. */
        log_failure(connection, known ? "wrong password for user " : "no such user",
                    known ? login->user : (struct slice){0});
        connection_refuse(
            connection, REFUSAL_LOGIN,
            "the user or the password is wrong; an administrator can set a new password "
            "with qctl user passwd");
    }
    return result;
}

static bool proves_secret(const struct connection *connection, const struct login *login,
                          const struct login_keys *keys)
{
    uint8_t answer[LOGIN_KEY_SIZE];
    if (login->mode == LOGIN_SECRET)
        return is_key(login->proof, keys->fixed_proof);
    return connection->has_challenge && login_keys_answer(keys, challenge_of(connection), answer) &&
           is_key(login->proof, answer);
}

static enum login_result check_secret(struct connection *connection, const struct login *login)
{
    const struct server *server = connection->server;
    if (login->mode == LOGIN_SECRET && fsm_version(server->fsm) >= VERSION_1_1) {
        log_failure(connection, "the administrator's login of 1.0.0", (struct slice){0});
        connection_refuse(
            connection, REFUSAL_LOGIN,
            "this cluster no longer takes the administrator's login of 1.0.0, which "
            "can be replayed; upgrade qctl or libqclient to 1.1.0, or log in as a user");
        return LOGIN_WRONG;
    }
    connection->administrator =
        proves_secret(connection, login, &server->keys) ||
        (server->has_second_secret && proves_secret(connection, login, &server->second_keys));
    if (connection->administrator)
        return LOGIN_RIGHT;
    log_failure(connection, "wrong secret", (struct slice){0});
    connection_refuse(connection, REFUSAL_LOGIN,
                      "the secret is not this cluster's; use the file that the nodes get as "
                      "--secret-file");
    return LOGIN_WRONG;
}

/* Refuses the connection unless the result is LOGIN_RIGHT or LOGIN_PENDING. */
static enum login_result check_login(struct connection *connection, const struct login *login)
{
    if (login->mode == LOGIN_PASSWORD)
        return check_user(connection, login);
    if (login->mode != LOGIN_ANONYMOUS && connection->server->has_secret)
        return check_secret(connection, login);
    if (connection->may_be_anonymous)
        return LOGIN_RIGHT;
    connection_refuse(connection, REFUSAL_LOGIN,
                      "this cluster takes no anonymous clients; log in with --user or its "
                      "--secret-file, or start the nodes with --anonymous");
    return LOGIN_WRONG;
}

static void accept_as(struct connection *connection, enum connection_state state)
{
    static const uint8_t accepted[] = {1, 0, 0, 0, FRAME_ACCEPTED};
    connection->state = state;
    io_timer_set(connection->deadline, IO_NEVER);
    connection_send(connection, (struct slice){accepted, sizeof accepted});
}

/* Serves the connection or relays it. Returns whether its LOGIN is consumed. */
static bool route(struct connection *connection, enum login_mode mode)
{
    struct server *server = connection->server;
    if (server->planner) {
        leading_admit(connection);
        accept_as(connection, CONNECTION_SERVED);
        return true;
    }
    if (server->leader.id == 0 || server->leader.id == server->id)
        return false;
    /* Nodes that disagree on the leader must not pass a connection round. */
    if (connection->from_relay)
        connection_close(connection);
    else
        relay_start(connection, mode);
    return connection->awaits_leaders_challenge;
}

bool login_frame(struct connection *connection, struct slice payload)
{
    struct login login;
    if (!login_decode(payload, &login)) {
        connection_refuse(connection, REFUSAL_PROTOCOL,
                          "LOGIN is malformed; see docs/internals/protocol.md");
        return true;
    }
    enum login_result result = check_login(connection, &login);
    if (result != LOGIN_RIGHT)
        return result != LOGIN_PENDING;
    if (!login.local)
        return route(connection, login.mode);
    accept_as(connection, CONNECTION_LOCAL);
    return true;
}
