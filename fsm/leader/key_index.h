/* The copies of one queue by their keys of one shape (fsm/selector/keys.h), such as their
 * correlation id. With it a consumer finds its copies without reading the others. It is built in
 * delivery order and only as far as consumers need, and is the leader's own, so it can be dropped
 * at any time. */
#ifndef FSM_LEADER_KEY_INDEX_H
#define FSM_LEADER_KEY_INDEX_H

#include "fsm/leader/records.h"

enum scan_result {
    SCAN_FOUND_COPY,
    SCAN_NOTHING, /* Until the queue or the consumer changes. */
    SCAN_LOADING,
    SCAN_UNFINISHED,
};

struct key_index {
    struct slice shape;
    const struct queue *queue;
    struct btree postings; /* (key, sort key). A copy that has since left the queue may remain. */
    uint64_t built_to;    /* The copies from this sort key on have not been read; NEVER for none. */
    struct btree pending; /* Sort keys below that whose copies have become available since. */
    struct btree consumers; /* The ids of those that use it. */
};

/* Is told of each copy that the index reads. */
typedef void key_listener(void *context, uint64_t key, uint64_t sort_key);

struct key_index *key_index_new(const struct queue *queue, struct slice shape);
void key_index_free(struct key_index *index);

/* Notes a copy that has become available. False if the index has fallen so far behind, or holds so
 * many copies that have left, that it has given up a part: its consumers must then look again. */
bool key_index_note(struct key_index *index, uint64_t sort_key);
/* Reads the pending copies; with `further`, then goes on building. Stops once `*work` has reached
 * `limit`. Returns SCAN_NOTHING when it has nothing left to read. */
enum scan_result key_index_read(struct key_index *index, struct planner *planner, bool further,
                                size_t *work, size_t limit, key_listener *listener, void *context);

/* Every available copy below this sort key is in the index. */
uint64_t key_index_frontier(const struct key_index *index);
/* The first sort key from `from` on that has this key, or NEVER. */
uint64_t key_index_next(const struct key_index *index, uint64_t key, uint64_t from);

/* Fetches the message of a copy: SCAN_FOUND_COPY, SCAN_LOADING, or SCAN_NOTHING if it is gone or
 * is damaged, in which case it is set aside in the name of that consumer. */
enum scan_result scan_fetch(struct planner *planner, const struct consumer *consumer,
                            const struct copy *copy, struct send *send);

#endif
