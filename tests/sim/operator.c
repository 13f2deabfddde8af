/* The operator: sets the cluster up, administers it under faults, and drains it in the end. */
#include "tests/sim/actor.h"

#include "wire/base/alloc.h"

#include <inttypes.h>
#include <stdio.h>

enum { TEXT_SIZE = 32, PATIENT_MS = 30000 };

static const char *number(char text[TEXT_SIZE], uint64_t value, const char *unit)
{
    snprintf(text, TEXT_SIZE, "%" PRIu64 "%s", value, unit);
    return text;
}

static void start(struct actor *admin, const char *verb,
                  void (*ended)(struct errand *, const qc_result *), const char *const *arguments)
{
    errand_start(&admin->errand, admin, (struct errand){.verb = verb, .ended = ended}, arguments);
}

/* A chore is repeated until it is done. */
static void chore_ended(struct errand *errand, const qc_result *result)
{
    errand_unrefused(errand, result);
    errand->actor->cast->chores_done += qc_result_status(result) == QC_OK;
}

static void set_policies(struct actor *admin, void (*ended)(struct errand *, const qc_result *))
{
    char limit[TEXT_SIZE], lease[TEXT_SIZE], delay[TEXT_SIZE], length[TEXT_SIZE], size[TEXT_SIZE];
    number(limit, admin->cast->history->max_deliveries, "");
    number(lease, actor_pick(admin, 200, 1500), "ms");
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
                  traits(SUB_ALL)->dead_letters, "max-length", "30"));
}

static void set_up(struct actor *admin)
{
    struct cast *cast = admin->cast;
    size_t chore = cast->chores_done;
    if (chore < QUEUES) {
        start(admin, "queue.create", chore_ended,
              QC_ARGS("queue", traits((enum place)chore)->name));
    } else if (chore == QUEUES) {
        set_policies(admin, chore_ended);
    } else if (chore == QUEUES + 1) {
        start(admin, "subscribe", chore_ended,
              QC_ARGS("topic", "events.>", "queue", traits(SUB_ALL)->name));
    } else if (chore == QUEUES + 2) {
        start(admin, "subscribe", chore_ended,
              QC_ARGS("topic", "events.*", "queue", traits(SUB_ODD)->name, "selector", "odd"));
    } else {
        cast->stage = READY;
        cast->chores_done = 0;
    }
}

/* An earlier purge whose outcome is unknown took effect, if at all, before this one did. */
static void purge_ended(struct errand *errand, const qc_result *result)
{
    struct history *history = errand->actor->cast->history;
    if (qc_result_refusal(result) != QC_REFUSAL_NOT_FOUND)
        errand_unrefused(errand, result);
    for (size_t odd = 0; odd < 2; odd++)
        if (qc_result_status(result) == QC_OK && history->purged_until[odd] == UINT64_MAX)
            history->purged_until[odd] = ++history->moment;
}

static void purge(struct actor *admin)
{
    struct history *history = admin->cast->history;
    bool odd_only = actor_chance(admin, 70);
    history->purged_until[true] = UINT64_MAX;
    if (!odd_only)
        history->purged_until[false] = UINT64_MAX;
    start(admin, odd_only || actor_chance(admin, 50) ? "queue.purge" : "queue.delete", purge_ended,
          QC_ARGS("queue", traits(PURGED)->name, "selector", odd_only ? "odd" : NULL));
}

static void redrive_row(struct errand *errand, const qc_row *row)
{
    if (qc_row_integer(row, "redriven") > 0)
        world_count(errand->actor->cast->world, "clients: dead letters redriven");
}

static void redrive(struct actor *admin)
{
    struct history *history = admin->cast->history;
    const char *queue = traits(actor_chance(admin, 50) ? REDRIVEN : SUB_ALL)->dead_letters;
    const char *selector = actor_chance(admin, 40) ? "NOT odd" : NULL;
    const char *limit = actor_chance(admin, 40) ? "2" : NULL;
    if (history->redriven_from == 0)
        history->redriven_from = ++history->moment;
    errand_start(&admin->errand, admin, (struct errand){.verb = "redrive", .row = redrive_row},
                 QC_ARGS("queue", queue, "selector", selector, "limit", limit));
}

static void register_written(struct errand *errand, const qc_result *result)
{
    struct cast *cast = errand->actor->cast;
    errand_unrefused(errand, result);
    if (qc_result_status(result) == QC_OK)
        cast->register_confirmed = cast->register_tried;
}

static void check_row(struct errand *errand, const qc_row *row)
{
    if (qc_row_type(row, "agree") == QC_BOOLEAN && !qc_row_boolean(row, "agree"))
        history_fail(errand->actor->cast->history, "cluster.check found replicas that differ");
}

static void administer(struct actor *admin)
{
    struct cast *cast = admin->cast;
    char text[TEXT_SIZE];
    uint64_t choice = actor_pick(admin, 0, 19);
    if (choice < 2)
        purge(admin);
    else if (choice < 7)
        redrive(admin);
    else if (choice < 8)
        set_policies(admin, errand_unrefused);
    else if (choice < 11)
        start(admin, choice == 8 ? "queue.pause" : "queue.resume", errand_unrefused,
              QC_ARGS("queue", traits(WORK)->name));
    else if (choice < 12)
        start(admin, "cluster.transfer", NULL,
              QC_ARGS("id", number(text, cluster_any(cast->cluster)->id, "")));
    else if (choice < 13)
        errand_start(&admin->errand, admin,
                     (struct errand){.verb = "cluster.check", .row = check_row}, NULL);
    else
        start(admin, "policy.set", register_written,
              QC_ARGS("pattern", "register", "ttl", number(text, ++cast->register_tried, "ms")));
}

