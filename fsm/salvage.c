#include "fsm/salvage.h"

#include "fsm/admin/dispatch.h"
#include "fsm/command.h"
#include "fsm/queue/queue.h"
#include "fsm/queue/readiness.h"
#include "fsm/queue/send.h"
#include "fsm/session.h"
#include "wire/verb.h"

static void keep_unplaced(struct fsm *fsm, const struct message *message)
{
    struct queue *queue = queue_find(fsm, slice_of(SALVAGE_QUEUE));
    queue_enqueue(
        fsm, queue != NULL ? queue : queue_create(fsm, slice_of(SALVAGE_QUEUE), NULL),
        copy_of(message, fsm->version, fsm->ref, fsm_message_id(fsm, fsm->ref), fsm->now_ms));
}

/* A message that a restore stored has no destination in its own record. */
static void salvage_send(struct fsm *fsm, struct fsm_salvage *salvage, struct record *record,
                         const struct send *send)
{
    bool publishes = record->command == COMMAND_PUBLISH || record->command == COMMAND_PART_PUBLISH;
    uint64_t stored = fsm->derived.stored_count;
    struct problem problem;
    record->command = publishes ? COMMAND_PUBLISH : COMMAND_ENQUEUE;
    fsm->local.answer.size = 0;
    salvage->sends++;
    if ((publishes && send->destination.size == 0) ||
        send_one(fsm, session_find(fsm, salvage->session), record, &problem) != REFUSAL_NONE ||
        (publishes && salvage->lacks_start && fsm->derived.stored_count == stored)) {
        keep_unplaced(fsm, &send->message);
        salvage->unplaced++;
    }
}

static bool removes_nothing(struct slice operation)
{
    struct reader in = reader_of(operation);
    struct call call;
    get_bytes(&in);
    if (!admin_is_known(operation) || !call_decode(get_rest(&in), &call))
        return false;
    enum verb_id id = verb_id(verb_named(call.verb));
    return id == VERB_QUEUE_CREATE || id == VERB_QUEUE_PAUSE || id == VERB_QUEUE_RESUME ||
           id == VERB_SUBSCRIBE || id == VERB_UNSUBSCRIBE || id == VERB_POLICY_SET ||
           id == VERB_POLICY_UNSET || id == VERB_RESTORE;
}

/* The log also holds calls that were denied, so a verb runs only if its caller's rights are known.
 */
static bool salvage_verb(struct fsm *fsm, const struct fsm_salvage *salvage,
                         const struct record *record, const struct admin *admin)
{
    struct session *session =
        record->session < salvage->session ? session_find(fsm, record->session) : NULL;
    struct problem problem;
    if (session == NULL && fsm->users.count == 0)
        session = session_find(fsm, salvage->session);
    fsm->local.answer.size = 0;
    return !salvage->lacks_start && session != NULL && removes_nothing(record->operation) &&
           admin_apply(fsm, session, admin, &fsm->local.answer, &problem) == REFUSAL_NONE;
}

static size_t count_stored_parts(const struct slice *records, size_t count)
{
    size_t parts = 0;
    while (parts < count && records[parts].size > 0 &&
           records[parts].data[0] == COMMAND_PART_PUBLISH)
        parts++;
    return parts;
}

void fsm_salvage_entry(struct fsm *fsm, struct fsm_salvage *salvage, uint64_t index,
                       uint64_t time_ms, const struct slice *records, const uint16_t *positions,
                       size_t count)
{
    /* The gap may have held the command that raised the version. */
    static const uint8_t upgrade[] = {COMMAND_UPGRADE, VERSION_1_1, VERSION_NEWEST};
    fsm_apply(fsm, index, time_ms, &(struct slice){upgrade, sizeof upgrade}, 1);
    if (salvage->session == 0)
        salvage->session = session_open(fsm, ++fsm->last_id, slice_of("salvage"), slice_of(""))->id;
    for (size_t i = 0; i < count; i++) {
        struct record record;
        struct send send;
        fsm->ref = record_ref(index, positions != NULL ? positions[i] : i);
        if (!record_decode(records[i], &record))
            continue;
        if (record_message(records[i], &send)) {
            salvage_send(fsm, salvage, &record, &send);
        } else if (record.command == COMMAND_ADMIN) {
            struct admin admin = {record.operation, records + i + 1,
                                  count_stored_parts(records + i + 1, count - i - 1), fsm->ref + 1};
            if (salvage_verb(fsm, salvage, &record, &admin))
                i += admin.count;
            else
                salvage->skipped_verbs++;
        }
    }
    review_changes(fsm);
}

void fsm_salvage_finish(struct fsm *fsm)
{
    fsm->restoring = 0;
}

uint64_t fsm_salvage_id(const struct fsm *fsm, uint64_t ref)
{
    return fsm_message_id(fsm, ref);
}
