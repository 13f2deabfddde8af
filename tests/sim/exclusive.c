/* The promise that an exclusive consumer keeps its queue to itself until it closes, is lost or lets
 * a lease lapse.
 *
 * Tags order all deliveries. So if another consumer of the queue has a tag between two of an
 * exclusive one's, that one lost its place in between, and the history must show why. */
#include "tests/sim/checker.h"

#include "wire/base/alloc.h"

#include <stdlib.h>

static int compare_by_queue_and_tag(const void *a, const void *b)
{
    const struct sim_delivery *left = a, *right = b;
    int order = strcmp(left->subscription->queue, right->subscription->queue);
    return order != 0 ? order : (left->tag > right->tag) - (left->tag < right->tag);
}

/* `all` is sorted. Returns whether the consumer of `later` may have lost its place since `earlier`.
 */
static bool maybe_replaced(const struct history *history, const struct sim_delivery *all,
                           const struct sim_delivery *earlier, const struct sim_delivery *later)
{
    for (const struct sim_delivery *each = all; each <= earlier; each++)
        if (each->subscription == later->subscription && maybe_lapsed(each, later->at_ms))
            return true;
    return maybe_cut_off(history, later->subscription->client, earlier->at_ms, later->at_ms);
}

static void check_delivery(struct history *history, const struct sim_delivery *all,
                           const struct sim_delivery *later)
{
    for (const struct sim_delivery *earlier = later; earlier != all;) {
        if ((--earlier)->subscription != later->subscription)
            continue;
        if (earlier + 1 == later)
            world_count(history->world, "checks: exclusive consumer kept its queue");
        else if (maybe_replaced(history, all, earlier, later))
            world_count(history->world, "checks: exclusive consumer's loss of its queue explained");
        else
            history_fail(history, "message %zu in %s went past the exclusive consumer of %s",
                         earlier[1].message->serial, later->subscription->queue,
                         later->subscription->client->name);
        return;
    }
}

void check_exclusive_consumers(struct history *history)
{
    struct sim_delivery *all = must_alloc((history->delivery_count + 1) * sizeof *all);
    size_t count = 0;
    for (size_t i = 0; i < history->message_count; i++)
        for (const struct sim_delivery *each = history->messages[i]->deliveries; each;
             each = each->next)
            all[count++] = *each;
    qsort(all, count, sizeof *all, compare_by_queue_and_tag);
    for (size_t i = 0; i < count; i++)
        if (all[i].subscription->exclusive)
            check_delivery(history, all, &all[i]);
    free(all);
}
