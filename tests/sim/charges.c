/* The promise that a message uses up its deliveries only through its own rollbacks, or through
 * consumers that die, hang or leave on it.
 *
 * Each delivery shows the copy's failed attempts, and each attempt names a client. An attempt must
 * be explained by what that client did, or by a fault that cut it off or paused it. The count of
 * deliveries, and a death at the limit, must then follow from the attempts. */
#include "tests/sim/checker.h"

#include "wire/base/alloc.h"
#include "wire/limits.h"

enum {
    /* Of a lease, this much may go on a healthy commit and the way to the client and back. */
    TRANSIT_MS = 100,
    /* A copy is delivered in isolation after so many failures that it shared, and is not charged
     * for so many more that it then shares with other consumers of its client. */
    SHARED_FAILURES_MAX = 2,
    ISOLATED_RETRIES_MAX = 6,
};

#define CUTS_OFF (DISTURBANCE_NETWORK | DISTURBANCE_SILENT_NODE | DISTURBANCE_CLIENT_PAUSE)

/* An attempt, and what the history says of it. */
struct charge {
    struct sim_attempt attempt;
    struct sim_client *client;
    const struct sim_delivery *shown_by;
    const struct sim_delivery *delivery; /* That failed, if its client saw it. */
    uint64_t from_ms, until_ms;          /* In true time. */
    const void *batch;                   /* The abort or the close that rolled it back. */
    bool alone;                          /* No other message can have failed with it. */
    bool shared;                         /* Another message is known to have. */
};

struct charges {
    struct charge *items;
    size_t count;
};

static struct charges charges_in(const struct buffer *buffer)
{
    return (struct charges){(struct charge *)(void *)buffer->data,
                            buffer->size / sizeof(struct charge)};
}

static bool is_loss(const struct charge *charge)
{
    return charge->attempt.outcome >= OUTCOME_CONSUMER_LOST;
}

/* Version 1.0.0 made no such promise. */
static bool is_promised_to(const struct history *history, const struct sim_client *client)
{
    return client->began_ms >= history->upgraded_ms;
}

/* ---- Faults ---- */

/* A fault has an effect until the client has had an answer to a request that it made afterwards. */
static bool was_disturbed(const struct history *history, const struct sim_client *client,
                          unsigned kinds, uint64_t from_ms, uint64_t until_ms)
{
    uint64_t well_ms = client->began_ms;
    for (const struct sim_request *each = history->requests; each; each = each->older) {
        /* The library answers an empty transaction by itself. */
        if (each->client == client && each->answered &&
            each->message_count + each->settled_count > 0 &&
            each->ended_ms + TRANSIT_MS < from_ms) {
            well_ms = each->began_ms;
            break;
        }
    }
    const struct disturbance *all = (const void *)history->disturbances.data;
    for (size_t i = 0; i < history->disturbances.size / sizeof *all; i++)
        if ((all[i].kind & kinds) && (!all[i].client || all[i].client == client->machine) &&
            all[i].from_ms <= until_ms && all[i].until_ms >= well_ms)
            return true;
    return false;
}

bool maybe_cut_off(const struct history *history, const struct sim_client *client, uint64_t from_ms,
                   uint64_t until_ms)
{
    return was_disturbed(history, client, CUTS_OFF | DISTURBANCE_OUTAGE, from_ms, until_ms);
}

/* ---- Explaining an attempt ---- */

/* Whether the request leaves it to the library and the cluster to end the deliveries that it
 * settles. */
static bool is_handed_over(const struct sim_request *request)
{
    return !request->dropped && (request->commits || !request->timed_out);
}

/* Whether the client's settlement, rather than the close of its consumer, ended the delivery. */
static bool settled_before_leaving(const struct sim_delivery *delivery)
{
    const struct sim_request *request = delivery->settlement;
    uint64_t left = delivery->subscription->left;
    return request && is_handed_over(request) && (left == 0 || request->began < left);
}

/* When its client stopped sitting on the delivery. */
static uint64_t let_go_ms(const struct sim_delivery *delivery)
{
    const struct sim_request *request = delivery->settlement;
    if (!request || !is_handed_over(request))
        return delivery->by_receipt ? SIM_NEVER : delivery->subscription->left_ms;
    bool is_kept = delivery->subscription->client->keeps_failed &&
                   (delivery->how == QC_ROLLBACK || request->aborts ||
                    (request->commits && request->outcome != REQUEST_DONE));
    return delivery->by_receipt || (settled_before_leaving(delivery) && !is_kept)
               ? request->began_ms
               : delivery->subscription->left_ms;
}

