/* SEND, and the transactions of BEGIN, COMMIT and ABORT. */
#include "node/gateway/stomp/connection.h"

#include "node/gateway/stomp/headers.h"
#include "node/gateway/stomp/refused_headers.h"
#include "wire/base/alloc.h"

enum { TRANSACTIONS_MAX = 64 };

struct stomp_transaction {
    const char *name;
    struct gateway_transaction *transaction;
    char text[];
};

/* NULL with a problem. */
static struct stomp_transaction *named_transaction(struct stomp_command *command)
{
    const char *name = stomp_required_header(command, "transaction");
    struct stomp_transaction *found =
        name ? stomp_names_find(&command->connection->transactions, name) : NULL;
    if (name && !found)
        problem_set(&command->problem, "the transaction '%.64s' is not open: BEGIN it first", name);
    return found;
}

bool stomp_transaction_of(struct stomp_command *command, struct gateway_transaction **transaction)
{
    *transaction = NULL;
    if (!stomp_header(command->frame, "transaction"))
        return true;
    struct stomp_transaction *found = named_transaction(command);
    if (found)
        *transaction = found->transaction;
    return found != NULL;
}

bool stomp_begin(struct stomp_command *command)
{
    struct stomp_connection *connection = command->connection;
    const char *name = stomp_required_header(command, "transaction");
    if (!name)
        return false;
    if (stomp_names_find(&connection->transactions, name))
        return problem_set(&command->problem,
                           "the transaction '%.64s' is open already: choose another name", name);
    if (connection->transactions.count == TRANSACTIONS_MAX)
        return problem_set(&command->problem,
                           "%d transactions are open already: COMMIT or ABORT one",
                           TRANSACTIONS_MAX);
    struct stomp_transaction *begun = must_alloc(sizeof *begun + strlen(name) + 1);
    begun->name = memcpy(begun->text, name, strlen(name) + 1);
    begun->transaction = gateway_begin(connection->session);
    stomp_names_add(&connection->transactions, begun);
    gateway_sync(connection->session, command->token);
    return true;
}

static bool end_transaction(struct stomp_command *command, enum gateway_end how)
{
    struct stomp_transaction *found = named_transaction(command);
    if (!found)
        return false;
    gateway_end(found->transaction, command->token, how, stomp_header(command->frame, "reason"));
    stomp_names_remove(&command->connection->transactions, found);
    return true;
}

bool stomp_commit(struct stomp_command *command)
{
    return end_transaction(command, GATEWAY_COMMIT);
}

bool stomp_abort(struct stomp_command *command)
{
    return end_transaction(command, GATEWAY_ROLLBACK);
}

/* STOMP has no frame that creates a temporary queue, so its first mention does. */
static void create_if_own(struct stomp_command *command,
                          const struct gateway_destination *destination)
{
    struct stomp_connection *connection = command->connection;
    if (destination->scope != SCOPE_OWN_TEMPORARY || destination->is_topic ||
        strcmp(connection->created, destination->name) == 0)
        return;
    memcpy(connection->created, destination->name, strlen(destination->name) + 1);
    gateway_create_temporary(connection->session, command->step_token, destination->name);
}

/* The names of a composite destination all get the message, or none does. */
static void send_to_each(struct stomp_command *command,
                         const struct stomp_destinations *destinations, struct gateway_send *send)
{
    struct gateway_session *session = command->connection->session;
    bool commits = destinations->count > 1 && !send->transaction;
    if (commits)
        send->transaction = gateway_begin(session);
    for (size_t i = 0; i < destinations->count; i++) {
        bool is_last = i + 1 == destinations->count;
        send->destination = &destinations->items[i];
        create_if_own(command, send->destination);
        if (!is_last)
            qc_message_keep(send->message);
        gateway_send(session, is_last && !commits ? command->token : command->step_token, send);
    }
    if (commits)
        gateway_end(send->transaction, command->token, GATEWAY_COMMIT, NULL);
}

static bool read_destinations(struct stomp_command *command, struct stomp_destinations *found)
{
    struct stomp_connection *connection = command->connection;
    struct slice text = slice_of(stomp_header(command->frame, "destination"));
    bool text_decides = !stomp_header(command->frame, "destination-type");
    const struct gateway_destination *known =
        gateway_recall_destination(&connection->last_destination, 0, text);
    if (text_decides && known) {
        found->count = 1;
        found->items[0] = *known;
        return true;
    }
    if (!stomp_destinations_read(command->frame, gateway_temporary_prefix(connection->gateway),
                                 found, NULL, &command->problem))
        return false;
    if (text_decides && found->count == 1)
        gateway_remember_destination(&connection->last_destination, 0, text, found->items);
    return true;
}

bool stomp_send(struct stomp_command *command)
{
    const struct stomp_frame *frame = command->frame;
    struct problem *problem = &command->problem;
    const char *own = gateway_temporary_prefix(command->connection->gateway);
    const char *reply_text = stomp_header(frame, "reply-to");
    reply_text = reply_text ? reply_text : stomp_header(frame, "JMSReplyTo");
    bool has_reply_to = reply_text && *reply_text;
    struct gateway_send send = {0};
    struct gateway_destination reply_to;
    struct stomp_destinations destinations;
    if (!read_destinations(command, &destinations) ||
        (has_reply_to && !stomp_destination_parse(reply_text, own, &reply_to, problem)) ||
        !stomp_check_headers(frame, STOMP_ON_SEND, problem) ||
        !stomp_transaction_of(command, &send.transaction) ||
        !stomp_read_message(frame, &send, problem))
        return false;
    if (has_reply_to) {
        char stored[STOMP_REPLY_TO_SIZE];
        stomp_destination_as_reply_to(&reply_to, stored);
        qc_message_set_header(send.message, QC_REPLY_TO, stored);
        create_if_own(command, &reply_to);
    }
    send_to_each(command, &destinations, &send);
    return true;
}
