#include "fsm/auth/user.h"

#include "wire/base/alloc.h"
#include "wire/base/text.h"
#include "wire/name.h"

#include <stdlib.h>

/* HTTP's Basic scheme ends a name at the first colon. */
bool user_name_check(struct slice name, struct problem *problem)
{
    bool valid = name.size > 0 && name.size <= LIMIT_NAME && text_is_printable(name) &&
                 !memchr(name.data, ':', name.size) && !memchr(name.data, ' ', name.size);
    return valid || problem_set(problem,
                                "a user's name must be 1 to %d bytes of printable UTF-8, without "
                                "a space or a colon",
                                LIMIT_NAME);
}

struct user *user_find(const struct fsm *fsm, struct slice name)
{
    return sorted_array_find(&fsm->users, name);
}

struct account *fsm_account(const struct fsm *fsm, struct slice user)
{
    struct user *found = user_find(fsm, user);
    return found != NULL && !found->restoring ? &found->account : NULL;
}

uint64_t fsm_passwords_ended(const struct fsm *fsm)
{
    return fsm->local.passwords_ended;
}

struct user *user_open(struct fsm *fsm, struct slice name, const struct password_hash *hash)
{
    struct user *user = must_alloc(sizeof *user);
    user->name = name_copy(name);
    user->account.hash = *hash;
    sorted_array_insert(&fsm->users, sorted_array_seek(&fsm->users, name), user);
    return user;
}

static void drop_grant(struct user *user, size_t position)
{
    struct grant *grant = user->grants.items[position];
    sorted_array_remove(&user->grants, position);
    name_free(grant->pattern);
    free(grant);
}

void user_delete(struct fsm *fsm, struct user *user)
{
    sorted_array_remove(&fsm->users, sorted_array_seek(&fsm->users, user->name));
    while (user->grants.count > 0)
        drop_grant(user, user->grants.count - 1);
    free(user->grants.items);
    name_free(user->name);
    free(user);
}

unsigned user_rights(const struct user *user, struct slice pattern)
{
    const struct grant *grant = sorted_array_find(&user->grants, pattern);
    return grant != NULL ? grant->rights : 0;
}

void user_set_rights(struct user *user, struct slice pattern, unsigned rights)
{
    size_t position = sorted_array_seek(&user->grants, pattern);
    if (user_rights(user, pattern) != 0)
        drop_grant(user, position);
    if (rights == 0)
        return;
    struct grant *grant = must_alloc(sizeof *grant);
    *grant = (struct grant){name_copy(pattern), rights};
    sorted_array_insert(&user->grants, position, grant);
}

void user_put(struct buffer *out, const struct user *user)
{
    put_bytes(out, user->name);
    put_bytes(out, password_hash_slice(&user->account.hash));
    for (size_t i = 0; i < user->grants.count; i++) {
        const struct grant *grant = user->grants.items[i];
        put_bytes(out, grant->pattern);
        put_u8(out, (uint8_t)grant->rights);
    }
}

bool user_load(struct fsm *fsm, struct reader *in, bool restoring)
{
    struct slice name = get_bytes(in);
    struct password_hash hash;
    if (!user_name_check(name, NULL) || !password_hash_decode(get_bytes(in), &hash))
        return false;
    if (user_find(fsm, name) != NULL) {
        get_rest(in);
        return true;
    }
    struct user *user = user_open(fsm, name, &hash);
    user->restoring = restoring;
    while (in->left > 0) {
        struct slice pattern = get_bytes(in);
        unsigned rights = get_u8(in);
        if (!pattern_check(pattern, "", NULL) || rights == 0 ||
            rights > rights_of_version(fsm->version) || user->grants.count == LIMIT_GRANTS)
            return false;
        user_set_rights(user, pattern, rights);
    }
    return true;
}

void users_end_restore(struct fsm *fsm, bool keep)
{
    for (size_t i = fsm->users.count; i-- > 0;) {
        struct user *user = fsm->users.items[i];
        if (keep)
            user->restoring = false;
        else if (user->restoring)
            user_delete(fsm, user);
    }
}