/* The library rolls back all that was left unsettled. A gateway charges only the oldest message,
 * and only if the subscription settled nothing. */
static bool is_charged_for_leaving(const struct history *history,
                                   const struct sim_delivery *delivery, uint64_t until_ms)
{
    const struct sim_subscription *subscription = delivery->subscription;
    const struct sim_client *client = subscription->client;
    if (subscription->left == 0)
        return false;
    /* A commit that timed out releases its messages, but perhaps only after the close. */
    if (!client->uses_gateway)
        return !settled_before_leaving(delivery) || delivery->settlement->timed_out;
    /* In an outage the cluster may take older messages back, of which the client is not told. */
    return !subscription->has_settled &&
           (delivery->tag == subscription->first_tag ||
            was_disturbed(history, client,
                          DISTURBANCE_NETWORK | DISTURBANCE_SILENT_NODE | DISTURBANCE_OUTAGE,
                          subscription->began_ms, until_ms));
}

/* Whether its consumer's close said that the application never had the delivery. */
static bool was_only_prefetched(const struct sim_delivery *delivery)
{
    const struct sim_subscription *subscription = delivery->subscription;
    return subscription->tells_last_seen &&
           (!subscription->last_seen || delivery->tag > subscription->last_seen->tag);
}

static bool is_covered_by_close(const struct sim_delivery *delivery)
{
    return delivery->subscription->names_last_seen && !was_only_prefetched(delivery);
}

/* A client that sorts may have passed over a lower priority than that of the message it names. The
 * gateway knows that priority only while the message is unsettled. */
static bool must_be_charged_by_close(const struct sim_delivery *delivery)
{
    const struct sim_delivery *named = delivery->subscription->last_seen;
    return is_covered_by_close(delivery) && !delivery->settlement && !named->settlement &&
           delivery->message->priority >= named->message->priority;
}

static bool explain_rollback(const struct history *history, struct charge *charge,
                             const struct sim_delivery *delivery)
{
    const struct sim_request *request = delivery->settlement;
    if (charge->attempt.by_close) {
        charge->batch = charge->client->uses_gateway ? NULL : delivery->subscription;
        return is_charged_for_leaving(history, delivery, charge->until_ms);
    }
    if (delivery->retries > 0) {
        charge->shared = delivery->shared;
        charge->alone = !delivery->shared && (!request->prepares || request->settled_count == 1);
        return true;
    }
    if (request && request->aborts && !request->dropped && settled_before_leaving(delivery)) {
        charge->batch = request;
        charge->alone = request->settled_count == 1;
        return true;
    }
    charge->alone = true;
    return maybe_settled(delivery, QC_ROLLBACK) || is_covered_by_close(delivery) ||
           (delivery->reported_seen && delivery->subscription->left != 0);
}

static bool was_held_for(const struct sim_delivery *delivery, uint64_t length_ms, uint64_t until_ms)
{
    return !delivery->subscription->auto_ack &&
           lesser(let_go_ms(delivery), until_ms) + TRANSIT_MS >= delivery->at_ms + length_ms;
}

bool maybe_lapsed(const struct sim_delivery *delivery, uint64_t until_ms)
{
    return (!delivery->subscription->keeps_leases || delivery->by_receipt) &&
           was_held_for(delivery, delivery->lease_ms, until_ms);
}

static bool explain_by_delivery(const struct history *history, struct charge *charge,
                                const struct sim_delivery *delivery)
{
    if (delivery->subscription->client != charge->client)
        return false;
    switch (charge->attempt.outcome) {
    case OUTCOME_REJECTED:
        charge->alone = true;
        return maybe_settled(delivery, QC_REJECT) || maybe_settled(delivery, QC_GIVE_UP);
    case OUTCOME_ROLLED_BACK:
        return explain_rollback(history, charge, delivery);
    case OUTCOME_LEASE_LAPSED:
        return charge->attempt.max_hold
                   ? was_held_for(delivery, history->max_hold_ms, charge->until_ms)
                   : maybe_lapsed(delivery, charge->until_ms);
    default:
        return false;
    }
}

/* A client may never have seen the delivery that it lost. `since_ms` is the earliest time at which
 * it saw the copy, if it did. */
