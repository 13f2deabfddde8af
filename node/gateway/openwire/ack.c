/* What the client's acks mean for the cluster.
 *
 * The client keeps a message whose work has failed and tries it again by itself. Three failures,
 * with two redeliveries allowed, reach us like this:
 *
 *     transacted:  ack ROLLBACK;  ack ROLLBACK redelivered;  ack ROLLBACK poison
 *     otherwise:   (silence);     redelivered;               poison
 *
 * Each is recorded as one attempt, and the message stays held until the poison. */
#include "node/gateway/openwire/ack_range.h"

#include <stdlib.h>

static const char retried[] = "the JMS client tries it again, and does not say why it failed";

static struct gateway_delivery *delivery_of(const struct openwire_consumer *consumer,
                                            const struct openwire_dispatch *dispatch)
{
    return gateway_find_delivery(consumer->connection->gateway, dispatch->tag);
}

/* False if the cluster has taken the delivery back. Nothing answers an ack, so the result is
 * ignored: a message that could not be settled comes again. */
static bool settle(const struct openwire_consumer *consumer,
                   const struct openwire_dispatch *dispatch, struct gateway_settle how)
{
    how.last = delivery_of(consumer, dispatch);
    how.first_tag = dispatch->tag;
    if (how.last)
        gateway_settle(OPENWIRE_NO_TOKEN, &how);
    return how.last != NULL;
}

static void note_failure(const struct openwire_consumer *consumer,
                         struct openwire_dispatch *dispatch, const char *reason)
{
    const struct gateway_delivery *delivery = delivery_of(consumer, dispatch);
    if (delivery && reason)
        gateway_note_failure(delivery, OPENWIRE_NO_TOKEN, reason);
    dispatch->has_failed = true;
    dispatch->doubt = (enum openwire_doubt)lesser(dispatch->doubt, DOUBT_MAY_BE_ACKED);
    dispatch->is_fresh = false;
}

/* ---- MessageAck ---- */

struct openwire_acking {
    struct openwire_range range;
    struct openwire_transaction *transaction;
    uint64_t checked_branch; /* The serial of the earlier transaction that was last named. */
    bool is_stale;           /* The ack names a delivery that has ended. */
    bool tried_again;        /* A poison that follows more than one try. */
    const char *reason;      /* Of a poison. */
};

/* The text is "Delivery[N] exceeds redelivery policy limit:RedeliveryPolicy {...},
 * cause:EXCEPTION". Its end is what a person needs, and would not survive the limit on reasons. */
static void read_poison(struct openwire_acking *acking, char *text)
{
    static const char before_cause[] = "}, cause:";
    acking->reason = text;
    if (!text)
        return;
    acking->tried_again = strncmp(text, "Delivery[", strlen("Delivery[")) == 0 &&
                          strtol(text + strlen("Delivery["), NULL, 10) > 1;
    const char *cause = strstr(text, before_cause);
    char *settings = strstr(text, "RedeliveryPolicy {");
    if (cause && strcmp(cause + strlen(before_cause), "null") != 0)
        acking->reason = cause + strlen(before_cause);
    else if (settings)
        settings[strlen("RedeliveryPolicy")] = '\0';
}

static void take_redelivered(struct openwire_consumer *consumer, struct openwire_dispatch *dispatch)
{
    if (dispatch->is_fresh)
        note_failure(consumer, dispatch, retried);
    if (!dispatch->is_rolled_back)
        note_failure(consumer, dispatch, retried);
    dispatch->is_rolled_back = false;
}

static void take_poison(const struct openwire_acking *acking, struct openwire_dispatch *dispatch)
{
    if (dispatch->is_fresh && acking->tried_again)
        note_failure(acking->range.consumer, dispatch, retried);
    settle(acking->range.consumer, dispatch,
           (struct gateway_settle){.how = QC_GIVE_UP |
                                          (dispatch->is_rolled_back ? QC_SAME_ATTEMPT : 0),
                                   .reason = acking->reason});
}

