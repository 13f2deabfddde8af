/* Local transactions and XA branches. Both live in their connection until they are committed or
 * prepared; a prepared branch is the cluster's, and any connection can end it. */
#include "node/gateway/openwire/consumer.h"

#include "wire/envelope.h"

#include <stdio.h>
#include <stdlib.h>

enum {
    TRANSACTIONS_MAX = 1024,
    XID_PART_MAX = 64,
    XID_TEXT_SIZE = 16 + 4 * XID_PART_MAX,
    /* The codes of X/Open. */
    XA_READ_ONLY = 3,
    XA_ROLLED_BACK = 100,
    XA_ERROR = -3,
    XA_UNKNOWN_BRANCH = -4,
    XA_OUT_OF_ORDER = -6,
    XA_UNAVAILABLE = -7,
};

static const char rolled_back[] = "the JMS transaction was rolled back";

/* ---- The cluster's text for a branch's id: FORMAT:GLOBAL:BRANCH, the last two in hexadecimal ----
 */

static bool format_xid(const struct openwire_transaction_id *id, char text[XID_TEXT_SIZE])
{
    const struct slice parts[] = {id->global, id->branch};
    size_t size = (size_t)snprintf(text, XID_TEXT_SIZE, "%d", id->format);
    for (size_t i = 0; i < COUNT_OF(parts); i++) {
        if (parts[i].size > XID_PART_MAX)
            return false;
        size += (size_t)snprintf(text + size, XID_TEXT_SIZE - size, ":");
        for (size_t j = 0; j < parts[i].size; j++)
            size += (size_t)snprintf(text + size, XID_TEXT_SIZE - size, "%02x", parts[i].data[j]);
    }
    return true;
}

/* False for a branch that a client of another protocol has named in its own way. */
static bool put_xid(struct buffer *out, const char *text)
{
    char *rest;
    struct openwire_transaction_id id = {OPENWIRE_XA_TRANSACTION_ID,
                                         .format = (int32_t)strtol(text, &rest, 10)};
    uint8_t bytes[2][XID_PART_MAX];
    struct slice *parts[] = {&id.global, &id.branch};
    struct reader in = reader_of(slice_of(rest));
    for (size_t i = 0; i < COUNT_OF(parts); i++) {
        get_u8(&in);
        *parts[i] = (struct slice){bytes[i], 0};
        for (uint64_t byte; in.left > 0 && *in.at != ':' && parts[i]->size < XID_PART_MAX &&
                            id_parse(get_raw(&in, 2), &byte);)
            bytes[i][parts[i]->size++] = (uint8_t)byte;
    }
    char again[XID_TEXT_SIZE];
    if (!format_xid(&id, again) || strcmp(again, text) != 0)
        return false;
    openwire_put_object(out, &id);
    return true;
}

/* ---- The connection's transactions ---- */

static struct openwire_transaction *transaction_at(struct list *link)
{
    return CONTAINER_OF(link, struct openwire_transaction, link);
}

static void transaction_free(struct openwire_connection *connection,
                             struct openwire_transaction *transaction)
{
    connection->transaction_count--;
    list_remove(&transaction->link);
    list_remove(&transaction->replayed_link);
    buffer_release(&transaction->acked);
    buffer_release(&transaction->listed);
    free(transaction->xid);
    free(transaction);
}

void openwire_free_transactions(struct openwire_connection *connection)
{
    LIST_EACH(link, &connection->transactions)
    {
        transaction_free(connection, transaction_at(link));
    }
}

/* NULL with a problem. Prepared branches that other connections have ended make room. */
static struct openwire_transaction *transaction_new(struct openwire_command *command)
{
    struct openwire_connection *connection = command->connection;
    LIST_EACH(link, &connection->transactions)
    {
        if (connection->transaction_count < TRANSACTIONS_MAX)
            break;
        if (transaction_at(link)->is_prepared)
            transaction_free(connection, transaction_at(link));
    }
    if (connection->transaction_count == TRANSACTIONS_MAX) {
        command->refusal = QC_REFUSAL_LIMIT;
        problem_set(&command->problem, "this connection has %d open transactions: end some",
                    TRANSACTIONS_MAX);
        return NULL;
    }
    struct openwire_transaction *transaction = must_alloc(sizeof *transaction);
    transaction->serial = ++connection->last_serial;
    list_init(&transaction->link);
    list_init(&transaction->replayed_link);
    list_append(&connection->transactions, &transaction->link);
    connection->transaction_count++;
    return transaction;
}

