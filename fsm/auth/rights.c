#include "fsm/auth/rights.h"

#include "wire/base/alloc.h"
#include "wire/base/text.h"
#include "wire/name.h"

const char *right_name(enum right right)
{
    static const char *const names[RIGHTS_ANY + 1] = {
        [RIGHT_SEND] = "send",       [RIGHT_RECEIVE] = "receive", [RIGHT_ADMIN] = "admin",
        [RIGHT_MONITOR] = "monitor", [RIGHT_BROWSE] = "browse",   [RIGHTS_ANY] = "monitor"};
    return names[right];
}

unsigned right_parse(struct slice word)
{
    for (unsigned right = RIGHT_SEND; right < RIGHTS_ANY; right <<= 1)
        if (text_is_any_case(text_trim(word), right_name(right)))
            return right;
    return 0;
}

/* Whoever may take messages may look at them, but has no business with other clients. */
static bool allows(const struct grant *grant, enum right right)
{
    unsigned wider = right == RIGHT_BROWSE    ? RIGHT_RECEIVE
                     : right == RIGHT_MONITOR ? RIGHT_BROWSE
                                              : 0;
    return grant->rights & (right | wider | RIGHT_ADMIN);
}

bool rights_has_anywhere(const struct fsm *fsm, const struct caller *caller, enum right right)
{
    const struct user *user = user_find(fsm, caller->user);
    for (size_t i = 0; user != NULL && i < user->grants.count; i++)
        if (allows(user->grants.items[i], right))
            return true;
    return caller->user.size == 0;
}

static bool is_granted(const struct fsm *fsm, struct slice name, enum right right,
                       struct slice pattern)
{
    if (name.size == 0)
        return true;
    const struct user *user = user_find(fsm, name);
    for (size_t i = 0; user != NULL && i < user->grants.count; i++) {
        const struct grant *grant = user->grants.items[i];
        if (allows(grant, right) && pattern_matches(grant->pattern, pattern))
            return true;
    }
    return false;
}

enum refusal rights_check(const struct fsm *fsm, const struct caller *caller, enum right right,
                          struct slice pattern, struct problem *problem)
{
    if (is_granted(fsm, caller->user, right, pattern))
        return REFUSAL_NONE;
    problem_set(problem,
                "the user '%.*s' lacks the right %s on '%.*s'; an administrator can give it with "
                "qctl user grant",
                SLICE_ARGS(caller->user), right_name(right), SLICE_ARGS(pattern));
    return REFUSAL_DENIED;
}

/* Whoever brings a virtual topic's queue into being subscribes to that topic. */
static enum refusal check_creation(const struct fsm *fsm, const struct caller *caller,
                                   struct slice name, struct problem *problem)
{
    struct slice topic = virtual_topic_of(name);
    return topic.size > 0 ? rights_check(fsm, caller, RIGHT_RECEIVE, topic, problem) : REFUSAL_NONE;
}

enum refusal rights_check_queue(const struct fsm *fsm, const struct caller *caller,
                                enum right right, struct slice name, struct problem *problem)
{
    if (caller->user.size == 0)
        return REFUSAL_NONE;
    const struct queue *queue = queue_find(fsm, name);
    if (queue != NULL && queue->session != NULL && queue->session->id == caller->session)
        return REFUSAL_NONE;
    enum refusal refusal = rights_check(fsm, caller, right, name, problem);
    return refusal == REFUSAL_NONE && queue == NULL ? check_creation(fsm, caller, name, problem)
                                                    : refusal;
}

/* A temporary queue's maker gets what is sent there, so only names under temp. are open to
 * everyone. */
enum refusal rights_check_temporary(const struct fsm *fsm, const struct caller *caller,
                                    struct slice name, struct problem *problem)
{
    if (pattern_matches(slice_of("temp.*.>"), name))
        return REFUSAL_NONE;
    enum refusal refusal = rights_check(fsm, caller, RIGHT_ADMIN, name, problem);
    return refusal == REFUSAL_NONE ? check_creation(fsm, caller, name, problem) : refusal;
}

/* A pattern for all the names that come of putting a pattern in the place of {queue}. */
static struct slice widen(struct slice names)
{
    for (struct slice rest = names; rest.size > 0;) {
        struct slice segment = name_take_segment(&rest);
        if (slice_is(segment, ">")) {
            names.size = (size_t)(segment.data - names.data) + 1;
            break;
        }
    }
    return pattern_check(names, "", NULL) ? names : EVERY_NAME;
}

enum refusal rights_check_target(const struct fsm *fsm, const struct caller *caller,
                                 struct slice pattern, struct target target,
                                 struct problem *problem)
{
    if (target.kind == TARGET_DISCARD)
        return REFUSAL_NONE;
    uint8_t bytes[LIMIT_NAME];
    struct slice names = widen(target_name(target, pattern, bytes)), rest = names;
    enum refusal refusal = rights_check(fsm, caller, RIGHT_SEND, names, problem);
    if (refusal != REFUSAL_NONE || target.kind == TARGET_TOPIC)
        return refusal;
    if (name_check(names, "", NULL))
        return check_creation(fsm, caller, names, problem);
    /* Any virtual topic's queue might be among them. */
    return pattern_matches(name_take_segment(&rest), slice_of("Consumer"))
               ? rights_check(fsm, caller, RIGHT_RECEIVE, slice_of("VirtualTopic.>"), problem)
               : REFUSAL_NONE;
}

/* The result is cached in the session only if it depends on nothing but the grants. */
enum refusal rights_check_send(const struct fsm *fsm, struct session *session, struct slice name,
                               bool is_topic, struct problem *problem)
{
    if (slice_equal(buffer_slice(&session->local.may_send), name))
        return REFUSAL_NONE;
    struct caller caller = session_caller(session);
    if (virtual_topic_of(name).size == 0 && is_granted(fsm, session->user, RIGHT_SEND, name)) {
        session->local.may_send.size = 0;
        put_raw(&session->local.may_send, name.data, name.size);
        return REFUSAL_NONE;
    }
    return is_topic ? rights_check(fsm, &caller, RIGHT_SEND, name, problem)
                    : rights_check_queue(fsm, &caller, RIGHT_SEND, name, problem);
}
