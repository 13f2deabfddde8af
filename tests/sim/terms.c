/* Commits with terms. Workers prepare transactions and leave them in doubt, so that each has to
 * outlast the faults until the operator ends it. They also number sends, and repeat them. */
#include "tests/sim/actor.h"

#include "client/session/transaction.h"

#include <endian.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

bool actor_chooses_terms(const struct actor *actor, unsigned percent)
{
    return history_upgraded(actor->workload->history) && actor_chance(actor, percent);
}

/* The sends are not confirmed, since they arrive only later, and may turn out to be duplicates. */
static void prepared(void *context, const qc_result *result)
{
    struct sim_request *request = context;
    if (qc_result_status(result) == QC_OK)
        request_answer(request, QC_REFUSAL_NONE, "");
    else
        request_done(request, result);
}

bool actor_prepare(struct actor *actor, struct sim_request *request, qc_tx *tx)
{
    const struct workload_mix *mix = &actor->workload->mix;
    if (request->fails || !actor_chooses_terms(actor, mix->two_phases))
        return false;
    char xid[LABEL_SIZE];
    request->prepares = true;
    request->aborts = actor_chance(actor, mix->rollbacks);
    snprintf(xid, sizeof xid, "x-%" PRIu64, request->began);
    world_log(actor->workload->world, "%s prepares %s", actor->record->name, xid);
    qc_status status = qc_tx_prepare_async(tx, xid, prepared, request);
    request_started(request, status);
    if (status == QC_BUSY)
        qc_tx_discard(tx);
    return true;
}

/* An earlier rollback whose answer was lost may have ended the branch; a repeated commit succeeds.
 */
static void branch_ended(void *context, const qc_result *result)
{
    struct history *history = context;
    if (qc_result_status(result) == QC_OK)
        world_count(history->world, qc_result_row(result, 0) ? "clients: branch committed"
                                                             : "clients: branch rolled back");
    else if (qc_result_status(result) == QC_REFUSED &&
             qc_result_refusal(result) != QC_REFUSAL_NOT_FOUND)
        history_fail(history, "a prepared transaction could not be ended: %s",
                     qc_result_text(result));
}

/* A library worker's xid is x-MOMENT. OpenWire's is 0:, and then the moment's bytes in hexadecimal.
 */
static struct sim_request *request_of_xid(const struct history *history, const char *xid)
{
    bool is_decimal = xid[1] == '-';
    uint64_t number = strtoull(xid + 2, NULL, is_decimal ? 10 : 16);
    return history_request(history, is_decimal ? number : be64toh(number));
}

/* A connection that a client has left may still replay a prepare that the client saw refused. So
 * for such a client the operator awaits the vote, and follows it as a transaction manager does. */
static void branch_row(struct admin_call *call, const qc_row *row)
{
    const char *xid = qc_row_string(row, "xid");
    struct sim_request *request = request_of_xid(call->actor->workload->history, xid);
    bool follows_vote = request->client->fails_over;
    bool commits = !request->aborts && !(follows_vote && request->outcome == REQUEST_NOT_DONE);
    call->found++;
    if (follows_vote && request->outcome == REQUEST_PENDING)
        return;
    request->decided = true;
    qc_admin_step_async(call->actor->client, commits ? "xa.commit" : "xa.rollback",
                        QC_ARGS("xid", xid), NULL, branch_ended, call->actor->workload->history);
}

static void branches_listed(struct admin_call *call, const qc_result *result)
{
    struct workload *workload = call->actor->workload;
    workload->found_no_branch =
        workload->phase == DRAINING && qc_result_status(result) == QC_OK && call->found == 0;
}

void operator_end_branches(struct actor *admin)
{
    admin_call_start(
        &admin->call, admin,
        (struct admin_call){.verb = "xa.list", .row = branch_row, .ended = branches_listed}, NULL);
}

static void repeated(void *context, const qc_result *result)
{
    const struct sim_request *first = context;
    if (qc_result_status(result) != QC_OK)
        return;
    world_count(first->history->world, "checks: repeated send was a duplicate");
    if (!qc_result_duplicate(result, 0))
        history_fail(first->history, "request %" PRIu64 " was stored again", first->began);
}

static void number(const struct sim_request *request, qc_tx *tx)
{
    char producer[CLIENT_NAME_SIZE + LABEL_SIZE];
    snprintf(producer, sizeof producer, "%s:%" PRIu64, request->client->name, request->began / 8);
    tx_set_sequence(tx, producer, 1 + request->began % 8);
}

static void numbered(void *context, const qc_result *result)
{
    struct sim_request *request = context;
    request_done(request, result);
    request->history->last_numbered = request->outcome == REQUEST_DONE ? request : NULL;
}

/* The repeat is of any worker's request, so it often comes from another session. */
bool actor_commit_numbered(struct actor *actor, struct sim_request *request, qc_tx *tx)
{
    struct sim_request *earlier = request->history->last_numbered;
    if (request->message_count == 0 || !actor_chooses_terms(actor, actor->workload->mix.sequences))
        return false;
    request->commits = true;
    number(request, tx);
    qc_status status = qc_tx_commit_async(tx, numbered, request);
    request_started(request, status);
    if (status == QC_BUSY)
        qc_tx_discard(tx);
    if (earlier == NULL)
        return true;
    tx = qc_tx_begin(actor->client);
    number(earlier, tx);
    actor_fill_again(actor, earlier, tx);
    if (qc_tx_commit_async(tx, repeated, earlier) == QC_BUSY)
        qc_tx_discard(tx);
    return true;
}
