#include "fsm/leader/plan.h"

#include "fsm/admin/verbs.h"
#include "fsm/leader/late_deliveries.h"
#include "fsm/leader/selector_scan.h"
#include "fsm/leader/validate.h"
#include "fsm/session.h"
#include "fsm/timer.h"
#include "wire/base/alloc.h"
#include "wire/base/text.h"

#include <stdlib.h>

enum {
    REQUEST_HEAD_MAX = COMMAND_HEAD_BYTES + 4 * VARINT_MAX,
    STALL_MS = 500, /* A turn that is this late means a paused node, or a jump of the clock. */
};

/* Of the records that follow a request's own. */
struct extent {
    size_t count, bytes;
};

void planner_add(struct planner *planner, enum command command, struct slice operation)
{
    uint8_t head[] = {(uint8_t)command, (uint8_t)command_version(command)};
    planner->host.add(planner->context, (struct slice){head, sizeof head}, operation);
}

static bool announce(struct planner *planner)
{
    if (!planner->announced && planner->host.begin(planner->context, 1, COMMAND_HEAD_BYTES)) {
        planner_add(planner, COMMAND_NEW_LEADER, (struct slice){0});
        planner->announced = true;
    }
    return planner->announced;
}

bool planner_begin(struct planner *planner, size_t count, size_t bytes)
{
    return announce(planner) && planner->host.begin(planner->context, count, bytes);
}

bool planner_log(struct planner *planner, enum command command, struct slice operation)
{
    if (!planner_begin(planner, 1, COMMAND_HEAD_BYTES + operation.size))
        return false;
    planner_add(planner, command, operation);
    return true;
}

/* Raises the cluster's version once every member has said that it can apply the newer commands. */
static void upgrade_if_possible(struct planner *planner)
{
    uint8_t version = VERSION_NEWEST;
    if (planner->version < VERSION_NEWEST &&
        planner->host.common_version(planner->context) >= VERSION_NEWEST &&
        planner_log(planner, COMMAND_UPGRADE, (struct slice){&version, 1}))
        planner->version = VERSION_NEWEST;
}

struct planner *planner_new(struct fsm *fsm, const struct planner_host *host, void *context)
{
    struct planner *planner = must_alloc(sizeof *planner);
    *planner = (struct planner){.fsm = fsm,
                                .host = *host,
                                .context = context,
                                .verbs = verbs_new(),
                                .ticks = fsm->ticks,
                                .version = fsm->version,
                                .due_ms = NEVER};
    announce(planner);
    upgrade_if_possible(planner);
    return planner;
}

void planner_free(struct planner *planner)
{
    if (planner == NULL)
        return;
    verbs_free(planner);
    btree_clear(&planner->late_deliveries);
    buffer_release(&planner->bytes);
    free(planner);
}

/* Logs a request, with room for parts to follow. Only its session's present connection gets the
 * present epoch, so apply passes over the requests of any other. */
static bool log_request(struct planner *planner, const struct caller *caller,
                        const struct request *request, enum command command, struct slice operation,
                        struct extent parts)
{
    const struct session *session = session_find(planner->fsm, caller->session);
    bool present = session != NULL && session->connection == caller->connection;
    uint8_t head[REQUEST_HEAD_MAX] = {(uint8_t)command, (uint8_t)command_version(command)};
    size_t size = COMMAND_HEAD_BYTES;
    size += store_varint(head + size, caller->session);
    size += store_varint(head + size, present ? session->epoch : 0);
    size += store_varint(head + size, request->number);
    size += store_varint(head + size, request->number - request->oldest_unanswered);
    if (!planner_begin(planner, 1 + parts.count, size + operation.size + parts.bytes))
        return false;
    planner->host.add(planner->context, (struct slice){head, size}, operation);
    return true;
}

static enum plan log_alone(struct planner *planner, const struct caller *caller,
                           const struct request *request, enum command command,
                           struct slice operation)
{
    bool logged = log_request(planner, caller, request, command, operation, (struct extent){0});
    return logged ? PLAN_DONE : PLAN_WAIT;
}

static bool next_settlement(struct reader *parts, struct slice *operation)
{
    for (enum frame_type type; part_next(parts, &type, operation);)
        if (type == FRAME_SETTLE)
            return true;
    return false;
}

/* The settlements of a commit that meets a full disk follow its refusal, so that apply can excuse
 * their messages. Their reasons are left out, since the disk is short. */
enum plan planner_refuse(struct planner *planner, const struct caller *caller,
                         const struct request *request, enum refusal refusal,
                         const struct problem *problem)
{
    uint8_t operation[1 + sizeof problem->text] = {(uint8_t)refusal};
    size_t size = strlen(problem->text);
    memcpy(operation + 1, problem->text, size);
    bool excuses = refusal == REFUSAL_DISK_FULL && request->type == FRAME_COMMIT &&
                   planner->version >= VERSION_1_1;
    struct slice parts = excuses ? request->operation : (struct slice){0}, part;
    struct extent extent = {0};
    for (struct reader in = reader_of(parts); next_settlement(&in, &part); extent.count++)
        extent.bytes += COMMAND_HEAD_BYTES + 1 + 3 * VARINT_MAX;
    if (!log_request(planner, caller, request, COMMAND_REFUSE, (struct slice){operation, 1 + size},
                     extent))
        return PLAN_WAIT;
    for (struct reader in = reader_of(parts); next_settlement(&in, &part);) {
        struct settle settle;
        settle_decode(part, &settle);
        part.size -= settle.reason.size;
        planner_add(planner, COMMAND_PART_SETTLE, part);
    }
    return PLAN_DONE;
}

