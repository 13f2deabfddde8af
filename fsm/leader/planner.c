#include "fsm/leader/records.h"

#include "fsm/leader/admission.h"
#include "fsm/leader/attempts.h"
#include "fsm/leader/backlog.h"
#include "fsm/leader/backup_export.h"
#include "fsm/leader/damaged.h"
#include "fsm/leader/eviction.h"
#include "fsm/leader/growth.h"
#include "fsm/leader/late_deliveries.h"
#include "fsm/leader/selector_scan.h"
#include "fsm/leader/validate.h"
#include "fsm/leader/verbs.h"
#include "wire/base/alloc.h"
#include "wire/base/invariant.h"
#include "wire/base/text.h"

#include <stdlib.h>

/* A turn that is this late means a paused node, or a jump of the clock. */
enum { STALL_MS = 500 };

/* Raises the cluster's version once every member has said that it can apply the newer commands. */
static void upgrade_if_possible(struct planner *planner)
{
    uint8_t version = VERSION_NEWEST;
    if (planner->version < VERSION_NEWEST &&
        planner->log.common_version(planner->log.context) >= VERSION_NEWEST &&
        planner_log(planner, COMMAND_UPGRADE, (struct slice){&version, 1}))
        planner->version = VERSION_NEWEST;
}

static void on_consumer_changed(void *context, const struct consumer *consumer)
{
    selector_scans_consumer_changed(((struct planner *)context)->scans, consumer);
}

static void on_queue_changed(void *context, const struct queue *queue)
{
    selector_scans_queue_changed(((struct planner *)context)->scans, queue);
    backlog_review(context, queue);
}

static void on_queue_deleted(void *context, const struct queue *queue)
{
    selector_scans_queue_deleted(((struct planner *)context)->scans, queue);
}

static void on_copy_available(void *context, const struct queue *queue, uint64_t sort_key)
{
    selector_scans_copy_available(((struct planner *)context)->scans, queue, sort_key);
}

static void on_proposal_applied(void *context, const struct queue *queue, uint64_t consumer_id,
                                uint64_t sort_key)
{
    selector_scans_proposal_applied(((struct planner *)context)->scans, queue, consumer_id,
                                    sort_key);
}

static const struct fsm_observer observer = {on_consumer_changed, on_queue_changed,
                                             on_queue_deleted, on_copy_available,
                                             on_proposal_applied};

struct planner *planner_new(struct fsm *fsm, const struct log_host *log)
{
    struct planner *planner = must_alloc(sizeof *planner);
    *planner = (struct planner){.fsm = fsm,
                                .log = *log,
                                .scans = selector_scans_new(fsm),
                                .attempts.records = fsm->local.attempts_records,
                                .ticks = fsm->local.ticks,
                                .storing_verbs = fsm->local.storing_verbs,
                                .acks_in_runs = fsm->local.acks_in_runs,
                                .version = fsm->version,
                                .wall_offset_ms = fsm->wall_offset_ms,
                                .due_ms = NEVER,
                                .deliveries_max = UINT64_MAX,
                                .registry = &fsm->local};
    planner->log.attempts_cache = &planner->attempts.cache;
    planner->backups = backups_new(&planner->log);
    INVARIANT(fsm->local.observer == NULL);
    fsm->local.observer = &observer;
    fsm->local.observer_context = planner;
    planner_announce(planner);
    upgrade_if_possible(planner);
    return planner;
}

void planner_free(struct planner *planner)
{
    if (planner == NULL)
        return;
    planner->registry->observer = NULL;
    btree_clear(&planner->backlogged);
    backups_free(planner->backups);
    selector_scans_free(planner->scans);
    btree_clear(&planner->late_deliveries);
    buffer_release(&planner->damaged);
    attempts_cache_release(&planner->attempts.cache);
    buffer_release(&planner->attempts.attempts);
    buffer_release(&planner->attempts.frame);
    buffer_release(&planner->valid_name);
    buffer_release(&planner->bytes);
    free(planner);
}

enum plan planner_request(struct planner *planner, const struct caller *caller,
                          const struct request *request)
{
    if (request->type == FRAME_ADMIN) {
        if (planner->fsm->restoring && attempts_are_backed_up(planner))
            return PLAN_WAIT;
        struct call call;
        return call_decode(request->operation, &call) ? verbs_plan(planner, caller, request, &call)
                                                      : PLAN_MALFORMED;
    }
    struct validation validation;
    validation.version = planner->fsm->version;
    validation.valid_name = &planner->valid_name;
    enum refusal refusal = validate_request(request, &validation);
    if (refusal == REFUSAL_PROTOCOL)
        return PLAN_MALFORMED;
    if (validation.fails && attempts_are_backed_up(planner))
        return PLAN_WAIT;
    if (refusal == REFUSAL_NONE && validation.stores)
        refusal = planner->log.check_room(planner->log.context, request->operation.size,
                                          &validation.problem);
    if (refusal == REFUSAL_DISK_FULL && eviction_holds_sends(planner))
        return PLAN_WAIT;
    uint64_t work = 0;
    struct consume consume;
    if (refusal == REFUSAL_NONE && request->type == FRAME_CONSUME &&
        consume_decode(request->operation, &consume))
        refusal = growth_check(planner, consume.queue, (struct slice){0}, consume.selector, &work,
                               &validation.problem);
    if (refusal != REFUSAL_NONE)
        return planner_refuse(planner, caller, request, refusal, &validation.problem);
    work += request->type == FRAME_SEND ? 0 : admission_estimate(planner, request);
    if (work > 0 && !admission_is_open(planner))
        return PLAN_WAIT;
    enum plan plan = request->type == FRAME_COMMIT
                         ? planner_log_commit(planner, caller, request, validation.parts)
                         : planner_log_request(planner, caller, request);
    if (work > 0 && plan == PLAN_DONE)
        admission_charge(planner, work);
    return plan;
}

