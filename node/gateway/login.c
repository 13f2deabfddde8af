/* Logging in, and claiming a client id. */
#include "node/gateway/internal.h"

#include "client/net/transport.h"
#include "client/session/claim.h"
#include "wire/base/text.h"

#include <stdio.h>
#include <stdlib.h>

struct gateway_logging_in {
    struct gateway_operation operation;
    char *client_id, *instance;
};

static struct gateway_logging_in *login_of(struct gateway_operation *operation)
{
    return CONTAINER_OF(operation, struct gateway_logging_in, operation);
}

static void on_claim_lost(void *context, const qc_result *result)
{
    (void)result;
    closing_dismissed(context, "another connection has taken over this client id");
}

static enum gateway_step run_login(struct gateway_operation *operation)
{
    struct gateway_logging_in *login = login_of(operation);
    struct gateway_connection *connection = operation->session->connection;
    if (operation->stage == 0)
        return operation_await(operation,
                               qc_connect_async(connection->client, operation_done, operation));
    if (!login->instance)
        return STEP_STARTED;
    if (server_version(connection->core->server) == VERSION_1_0)
        return operation_refuse_newer(operation, connection->protocol->name);
    client_on_claim_lost(connection->client, on_claim_lost, connection);
    return operation_request(operation,
                             client_claim_async(connection->client, login->client_id,
                                                login->instance, operation_done, operation));
}

/* A failed login leaves the connection unable to read, so it is the one failure that ends it. */
static void finish_login(struct gateway_operation *operation)
{
    struct gateway_connection *connection = operation->session->connection;
    bool was_logging_in = connection->phase == GATEWAY_LOGGING_IN;
    if (operation->result.status != QC_OK) {
        gateway_close(connection, GATEWAY_SERVER_CLOSED);
        connection->stays = was_logging_in && login_of(operation)->instance &&
                            operation->result.refusal == QC_REFUSAL_CONFLICT;
    } else if (was_logging_in) {
        connection->phase = GATEWAY_OPEN;
    }
}

static void release_login(struct gateway_operation *operation)
{
    free(login_of(operation)->client_id);
    free(login_of(operation)->instance);
}

void gateway_login(struct gateway_session *session, struct slice token,
                   const struct gateway_login *login)
{
    static const struct gateway_operation_kind kind = {sizeof(struct gateway_logging_in), run_login,
                                                       finish_login, release_login};
    struct gateway_connection *connection = session->connection;
    INVARIANT(connection->phase == GATEWAY_GREETING);
    connection->phase = GATEWAY_LOGGING_IN;
    struct gateway_operation *operation = operation_new(session, &kind, token, 0);
    login_of(operation)->client_id = gateway_copy_text(login->client_id);
    login_of(operation)->instance = gateway_copy_text(login->instance);

    char name[LIMIT_CLIENT_NAME + 1];
    struct slice who = slice_of(login->client_id ? login->client_id : connection->id);
    snprintf(name, sizeof name, "%s:%.*s", connection->protocol->short_name,
             SLICE_ARGS(text_cut(who, 100)));
    text_make_printable(name);
    qc_options *options = qc_options_new();
    INVARIANT(options != NULL);
    bool has_user = login->user && *login->user;
    const char *password = login->password ? login->password : "";
    if (qc_options_set_name(options, name) != QC_OK ||
        (has_user && qc_options_set_user(options, login->user, password) != QC_OK)) {
        operation_fail(operation, QC_REFUSED, QC_REFUSAL_LOGIN, qc_options_error(options));
    } else {
        connection->client =
            embedded_client_open(connection->core->io, connection->core->servers, options);
        INVARIANT(connection->client != NULL);
        embedded_client_set_source(connection->client, &connection->core->servers,
                                   connection->protocol->short_name, io_source(connection->stream));
        client_stay_attached(connection->client, closing_kicked, connection);
        qc_set_timeout(connection->client, GATEWAY_CLUSTER_TIMEOUT_MS);
    }
    qc_options_free(options);
    operation_submit(operation);
}