static struct node *node_in(struct cluster *cluster, enum membership membership)
{
    for (size_t i = 0; i < CLUSTER_NODES_MAX; i++)
        if (cluster->nodes[i].membership == membership)
            return &cluster->nodes[i];
    return NULL;
}

static void regrouped(struct errand *errand, const qc_result *result)
{
    struct cast *cast = errand->actor->cast;
    struct node *node = &cast->cluster->nodes[errand->expected];
    if (qc_result_status(result) != QC_OK)
        return;
    bool joined = node->membership == JOINING;
    world_count(cast->world, joined ? "fault: member added" : "fault: member removed");
    node->membership = joined ? MEMBER : REMOVED;
    /* One that is left running must not disturb the others. */
    if (!joined && world_chance(cast->world, 50))
        machine_stop(node->machine, STOP_KILL);
}

static void choose_regrouping(struct actor *admin)
{
    struct cluster *cluster = admin->cast->cluster;
    struct node *fresh = node_in(cluster, UNUSED), *old = cluster_any(cluster);
    size_t size = cluster_size(cluster);
    if (size > cluster->size_min && old != cluster->anchor && actor_chance(admin, 50))
        old->membership = LEAVING;
    else if (fresh && size < 6)
        fresh->membership = JOINING;
}

/* A change of members is asked for again and again, until it is done. */
static void regroup(struct actor *admin)
{
    struct cast *cast = admin->cast;
    struct node *node = node_in(cast->cluster, JOINING);
    node = node ? node : node_in(cast->cluster, LEAVING);
    if (node && !cast->regrouping.verb) {
        char id[TEXT_SIZE];
        bool joins = node->membership == JOINING;
        errand_start(&cast->regrouping, admin,
                     (struct errand){.verb = joins ? "cluster.add" : "cluster.remove",
                                     .expected = node->id - 1,
                                     .ended = regrouped},
                     QC_ARGS("id", number(id, node->id, ""), "address",
                             joins ? machine_address(node->machine) : NULL));
    } else if (!node && cast->stage == WORKING && actor_chance(admin, cast->habits.regrouping)) {
        choose_regrouping(admin);
    }
    errand_tend(&cast->regrouping);
}

static void listed_row(struct errand *errand, const qc_row *row)
{
    static const char *const counts[] = {"ready", "delayed", "held", "parked"};
    uint64_t left = qc_row_boolean(row, "temporary");
    for (size_t i = 0; i < COUNT_OF(counts); i++)
        left += (uint64_t)qc_row_integer(row, counts[i]);
    if (left > 0)
        world_log(
            errand->actor->cast->world, "%s is not empty: %" PRId64 " ready, %" PRId64 " held",
            qc_row_string(row, "name"), qc_row_integer(row, "ready"), qc_row_integer(row, "held"));
    errand->found += left;
}

static void listed(struct errand *errand, const qc_result *result)
{
    struct cast *cast = errand->actor->cast;
    bool answered = qc_result_status(result) == QC_OK;
    cast->empty_listings = answered && errand->found == 0 ? cast->empty_listings + 1 : 0;
    if (answered && (cast->shrank_ms == 0 || errand->found < cast->fewest_left)) {
        cast->fewest_left = errand->found;
        cast->shrank_ms = history_now_ms(cast->history);
    }
}

static void open_all_taps(struct actor *admin)
{
    for (size_t queue = 0; queue < QUEUES; queue++) {
        if (!admin->cast->habits.uses[queue])
            continue;
        tap_open(&admin->taps[2 * queue], admin, traits((enum place)queue)->name, QC_MANUAL);
        tap_open(&admin->taps[2 * queue + 1], admin, traits((enum place)queue)->dead_letters,
                 QC_MANUAL);
    }
}

/* The drain is served by a leader chosen by chance, so that every replica's bodies are on trial. */
static void drain(struct actor *admin)
{
    struct cast *cast = admin->cast;
    char id[TEXT_SIZE];
    if (cast->chores_done == 0) {
        qc_set_timeout(admin->client, PATIENT_MS);
        start(admin, "queue.resume", chore_ended, QC_ARGS("queue", traits(WORK)->name));
    } else if (cast->chores_done == 1) {
        start(admin, "cluster.transfer", NULL,
              QC_ARGS("id", number(id, cluster_any(cast->cluster)->id, "")));
        cast->chores_done++;
    } else if (!cast->probe || cast->probe->fate > FATE_DONE) {
        if (cast->history->message_count < HISTORY_MESSAGES_MAX)
            cast->probe = actor_send_plain(admin, WORK);
    } else if (cast->probe->fate == FATE_PENDING) {
        return;
    } else if (!admin->taps[0].consumer) {
        open_all_taps(admin);
    } else if (cast->empty_listings < 2) {
        errand_start(&admin->errand, admin,
                     (struct errand){.verb = "queue.list", .row = listed_row, .ended = listed},
                     NULL);
    } else if (qc_in_flight(admin->client) == 0) {
        cast->stage = FINISHED;
    }
}

void operator_act(struct actor *admin)
{
    struct cast *cast = admin->cast;
    actor_settle(admin);
    regroup(admin);
    if (!admin->errand.verb) {
        if (cast->stage == SETTING_UP)
            set_up(admin);
        else if (cast->stage == WORKING && actor_chance(admin, cast->habits.administration))
            administer(admin);
        else if (cast->stage == DRAINING)
            drain(admin);
    }
    errand_tend(&admin->errand);
}