/* An open or prepared one, or NULL. `xid` is empty for a local transaction. */
static struct openwire_transaction *find(const struct openwire_connection *connection,
                                         int64_t number, const char *xid)
{
    LIST_EACH(link, &connection->transactions)
    {
        struct openwire_transaction *each = transaction_at(link);
        if ((each->open || each->is_prepared) && each->number == number &&
            slice_is(slice_of(each->xid), xid))
            return each;
    }
    return NULL;
}

static struct openwire_transaction *transaction_for(const struct openwire_connection *connection,
                                                    uint64_t serial)
{
    LIST_EACH(link, &connection->transactions)
    {
        if (transaction_at(link)->serial == serial)
            return transaction_at(link);
    }
    return NULL;
}

static bool read_id(struct openwire_command *command, const struct openwire_transaction_id *id,
                    char xid[XID_TEXT_SIZE])
{
    xid[0] = '\0';
    return id->type == OPENWIRE_LOCAL_TRANSACTION_ID || (id->type && format_xid(id, xid)) ||
           problem_set(&command->problem,
                       "a transaction needs an id, and each part of an XA id may have %d bytes",
                       XID_PART_MAX);
}

bool openwire_transaction_of(struct openwire_command *command,
                             const struct openwire_transaction_id *id,
                             struct openwire_transaction **transaction)
{
    char xid[XID_TEXT_SIZE];
    *transaction = NULL;
    if (!id->type)
        return true;
    if (!read_id(command, id, xid))
        return false;
    *transaction = find(command->connection, id->number, xid);
    if (!*transaction || !(*transaction)->open)
        return problem_set(&command->problem, "the transaction has not begun, or has ended");
    (*transaction)->has_work = true;
    return true;
}

/* ---- Answers ---- */

/* The client reads the code from the end of the text. */
static void throw_xa(struct openwire_connection *connection, const struct openwire_head *command,
                     const char *text, int code)
{
    struct problem problem;
    problem_set(&problem, "%.580s. xaErrorCode:%d", text, code);
    openwire_throw(connection, command, "javax.transaction.xa.XAException", problem.text);
}

static void answer_xa(struct openwire_connection *connection, const struct openwire_token *token,
                      const struct gateway_result *result)
{
    if (result->status == QC_OK)
        openwire_answer(connection, token, result);
    else
        throw_xa(connection, &token->command, result->text,
                 result->status != QC_REFUSED              ? XA_UNAVAILABLE
                 : result->refusal == QC_REFUSAL_NOT_FOUND ? XA_UNKNOWN_BRANCH
                 : result->refusal == QC_REFUSAL_PROTOCOL  ? XA_OUT_OF_ORDER
                                                           : XA_ERROR);
}

static void answer_with(struct openwire_connection *connection, const struct openwire_token *token,
                        struct openwire_response response)
{
    response.answers = token->command.id;
    if (token->command.wants_answer && !connection->is_silenced)
        openwire_put_frame(&connection->out, &response);
}

/* A commit or prepare that fails is a rollback, after which the client tries its messages again. */
static void report_failure(struct openwire_connection *connection,
                           const struct openwire_token *token,
                           struct openwire_transaction *transaction,
                           const struct gateway_result *result)
{
    bool is_in_doubt = result->status == QC_UNKNOWN;
    const char *text = result->refusal == QC_REFUSAL_NOT_HELD
                           ? "a message of this transaction has been taken back, as after a "
                             "failover, and will come again"
                           : result->text;
    if (transaction->xid)
        throw_xa(connection, &token->command, text, is_in_doubt ? XA_UNAVAILABLE : XA_ROLLED_BACK);
    else
        openwire_throw(connection, &token->command,
                       is_in_doubt ? "javax.jms.JMSException"
                                   : "javax.jms.TransactionRolledBackException",
                       text);
    bool is_excused = result->status != QC_REFUSED || result->refusal == QC_REFUSAL_NOT_HELD;
    openwire_conclude_acks(connection, transaction, OPENWIRE_ROLLED_BACK, is_excused ? NULL : text);
    transaction_free(connection, transaction);
}

