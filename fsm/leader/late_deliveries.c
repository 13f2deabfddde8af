#include "fsm/leader/late_deliveries.h"

enum { RENEWALS_PER_RECORD = 1024 };

struct late_delivery {
    uint64_t connection, first_tag;
    uint64_t sent_ms; /* NEVER while the leader is still waiting to send it. */
};

void planner_deliveries_late(struct planner *planner, uint64_t connection, uint64_t first_tag,
                             bool sent)
{
    static const struct btree_shape shape = {.item_size = sizeof(struct late_delivery)};
    size_t known = planner->late_deliveries.count;
    struct late_delivery *late = btree_put(&planner->late_deliveries, &shape, key_of(connection));
    late->first_tag =
        planner->late_deliveries.count > known ? first_tag : lesser(late->first_tag, first_tag);
    late->sent_ms = sent ? planner->log.time_ms(planner->log.context) : NEVER;
}

static void put_renewal(struct buffer *out, const struct late_delivery *late, uint64_t now_ms)
{
    put_varint(out, late->connection);
    put_varint(out, late->first_tag);
    put_varint(out, lesser(late->sent_ms, now_ms));
}

/* Logs one record for the connections from `*from` on, and moves that past them. */
static bool log_renewals(struct planner *planner, uint64_t *from, uint64_t now_ms)
{
    if (!planner_begin(planner, 1, COMMAND_HEAD_BYTES + RENEWALS_PER_RECORD * 3 * VARINT_MAX))
        return false;
    planner->bytes.size = 0;
    const struct late_delivery *late;
    for (size_t count = 0; count < RENEWALS_PER_RECORD &&
                           (late = btree_seek(&planner->late_deliveries, key_of(*from))) != NULL;
         count++) {
        put_renewal(&planner->bytes, late, now_ms);
        *from = late->connection + 1;
        if (late->sent_ms != NEVER)
            btree_take(&planner->late_deliveries, key_of(late->connection), NULL);
    }
    planner_add(planner, COMMAND_RENEW, buffer_slice(&planner->bytes));
    return true;
}

bool late_deliveries_log(struct planner *planner, uint64_t now_ms)
{
    const struct consumer *first = timer_first(planner->fsm, TIMER_CONSUMER);
    if (planner->fsm->version == VERSION_1_0)
        return true;
    if (planner->stalled && first != NULL &&
        !planner_log(planner, COMMAND_RENEW, (struct slice){0}))
        return false;
    planner->stalled = false;
    if (first == NULL || first->due_ms > now_ms)
        return true;
    for (uint64_t from = 0; btree_seek(&planner->late_deliveries, key_of(from)) != NULL;)
        if (!log_renewals(planner, &from, now_ms))
            return false;
    return true;
}

bool late_deliveries_log_last(struct planner *planner, uint64_t connection, size_t detach_bytes)
{
    const struct late_delivery *late = btree_find(&planner->late_deliveries, key_of(connection));
    bool renews = late != NULL && planner->fsm->version != VERSION_1_0;
    size_t renewal_bytes = renews ? COMMAND_HEAD_BYTES + 3 * VARINT_MAX : 0;
    if (!planner_begin(planner, renews ? 2 : 1, renewal_bytes + detach_bytes))
        return false;
    if (renews) {
        planner->bytes.size = 0;
        put_renewal(&planner->bytes, late, planner->log.time_ms(planner->log.context));
        planner_add(planner, COMMAND_RENEW, buffer_slice(&planner->bytes));
    }
    btree_take(&planner->late_deliveries, key_of(connection), NULL);
    return true;
}
