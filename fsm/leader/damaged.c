#include "fsm/leader/damaged.h"

enum { COPIES_PER_RECORD = 1024, COPY_BYTES_MAX = 1 + 2 * VARINT_MAX + 8 };

struct damaged_copy {
    uint64_t tag, consumer, sort_key; /* The last two count only without a tag. */
    bool lost;
};

static bool note(struct planner *planner, const struct damaged_copy *copy)
{
    if (planner->version < VERSION_1_1)
        return false;
    put_raw(&planner->damaged, copy, sizeof *copy);
    return true;
}

bool planner_set_aside(struct planner *planner, uint64_t tag, enum record_state state)
{
    return note(planner, &(struct damaged_copy){.tag = tag, .lost = state == RECORD_LOST});
}

bool planner_is_held(const struct planner *planner, uint64_t tag)
{
    return btree_find(&planner->fsm->derived.holders, key_of(tag)) != NULL;
}

bool damaged_note_waiting(struct planner *planner, const struct consumer *consumer,
                          uint64_t sort_key, enum record_state state)
{
    return note(planner, &(struct damaged_copy){0, consumer->id, sort_key, state == RECORD_LOST});
}

void damaged_log(struct planner *planner)
{
    while (planner->damaged.size > 0 &&
           planner_begin(planner, 1, COMMAND_HEAD_BYTES + COPIES_PER_RECORD * COPY_BYTES_MAX)) {
        const struct damaged_copy *copies = (const void *)planner->damaged.data;
        size_t count = lesser(planner->damaged.size / sizeof *copies, COPIES_PER_RECORD);
        planner->bytes.size = 0;
        for (const struct damaged_copy *copy = copies; copy < copies + count; copy++) {
            put_u8(&planner->bytes, copy->lost);
            put_varint(&planner->bytes, copy->tag);
            if (copy->tag != 0)
                continue;
            put_varint(&planner->bytes, copy->consumer);
            put_u64(&planner->bytes, copy->sort_key);
        }
        planner_add(planner, COMMAND_SET_ASIDE, buffer_slice(&planner->bytes));
        buffer_consume(&planner->damaged, count * sizeof *copies);
    }
}