static const char *explain_loss(const struct history *history, const struct charge *charge,
                                uint64_t since_ms)
{
    const struct sim_client *client = charge->client;
    bool lost = charge->attempt.outcome == OUTCOME_CONSUMER_LOST;
    if (client->uses_gateway && lost && !client->settles)
        return NULL;
    if (client->died_ms <= charge->until_ms)
        return "checks: attempt explained by its client's death";
    unsigned kinds = client->uses_gateway && lost ? DISTURBANCE_NETWORK : CUTS_OFF;
    return was_disturbed(history, client, kinds, lesser(since_ms, charge->from_ms),
                         charge->until_ms)
               ? "checks: attempt explained by a fault"
               : NULL;
}

static unsigned times_charged(struct charges earlier, const struct sim_delivery *delivery)
{
    unsigned count = 0;
    for (size_t i = 0; i < earlier.count; i++)
        count += earlier.items[i].delivery == delivery;
    return count;
}

/* The delivery that failed lies from `first` on, and before the one that showed the attempt. */
static const char *find_explanation(const struct history *history, struct charges earlier,
                                    struct charge *charge, const struct sim_delivery *first)
{
    const struct sim_attempt *attempt = &charge->attempt;
    if (attempt->outcome == OUTCOME_LEASE_LAPSED &&
        (attempt->max_hold ? history->max_hold_ms == 0 : charge->client->uses_gateway))
        return NULL;
    const struct charge unexplained = *charge;
    uint64_t since_ms = SIM_NEVER;
    for (const struct sim_delivery *each = first; each != charge->shown_by;
         each = next_in(each->next, each->home)) {
        if (each->subscription->client == charge->client)
            since_ms = lesser(since_ms, each->at_ms);
        struct charge explained = unexplained;
        if (times_charged(earlier, each) >=
                each->retries + (each->retries == 0 || attempt->outcome != OUTCOME_ROLLED_BACK) ||
            !explain_by_delivery(history, &explained, each))
            continue;
        if (!charge->delivery) {
            *charge = explained;
            charge->delivery = each;
        } else if (each->at_ms <= charge->until_ms) {
            /* Either delivery may be the one, so only what holds for both is known. */
            charge->alone &= explained.alone;
            charge->shared &= explained.shared;
            charge->batch = charge->batch == explained.batch ? charge->batch : NULL;
        }
    }
    if (charge->delivery)
        return "checks: attempt explained by its client's act";
    return is_loss(charge) ? explain_loss(history, charge, since_ms) : NULL;
}

/* ---- Gathering the attempts of a copy ---- */

static bool same_attempt(const struct sim_attempt *a, const struct sim_attempt *b)
{
    return a->time_ms == b->time_ms && a->client == b->client && a->outcome == b->outcome;
}

/* How many of the delivery's attempts are the last of those known: it shows only the latest. */
static size_t count_known(struct charges known, const struct sim_delivery *delivery)
{
    for (size_t count = lesser(known.count, delivery->attempt_count); count > 0; count--) {
        size_t same = 0;
        while (same < count && same_attempt(&known.items[known.count - count + same].attempt,
                                            &delivery->attempts[same]))
            same++;
        if (same == count)
            return count;
    }
    return 0;
}

static struct charge charge_of(const struct history *history, const struct sim_delivery *delivery,
                               const struct sim_attempt *attempt)
{
    struct charge charge = {
        .attempt = *attempt,
        .client = history_client(history, attempt->client),
        .shown_by = delivery,
        .from_ms = delivery->message->request->began_ms,
        .until_ms = delivery->at_ms,
    };
    /* The attempt's own time narrows that, unless the cluster's clocks were far off. */
    uint64_t slack_ms = delivery->time_slack_ms, time_ms = attempt->time_ms - history->epoch_ms;
    if (time_ms + slack_ms >= charge.from_ms &&
        time_ms + slack_ms <= charge.until_ms + 2 * slack_ms) {
        charge.until_ms = lesser(charge.until_ms, time_ms + slack_ms);
        charge.from_ms = greater(charge.from_ms + 2 * slack_ms, time_ms + slack_ms) - 2 * slack_ms;
    }
    return charge;
}

static struct charges charges_from(const struct buffer *buffer, size_t start)
{
    struct charges all = charges_in(buffer);
    return start < all.count ? (struct charges){all.items + start, all.count - start}
                             : (struct charges){0};
}

