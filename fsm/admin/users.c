/* The verbs that manage users. No password comes this far: the client sends its hash, which is
 * logged as the plan and so stays out of the log of events. */
#include "fsm/admin/handlers.h"

#include "fsm/auth/revocation.h"
#include "wire/base/text.h"

static void put_grant(struct buffer *rows, const struct grant *grant)
{
    struct buffer row = {0}, rights = {0};
    for (unsigned right = RIGHT_SEND; right < RIGHTS_ANY; right <<= 1) {
        if (grant->rights & right) {
            put_raw(&rights, ",", rights.size > 0);
            put_raw(&rights, right_name(right), strlen(right_name(right)));
        }
    }
    field_put_string(&row, "pattern", grant->pattern);
    field_put_string(&row, "rights", buffer_slice(&rights));
    put_bytes(rows, buffer_slice(&row));
    buffer_release(&row);
    buffer_release(&rights);
}

static void put_user(struct task *task, const struct user *user)
{
    struct buffer grants = {0};
    for (size_t i = 0; i < user->grants.count; i++)
        put_grant(&grants, user->grants.items[i]);
    field_put_string(&task->row, "name", user->name);
    field_put_bytes(&task->row, "grants", FIELD_ROWS, buffer_slice(&grants));
    task_end_row(task);
    buffer_release(&grants);
}

bool read_user_list(struct task *task)
{
    const struct sorted_array *users = &task->fsm->users;
    bool sees_all =
        rights_check(task->fsm, task->caller, RIGHT_ADMIN, EVERY_NAME, NULL) == REFUSAL_NONE;
    for (size_t at = sorted_array_seek(users, task->cursor.text); at < users->count; at++) {
        const struct user *user = users->items[at];
        if (task_is_full(task)) {
            task_continue(task, &(struct cursor){.text = user->name});
            break;
        }
        if (sees_all || slice_equal(user->name, task->caller->user))
            put_user(task, user);
    }
    return true;
}

static bool take_hash(struct task *task, struct slice bytes, struct password_hash *hash)
{
    return password_hash_decode(bytes, hash) ||
           task_refuse(task, REFUSAL_INVALID,
                       "the password is missing, or its hash is not one that docs/security.md "
                       "allows; give qc_admin the argument 'password'");
}

bool plan_password(struct task *task)
{
    struct field field;
    struct password_hash hash;
    bool given = field_find(task->arguments, slice_of("hash"), &field);
    if (!take_hash(task, given ? field.bytes : (struct slice){0}, &hash))
        return false;
    put_raw(&task->plan, &hash, sizeof hash);
    return true;
}

/* NULL after a refusal. */
static struct user *named_user(struct task *task)
{
    struct slice name = task_text(task, "user");
    struct user *user = user_find(task->fsm, name);
    if (user == NULL)
        task_refuse(task, REFUSAL_NOT_FOUND,
                    "there is no user '%.*s'; qctl user list shows those that exist",
                    SLICE_ARGS(name));
    return user;
}

bool change_user_add(struct task *task, const struct change *change)
{
    struct slice name = task_text(task, "user");
    struct password_hash hash;
    if (user_find(change->fsm, name) != NULL)
        return task_refuse(task, REFUSAL_CONFLICT,
                           "the user '%.*s' exists; qctl user passwd changes its password",
                           SLICE_ARGS(name));
    if (change->fsm->users.count >= LIMIT_USERS)
        return task_refuse(task, REFUSAL_LIMIT,
                           "the cluster has its limit of %d users; remove some", LIMIT_USERS);
    if (!take_hash(task, change->plan, &hash))
        return false;
    user_open(change->fsm, name, &hash);
    return true;
}

bool change_user_passwd(struct task *task, const struct change *change)
{
    bool own = slice_equal(task_text(task, "user"), task->caller->user);
    if (!own && !task_may(task, RIGHT_ADMIN, EVERY_NAME))
        return false;
    struct user *user = named_user(task);
    struct password_hash hash;
    if (user == NULL || !take_hash(task, change->plan, &hash))
        return false;
    user->account = (struct account){.hash = hash};
    rights_end_logins(change->fsm, user, change->session);
    return true;
}

bool change_user_remove(struct task *task, const struct change *change)
{
    struct user *user = named_user(task);
    if (user == NULL)
        return false;
    if (slice_equal(user->name, task->caller->user))
        return task_refuse(task, REFUSAL_CONFLICT,
                           "a user cannot remove itself; log in as another, or with --secret-file");
    rights_end_logins(change->fsm, user, change->session);
    user_delete(change->fsm, user);
    return true;
}

/* 0 after a refusal. */
static unsigned named_rights(struct task *task)
{
    struct slice text = task_text(task, "rights");
    unsigned rights = 0;
    for (size_t start = 0, end = 0; end <= text.size; end++) {
        if (end < text.size && text.data[end] != ',')
            continue;
        unsigned right =
            end > start ? right_parse((struct slice){text.data + start, end - start}) : 0;
        bool is_known = right & rights_of_version(task->fsm->version);
        if (!is_known && right != 0 && task->log != NULL)
            return task_passed(task, fsm_refuse_newer(right == RIGHT_MONITOR ? "the right monitor"
                                                                             : "the right browse",
                                                      &task->problem));
        /* Nodes of 1.0.0 compare the wording. */
        if (!is_known)
            return task_refuse(task, REFUSAL_INVALID, "rights are %s by commas, not '%.*s'",
                               task->fsm->version == VERSION_1_0
                                   ? "send, receive and admin, parted"
                                   : "send, receive, admin, monitor and browse, separated",
                               SLICE_ARGS(text_cut(text, LIMIT_NAME)));
        rights |= right;
        start = end + 1;
    }
    return rights;
}

/* Only the leader can refuse a newer right by name, since apply must answer as 1.0.0 does. */
bool plan_grant(struct task *task)
{
    return named_rights(task) != 0;
}

bool change_user_grant(struct task *task, const struct change *change)
{
    (void)change;
    unsigned rights = named_rights(task);
    struct user *user = rights != 0 ? named_user(task) : NULL;
    if (user == NULL)
        return false;
    struct slice pattern = task_text(task, "pattern");
    unsigned held = user_rights(user, pattern);
    if (held == 0 && user->grants.count >= LIMIT_GRANTS)
        return task_refuse(
            task, REFUSAL_LIMIT,
            "a user may have rights on %d patterns; cover several with one, such as orders.>",
            LIMIT_GRANTS);
    user_set_rights(user, pattern, held | rights);
    return true;
}

bool change_user_revoke(struct task *task, const struct change *change)
{
    unsigned rights = named_rights(task);
    struct user *user = rights != 0 ? named_user(task) : NULL;
    if (user == NULL)
        return false;
    struct slice pattern = task_text(task, "pattern");
    unsigned held = user_rights(user, pattern);
    if ((held & rights) == 0)
        return task_refuse(task, REFUSAL_NOT_FOUND,
                           "'%.*s' was granted no such right on '%.*s'; give the right and the "
                           "pattern as qctl user list shows them",
                           SLICE_ARGS(user->name), SLICE_ARGS(pattern));
    user_set_rights(user, pattern, held & ~rights);
    rights_revoked(change->fsm, user);
    return true;
}
