/* Logs acks that follow one another as one COMMAND_ACKS, which every node applies at once. */
#include "fsm/leader/records.h"

enum {
    RUN_MAX = 1024,
    /* A run takes almost no room in the log, so the log's own limits do not bound its work. */
    IN_FLIGHT_MAX = 1 << 16,
};

/* Reads a frame that is request `number` and no more than an ack of the session's own delivery.
 * Returns the frame's size, or 0 for anything else. */
static inline size_t read_ack(struct slice bytes, uint64_t number, struct request *request,
                              uint64_t *tag)
{
    struct frame frame;
    if (frame_find(bytes, &frame) != FRAME_WHOLE || frame.type != FRAME_SETTLE ||
        !request_decode(frame.type, frame.payload, request) || request->number != number)
        return 0;
    struct reader in = reader_of(request->operation);
    bool is_ack = get_u8(&in) == SETTLE_ACK;
    *tag = get_varint(&in);
    /* An id and a time of 0 follow, and no reason. */
    return is_ack && in.left == 2 && in.at[0] == 0 && in.at[1] == 0 ? frame.size : 0;
}

static void put_range(struct buffer *ranges, uint64_t first_tag, uint64_t count)
{
    put_varint(ranges, first_tag);
    put_varint(ranges, count);
}

struct ack_run planner_acks(struct planner *planner, const struct caller *caller, uint64_t number,
                            struct slice frames)
{
    struct request first, next;
    uint64_t first_tag, tag, length = 1;
    struct ack_run run = {1, read_ack(frames, number, &first, &first_tag)};
    if (run.size == 0 || planner->version == VERSION_1_0 ||
        planner->acks_in_runs > planner->fsm->local.acks_in_runs + IN_FLIGHT_MAX)
        return (struct ack_run){0};
    struct buffer *ranges = &planner->bytes;
    ranges->size = 0;
    for (; run.count < RUN_MAX; run.count++, length++) {
        struct slice rest = {frames.data + run.size, frames.size - run.size};
        size_t size = read_ack(rest, number + run.count, &next, &tag);
        if (size == 0)
            break;
        run.size += size;
        if (tag != first_tag + length) {
            put_range(ranges, first_tag, length);
            first_tag = tag;
            length = 0;
        }
    }
    put_range(ranges, first_tag, length);
    if (planner_log_acks(planner, caller, &first, buffer_slice(ranges)) != PLAN_DONE)
        return (struct ack_run){0};
    planner->acks_in_runs += run.count;
    return run;
}
