/* Dispatches the records of an entry. The planner has checked their form and their sizes; all that
 * depends on state is checked from here. */
#include "fsm/admin/dispatch.h"
#include "fsm/ids.h"
#include "fsm/queue/consumer.h"
#include "fsm/queue/dead_letter.h"
#include "fsm/queue/delivery.h"
#include "fsm/queue/ending.h"
#include "fsm/queue/lease.h"
#include "fsm/queue/lease_runs.h"
#include "fsm/queue/producers.h"
#include "fsm/queue/readiness.h"
#include "fsm/queue/retention.h"
#include "fsm/queue/send.h"
#include "fsm/queue/set_aside.h"
#include "fsm/session.h"
#include "fsm/tick.h"
#include "fsm/timer.h"
#include "wire/base/invariant.h"

/* A record, and the parts that belong to it. */
struct logged_command {
    struct record head;
    const struct slice *parts;
    size_t count;
};

/* A repeat needs no room, and to refuse it would deny that the first took effect. */
static enum refusal apply_refusal(struct fsm *fsm, const struct session *session,
                                  const struct logged_command *command, struct problem *problem)
{
    struct reader in = reader_of(command->head.operation);
    if (command->head.command == COMMAND_REFUSE_UNLESS_REPEAT) {
        struct commit_summary summary = commit_summary_get(&in);
        bool repeated = false;
        enum refusal refusal = send_check_terms(fsm, session, &summary, command->parts,
                                                command->count, &repeated, problem);
        if (refusal != REFUSAL_NONE || repeated)
            return refusal;
        if (summary.command == COMMAND_SEQUENCED)
            producer_remember_refusal(fsm, session, summary.terms);
    }
    lease_excuse_parts(fsm, session, command->parts, command->count);
    enum refusal refusal = (enum refusal)get_u8(&in);
    struct slice text = get_rest(&in);
    problem_set(problem, "%.*s", SLICE_ARGS(text));
    return refusal;
}

/* A session keeps its answers for retries. Only the answer to a commit or a verb can be long, so
 * only these requests check the limit on that memory. */
static enum refusal apply_commit_or_verb(struct fsm *fsm, struct session *session,
                                         const struct logged_command *command,
                                         struct problem *problem)
{
    if (session_kept_bytes(fsm, session) > LIMIT_KEPT_ANSWERS) {
        lease_excuse_parts(fsm, session, command->parts, command->count);
        problem_set(problem, "over 4 MiB of answers wait for this client; read them first");
        return REFUSAL_LIMIT;
    }
    if (command->head.command != COMMAND_ADMIN)
        return send_commit(fsm, session, &command->head, command->parts, command->count, problem);
    struct admin admin = {command->head.operation, command->parts, command->count, fsm->ref + 1};
    return admin_apply(fsm, session, &admin, &fsm->local.answer, problem);
}

static enum refusal perform(struct fsm *fsm, struct session *session,
                            const struct logged_command *command, struct problem *problem)
{
    struct slice operation = command->head.operation;
    switch (command->head.command) {
    case COMMAND_ENQUEUE:
    case COMMAND_PUBLISH:
        return send_one(fsm, session, &command->head, problem);
    case COMMAND_SETTLE:
        return lease_apply_settle(fsm, session, operation, problem);
    case COMMAND_COMMIT:
    case COMMAND_SEQUENCED:
    case COMMAND_PREPARE:
    case COMMAND_ADMIN:
        return apply_commit_or_verb(fsm, session, command, problem);
    case COMMAND_ABORT:
        lease_apply_abort(fsm, session, operation);
        return REFUSAL_NONE;
    case COMMAND_CONSUME:
        return consumer_apply_consume(fsm, session, operation, problem);
    case COMMAND_CREDIT:
        return consumer_apply_credit(fsm, session, operation, problem);
    case COMMAND_CANCEL:
        return consumer_apply_cancel(fsm, session, operation, problem);
    case COMMAND_REFUSE_UNLESS_REPEAT:
    case COMMAND_REFUSE:
        return apply_refusal(fsm, session, command, problem);
    default:
        INVARIANT(command->head.command == COMMAND_SKIP || command->head.command == COMMAND_BYE);
        return REFUSAL_NONE;
    }
}

static void refuse(struct fsm *fsm, struct session *session, enum refusal refusal,
                   const struct problem *problem)
{
    fsm->local.answer.size = 0;
    put_u8(&fsm->local.answer, (uint8_t)refusal);
    put_raw(&fsm->local.answer, problem->text, strlen(problem->text));
    session_answer(fsm, session, buffer_slice(&fsm->local.answer));
}

/* The session whose next request this is; NULL for a request that is to be passed over. */
static struct session *begin_request(struct fsm *fsm, const struct record *head)
{
    struct session *session = session_find(fsm, head->session);
    if (session == NULL || session->epoch != head->epoch || session->next_number != head->number)
        return NULL;
    fsm->local.last_session = session;
    session_forget_answers(session, head->oldest_unanswered);
    return session;
}

static void apply_request(struct fsm *fsm, const struct logged_command *command)
{
    struct session *session = begin_request(fsm, &command->head);
    if (session == NULL)
        return;
    struct problem problem;
    fsm->local.answer.size = 0;
    put_u8(&fsm->local.answer, REFUSAL_NONE);
    enum refusal refusal = perform(fsm, session, command, &problem);
    if (refusal == REFUSAL_NONE)
        session_answer(fsm, session, buffer_slice(&fsm->local.answer));
    else
        refuse(fsm, session, refusal, &problem);
    if (command->head.command == COMMAND_BYE)
        session_end(fsm, session, ENDED_BY_CLIENT);
}

