/* The opening of a connection: who the client is, and who will serve it. */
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
    if (!hello_decode(payload, &hello) || hello.version == 0) {
        connection_refuse(connection, REFUSAL_PROTOCOL, "HELLO is malformed; see docs/protocol.md");
        return;
    }
    connection->from_relay = hello.relayed;
    connection->state = CONNECTION_GREETED;
    login_welcome(connection);
}

static bool may_enter(const struct server *server, const struct login *login,
                      struct problem *problem)
{
    if (login->mode == LOGIN_SECRET && server->has_secret)
        return (login->proof.size == SECRET_PROOF_SIZE &&
                CRYPTO_memcmp(login->proof.data, server->secret_proof, SECRET_PROOF_SIZE) == 0) ||
               problem_set(problem, "the secret is not this cluster's; use the file that the "
                                    "nodes get as --secret-file");
    return server->anonymous ||
           problem_set(problem, "this cluster takes no anonymous clients; log in with its "
                                "--secret-file, or start the nodes with --anonymous");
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
    struct problem problem;
    if (!login_decode(payload, &login))
        connection_refuse(connection, REFUSAL_PROTOCOL, "LOGIN is malformed; see docs/protocol.md");
    else if (!may_enter(connection->server, &login, &problem))
        connection_refuse(connection, REFUSAL_LOGIN, "%s", problem.text);
    else if (login.local)
        accept_as(connection, CONNECTION_LOCAL);
    else
        return route(connection);
    return true;
}
