/* Users: their passwords' hashes, and what they have been granted. */
#ifndef FSM_AUTH_USER_H
#define FSM_AUTH_USER_H

#include "fsm/auth/account.h"
#include "fsm/state.h"

enum { LIMIT_USERS = 10000, LIMIT_GRANTS = 100 };

/* Snapshots and backups hold these bits. Admin includes all the others. */
enum right {
    RIGHT_SEND = 1,
    RIGHT_RECEIVE = 2,
    RIGHT_ADMIN = 4,
    RIGHT_MONITOR = 8,
    RIGHT_BROWSE = 16,
    RIGHTS_ANY = 31,
};

/* The bits of the rights that a version has. */
static inline unsigned rights_of_version(enum cluster_version version)
{
    return version == VERSION_1_0 ? RIGHT_SEND | RIGHT_RECEIVE | RIGHT_ADMIN : RIGHTS_ANY;
}

struct grant {
    struct slice pattern;
    unsigned rights;
};

struct user {
    struct slice name;
    struct account account;
    struct sorted_array grants; /* By pattern. */
    bool restoring; /* Part of a restore that has not finished, and so cannot log in yet. */
};

bool user_name_check(struct slice name, struct problem *problem);
/* NULL if there is none. */
struct user *user_find(const struct fsm *fsm, struct slice name);
/* Adds a user under a valid name that is not in use. */
struct user *user_open(struct fsm *fsm, struct slice name, const struct password_hash *hash);
void user_delete(struct fsm *fsm, struct user *user);

/* The rights that are granted on this very pattern. */
unsigned user_rights(const struct user *user, struct slice pattern);
void user_set_rights(struct user *user, struct slice pattern, unsigned rights);

/* A user as snapshots and backups hold it. Loading passes over a user whose name is in use. */
void user_put(struct buffer *out, const struct user *user);
bool user_load(struct fsm *fsm, struct reader *in, bool restoring);
/* Keeps or drops the users that a restore has brought. */
void users_end_restore(struct fsm *fsm, bool keep);

#endif