static void acknowledge_range(struct fsm *fsm, struct session *session, uint64_t tag, size_t count)
{
    for (size_t done; count > 0; tag += done, count -= done) {
        done = lease_acknowledge_run(fsm, session, tag, count);
        if (done > 0) {
            session_answer_done(fsm, session, done);
            continue;
        }
        struct problem problem;
        struct settle settle = {.how = SETTLE_ACK, .tag = tag};
        refuse(fsm, session, lease_refuse(fsm, session, &settle, &problem), &problem);
        done = 1;
    }
}

static void apply_acks(struct fsm *fsm, const struct record *head)
{
    struct session *session = begin_request(fsm, head);
    for (struct reader in = reader_of(head->operation); in.left > 0;) {
        uint64_t tag = get_varint(&in);
        size_t count = (size_t)get_varint(&in);
        fsm->local.acks_in_runs += count;
        fsm->local.work += count;
        if (session != NULL)
            acknowledge_range(fsm, session, tag, count);
    }
}

static void recover(struct fsm *fsm, uint64_t wall_ms)
{
    while (fsm->sessions.count > 0)
        session_end(fsm, btree_target(btree_first(&fsm->sessions)), ENDED_BY_CLUSTER);
    fsm_jump_ids(fsm, 0, wall_ms);
}

/* A leader may log the same raise twice, since it sees only what has been applied. */
static void upgrade(struct fsm *fsm, enum cluster_version version)
{
    if (version <= fsm->version)
        return;
    fsm->version = version;
    policies_set_version(fsm->policies, version);
    policy_changes_forget(&fsm->policy_changes, fsm_wall_ms(fsm));
    for (const struct btree_link *link = btree_first(&fsm->consumers); link != NULL;
         link = btree_seek(&fsm->consumers, key_of(link->id + 1)))
        ((struct consumer *)link->target)->oldest_since_ms = fsm->now_ms;
    fsm_policies_changed(fsm);
}

static void apply_command(struct fsm *fsm, const struct record *record)
{
    struct reader in = reader_of(record->operation);
    switch (record->command) {
    case COMMAND_NEW_LEADER:
        session_apply_new_leader(fsm);
        break;
    case COMMAND_ATTACH:
        session_apply_attach(fsm, record->operation);
        break;
    case COMMAND_DETACH:
        session_apply_detach(fsm, record->operation);
        break;
    case COMMAND_TICK:
        tick_apply(fsm, record->operation);
        break;
    case COMMAND_DELIVER:
        delivery_dispatch(fsm);
        break;
    case COMMAND_DELIVER_PROPOSED:
        delivery_apply_proposed(fsm, record->operation);
        break;
    case COMMAND_STORE_ATTEMPTS:
        attempts_apply_store(fsm, record->operation);
        break;
    case COMMAND_EVICT:
        retention_apply_evict(fsm, record->operation);
        break;
    case COMMAND_CHECK:
        fsm->local.host.check(fsm->local.context, get_u64(&in));
        break;
    case COMMAND_RECOVERY:
        recover(fsm, get_varint(&in));
        break;
    case COMMAND_SET_ASIDE:
        set_aside_apply(fsm, record->operation);
        break;
    case COMMAND_END_BACKLOG:
        queue_apply_end_backlog(fsm, get_varint(&in));
        break;
    case COMMAND_WALL_OFFSET:
        fsm->wall_offset_ms = (int64_t)get_u64(&in);
        break;
    case COMMAND_UPGRADE:
        upgrade(fsm, (enum cluster_version)get_u8(&in));
        break;
    default:
        INVARIANT(record->command == COMMAND_RENEW);
        lease_apply_renew(fsm, record->operation);
    }
}

static bool is_part(struct slice record)
{
    return record.size >= COMMAND_HEAD_BYTES && record.data[0] >= COMMAND_PART_SEND &&
           record.data[0] <= COMMAND_PART_SETTLE && record.data[1] == VERSION_1_0;
}

/* Passing over what is unknown would let this replica differ from those that know it. */
static bool is_known(const struct fsm *fsm, const struct record *record)
{
    if (record->version == 0 || record->version != command_version(record->command))
        return false;
    if (record->command == COMMAND_UPGRADE)
        return record->operation.size == 1 && record->operation.data[0] <= VERSION_NEWEST;
    return record->version <= fsm->version &&
           (record->command != COMMAND_ADMIN || admin_is_known(record->operation));
}

bool fsm_apply(struct fsm *fsm, uint64_t index, uint64_t time_ms, const struct slice *records,
               size_t count)
{
    INVARIANT(count <= RECORDS_PER_ENTRY_MAX && list_empty(&fsm->local.changed_queues));
    fsm->now_ms = time_ms;
    for (size_t position = 0; position < count;) {
        struct logged_command command = {.parts = records + position + 1};
        if (!record_decode(records[position], &command.head) || is_part(records[position]) ||
            !is_known(fsm, &command.head))
            return false;
        fsm->ref = record_ref(index, position);
        while (++position < count && is_part(records[position]))
            command.count++;
        fsm->local.storing_verbs += command.head.command == COMMAND_ADMIN && command.count > 0;
        if (command.head.command == COMMAND_ACKS)
            apply_acks(fsm, &command.head);
        else if (command_is_request(command.head.command))
            apply_request(fsm, &command);
        else
            apply_command(fsm, &command.head);
    }
    review_changes(fsm);
    return true;
}
