/* The opening of a connection: who the client is, and who will serve it. */
#include "fsm/auth/account.h"
#include "node/server/internal.h"

#include <openssl/crypto.h>
#include <openssl/hmac.h>

void login_configure(struct server *server, const struct server_config *config)
{
    struct slice secret = config->replica.secret, label = slice_of(LOGIN_SECRET_LABEL);
    server->anonymous = config->anonymous;
    server->has_secret =
        secret.size > 0 && HMAC(EVP_sha256(), secret.data, (int)secret.size, label.data, label.size,
                                server->secret_proof, NULL);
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
                                  .leader_address = slice_of(server->leader.address)});
    connection_send(connection, buffer_slice(&server->frame));
}

void login_hello(struct connection *connection, struct slice payload)
{
    struct hello hello;
    if (!hello_decode(payload, &hello)) {
        connection_refuse(connection, REFUSAL_PROTOCOL, "HELLO is malformed; see docs/protocol.md");
        return;
    }
    connection->from_relay = hello.relayed;
    connection->may_be_anonymous = connection->server->anonymous && !hello.login_required;
    connection->state = CONNECTION_GREETED;
    login_welcome(connection);
}

/* Only the node that will serve it judges a password, since another's users may be out of date. */
static enum login_result judge_user(struct connection *connection, const struct login *login)
{
    struct server *server = connection->server;
    bool known = fsm_account(server->fsm, login->user) != NULL;
    if ((!login->local && !server->planner) || (!known && connection->may_be_anonymous)) {
        password_check_cancel(connection);
        return LOGIN_RIGHT;
    }
    enum login_result login_result = password_check(connection, login);
    if (login_result != LOGIN_WRONG)
        return login_result;
    /* A name that is nobody's may be a password typed in the wrong place. */
    if (leading_may_warn(server))
        io_log(server->io, IO_WARNING, "a login failed: %s%.*s",
               known ? "wrong password for user " : "no such user",
               SLICE_ARGS(known ? login->user : (struct slice){0}));
    connection_refuse(connection, REFUSAL_LOGIN,
                      "the user or the password is wrong; an administrator can set a new password "
                      "with qctl user passwd");
    return login_result;
}

static enum login_result judge_secret(struct connection *connection, struct slice proof)
{
    struct server *server = connection->server;
    connection->administrator = proof.size == SECRET_PROOF_SIZE &&
                                CRYPTO_memcmp(proof.data, server->secret_proof, proof.size) == 0;
    if (connection->administrator)
        return LOGIN_RIGHT;
    if (leading_may_warn(server))
        io_log(server->io, IO_WARNING, "a login failed: wrong secret");
    connection_refuse(connection, REFUSAL_LOGIN,
                      "the secret is not this cluster's; use the file that the nodes get as "
                      "--secret-file");
    return LOGIN_WRONG;
}

/* One that is wrong has been refused. */
static enum login_result judge(struct connection *connection, const struct login *login)
{
    if (login->mode == LOGIN_PASSWORD)
        return judge_user(connection, login);
    if (login->mode == LOGIN_SECRET && connection->server->has_secret)
        return judge_secret(connection, login->proof);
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

/* False while there is nobody to serve it. */
static bool route(struct connection *connection)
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
        relay_start(connection);
    return false;
}

bool login_frame(struct connection *connection, struct slice payload)
{
    struct login login;
    if (!login_decode(payload, &login)) {
        connection_refuse(connection, REFUSAL_PROTOCOL, "LOGIN is malformed; see docs/protocol.md");
        return true;
    }
    enum login_result login_result = judge(connection, &login);
    if (login_result != LOGIN_RIGHT)
        return login_result == LOGIN_WRONG;
    if (!login.local)
        return route(connection);
    accept_as(connection, CONNECTION_LOCAL);
    return true;
}
