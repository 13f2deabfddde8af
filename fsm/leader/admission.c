#include "fsm/leader/admission.h"

/* Some five milliseconds of applying. */
enum { WORK_IN_FLIGHT_MAX = 100000 };

struct estimate {
    const struct message *message;
    uint64_t work;
};

/* A selector is taken to match, since trying it here would double its cost. */
static void count_subscription(void *context, void *item)
{
    struct estimate *estimate = context;
    estimate->work +=
        COPY_WORK + selector_work(((struct subscription *)item)->selector, estimate->message);
}

static uint64_t operation_work(const struct fsm *fsm, enum frame_type type, struct slice operation)
{
    struct send send;
    struct settle settle;
    if (type == FRAME_PUBLISH && send_decode(operation, &send)) {
        struct estimate estimate = {&send.message, 0};
        size_t look_up = subscriptions_visit(fsm, send.destination, &send.message,
                                             &(struct envelope){0}, count_subscription, &estimate);
        return look_up + estimate.work;
    }
    if (type != FRAME_SETTLE || operation.data[0] == SETTLE_ACK ||
        !settle_decode(operation, &settle))
        return 0;
    const struct consumer *holder = lease_consumer(fsm, settle.tag);
    return holder != NULL ? COPY_WORK * settlement_fan_out(fsm, holder, &settle) : 0;
}

uint64_t admission_estimate(const struct planner *planner, const struct request *request)
{
    if (request->type != FRAME_COMMIT)
        return operation_work(planner->fsm, request->type, request->operation);
    struct reader in = reader_of(request->operation);
    enum frame_type type;
    uint64_t work = 0;
    for (struct slice operation; work < WORK_IN_FLIGHT_MAX && part_next(&in, &type, &operation);)
        work += operation_work(planner->fsm, type, operation);
    return work;
}

bool admission_is_open(struct planner *planner)
{
    if (record_index(planner->fsm->ref) >= planner->work_index ||
        planner->log.in_flight(planner->log.context) == 0)
        planner->work_in_flight = 0;
    return planner->work_in_flight < WORK_IN_FLIGHT_MAX;
}

void admission_charge(struct planner *planner, uint64_t work)
{
    planner->work_in_flight += work;
    planner->work_index =
        record_index(planner->fsm->ref) + planner->log.in_flight(planner->log.context);
}
