#include "node/salvage.h"

#include "client/admin/backup_file.h"
#include "fsm/leader/planner.h"
#include "fsm/salvage.h"
#include "raft/store/store.h"
#include "wire/base/invariant.h"
#include "wire/field.h"

#include <inttypes.h>

struct salvage {
    struct store *store;
    struct fsm *fsm;
    bool after_gap;
    struct fsm_salvage replay;
    uint64_t time_ms;
    /* The last two, since a message and its attempts lie in different entries. */
    struct salvage_read {
        uint64_t index;
        struct entry *entry; /* NULL if it is unreadable. */
    } read[2];
    bool last_read;
    uint64_t saved;
};

/* ---- Replaying the directory into a state machine that has no clients ---- */

static void *no_owner(void *context, uint64_t connection, const struct attached *attached)
{
    (void)context, (void)connection, (void)attached;
    return NULL;
}

static void ignore_number(void *context, uint64_t number)
{
    (void)context, (void)number;
}

static void reset(void *context)
{
    static const struct fsm_host host = {
        .attached = no_owner, .read_ahead = ignore_number, .check = ignore_number};
    struct salvage *salvage = context;
    if (salvage->fsm != NULL)
        fsm_free(salvage->fsm);
    salvage->fsm = fsm_new(&host, salvage, 0);
}

static bool load(void *context, struct slice chunk)
{
    return fsm_load(((struct salvage *)context)->fsm, chunk);
}

static uint64_t zero(void *context)
{
    (void)context;
    return 0;
}

static const struct entry *read_entry(struct salvage *salvage, uint64_t index)
{
    if (salvage->read[salvage->last_read].index != index)
        salvage->last_read = !salvage->last_read;
    struct salvage_read *read = &salvage->read[salvage->last_read];
    if (read->index != index) {
        entry_release(read->entry);
        *read = (struct salvage_read){index, store_read_blocking(salvage->store, index)};
    }
    return read->entry;
}

static void report_gap(struct salvage *salvage, uint64_t first, uint64_t last)
{
    salvage->after_gap = true;
    printf("lost: entries %" PRIu64 " to %" PRIu64 " of the log, with any messages that had ids "
           "from %" PRIx64 " to %" PRIx64 "\n",
           first, last, fsm_salvage_id(salvage->fsm, record_ref(first, 0)),
           fsm_salvage_id(salvage->fsm, record_ref(last + 1, 0) - 1));
}

static bool replay(struct salvage *salvage, struct problem *problem)
{
    struct store *store = salvage->store;
    uint64_t done = store_snapshot(store)->index;
    salvage->time_ms = store_snapshot(store)->time_ms;
    salvage->after_gap = salvage->replay.lacks_start = done == 0 && store_first_index(store) > 1;
    if (salvage->replay.lacks_start)
        printf(
            "lost: the snapshot or the log's start, with all users, policies and subscriptions\n");
    for (uint64_t index = done; (index = store_next_stored(store, index + 1)) != 0;) {
        const struct entry *entry = read_entry(salvage, index);
        if (entry == NULL)
            continue;
        /* Before the log's start, most entries are missing because they were consumed. */
        if (index > done + 1 && (done >= store_first_index(store) || !salvage->replay.lacks_start))
            report_gap(salvage, done + 1, index - 1);
        done = index;
        salvage->time_ms = greater(salvage->time_ms, entry->time_ms);
        if (entry->type != ENTRY_COMMAND)
            continue;
        if (salvage->after_gap)
            fsm_salvage_entry(salvage->fsm, &salvage->replay, index, salvage->time_ms,
                              entry->records, entry->positions, entry->count);
        else if (!fsm_apply(salvage->fsm, index, salvage->time_ms, entry->records, entry->count))
            return problem_set(problem, "the log is of a newer version of RaftQ; use that qnode");
    }
    if (done < store_last_index(store))
        report_gap(salvage, done + 1, store_last_index(store));
    if (store_damage(store))
        printf("lost: perhaps the log after entry %" PRIu64 ", since %s\n", store_last_index(store),
               store_damage(store));
    fsm_salvage_finish(salvage->fsm);
    return done > 0 ||
           problem_set(problem, "the data directory holds nothing to salvage; check --data");
}

/* ---- Taking a backup of it, through a planner whose log takes nothing ---- */