static void gather_copy(struct history *history, const struct sim_delivery *first,
                        struct buffer *all)
{
    size_t start = charges_in(all).count;
    for (const struct sim_delivery *each = first; each; each = next_in(each->next, each->home)) {
        if (each->subscription->client->uses_gateway)
            continue;
        for (size_t i = count_known(charges_from(all, start), each); i < each->attempt_count; i++) {
            struct charge charge = charge_of(history, each, &each->attempts[i]);
            if (is_promised_to(history, charge.client)) {
                const char *why =
                    find_explanation(history, charges_from(all, start), &charge, first);
                if (why)
                    world_count(history->world, why);
                else
                    history_fail(history,
                                 "message %zu in %s was charged with '%s' for no fault of %s",
                                 each->message->serial, traits(each->home)->name,
                                 outcome_name(charge.attempt.outcome), charge.client->name);
            }
            put_raw(all, &charge, sizeof charge);
        }
        first = each;
    }
}

static bool failed_together(const struct charge *a, const struct charge *b)
{
    if (a->client != b->client || !same_attempt(&a->attempt, &b->attempt) ||
        (a->shown_by->message == b->shown_by->message && a->shown_by->home == b->shown_by->home))
        return false;
    if (a->attempt.outcome == OUTCOME_CONSUMER_LOST)
        return true;
    if (!a->delivery || !b->delivery)
        return false;
    if (a->attempt.outcome == OUTCOME_LEASE_LAPSED)
        return !a->attempt.max_hold && !b->attempt.max_hold && !a->delivery->by_receipt &&
               !b->delivery->by_receipt;
    return a->batch && a->batch == b->batch;
}

static void mark_shared(struct charges all)
{
    for (size_t a = 0; a < all.count; a++)
        for (size_t b = 0; b < a; b++)
            if (failed_together(&all.items[a], &all.items[b]))
                all.items[a].shared = all.items[b].shared = true;
}

/* ---- Counts and deaths ---- */

static size_t count_maybe_shared(struct charges shown, bool losses_only)
{
    size_t count = 0;
    for (size_t i = 0; i < shown.count; i++)
        count += !shown.items[i].alone && (!losses_only || is_loss(&shown.items[i]));
    return count;
}

/* The limit is not applied while a client keeps a message that has failed. */
static uint64_t limit_of(const struct history *history, const struct sim_delivery *delivery)
{
    uint64_t limit = history->max_deliveries;
    for (const struct sim_delivery *each = delivery->message->deliveries; each != delivery;
         each = each->next)
        limit += each->home == delivery->home ? each->retries : 0;
    return limit;
}

/* Each time leaves the copy uncounted, and in isolation. */
static size_t times_maybe_spared(const struct sim_delivery *delivery)
{
    size_t count = 0;
    for (const struct sim_delivery *each = delivery->message->deliveries; each != delivery;
         each = each->next)
        count += each->home == delivery->home && maybe_spared(each);
    return count;
}

/* `shown` is all that the copy has failed. A shared failure is charged only once the copy has
 * failed alone in the same way, so each may earn it one more delivery. */
static const char *fault_of_count(const struct history *history,
                                  const struct sim_delivery *delivery, struct charges shown)
{
    size_t maybe_shared = count_maybe_shared(shown, false);
    size_t uncounted = maybe_shared > 0 ? lesser(maybe_shared - 1, ISOLATED_RETRIES_MAX) : 0;
    uncounted += times_maybe_spared(delivery);
    if (delivery->count > shown.count + 1)
        return "was charged with a delivery that did not fail";
    if (delivery->count + uncounted < shown.count + 1)
        return "had a delivery that was not counted";
    bool failed_alone = shown.count > 0 && shown.items[shown.count - 1].alone;
    size_t earned = lesser(count_maybe_shared(shown, failed_alone), SHARED_FAILURES_MAX);
    return delivery->count > limit_of(history, delivery) + earned ? "was delivered beyond its limit"
                                                                  : NULL;
}

static const char *fault_of_death(const struct history *history, struct charges shown)
{
    if (shown.count == 0 || shown.count < history->max_deliveries)
        return "was dead-lettered before it had used up its deliveries";
    const struct charge *last = &shown.items[shown.count - 1];
    if (shown.count > ISOLATED_RETRIES_MAX + 1)
        return NULL;
    size_t own = 0;
    for (size_t i = 0; i < shown.count; i++) {
        if (!is_promised_to(history, shown.items[i].client))
            return NULL;
        own += !shown.items[i].shared || is_loss(&shown.items[i]) == is_loss(last);
    }
    world_count(history->world, "checks: death compared with its attempts");
    return last->shared || own < history->max_deliveries
               ? "was dead-lettered for a neighbour's failure"
               : NULL;
}