static void committed(struct openwire_connection *connection, const struct openwire_token *token,
                      const struct gateway_result *result)
{
    struct openwire_transaction *transaction = transaction_for(connection, token->serial);
    if (result->status != QC_OK) {
        report_failure(connection, token, transaction, result);
        return;
    }
    openwire_conclude_acks(connection, transaction, OPENWIRE_COMMITTED, NULL);
    transaction_free(connection, transaction);
    openwire_answer(connection, token, result);
}

/* The answer waits for the attempts to be on record. */
static void discarded(struct openwire_connection *connection, const struct openwire_token *token,
                      const struct gateway_result *result)
{
    (void)result;
    struct openwire_transaction *transaction = transaction_for(connection, token->serial);
    openwire_conclude_acks(connection, transaction, OPENWIRE_ROLLED_BACK, rolled_back);
    transaction_free(connection, transaction);
    struct openwire_token answer = {openwire_answer, .command = token->command};
    gateway_sync(connection->session, OPENWIRE_TOKEN(&answer));
}

static void prepared(struct openwire_connection *connection, const struct openwire_token *token,
                     const struct gateway_result *result)
{
    struct openwire_transaction *transaction = transaction_for(connection, token->serial);
    if (!transaction) {
        throw_xa(connection, &token->command, "the branch could not be prepared", XA_ROLLED_BACK);
    } else if (result->status != QC_OK) {
        report_failure(connection, token, transaction, result);
    } else {
        answer_with(connection, token,
                    (struct openwire_response){.head.type = OPENWIRE_INTEGER_RESPONSE,
                                               .result = transaction->has_work ? 0 : XA_READ_ONLY});
        if (!transaction->has_work)
            transaction_free(connection, transaction);
    }
}

static void resolved(struct openwire_connection *connection, const struct openwire_token *token,
                     const struct gateway_result *result, enum openwire_outcome outcome)
{
    struct openwire_transaction *transaction = transaction_for(connection, token->serial);
    if (transaction && result->status == QC_OK)
        openwire_conclude_acks(connection, transaction, outcome, NULL);
    if (transaction && (result->status == QC_OK || result->refusal == QC_REFUSAL_NOT_FOUND))
        transaction_free(connection, transaction);
    answer_xa(connection, token, result);
}

static void branch_committed(struct openwire_connection *connection,
                             const struct openwire_token *token,
                             const struct gateway_result *result)
{
    resolved(connection, token, result, OPENWIRE_COMMITTED);
}

static void branch_rolled_back(struct openwire_connection *connection,
                               const struct openwire_token *token,
                               const struct gateway_result *result)
{
    resolved(connection, token, result, OPENWIRE_ROLLED_BACK);
}

/* ---- Recovery ---- */

static void list_branch(struct openwire_connection *connection, const struct openwire_token *token,
                        const qc_row *row)
{
    struct openwire_transaction *scan = transaction_for(connection, token->serial);
    const char *xid = qc_row_string(row, "xid");
    if (xid && scan->listed_count < INT16_MAX)
        scan->listed_count += put_xid(&scan->listed, xid);
}

static void listed(struct openwire_connection *connection, const struct openwire_token *token,
                   const struct gateway_result *result)
{
    struct openwire_transaction *scan = transaction_for(connection, token->serial);
    if (result->cursor) {
        gateway_call(connection->session, OPENWIRE_TOKEN(token), "xa.list", NULL, result->cursor);
        return;
    }
    struct slice items = scan->listed_count > 0 ? buffer_slice(&scan->listed) : slice_of("");
    if (result->status == QC_OK)
        answer_with(connection, token,
                    (struct openwire_response){.head.type = OPENWIRE_DATA_ARRAY_RESPONSE,
                                               .array = {scan->listed_count, items}});
    else
        answer_xa(connection, token, result);
    transaction_free(connection, scan);
}

