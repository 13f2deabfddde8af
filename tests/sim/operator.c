/* The operator: sets the cluster up, administers it under faults, and drains it in the end. */
#include "tests/sim/actor.h"

#include "wire/base/alloc.h"

#include <inttypes.h>
#include <stdio.h>

enum { TEXT_SIZE = 32, LONG_TIMEOUT_MS = 30000 };

static const char *number(char text[TEXT_SIZE], uint64_t value, const char *unit)
{
    snprintf(text, TEXT_SIZE, "%" PRIu64 "%s", value, unit);
    return text;
}

static void start(struct actor *admin, const char *verb,
                  void (*ended)(struct admin_call *, const qc_result *),
                  const char *const *arguments)
{
    admin_call_start(&admin->call, admin, (struct admin_call){.verb = verb, .ended = ended},
                     arguments);
}

/* A task is repeated until it is done. */
static void task_ended(struct admin_call *call, const qc_result *result)
{
    admin_call_expect_accepted(call, result);
    call->actor->workload->tasks_done += qc_result_status(result) == QC_OK;
}

static void set_policies(struct actor *admin, void (*ended)(struct admin_call *, const qc_result *))
{
    char limit[TEXT_SIZE], lease[TEXT_SIZE], delay[TEXT_SIZE], length[TEXT_SIZE], size[TEXT_SIZE];
    number(limit, admin->workload->history->max_deliveries, "");
    uint64_t lease_ms = admin->workload->history->shortest_lease_ms;
    number(lease, actor_pick(admin, lease_ms, lease_ms * 3 / 2), "ms");
    number(delay, actor_pick(admin, 0, 100), "ms");
    number(length, actor_pick(admin, 1, 10), "");
    number(size, actor_pick(admin, 1, 8), "");
    const char *multiplier = actor_chance(admin, 50) ? "1" : "2";
    const char *jitter = actor_chance(admin, 50) ? "0" : "0.2";
    start(admin, "policy.set", ended,
          QC_ARGS("pattern", ">", "max-deliveries", limit, "lease", lease, "retry-delay", delay,
                  "retry-multiplier", multiplier, "retry-jitter", jitter, "retry-max-delay",
                  "400ms", "pattern", traits(WORK)->name, "dedupe-size", size, "pattern",
                  traits(BOUNDED)->name, "max-length", length, "pattern", "sub.*", "dead-letter",
                  traits(SUB_ALL)->dead_letters, "max-length", "30", "pattern", ASIDE_QUEUE,
                  "dead-letter", traits(REDRIVEN)->dead_letters, "max-length", length));
}

static void set_up(struct actor *admin)
{
    struct workload *workload = admin->workload;
    size_t task = workload->tasks_done;
    if (task < QUEUES) {
        start(admin, "queue.create", task_ended,
              QC_ARGS("queue", traits((enum sim_destination)task)->name));
    } else if (task == QUEUES) {
        set_policies(admin, task_ended);
    } else if (task == QUEUES + 1) {
        start(admin, "subscribe", task_ended,
              QC_ARGS("topic", "events.>", "queue", traits(SUB_ALL)->name));
    } else if (task == QUEUES + 2) {
        start(admin, "subscribe", task_ended,
              QC_ARGS("topic", "events.*", "queue", traits(SUB_ODD)->name, "selector", "odd"));
    } else if (task == QUEUES + 3 && workload->history->retries_in_cluster) {
        if (history_upgraded(workload->history))
            start(admin, "policy.set", task_ended,
                  QC_ARGS("pattern", ">", "retry-in-cluster", "true"));
    } else {
        workload->phase = READY;
        workload->tasks_done = 0;
    }
}

/* An earlier purge whose outcome is unknown took effect, if at all, before this one did. A
 * deletion is a conflict while a prepared transaction uses the queue. */
static void purge_ended(struct admin_call *call, const qc_result *result)
{
    struct history *history = call->actor->workload->history;
    qc_refusal refusal = qc_result_refusal(result);
    if (refusal != QC_REFUSAL_NOT_FOUND && refusal != QC_REFUSAL_CONFLICT)
        admin_call_expect_accepted(call, result);
    for (size_t odd = 0; odd < 2; odd++)
        if (qc_result_status(result) == QC_OK && history->purged_until[odd] == UINT64_MAX)
            history->purged_until[odd] = ++history->moment;
}

static void purge(struct actor *admin)
{
    struct history *history = admin->workload->history;
    bool odd_only = actor_chance(admin, 70);
    history->purged_until[true] = UINT64_MAX;
    if (!odd_only)
        history->purged_until[false] = UINT64_MAX;
    start(admin, odd_only || actor_chance(admin, 50) ? "queue.purge" : "queue.delete", purge_ended,
          QC_ARGS("queue", traits(PURGED)->name, "selector", odd_only ? "odd" : NULL));
}

static void redrive_row(struct admin_call *call, const qc_row *row)
{
    if (qc_row_integer(row, "redriven") > 0)
        world_count(call->actor->workload->world, "clients: dead letters redriven");
}

