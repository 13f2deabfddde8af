/* Retention under faults. The operator purges COLD and replays it, and replays the rest before the
 * drain, so the checker holds every message to coming back whole and once. What the other queues
 * retain is searched, and compared with what clients did. */
#include "tests/sim/actor.h"
#include "tests/sim/checker.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#define FOR_EVER "3650d"

static void policy_ended(struct admin_call *call, const qc_result *result)
{
    admin_call_expect_accepted(call, result);
    call->actor->workload->retention.policy_set = qc_result_status(result) == QC_OK;
}

static void set_policy(struct actor *admin)
{
    char brief[LABEL_SIZE];
    snprintf(brief, sizeof brief, "%" PRIu64 "ms", actor_pick(admin, 50, 5000));
    admin_call_start(&admin->call, admin,
                     (struct admin_call){.verb = "policy.set", .ended = policy_ended},
                     QC_ARGS("pattern", ">", "retain", brief, "pattern", traits(COLD)->name,
                             "retain", FOR_EVER));
}

/* A gateway may ack a delivery before its client has read it. */
static bool may_have_acked(const struct history *history, const struct sim_message *message,
                           const char *name)
{
    const char *number = name ? strchr(name, '#') : NULL;
    const struct sim_client *client =
        number ? history_client(history, strtoul(number + 1, NULL, 10)) : NULL;
    for (const struct sim_delivery *each = message->deliveries; each; each = each->next)
        if (each->subscription->client == client && maybe_settled(each, QC_ACK))
            return true;
    return client && client->uses_gateway;
}

static void found_row(struct admin_call *call, const qc_row *row)
{
    struct history *history = call->actor->workload->history;
    const struct sim_message *message = admin_call_check_message(call, row);
    const char *state = qc_row_string(row, "state"), *by = qc_row_string(row, "ended_by");
    if (!message || !qc_row_boolean(row, "retained"))
        return;
    world_count(history->world, "checks: retained message found");
    bool possible = strcmp(state, "acked") == 0
                        ? may_have_acked(history, message, by)
                        : strcmp(state, "purged") == 0 &&
                              (message->target == COLD || may_be_deleted(message->target));
    if (!possible)
        history_fail(history, "message %zu is retained as %s by %s, which never happened",
                     message->serial, state, by ? by : "nobody");
}

static void replayed_row(struct admin_call *call, const qc_row *row)
{
    if (qc_row_integer(row, "replayed") > 0)
        world_count(call->actor->workload->world, "clients: retained messages replayed");
}

static void replay(struct actor *admin, const char *selector, const char *count,
                   void (*ended)(struct admin_call *, const qc_result *))
{
    admin_call_start(&admin->call, admin,
                     (struct admin_call){.verb = "replay", .row = replayed_row, .ended = ended},
                     QC_ARGS("queue", traits(COLD)->name, "since", FOR_EVER, "selector", selector,
                             "count", count));
}

void retention_administer(struct actor *admin)
{
    uint64_t choice = actor_pick(admin, 0, 2);
    const char *selector = actor_chance(admin, 50) ? "odd" : NULL;
    const char *count = actor_chance(admin, 30) ? "3" : NULL;
    if (!admin->workload->retention.policy_set) {
        set_policy(admin);
    } else if (choice == 0) {
        admin->workload->history->cold_purged = true;
        admin_call_start(
            &admin->call, admin,
            (struct admin_call){.verb = "queue.purge", .ended = admin_call_expect_accepted},
            QC_ARGS("queue", traits(COLD)->name, "selector", selector, "count", count));
    } else if (choice == 1) {
        replay(admin, selector, count, admin_call_expect_accepted);
    } else {
        enum sim_destination queue = (enum sim_destination)actor_pick(admin, 0, QUEUES - 1);
        admin_call_start(&admin->call, admin,
                         (struct admin_call){
                             .verb = "find", .row = found_row, .ended = admin_call_expect_accepted},
                         QC_ARGS("pattern", traits(queue)->name, "selector", selector));
    }
}

static void all_replayed(struct admin_call *call, const qc_result *result)
{
    admin_call_expect_accepted(call, result);
    call->actor->workload->retention.replayed = qc_result_status(result) == QC_OK;
}

static void counted_row(struct admin_call *call, const qc_row *row)
{
    struct workload *workload = call->actor->workload;
    workload->history->cold_evicted = qc_row_integer(row, "retained_evicted") > 0;
    workload->retention.counted = true;
    world_count(workload->world, workload->history->cold_evicted
                                     ? "fault: retained messages evicted"
                                     : "checks: all that was purged had to come back");
    if (qc_row_integer(row, "retained") > 0)
        history_fail(workload->history, "a replay of everything left messages retained");
}

bool retention_restore(struct actor *admin)
{
    const struct workload *workload = admin->workload;
    if (!workload->history->cold_purged || workload->retention.counted)
        return false;
    if (!workload->retention.replayed)
        replay(admin, NULL, NULL, all_replayed);
    else
        admin_call_start(&admin->call, admin,
                         (struct admin_call){.verb = "queue.show", .row = counted_row},
                         QC_ARGS("queue", traits(COLD)->name));
    return true;
}
