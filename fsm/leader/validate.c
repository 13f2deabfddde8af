#include "fsm/leader/validate.h"

#include "fsm/selector/selector.h"
#include "fsm/view.h"
#include "wire/name.h"

static enum refusal validate_send(enum frame_type type, struct slice operation,
                                  struct validation *validation)
{
    struct send send;
    if (!send_decode(operation, &send))
        return REFUSAL_PROTOCOL;
    validation->stores = true;
    const char *what = type == FRAME_SEND ? "queue name" : "topic name";
    struct buffer *valid = validation->valid_name;
    if (valid->size == 0 || !slice_equal(send.destination, buffer_slice(valid))) {
        if (!name_check(send.destination, what, &validation->problem))
            return REFUSAL_INVALID;
        valid->size = 0;
        put_raw(valid, send.destination.data, send.destination.size);
    }
    return message_check(&send.message, &validation->problem) ? REFUSAL_NONE : REFUSAL_INVALID;
}

static enum refusal validate_settle(struct slice operation, enum settlement last,
                                    struct validation *validation)
{
    struct settle settle;
    if (!settle_decode(operation, &settle) || settle.how > last)
        return REFUSAL_PROTOCOL;
    validation->fails |= settle.how == SETTLE_ROLLBACK || settle.how == SETTLE_REJECT ||
                         settle.how == SETTLE_FAIL || settle.how == SETTLE_GIVE_UP;
    if (settle.how > SETTLE_HOLD && validation->version == VERSION_1_0)
        return fsm_refuse_newer("settling as failed, expired or given up", &validation->problem);
    if (settle.time_ms <= LIMIT_DURATION_MS)
        return REFUSAL_NONE;
    problem_set(&validation->problem, "a delay or a lease may be 100 years at most");
    return REFUSAL_INVALID;
}

static enum refusal check_transaction(size_t operations, size_t bytes, struct problem *problem)
{
    if (operations <= LIMIT_TRANSACTION_OPERATIONS && bytes <= LIMIT_TRANSACTION_BYTES)
        return REFUSAL_NONE;
    problem_set(problem, "a transaction may hold %d operations and 32 MiB; split it",
                LIMIT_TRANSACTION_OPERATIONS);
    return REFUSAL_LIMIT;
}

/* What terms ask of a commit's parts: a sequenced one only sends, and a prepared one also acks. */
static enum refusal validate_terms(enum frame_type type, struct slice terms,
                                   enum settlement highest, struct validation *validation)
{
    bool prepares = type == FRAME_PREPARE;
    struct sequence sequence;
    if (validation->version == VERSION_1_0)
        return fsm_refuse_newer(prepares ? "preparing a transaction"
                                         : "a producer's sequence number",
                                &validation->problem);
    if (prepares && highest > SETTLE_ACK)
        problem_set(&validation->problem, "a prepared transaction can only send and ack");
    else if (prepares)
        return xid_check(terms, &validation->problem) ? REFUSAL_NONE : REFUSAL_INVALID;
    else if (!sequence_decode(terms, &sequence) || highest != 0)
        return REFUSAL_PROTOCOL;
    else if (sequence.number == 0 || sequence.number > INT64_MAX ||
             sequence.producer.size > LIMIT_NAME)
        problem_set(&validation->problem,
                    "a producer's id takes up to %d bytes, and its numbers start at 1", LIMIT_NAME);
    else
        return REFUSAL_NONE;
    return REFUSAL_INVALID;
}

static enum refusal validate_commit(struct slice parts, struct validation *validation)
{
    struct reader in = reader_of(parts);
    enum frame_type type, terms_type = FRAME_COMMIT;
    struct slice operation, terms = {0};
    enum settlement highest = 0;
    enum refusal refusal = REFUSAL_NONE;
    while (refusal == REFUSAL_NONE && part_next(&in, &type, &operation)) {
        if (part_is_terms(type) && terms_type != FRAME_COMMIT)
            return REFUSAL_PROTOCOL;
        if (part_is_terms(type)) {
            terms_type = type;
            terms = operation;
            continue;
        }
        refusal = check_transaction(++validation->parts, parts.size, &validation->problem);
        if (refusal == REFUSAL_NONE)
            refusal = type == FRAME_SETTLE ? validate_settle(operation, SETTLE_REJECT, validation)
                                           : validate_send(type, operation, validation);
        if (refusal == REFUSAL_NONE && type == FRAME_SETTLE)
            highest = (enum settlement)greater(highest, operation.data[0]);
    }
    if (refusal == REFUSAL_NONE && !in.failed && terms_type != FRAME_COMMIT)
        refusal = validate_terms(terms_type, terms, highest, validation);
    return in.failed ? REFUSAL_PROTOCOL : refusal;
}

/* How many pairs of varints are left; SIZE_MAX if something else is. */
static size_t count_pairs(struct reader *in)
{
    size_t count = 0;
    for (; in->left > 0; count++) {
        get_varint(in);
        get_varint(in);
    }
    return in->failed ? SIZE_MAX : count;
}

static enum refusal validate_abort(struct slice operation, struct validation *validation)
{
    struct reader in = reader_of(operation);
    get_bytes(&in);
    size_t count = count_pairs(&in);
    /* A transaction that has passed its limit must still be able to roll back. */
    if (count <= LIMIT_PREFETCH)
        return REFUSAL_NONE;
    return count == SIZE_MAX ? REFUSAL_PROTOCOL : check_transaction(count, 0, &validation->problem);
}

static enum refusal validate_consume(struct slice operation, struct validation *validation)
{
    struct consume consume;
    if (!consume_decode(operation, &consume))
        return REFUSAL_PROTOCOL;
    const char *newer = consume.flags & CONSUME_EXCLUSIVE ? "an exclusive consumer"
                        : consume.flags & CONSUME_WHOLE_GROUPS
                            ? "holding several messages of a group"
                        : consume.flags & CONSUME_KEEP_LEASES ? "keeping leases"
                                                              : NULL;
    if (newer != NULL && validation->version == VERSION_1_0)
        return fsm_refuse_newer(newer, &validation->problem);
    bool valid = name_check(consume.queue, "queue name", &validation->problem) &&
                 selector_check(consume.selector, validation->version, &validation->problem);
    return valid ? REFUSAL_NONE : REFUSAL_INVALID;
}

enum refusal validate_request(const struct request *request, struct validation *validation)
{
    struct reader in = reader_of(request->operation);
    validation->stores = false;
    validation->fails = request->type == FRAME_ABORT;
    validation->parts = 0;

    switch (request->type) {
    case FRAME_SEND:
    case FRAME_PUBLISH:
        return validate_send(request->type, request->operation, validation);
    case FRAME_SETTLE:
        return validate_settle(request->operation, SETTLE_GIVE_UP, validation);
    case FRAME_COMMIT:
        return validate_commit(request->operation, validation);
    case FRAME_ABORT:
        return validate_abort(request->operation, validation);
    case FRAME_CONSUME:
        return validate_consume(request->operation, validation);
    case FRAME_CREDIT:
    case FRAME_CANCEL:
        return count_pairs(&in) == 1 ? REFUSAL_NONE : REFUSAL_PROTOCOL;
    case FRAME_SKIP:
    case FRAME_BYE:
        return in.left == 0 ? REFUSAL_NONE : REFUSAL_PROTOCOL;
    default:
        return REFUSAL_PROTOCOL;
    }
}