static void redrive(struct actor *admin)
{
    struct history *history = admin->workload->history;
    const char *queue = traits(actor_chance(admin, 50) ? REDRIVEN : SUB_ALL)->dead_letters;
    const char *selector = actor_chance(admin, 40) ? "NOT odd" : NULL;
    const char *limit = actor_chance(admin, 40) ? "2" : NULL;
    if (history->redriven_from == 0)
        history->redriven_from = ++history->moment;
    admin_call_start(&admin->call, admin,
                     (struct admin_call){.verb = "redrive", .row = redrive_row},
                     QC_ARGS("queue", queue, "selector", selector, "limit", limit));
}

static void register_written(struct admin_call *call, const qc_result *result)
{
    struct workload *workload = call->actor->workload;
    admin_call_expect_accepted(call, result);
    if (qc_result_status(result) == QC_OK)
        workload->register_confirmed = workload->register_tried;
}

static void max_hold_ended(struct admin_call *call, const qc_result *result)
{
    admin_call_expect_accepted(call, result);
    call->actor->workload->max_hold_set = qc_result_status(result) == QC_OK;
}

/* The consumer of ORDERED must last. */
static void set_max_hold(struct actor *admin, uint64_t max_hold_ms)
{
    char text[TEXT_SIZE];
    start(admin, "policy.set", max_hold_ended,
          QC_ARGS("pattern", ">", "max-hold", number(text, max_hold_ms, "ms"), "pattern",
                  traits(ORDERED)->name, "max-hold", "none"));
}

static void check_row(struct admin_call *call, const qc_row *row)
{
    if (qc_row_type(row, "agree") == QC_BOOLEAN && !qc_row_boolean(row, "agree"))
        history_fail(call->actor->workload->history, "cluster.check found replicas that differ");
}

static void administer(struct actor *admin)
{
    struct workload *workload = admin->workload;
    char text[TEXT_SIZE];
    uint64_t choice = actor_pick(admin, 0, 19);
    if (choice >= 17 && history_upgraded(workload->history))
        operator_kick(admin);
    else if (choice < 2)
        purge(admin);
    else if (choice < 7)
        redrive(admin);
    else if (choice < 8)
        set_policies(admin, admin_call_expect_accepted);
    else if (choice < 11)
        start(admin, choice == 8 ? "queue.pause" : "queue.resume", admin_call_expect_accepted,
              QC_ARGS("queue", traits(WORK)->name));
    else if (choice < 12)
        start(admin, "cluster.transfer", NULL,
              QC_ARGS("id", number(text, cluster_any(workload->cluster)->id, "")));
    else if (choice < 13)
        admin_call_start(&admin->call, admin,
                         (struct admin_call){.verb = "cluster.check", .row = check_row}, NULL);
    else
        start(
            admin, "policy.set", register_written,
            QC_ARGS("pattern", "register", "ttl", number(text, ++workload->register_tried, "ms")));
}

static struct sim_node *node_in(struct cluster *cluster, enum sim_membership membership)
{
    for (size_t i = 0; i < CLUSTER_NODES_MAX; i++)
        if (cluster->nodes[i].membership == membership)
            return &cluster->nodes[i];
    return NULL;
}

static void members_changed(struct admin_call *call, const qc_result *result)
{
    struct workload *workload = call->actor->workload;
    struct sim_node *node = &workload->cluster->nodes[call->expected];
    if (qc_result_status(result) != QC_OK)
        return;
    bool joined = node->membership == JOINING;
    world_count(workload->world, joined ? "fault: member added" : "fault: member removed");
    node->membership = joined ? MEMBER : REMOVED;
    /* A removed node that is left running must not disturb the others. */
    if (!joined && world_chance(workload->world, 50))
        machine_stop(node->machine, STOP_KILL);
}

static void choose_membership_change(struct actor *admin)
{
    struct cluster *cluster = admin->workload->cluster;
    struct sim_node *fresh = node_in(cluster, UNUSED), *old = cluster_any(cluster);
    size_t size = cluster_size(cluster);
    if (size > cluster->size_min && old != cluster->permanent_member && actor_chance(admin, 50))
        old->membership = LEAVING;
    else if (fresh && size < 6)
        fresh->membership = JOINING;
}

/* A change of members is asked for again and again, until it is done. */
static void change_members(struct actor *admin)
{
    struct workload *workload = admin->workload;
    struct sim_node *node = node_in(workload->cluster, JOINING);
    node = node ? node : node_in(workload->cluster, LEAVING);
    if (node && !workload->membership_change.verb) {
        char id[TEXT_SIZE];
        bool joins = node->membership == JOINING;
        admin_call_start(&workload->membership_change, admin,
                         (struct admin_call){.verb = joins ? "cluster.add" : "cluster.remove",
                                             .expected = node->id - 1,
                                             .ended = members_changed},
                         QC_ARGS("id", number(id, node->id, ""), "address",
                                 joins ? machine_address(node->machine) : NULL));
    } else if (!node && workload->phase == WORKING &&
               actor_chance(admin, workload->mix.membership_changes)) {
        choose_membership_change(admin);
    }
    admin_call_advance(&workload->membership_change);
}