/* Whether the delivery can have ended in a way that costs its message nothing. */
static bool maybe_free(const struct history *history, const struct sim_delivery *delivery,
                       const struct sim_delivery *next)
{
    const struct sim_request *request = delivery->settlement;
    const struct sim_subscription *subscription = delivery->subscription;
    const struct sim_client *client = subscription->client;
    bool died = client->died_ms != SIM_NEVER;
    if (!delivery->shared && (settled(delivery, QC_ROLLBACK) || settled(delivery, QC_GIVE_UP)))
        return false;
    if (client->was_kicked || maybe_spared(delivery) || maybe_settled(delivery, QC_RELEASE) ||
        (request && request->commits && request->outcome != REQUEST_DONE))
        return true;
    bool close_counts = must_be_charged_by_close(delivery) && client->died_ms > next->at_ms;
    if (client->uses_gateway && !close_counts && (subscription->left != 0 || !died))
        return true;
    /* The policy max-hold charges a consumer's oldest message, and returns the others. */
    if (history->max_hold_ms > 0 &&
        (subscription->ended_by_cluster || subscription->left != 0 || died))
        return true;
    /* An isolated copy may have failed beside a message of another consumer of the same client. */
    if (delivery->count + times_maybe_spared(delivery) > 1 &&
        (next->attempt_count > delivery->attempt_count || next->history_is_full ||
         next->subscription->client->uses_gateway))
        return true;
    return maybe_cut_off(history, client, delivery->at_ms, next->at_ms);
}

static const char *fault_of_step(const struct history *history, const struct sim_delivery *earlier,
                                 const struct sim_delivery *later)
{
    if (!later->dead && maybe_spared(earlier))
        world_count(history->world, "checks: bystander of a failed batch came again");
    else if (!later->dead && maybe_settled(earlier, QC_GIVE_UP))
        world_count(history->world, "checks: the cluster retried what a client gave up");
    if (must_be_charged_by_close(earlier) && later->count > earlier->count)
        world_count(history->world, "checks: message seen before a close was charged");
    else if (was_only_prefetched(earlier) && later->count == earlier->count)
        world_count(history->world, "checks: message prefetched before a close was not charged");
    if (earlier->dead != later->dead || later->count > earlier->count)
        return NULL;
    if (later->count < earlier->count || !maybe_free(history, earlier, later))
        return "had a delivery that was not counted";
    world_count(history->world, "checks: uncounted delivery explained");
    return later->redelivered || was_only_prefetched(earlier) ||
                   !is_promised_to(history, earlier->subscription->client)
               ? NULL
               : "came again without being marked as redelivered";
}

/* `shown` is the attempts that the delivery showed. */
static const char *fault_of_delivery(const struct history *history,
                                     const struct sim_delivery *delivery, struct charges shown)
{
    if (delivery->count == 0)
        return "had a delivery that was not counted";
    if (!delivery->dead && delivery->count > limit_of(history, delivery) + SHARED_FAILURES_MAX)
        return "was delivered beyond its limit";
    if (delivery->subscription->client->uses_gateway || delivery->history_is_full ||
        maybe_redriven(history, delivery))
        return NULL;
    if (!delivery->dead)
        return fault_of_count(history, delivery, shown);
    return delivery->cause == 'm' && delivery->count == 1 ? fault_of_death(history, shown) : NULL;
}

/* `*end` moves past the charges of this copy. */
static void check_copy(struct history *history, const struct sim_delivery *first,
                       struct charges all, size_t *end)
{
    const struct sim_delivery *last = NULL;
    for (const struct sim_delivery *each = first; each;
         last = each, each = next_in(each->next, each->home)) {
        while (*end < all.count && all.items[*end].shown_by == each)
            ++*end;
        struct charges shown = {0};
        if (each->attempt_count > 0)
            shown = (struct charges){all.items + *end - each->attempt_count, each->attempt_count};
        const char *fault =
            last && !maybe_redriven(history, each) ? fault_of_step(history, last, each) : NULL;
        fault = fault ? fault : fault_of_delivery(history, each, shown);
        if (fault)
            history_fail(history, "message %zu in %s %s", each->message->serial,
                         traits(each->home)->name, fault);
    }
}

void check_charges(struct history *history)
{
    struct buffer all = {0};
    for (size_t i = 0; i < history->message_count; i++)
        for (enum sim_destination home = 0; home < QUEUES; home++)
            gather_copy(history, next_in(history->messages[i]->deliveries, home), &all);
    mark_shared(charges_in(&all));
    size_t end = 0;
    for (size_t i = 0; i < history->message_count; i++)
        for (enum sim_destination home = 0; home < QUEUES; home++)
            check_copy(history, next_in(history->messages[i]->deliveries, home), charges_in(&all),
                       &end);
    buffer_release(&all);
}