/* Until its XA branch has ended, the client names a message again in each later ack. */
static void take_transacted(struct openwire_acking *acking, struct openwire_dispatch *dispatch)
{
    struct openwire_transaction *transaction = acking->transaction;
    if (dispatch->transaction == transaction->serial)
        return;
    if (dispatch->transaction) {
        acking->is_stale |= dispatch->sequence == acking->range.last;
        if (dispatch->transaction != acking->checked_branch)
            openwire_check_earlier_branch(acking->range.consumer, dispatch->transaction,
                                          transaction);
        acking->checked_branch = dispatch->transaction;
        return;
    }
    acking->is_stale |=
        !settle(acking->range.consumer, dispatch,
                (struct gateway_settle){.how = QC_ACK, .transaction = transaction->open});
    dispatch->transaction = transaction->serial;
    put_raw(&transaction->acked,
            &(struct openwire_acked){acking->range.consumer->key, dispatch->sequence},
            sizeof(struct openwire_acked));
}

static void take(struct openwire_acking *acking, struct openwire_dispatch *dispatch)
{
    struct openwire_consumer *consumer = acking->range.consumer;
    uint8_t kind = acking->range.kind;
    openwire_leave_window(consumer, dispatch);
    if (acking->transaction) {
        take_transacted(acking, dispatch);
    } else if (kind == OPENWIRE_ACK_REDELIVERED && !dispatch->transaction) {
        take_redelivered(consumer, dispatch);
    } else if (kind != OPENWIRE_ACK_DELIVERED && !dispatch->transaction) {
        if (kind == OPENWIRE_ACK_POISON)
            take_poison(acking, dispatch);
        else
            settle(
                consumer, dispatch,
                (struct gateway_settle){.how = kind == OPENWIRE_ACK_EXPIRED ? QC_EXPIRE : QC_ACK});
        openwire_drop_dispatch(consumer, dispatch);
    }
}

static uint64_t count_range(const struct openwire_acking *acking)
{
    const struct openwire_range *range = &acking->range;
    uint64_t count = 0;
    for (const struct openwire_dispatch *each =
             openwire_next_dispatch(range->consumer, range->first);
         each && each->sequence <= range->last;
         each = openwire_next_dispatch(range->consumer, each->sequence + 1))
        count++;
    return count;
}

/* A lazy ack on a topic does not count the messages whose listener failed, so they are no gap. */
static void take_range(struct openwire_acking *acking, const struct openwire_message_ack *ack)
{
    struct openwire_range *range = &acking->range;
    bool may_be_lazy =
        range->consumer->has_topic && ack->kind == OPENWIRE_ACK_STANDARD && !acking->transaction;
    range->has_gap =
        range->first < range->last && !may_be_lazy && count_range(acking) > (uint64_t)ack->count;
    openwire_range_resolve(range);
    struct openwire_dispatch *each;
    for (uint64_t next = range->from;
         (each = openwire_next_dispatch(range->consumer, next)) && each->sequence <= range->to;) {
        next = each->sequence + 1;
        enum openwire_evidence evidence = openwire_range_evidence(range, each);
        if (evidence >= range->needed) {
            each->is_seen |= evidence >= EVIDENCE_ORDERED;
            take(acking, each);
        } else {
            openwire_range_pass_over(range, each, evidence);
            acking->is_stale |= acking->transaction && !each->transaction;
        }
    }
}

/* A browser's ack covers all up to its last message. */
static void take_browsed(struct openwire_consumer *browser, uint64_t last)
{
    for (struct openwire_dispatch *each;
         (each = openwire_next_dispatch(browser, 0)) && each->sequence <= last;)
        openwire_drop_dispatch(browser, each);
}

static bool is_ours(const struct openwire_connection *connection, uint64_t sequence)
{
    return sequence > connection->sequence_start && sequence <= connection->last_sequence;
}