enum plan planner_log_admin(struct planner *planner, const struct caller *caller,
                            const struct request *request, struct slice payload,
                            const struct stored *messages, size_t count)
{
    struct extent parts = {.count = count};
    for (size_t i = 0; i < count; i++)
        parts.bytes +=
            COMMAND_HEAD_BYTES + VARINT_MAX + messages[i].topic.size + messages[i].encoded.size;
    if (!log_request(planner, caller, request, COMMAND_ADMIN, payload, parts))
        return PLAN_WAIT;
    struct buffer head = {0};
    for (size_t i = 0; i < count; i++) {
        head.size = 0;
        put_u8(&head, COMMAND_PART_PUBLISH);
        put_u8(&head, (uint8_t)command_version(COMMAND_PART_PUBLISH));
        put_bytes(&head, messages[i].topic);
        planner->host.add(planner->context, buffer_slice(&head), messages[i].encoded);
    }
    buffer_release(&head);
    return PLAN_DONE;
}

bool planner_short_of_disk(const struct planner *planner, struct problem *problem)
{
    uint32_t node = planner->host.short_of_disk(planner->context);
    if (node != 0)
        problem_set(problem,
                    "the disk of node %u is nearly full; consume or purge messages, or add space",
                    node);
    return node != 0;
}

static enum plan log_commit(struct planner *planner, const struct caller *caller,
                            const struct request *request, size_t count)
{
    struct extent parts = {count, request->operation.size};
    if (!log_request(planner, caller, request, COMMAND_COMMIT, (struct slice){0}, parts))
        return PLAN_WAIT;
    struct reader in = reader_of(request->operation);
    enum frame_type type;
    struct slice operation;
    while (part_next(&in, &type, &operation))
        planner_add(planner, (enum command)(COMMAND_PART_SEND + type - FRAME_SEND), operation);
    return PLAN_DONE;
}

enum plan planner_request(struct planner *planner, const struct caller *caller,
                          const struct request *request)
{
    if (request->type == FRAME_ADMIN) {
        struct call call;
        return call_decode(request->operation, &call) ? verbs_plan(planner, caller, request, &call)
                                                      : PLAN_MALFORMED;
    }
    struct validation validation;
    validation.version = planner->fsm->version;
    enum refusal refusal = validate_request(request, &validation);
    if (refusal == REFUSAL_PROTOCOL)
        return PLAN_MALFORMED;
    if (refusal == REFUSAL_NONE && validation.stores &&
        planner_short_of_disk(planner, &validation.problem))
        refusal = REFUSAL_DISK_FULL;

    if (refusal != REFUSAL_NONE)
        return planner_refuse(planner, caller, request, refusal, &validation.problem);
    if (request->type == FRAME_COMMIT)
        return log_commit(planner, caller, request, validation.parts);
    return log_alone(planner, caller, request, (enum command)request->type, request->operation);
}

bool planner_attach(struct planner *planner, const struct caller *caller,
                    const struct attach *attach)
{
    struct attach bounded = *attach;
    bounded.name = text_cut(attach->name, LIMIT_CLIENT_NAME);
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
    return planner_log(planner, COMMAND_DETACH, (struct slice){operation, sizeof operation});
}

void planner_forget(struct planner *planner, uint64_t connection)
{
    verbs_forget(planner, connection);
    btree_take(&planner->late_deliveries, key_of(connection), NULL);
}

bool planner_check(struct planner *planner, uint64_t token)
{
    uint8_t operation[sizeof token];
    store_u64(operation, token);
    return planner_log(planner, COMMAND_CHECK, (struct slice){operation, sizeof operation});
}

/* One tick is in flight at a time. Any entry in flight delivers, so one is logged for that alone
 * only when there is no other. */
uint64_t planner_step(struct planner *planner)
{
    const struct fsm *fsm = planner->fsm;
    if (!announce(planner))
        return NEVER;
    upgrade_if_possible(planner);
    bool scanning = selector_scan_step(planner);
    uint64_t now_ms = planner->host.time_ms(planner->context);
    planner->stalled |= planner->due_ms != NEVER && now_ms > planner->due_ms + STALL_MS;
    uint64_t due_ms = planner->ticks == fsm->ticks ? timer_next_ms(fsm) : NEVER;
    if (due_ms != NEVER && due_ms <= now_ms) {
        planner->ticks += late_deliveries_log(planner, now_ms) &&
                          planner_log(planner, COMMAND_TICK, (struct slice){0});
        due_ms = NEVER;
    }
    planner->due_ms = due_ms;
    if (fsm->dispatchable.count > 0 && planner->host.in_flight(planner->context) == 0)
        planner_log(planner, COMMAND_DELIVER, (struct slice){0});
    due_ms = lesser(due_ms, verbs_step(planner, now_ms));
    return scanning ? 0 : due_ms;
}

void planner_seal(struct planner *planner)
{
    planner_add(planner, COMMAND_DELIVER, (struct slice){0});
}