static bool recover(struct openwire_command *command)
{
    struct openwire_transaction *scan = transaction_new(command);
    if (!scan)
        return false;
    struct openwire_token token = {listed, list_branch, command->is->head, .serial = scan->serial};
    gateway_call(command->connection->session, OPENWIRE_TOKEN(&token), "xa.list", NULL, NULL);
    return true;
}

/* ---- Branches that others have ended ----
 *
 * The client keeps the messages of such a branch, and may hand them to the application again while
 * the cluster gives them to another consumer. Only closing its consumer makes it drop them. */

static void fail_later(struct openwire_consumer *consumer, struct openwire_transaction *later)
{
    gateway_add_stale_ack(later->open);
    openwire_end_consumer(
        consumer, &(struct gateway_result){QC_REFUSED, QC_REFUSAL_CONFLICT,
                                           .text = "another connection or an operator has ended "
                                                   "one of its XA branches; start a new consumer"});
}

static void note_prepared(struct openwire_connection *connection,
                          const struct openwire_token *token, const qc_row *row)
{
    (void)row;
    struct openwire_transaction *later = transaction_for(connection, token->serial);
    if (later)
        later->listed_count++;
}

/* This precedes the answer to the END of the later branch, and so its prepare. */
static void checked(struct openwire_connection *connection, const struct openwire_token *token,
                    const struct gateway_result *result)
{
    (void)result;
    struct openwire_transaction *later = transaction_for(connection, token->serial);
    struct openwire_consumer *consumer = openwire_find_consumer(connection, token->key);
    if (!later || !later->open)
        return;
    if (later->listed_count == 0 && consumer && transaction_for(connection, token->earlier))
        fail_later(consumer, later);
    later->listed_count = 0;
}

void openwire_check_earlier_branch(struct openwire_consumer *consumer, uint64_t serial,
                                   struct openwire_transaction *later)
{
    const struct openwire_transaction *earlier = transaction_for(consumer->connection, serial);
    struct openwire_token token = {checked, note_prepared, .key = consumer->key,
                                   .serial = later->serial, .earlier = serial};
    if (!earlier)
        fail_later(consumer, later);
    else if (earlier->is_prepared)
        gateway_call(consumer->connection->session, OPENWIRE_TOKEN(&token), "xa.list",
                     QC_ARGS("xid", earlier->xid), NULL);
}

/* ---- Acks that a failover has lost ----
 *
 * A client that fails over replays its open transactions without their acks. It rolls back such a
 * transaction itself, unless the connection broke after its acks had left: just before a commit, or
 * between an XA end and prepare. Then only a gap in the ids of its commands shows the loss. */

void openwire_count_command(struct openwire_connection *connection,
                            const struct openwire_head *command)
{
    connection->may_replay &= command->type != OPENWIRE_MESSAGE_ACK;
    LIST_EACH(link, &connection->replayed_transactions)
    {
        struct openwire_transaction *each =
            CONTAINER_OF(link, struct openwire_transaction, replayed_link);
        int32_t distance = (int32_t)((uint32_t)command->id - each->begin_id);
        if (distance <= 0)
            continue;
        each->later_commands++;
        each->later_ids = (uint32_t)greater(each->later_ids, (uint64_t)distance);
    }
}

/* A stale ack fails the commit or prepare, but not the repeat of a prepare that took effect. */
static void fail_if_acks_may_be_lost(const struct openwire_command *command,
                                     struct openwire_transaction *transaction)
{
    if (list_empty(&transaction->replayed_link))
        return;
    list_remove(&transaction->replayed_link);
    if (command->connection->consumers.count > 0 &&
        transaction->later_commands < transaction->later_ids) {
        gateway_add_stale_ack(transaction->open);
        transaction->has_work = true;
    }
}

/* ---- TransactionInfo ---- */