static bool no_room(void *context, size_t count, size_t bytes)
{
    (void)context, (void)count, (void)bytes;
    return false;
}

static uint32_t no_version(void *context)
{
    (void)context;
    return 0;
}

static uint64_t time_ms(void *context)
{
    return ((struct salvage *)context)->time_ms;
}

static void ignore(void *context)
{
    (void)context;
}

static enum record_state find_record(void *context, uint64_t ref, struct slice *record)
{
    const struct entry *entry = read_entry(context, record_index(ref));
    return entry && entry_find(entry, record_position(ref), record) ? RECORD_READY : RECORD_LOST;
}

static bool save_step(struct salvage *salvage, struct slice row, struct backup_file *file)
{
    struct field field;
    if (field_find(row, slice_of("damaged"), &field))
        for (struct reader in = reader_of(field.bytes); in.left > 0;) {
            struct slice message = get_bytes(&in);
            printf("lost: message %.*s in '%.*s'\n", SLICE_ARGS(field_string(message, "id")),
                   SLICE_ARGS(field_string(message, "queue")));
        }
    if (field_find(row, slice_of("messages"), &field))
        salvage->saved = (uint64_t)field.integer;
    return field_find(row, slice_of("data"), &field) && backup_file_write(file, field.bytes);
}

static bool save(struct salvage *salvage, struct backup_file *file)
{
    struct log_host log = {.context = salvage,
                           .begin = no_room,
                           .time_ms = time_ms,
                           .record = find_record,
                           .read_ahead = ignore_number,
                           .hold_records = ignore,
                           .release_records = ignore,
                           .common_version = no_version,
                           .spare_bytes = zero};
    struct planner *planner = planner_new(salvage->fsm, &log);
    struct buffer arguments = {0}, answer = {0};
    bool good = backup_file_create(file);
    for (bool more = true; good && more;) {
        answer.size = 0;
        planner_query(planner, &(struct caller){.connection = 1},
                      &(struct call){slice_of("backup"), buffer_slice(&arguments)}, &answer);
        struct reader in = reader_of(buffer_slice(&answer));
        INVARIANT(get_u8(&in) == REFUSAL_NONE && !in.failed);
        struct slice cursor = get_bytes(&in);
        good = save_step(salvage, get_bytes(&in), file);
        more = cursor.size > 0;
        arguments.size = 0;
        field_put_string(&arguments, "cursor", cursor);
    }
    buffer_release(&arguments);
    buffer_release(&answer);
    planner_free(planner);
    return good && backup_file_finish(file, salvage->saved);
}

static void summarise(const struct salvage *salvage, const char *path)
{
    const struct fsm_salvage *replay = &salvage->replay;
    if (replay->sends > 0)
        printf("note: %" PRIu64 " messages follow the damage, and are kept even if they had been "
               "consumed or refused\n",
               replay->sends);
    if (replay->unplaced > 0)
        printf("note: %" PRIu64 " of them are in the queue '" SALVAGE_QUEUE
               "', since their own is unknown or full\n",
               replay->unplaced);
    if (replay->skipped_verbs > 0)
        printf("note: %" PRIu64 " administrative changes after the damage were not applied; check "
               "the users, policies and queues\n",
               replay->skipped_verbs);
    printf("saved %" PRIu64 " messages to %s; `qctl restore` loads it into an empty cluster\n",
           salvage->saved, path);
}

bool salvage_directory(struct io *io, const char *backup_path, struct problem *problem)
{
    static const struct replica_host host = {.live_bytes = zero, .reset = reset, .load = load};
    struct salvage salvage = {0};
    struct store_config config = {.tuning = replica_default_tuning(),
                                  .host = &host,
                                  .host_context = &salvage,
                                  .salvage = true};
    struct backup_file file = {.path = backup_path};
    reset(&salvage);
    salvage.store = store_open(io, &config, problem);
    bool saved = salvage.store != NULL && replay(&salvage, problem) &&
                 (save(&salvage, &file) || problem_set(problem, "%s", file.problem.text));
    if (saved)
        summarise(&salvage, backup_path);
    backup_file_close(&file);
    entry_release(salvage.read[0].entry);
    entry_release(salvage.read[1].entry);
    if (salvage.store != NULL)
        store_free(salvage.store);
    fsm_free(salvage.fsm);
    return saved;
}
