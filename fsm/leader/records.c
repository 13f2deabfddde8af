#include "fsm/leader/records.h"

enum { REQUEST_HEAD_MAX = COMMAND_HEAD_BYTES + 4 * VARINT_MAX };

/* The size of the parts that follow a request's own record. */
struct extent {
    size_t count, bytes;
};

void planner_add(struct planner *planner, enum command command, struct slice operation)
{
    uint8_t head[] = {(uint8_t)command, (uint8_t)command_version(command)};
    planner->log.add(planner->log.context, (struct slice){head, sizeof head}, operation);
}

bool planner_announce(struct planner *planner)
{
    if (!planner->announced && planner->log.begin(planner->log.context, 1, COMMAND_HEAD_BYTES)) {
        planner_add(planner, COMMAND_NEW_LEADER, (struct slice){0});
        planner->announced = true;
    }
    return planner->announced;
}

bool planner_begin(struct planner *planner, size_t count, size_t bytes)
{
    return planner_announce(planner) && planner->log.begin(planner->log.context, count, bytes);
}

bool planner_log(struct planner *planner, enum command command, struct slice operation)
{
    if (!planner_begin(planner, 1, COMMAND_HEAD_BYTES + operation.size))
        return false;
    planner_add(planner, command, operation);
    return true;
}

/* Logs a request, with room for parts to follow. Only its session's present connection gets the
 * present epoch, so apply passes over the requests of any other. */
static bool log_request(struct planner *planner, const struct caller *caller,
                        const struct request *request, enum command command, struct slice operation,
                        struct extent parts)
{
    const struct session *session = session_find(planner->fsm, caller->session);
    bool present = session != NULL && session->connection == caller->connection;
    uint8_t head[REQUEST_HEAD_MAX];
    head[0] = (uint8_t)command;
    head[1] = (uint8_t)command_version(command);
    size_t size = COMMAND_HEAD_BYTES;
    size += store_varint(head + size, caller->session);
    size += store_varint(head + size, present ? session->epoch : 0);
    size += store_varint(head + size, request->number);
    size += store_varint(head + size, request->number - request->oldest_unanswered);
    if (!planner_begin(planner, 1 + parts.count, size + operation.size + parts.bytes))
        return false;
    planner->log.add(planner->log.context, (struct slice){head, size}, operation);
    return true;
}

enum plan planner_log_request(struct planner *planner, const struct caller *caller,
                              const struct request *request)
{
    bool logged = log_request(planner, caller, request, (enum command)request->type,
                              request->operation, (struct extent){0});
    return logged ? PLAN_DONE : PLAN_WAIT;
}

enum plan planner_log_acks(struct planner *planner, const struct caller *caller,
                           const struct request *first, struct slice ranges)
{
    bool logged = log_request(planner, caller, first, COMMAND_ACKS, ranges, (struct extent){0});
    return logged ? PLAN_DONE : PLAN_WAIT;
}

static bool next_settlement(struct reader *parts, struct slice *operation)
{
    for (enum frame_type type; part_next(parts, &type, operation);)
        if (type == FRAME_SETTLE)
            return true;
    return false;
}

/* Gives the command that logs a commit with these parts, and that command's operation. */
static enum command find_terms(struct slice parts, struct slice *terms)
{
    enum frame_type type;
    for (struct reader in = reader_of(parts); part_next(&in, &type, terms);)
        if (part_is_terms(type))
            return (enum command)type;
    *terms = (struct slice){0};
    return COMMAND_COMMIT;
}

/* False, having put nothing, for parts without terms. */
static bool put_summary(struct buffer *out, const struct caller *caller, struct slice parts)
{
    struct slice operation;
    enum command command = find_terms(parts, &operation);
    if (command == COMMAND_COMMIT)
        return false;
    struct commit_summary summary = commit_summary_begin(command, operation, caller->user);
    enum frame_type type;
    for (struct reader in = reader_of(parts); part_next(&in, &type, &operation);)
        if (type == FRAME_SEND || type == FRAME_PUBLISH)
            commit_summary_add_send(&summary, operation);
    commit_summary_put(out, &summary);
    return true;
}

/* The settlements of a commit that meets a full disk follow its refusal, so that apply can excuse
 * their messages. Their reasons are left out, since the disk is short. */
enum plan planner_refuse(struct planner *planner, const struct caller *caller,
                         const struct request *request, enum refusal refusal,
                         const struct problem *problem)
{
    bool excuses = refusal == REFUSAL_DISK_FULL && request->type == FRAME_COMMIT &&
                   planner->version >= VERSION_1_1;
    struct slice parts = excuses ? request->operation : (struct slice){0}, part;
    struct buffer *operation = &planner->bytes;
    operation->size = 0;
    bool may_repeat = put_summary(operation, caller, parts);
    put_u8(operation, (uint8_t)refusal);
    put_raw(operation, problem->text, strlen(problem->text));
    struct extent extent = {0};
    for (struct reader in = reader_of(parts); next_settlement(&in, &part); extent.count++)
        extent.bytes += COMMAND_HEAD_BYTES + 1 + 3 * VARINT_MAX;
    if (!log_request(planner, caller, request,
                     may_repeat ? COMMAND_REFUSE_UNLESS_REPEAT : COMMAND_REFUSE,
                     buffer_slice(operation), extent))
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
    planner->storing_verbs += count > 0;
    struct buffer head = {0};
    for (size_t i = 0; i < count; i++) {
        head.size = 0;
        put_u8(&head, COMMAND_PART_PUBLISH);
        put_u8(&head, (uint8_t)command_version(COMMAND_PART_PUBLISH));
        put_bytes(&head, messages[i].topic);
        planner->log.add(planner->log.context, buffer_slice(&head), messages[i].encoded);
    }
    buffer_release(&head);
    return PLAN_DONE;
}

enum plan planner_log_commit(struct planner *planner, const struct caller *caller,
                             const struct request *request, size_t count)
{
    enum frame_type type;
    struct slice operation, terms;
    enum command command = find_terms(request->operation, &terms);
    if (!log_request(planner, caller, request, command, terms,
                     (struct extent){count, request->operation.size}))
        return PLAN_WAIT;
    for (struct reader in = reader_of(request->operation); part_next(&in, &type, &operation);)
        if (!part_is_terms(type))
            planner_add(planner, (enum command)(COMMAND_PART_SEND + type - FRAME_SEND), operation);
    return PLAN_DONE;
}
