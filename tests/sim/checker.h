/* The checker: holds a finished history to each promise of docs/guarantees.md. */
#ifndef TESTS_SIM_CHECKER_H
#define TESTS_SIM_CHECKER_H

#include "tests/sim/history.h"

/* Once every queue has been drained. */
void history_check(struct history *history);

/* ---- Between the files of the checker ---- */

/* Checks that each copy was charged with its own failures, with all of them, and with no others. */
void check_charges(struct history *history);
/* Whether a fault can have kept the client from the cluster at some time between the two. */
bool maybe_cut_off(const struct history *history, const struct sim_client *client, uint64_t from_ms,
                   uint64_t until_ms);
/* Whether its client held the delivery for so long that its lease can have lapsed by then. */
bool maybe_lapsed(const struct sim_delivery *delivery, uint64_t until_ms);

void check_exclusive_consumers(struct history *history);

static inline bool settled(const struct sim_delivery *delivery, qc_settlement how)
{
    return delivery->settlement && delivery->how == how && !delivery->implied &&
           delivery->settlement->outcome == REQUEST_DONE;
}

/* Outside a transaction a cumulative settlement may fail after it has settled earlier messages. */
static inline bool maybe_settled(const struct sim_delivery *delivery, qc_settlement how)
{
    const struct sim_request *request = delivery->settlement;
    return request && delivery->how == how && !request->aborts && !request->dropped &&
           (request->outcome != REQUEST_NOT_DONE || (delivery->implied && !request->commits));
}

/* Whether its client gave up on it together with others, so that it may return uncounted. */
static inline bool maybe_spared(const struct sim_delivery *delivery)
{
    return delivery->shared &&
           (maybe_settled(delivery, QC_REJECT) || maybe_settled(delivery, QC_GIVE_UP));
}

/* The first of these deliveries that is of the copy made for `home`. */
static inline const struct sim_delivery *next_in(const struct sim_delivery *delivery,
                                                 enum sim_destination home)
{
    while (delivery && delivery->home != home)
        delivery = delivery->next;
    return delivery;
}

static inline bool maybe_redriven(const struct history *history,
                                  const struct sim_delivery *delivery)
{
    return traits(delivery->home)->redriven && history->redriven_from != 0 &&
           history->redriven_from < delivery->moment;
}

#endif