static void listed_row(struct admin_call *call, const qc_row *row)
{
    static const char *const counts[] = {"ready", "delayed", "held", "parked"};
    uint64_t left = qc_row_boolean(row, "temporary");
    if (left == 0 && strstr(qc_row_string(row, "name"), "temp."))
        history_fail(call->actor->workload->history, "a temporary queue left %s behind",
                     qc_row_string(row, "name"));
    for (size_t i = 0; i < COUNT_OF(counts); i++)
        left += (uint64_t)qc_row_integer(row, counts[i]);
    if (left > 0)
        world_log(
            call->actor->workload->world, "%s is not empty: %" PRId64 " ready, %" PRId64 " held",
            qc_row_string(row, "name"), qc_row_integer(row, "ready"), qc_row_integer(row, "held"));
    call->found += left;
    call->actor->workload->left_aside |=
        left > 0 && strcmp(qc_row_string(row, "name"), ASIDE_QUEUE) == 0;
}

static void listed(struct admin_call *call, const qc_result *result)
{
    struct workload *workload = call->actor->workload;
    bool answered = qc_result_status(result) == QC_OK;
    workload->empty_listings = answered && call->found == 0 ? workload->empty_listings + 1 : 0;
    /* A prepare whose client has gone may take effect late. */
    workload->found_no_branch &= call->found == 0;
    if (answered && (workload->shrank_ms == 0 || call->found < workload->fewest_left)) {
        workload->fewest_left = call->found;
        workload->shrank_ms = history_now_ms(workload->history);
    }
}

/* Returns whether any was missing. The policy max-hold ends one that is cut off for too long. */
static bool open_consumers(struct actor *admin)
{
    bool opened = false;
    for (size_t i = 0; i < ACTOR_CONSUMERS; i++) {
        struct sim_consumer *consumer = &admin->consumers[i];
        const struct destination_traits *queue = traits((enum sim_destination)(i / 2));
        if (consumer->handle && consumer->record->ended_by_cluster)
            actor_close_consumer(consumer);
        if (consumer->handle || !admin->workload->mix.uses[i / 2])
            continue;
        actor_open_consumer(consumer, admin, i % 2 ? queue->dead_letters : queue->name, QC_MANUAL);
        opened = true;
    }
    return opened;
}

/* The drain is served by a random leader, so that the bodies of every replica are checked. */
static void drain(struct actor *admin)
{
    struct workload *workload = admin->workload;
    char id[TEXT_SIZE];
    if (workload->tasks_done == 0) {
        qc_set_timeout(admin->client, LONG_TIMEOUT_MS);
        start(admin, "queue.resume", task_ended, QC_ARGS("queue", traits(WORK)->name));
    } else if (workload->tasks_done == 1) {
        start(admin, "cluster.transfer", NULL,
              QC_ARGS("id", number(id, cluster_any(workload->cluster)->id, "")));
        workload->tasks_done++;
    } else if (!workload->probe || workload->probe->outcome > REQUEST_DONE) {
        if (workload->history->message_count < HISTORY_MESSAGES_MAX)
            workload->probe = actor_send_plain(admin, WORK);
    } else if (workload->probe->outcome == REQUEST_PENDING || open_consumers(admin)) {
        return;
    } else if (history_upgraded(workload->history) && !workload->found_no_branch) {
        operator_end_branches(admin);
    } else if (workload->left_aside) {
        workload->left_aside = false;
        operator_move_back(admin);
    } else if (workload->empty_listings < 2) {
        admin_call_start(
            &admin->call, admin,
            (struct admin_call){.verb = "queue.list", .row = listed_row, .ended = listed}, NULL);
    } else if (qc_in_flight(admin->client) == 0) {
        workload->phase = FINISHED;
    }
}

void operator_act(struct actor *admin)
{
    struct workload *workload = admin->workload;
    const struct history *history = workload->history;
    actor_settle(admin);
    dedupe_window_advance(admin);
    change_members(admin);
    if (!admin->call.verb) {
        if (workload->phase == SETTING_UP)
            set_up(admin);
        else if (workload->phase == WORKING && history->max_hold_ms > 0 &&
                 history_upgraded(history) && !workload->max_hold_set)
            set_max_hold(admin, history->max_hold_ms);
        else if (workload->phase == WORKING && history_upgraded(history) &&
                 actor_chance(admin, workload->mix.retention))
            retention_administer(admin);
        else if (workload->phase == WORKING && actor_chance(admin, workload->mix.administration))
            administer(admin);
        else if (workload->phase == WORKING && history_upgraded(history) &&
                 workload->mix.two_phases > 0 && actor_chance(admin, 15))
            operator_end_branches(admin);
        else if (workload->phase == WORKING && history_upgraded(history) &&
                 actor_chance(admin, workload->mix.uses[REDRIVEN] ? 25 : 5))
            operator_repair(admin);
        else if (workload->phase == DRAINING && !retention_restore(admin))
            drain(admin);
    }
    admin_call_advance(&admin->call);
}
