/* What the leader checks of a request before it logs it: all that needs no state. */
#ifndef FSM_LEADER_VALIDATE_H
#define FSM_LEADER_VALIDATE_H

#include "wire/request.h"
#include "wire/version.h"

struct validation {
    enum cluster_version version; /* The cluster's, which the caller sets. */
    struct buffer *valid_name;    /* The caller keeps it: the last destination that has passed. */
    bool fails;                   /* The request ends a delivery as failed. */
    bool stores;                  /* The request holds a message. */
    size_t parts;                 /* Of a transaction. */
    struct problem problem;
};

/* For any request but FRAME_ADMIN. REFUSAL_PROTOCOL, without a problem, means malformed. */
enum refusal validate_request(const struct request *request, struct validation *validation);

#endif
