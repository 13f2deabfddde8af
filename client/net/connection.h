/* The one connection: which node to try and when, finding the leader, and noticing silence. */
#ifndef CLIENT_NET_CONNECTION_H
#define CLIENT_NET_CONNECTION_H

#include "client/result.h"
#include "wire/handshake.h"

struct servers {
    char *text;   /* The addresses, each with its NUL. */
    size_t count; /* 0 if the list is bad; the connection's trouble then says why. */
};

/* False when out of memory. */
bool servers_parse(struct servers *servers, const char *list, struct problem *problem);
const char *servers_at(const struct servers *servers, size_t index);
/* `count` if it is not among them. */
size_t servers_find(const struct servers *servers, struct slice address);

enum client_connection_state {
    CONNECTION_DOWN,
    CONNECTION_GREETING,
    CONNECTION_CHOOSING, /* The node knows no leader, or one that has just failed us. */
    CONNECTION_OPEN,     /* LOGIN is written. */
};

enum attachment { DETACHED, ATTACHING, ATTACHED };

struct client_connection {
    struct servers servers;
    size_t current;
    size_t suspect; /* The index of the address that last gave no answer, or servers.count. */

    enum client_connection_state state;
    enum attachment attachment;
    bool accepted;
    uint64_t leader_id;
    uint64_t due_ms; /* When a state before CONNECTION_OPEN ends. */
    unsigned failures, redirects, rejections;
    bool was_welcomed, was_accepted; /* By any node, at any time. */
    uint8_t challenge[LOGIN_CHALLENGE_SIZE];
    size_t challenge_size;

    struct buffer out;
    size_t out_sent;
    bool was_full; /* The transport took less than it was last offered. */

    bool heard, was_busy;
    uint64_t quiet_since_ms, pinged_ms; /* The latter is NEVER_MS while no PING is out. */
    uint64_t started_ms, lag_ms;        /* How long this node has lately taken to reply. */
    bool leaves_session; /* The connection being dropped may be alive, and have the session. */
    /* How often in a row a PING to the same leader timed out, and when last. */
    unsigned timeouts;
    uint64_t timed_out_leader_id, timed_out_ms;

    struct problem last_error; /* For the text of a timeout. */
};

/* Connects, writes and watches for silence. */
void connection_work(qc_client *client, uint64_t now_ms);
uint64_t connection_due(const qc_client *client);
enum decoded connection_welcome(qc_client *client, struct slice payload);
/* Drops the connection; the next turn tries again if there is a need. */
void connection_lost(qc_client *client, const char *why);
/* As connection_lost, for a failure of TLS. That fails the calls if no node has ever been reached.
 */
void connection_rejected(qc_client *client, const char *why);
void connection_accepted(qc_client *client);
/* Whether a node's ERROR with this code fails the calls that wait, rather than only the connection.
 */
bool connection_refusal_is_final(const qc_client *client, qc_refusal refusal);
void connection_drop(qc_client *client);

#endif