static bool begin(struct openwire_command *command, int64_t number, const char *xid)
{
    struct openwire_transaction *transaction = transaction_new(command);
    if (!transaction)
        return false;
    transaction->number = number;
    transaction->xid = *xid ? must_copy(xid, strlen(xid)) : NULL;
    transaction->open = gateway_begin(command->connection->session);
    gateway_keep_deliveries(transaction->open);
    transaction->begin_id = (uint32_t)command->is->head.id;
    if (command->connection->may_replay)
        list_append(&command->connection->replayed_transactions, &transaction->replayed_link);
    return openwire_finish(command);
}

static bool end(struct openwire_command *command, struct openwire_transaction *transaction,
                enum gateway_end how, openwire_completion *completed)
{
    command->token.completed = completed;
    gateway_end(transaction->open, OPENWIRE_TOKEN(&command->token), how, transaction->xid);
    transaction->open = NULL;
    return true;
}

static bool step_open(struct openwire_command *command, struct openwire_transaction *transaction,
                      uint8_t step)
{
    if (step == OPENWIRE_BEGIN || step == OPENWIRE_END)
        return openwire_finish(command);
    fail_if_acks_may_be_lost(command, transaction);
    command->connection->may_replay &= step != OPENWIRE_COMMIT_ONE_PHASE;
    if (step == OPENWIRE_COMMIT_ONE_PHASE)
        return end(command, transaction, GATEWAY_COMMIT, committed);
    if (step == OPENWIRE_ROLLBACK)
        return end(command, transaction, GATEWAY_DISCARD, discarded);
    if (step == OPENWIRE_PREPARE && transaction->xid) {
        transaction->is_prepared = transaction->has_work;
        return end(command, transaction, transaction->has_work ? GATEWAY_PREPARE : GATEWAY_DISCARD,
                   prepared);
    }
    command->refusal = QC_REFUSAL_PROTOCOL;
    return problem_set(&command->problem, "the transaction is not a prepared XA branch");
}

static bool resolve(struct openwire_command *command, const char *xid, bool commits)
{
    command->token.completed = commits ? branch_committed : branch_rolled_back;
    gateway_call(command->connection->session, OPENWIRE_TOKEN(&command->token),
                 commits ? "xa.commit" : "xa.rollback",
                 QC_ARGS("xid", xid, "keep", commits ? NULL : "true", "reason",
                         commits ? NULL : rolled_back),
                 NULL);
    return true;
}

static void refuse_commit(struct openwire_connection *connection,
                          const struct openwire_token *token, const struct gateway_result *result)
{
    openwire_throw(connection, &token->command, "javax.jms.TransactionRolledBackException",
                   result->text);
}

bool openwire_step_transaction(struct openwire_command *command)
{
    const struct openwire_transaction_info *info = &command->is->transaction_info;
    char xid[XID_TEXT_SIZE];
    if (info->transaction.type != OPENWIRE_LOCAL_TRANSACTION_ID)
        command->token.completed = answer_xa;
    if (info->step == OPENWIRE_RECOVER)
        return recover(command);
    if (!read_id(command, &info->transaction, xid))
        return false;
    struct openwire_transaction *transaction =
        find(command->connection, info->transaction.number, xid);
    command->token.serial = transaction ? transaction->serial : 0;
    if (transaction && transaction->open)
        return step_open(command, transaction, info->step);
    if (!transaction && info->step == OPENWIRE_BEGIN)
        return begin(command, info->transaction.number, xid);
    if (*xid && (info->step == OPENWIRE_COMMIT_TWO_PHASE || info->step == OPENWIRE_ROLLBACK))
        return resolve(command, xid, info->step == OPENWIRE_COMMIT_TWO_PHASE);
    if (transaction && info->step == OPENWIRE_PREPARE)
        command->token.completed = prepared;
    if (info->step == OPENWIRE_ROLLBACK || (transaction && info->step == OPENWIRE_PREPARE))
        return openwire_finish(command);
    if (!*xid)
        command->token.completed = refuse_commit;
    command->refusal = transaction ? QC_REFUSAL_PROTOCOL : QC_REFUSAL_NOT_FOUND;
    return problem_set(&command->problem,
                       transaction
                           ? "the branch is prepared: commit it in two phases, or roll it back"
                           : "the transaction is not open on this connection");
}