bool planner_attach(struct planner *planner, const struct caller *caller,
                    const struct attach *attach)
{
    struct attach bounded = *attach;
    bounded.name = text_cut(attach->name, LIMIT_CLIENT_NAME);
    if (planner->version == VERSION_1_0)
        bounded.origin.node = 0;
    planner->bytes.size = 0;
    put_u64(&planner->bytes, caller->connection);
    put_bytes(&planner->bytes, caller->user);
    attach_put(&planner->bytes, &bounded);
    return planner_log(planner, COMMAND_ATTACH, buffer_slice(&planner->bytes));
}

bool planner_detach(struct planner *planner, const struct caller *caller, bool by_client)
{
    uint8_t operation[sizeof(uint64_t) + 1];
    store_u64(operation, caller->connection);
    operation[sizeof(uint64_t)] = by_client;
    if (!late_deliveries_log_last(planner, caller->connection,
                                  COMMAND_HEAD_BYTES + sizeof operation))
        return false;
    planner_add(planner, COMMAND_DETACH, (struct slice){operation, sizeof operation});
    return true;
}

void planner_forget(struct planner *planner, uint64_t connection, bool detaches)
{
    backups_forget(planner->backups, connection);
    if (!detaches)
        btree_take(&planner->late_deliveries, key_of(connection), NULL);
}

bool planner_check(struct planner *planner, uint64_t token)
{
    uint8_t operation[sizeof token];
    store_u64(operation, token);
    return planner_log(planner, COMMAND_CHECK, (struct slice){operation, sizeof operation});
}

void planner_set_wall_offset(struct planner *planner, int64_t offset_ms)
{
    uint8_t operation[sizeof offset_ms];
    store_u64(operation, (uint64_t)offset_ms);
    if (offset_ms != planner->wall_offset_ms && planner->version >= VERSION_1_1 &&
        planner_log(planner, COMMAND_WALL_OFFSET, (struct slice){operation, sizeof operation}))
        planner->wall_offset_ms = offset_ms;
}

/* A tick's entry may be sealed much later, behind a slow disk, and the entries in flight hold
 * deliveries that no consumer has been sent yet. So consumers are judged as of the present, or as
 * of the last applied entry. If that is too early for a lease, the next tick ends it. */
static bool log_tick(struct planner *planner, uint64_t now_ms)
{
    uint8_t as_of[VARINT_MAX];
    bool is_idle = planner->log.in_flight(planner->log.context) == 0;
    size_t size = store_varint(as_of, is_idle ? now_ms : planner->fsm->now_ms);
    return planner_log(planner, COMMAND_TICK,
                       (struct slice){as_of, planner->version >= VERSION_1_1 ? size : 0});
}

void planner_limit_deliveries(struct planner *planner, uint64_t memory_bytes)
{
    planner->deliveries_max = memory_bytes / FSM_DELIVERY_MEMORY;
}

void planner_limit_growth(struct planner *planner, uint32_t short_node, uint64_t memory_bytes)
{
    planner->short_node = short_node;
    planner->growth_max = memory_bytes;
}

static bool may_deliver(const struct planner *planner)
{
    return planner->fsm->derived.holders.count < planner->deliveries_max;
}

/* At most one tick is in flight. Every entry ends with a DELIVER command, so an entry is logged
 * just for that only when no other is in flight. */
uint64_t planner_step(struct planner *planner)
{
    const struct fsm *fsm = planner->fsm;
    if (!planner_announce(planner))
        return NEVER;
    upgrade_if_possible(planner);
    backlog_log(planner);
    bool scanning =
        may_deliver(planner) && !planner_is_editing(planner) && selector_scans_step(planner);
    scanning |= attempts_step(planner);
    damaged_log(planner);
    uint64_t now_ms = planner->log.time_ms(planner->log.context);
    planner->stalled |= planner->due_ms != NEVER && now_ms > planner->due_ms + STALL_MS;
    uint64_t due_ms = planner->ticks == fsm->local.ticks ? timer_next_ms(fsm) : NEVER;
    if (due_ms != NEVER && due_ms <= now_ms) {
        planner->ticks += late_deliveries_log(planner, now_ms) && log_tick(planner, now_ms);
        due_ms = NEVER;
    }
    planner->due_ms = due_ms;
    if (fsm->derived.dispatchable.count > 0 && may_deliver(planner) &&
        planner->log.in_flight(planner->log.context) == 0)
        planner_log(planner, COMMAND_DELIVER, (struct slice){0});
    due_ms = lesser(due_ms, backups_expire(planner->backups, now_ms));
    due_ms = lesser(due_ms, eviction_step(planner));
    return scanning ? 0 : due_ms;
}

void planner_seal(struct planner *planner)
{
    if (may_deliver(planner))
        planner_add(planner, COMMAND_DELIVER, (struct slice){0});
}