bool openwire_acknowledge(struct openwire_command *command)
{
    struct openwire_connection *connection = command->connection;
    const struct openwire_message_ack *ack = &command->is->message_ack;
    if (ack->kind > OPENWIRE_ACK_EXPIRED || !ack->last.type)
        return problem_set(&command->problem, "a MessageAck must have a known kind and a last id");
    uint64_t last = (uint64_t)ack->last.broker_sequence,
             first = (uint64_t)ack->first.broker_sequence;
    bool is_stale = !is_ours(connection, last) || (ack->first.type && !is_ours(connection, first));
    if (ack->kind == OPENWIRE_ACK_INDIVIDUAL || is_stale)
        first = last;
    bool is_single = first == last || ack->count < 1;
    struct openwire_consumer *consumer =
        openwire_find_consumer(connection, openwire_key(&ack->consumer));
    struct openwire_acking acking = {
        .range = {consumer, ack->kind, .first = is_single ? last : first, .last = last,
                  .count = is_single ? 1 : (uint64_t)ack->count},
        .is_stale = is_stale,
    };
    bool is_done = ack->kind == OPENWIRE_ACK_STANDARD || ack->kind == OPENWIRE_ACK_INDIVIDUAL;
    if (is_done && !(consumer && consumer->is_browser) &&
        !openwire_transaction_of(command, &ack->transaction, &acking.transaction))
        return false;
    acking.range.is_transacted = acking.transaction != NULL;
    char *cause = openwire_copy_string(ack->cause.text);
    read_poison(&acking, cause);
    if (consumer && is_ours(connection, last)) {
        if (consumer->is_browser)
            take_browsed(consumer, last);
        else
            take_range(&acking, ack);
        openwire_refill(consumer);
    }
    if (acking.transaction && (acking.is_stale || !consumer))
        gateway_add_stale_ack(acking.transaction->open);
    free(cause);
    return openwire_finish(command);
}

/* ---- The end of a transaction or consumer ---- */

void openwire_conclude_acks(struct openwire_connection *connection,
                            const struct openwire_transaction *transaction,
                            enum openwire_outcome outcome, const char *reason)
{
    const struct openwire_acked *acked = (void *)transaction->acked.data;
    for (size_t i = 0; i < transaction->acked.size / sizeof *acked; i++) {
        struct openwire_consumer *consumer = openwire_find_consumer(connection, acked[i].consumer);
        struct openwire_dispatch *dispatch =
            consumer ? openwire_next_dispatch(consumer, acked[i].sequence) : NULL;
        if (!dispatch || dispatch->transaction != transaction->serial)
            continue;
        if (outcome == OPENWIRE_ROLLED_BACK) {
            dispatch->transaction = 0;
            dispatch->is_rolled_back = true;
            note_failure(consumer, dispatch, reason);
            continue;
        }
        struct gateway_delivery *prepared = delivery_of(consumer, dispatch);
        if (prepared)
            gateway_forget(prepared);
        openwire_drop_dispatch(consumer, dispatch);
    }
}

/* A message before the last that was seen is charged only if it is sure to have been seen too, and
 * is otherwise marked. It is not sure if the consumer does not hold the last, which may be settled
 * or another consumer's, nor if a client that sorts by priority may have passed over it. A failure
 * that is on record is not counted again. */
void openwire_return_seen(struct openwire_consumer *consumer, int64_t last_seen)
{
    const struct openwire_dispatch *each = openwire_next_dispatch(consumer, (uint64_t)last_seen);
    bool holds_last = each && each->sequence == (uint64_t)last_seen;
    uint8_t seen_priority = holds_last ? each->priority : 0;
    for (each = openwire_next_dispatch(consumer, 0); each;
         each = openwire_next_dispatch(consumer, each->sequence + 1)) {
        if (each->transaction || each->has_failed)
            continue;
        bool came_before = (int64_t)each->sequence <= last_seen;
        if (each->is_seen || (holds_last && came_before && each->priority >= seen_priority))
            settle(consumer, each,
                   (struct gateway_settle){.how = QC_ROLLBACK,
                                           .reason = "the consumer closed without acknowledging it",
                                           .at_once = true});
        else if (each->has_left_window || came_before || last_seen == OPENWIRE_SEEN_UNKNOWN)
            settle(consumer, each, (struct gateway_settle){.how = QC_RELEASE});
    }
}
