/* Reads the attempts that a copy has in the log: see fsm/queue/history.h. */
#ifndef FSM_ADMIN_ATTEMPTS_H
#define FSM_ADMIN_ATTEMPTS_H

#include "fsm/log_host.h"
#include "fsm/queue/copy.h"

enum { ATTEMPTS_CACHE_SLOTS = 64 };

/* The records of attempts that were read last. A reader needs a message and its attempts at once,
 * and the log's own cache may be too small for the entries of both. Zero is empty. */
struct attempts_cache {
    struct attempts_slot {
        uint64_t ref;
        struct buffer attempts;
    } slots[ATTEMPTS_CACHE_SLOTS];
};

void attempts_cache_release(struct attempts_cache *cache);

/* Makes `all` the attempts in the record `ref`, if that is not 0, followed by `newer`. With
 * RECORD_PENDING a read has begun. If the record cannot be had, `all` has only the newer ones. */
enum record_state attempts_read(const struct log_host *log, uint64_t ref, struct slice newer,
                                struct buffer *all);

/* A history with all of its attempts. Zero is empty; end it by releasing `attempts`. */
struct whole_history {
    struct copy_history history;
    struct buffer attempts;
};

/* Has a borrowed copy use `whole` as its history. False while its attempts are being read. */
bool attempts_complete(const struct log_host *log, struct copy *copy, struct whole_history *whole);

#endif
