/* The frames that open a connection. Each `put` writes a whole frame; each `decode` reads a payload
 * and passes over what later versions add at its end. */
#ifndef WIRE_HANDSHAKE_H
#define WIRE_HANDSHAKE_H

#include "wire/client_origin.h"
#include "wire/frame.h"

enum { LOGIN_KEY_SIZE = 32, LOGIN_CHALLENGE_SIZE = 16, LOGIN_SOURCE_MAX = 47 };

struct hello {
    uint64_t version;    /* The newest that the client speaks. */
    bool relayed;        /* Sent by a node for a client of its own. */
    bool login_required; /* The client came in through a node that takes no anonymous clients. */
    bool wants_challenge;
    /* A relay or gateway names its client's address, against which failed logins count, and shows
     * the node token so that no client can choose its own. An empty source has no limit. */
    struct slice node_token, source;
    struct client_origin origin; /* Counts only with the node token, too. */
};

struct welcome {
    uint64_t version, cluster_id, node_id;
    uint64_t leader_id; /* 0 while there is none. */
    struct slice leader_address;
    struct slice challenge; /* Empty unless it was asked for, and the node has a secret. */
};

/* LOGIN_SECRET is the administrator's login of 1.0.0, whose proof never changes. */
enum login_mode { LOGIN_ANONYMOUS, LOGIN_PASSWORD, LOGIN_SECRET, LOGIN_CHALLENGE };

struct login {
    enum login_mode mode;
    bool local; /* Ask this node about itself, leader or not. */
    struct slice user, proof;
};

struct attach {
    uint64_t session; /* 0 for a new one. */
    uint64_t token;   /* Random, and the same at every resume. */
    uint64_t attempt; /* Rises with each, so that a late one cannot displace its successor. */
    uint64_t oldest_unanswered, last_tag;
    struct slice name;
    bool gateway; /* The session is a gateway's, which answers for a client of its own. */
    struct client_origin origin; /* Only in the log, where the leader puts it. */
};

struct attached {
    uint64_t session; /* 0 if it is not known any more. */
    uint64_t next_number;
};

/* With the magic in front. */
void hello_put(struct buffer *out, const struct hello *hello);
bool hello_decode(struct slice payload, struct hello *hello);
void welcome_put(struct buffer *out, const struct welcome *welcome);
bool welcome_decode(struct slice payload, struct welcome *welcome);
void login_put(struct buffer *out, const struct login *login);
bool login_decode(struct slice payload, struct login *login);
void attach_put(struct buffer *out, const struct attach *attach);
bool attach_decode(struct slice payload, struct attach *attach);
void attached_put(struct buffer *out, const struct attached *attached);
bool attached_decode(struct slice payload, struct attached *attached);
/* What a node says before it closes a connection. */
void error_put(struct buffer *out, enum refusal refusal, const char *text);

#endif
