#include "tests/sim/command_tracker.h"

static struct tracked_command *commands_of(const struct command_tracker *tracker, size_t *count)
{
    *count = tracker->commands.size / sizeof(struct tracked_command);
    return (void *)tracker->commands.data;
}

void tracker_add(struct command_tracker *tracker, struct tracked_command command)
{
    put_raw(&tracker->commands, &command, sizeof command);
}

bool tracker_has(const struct command_tracker *tracker, enum tracked_kind kind, uint64_t subject)
{
    size_t count;
    const struct tracked_command *all = commands_of(tracker, &count);
    for (size_t i = 0; i < count; i++)
        if (all[i].kind == kind && all[i].subject == subject)
            return true;
    return false;
}

void tracker_forget(struct command_tracker *tracker, enum tracked_kind kind, uint64_t subject)
{
    size_t count, kept = 0;
    struct tracked_command *all = commands_of(tracker, &count);
    for (size_t i = 0; i < count; i++) {
        if (all[i].kind == kind && all[i].subject == subject)
            buffer_release(&all[i].frame);
        else
            all[kept++] = all[i];
    }
    tracker->commands.size = kept * sizeof *all;
}

uint64_t tracker_answer(struct command_tracker *tracker, int32_t id, bool ends_subject)
{
    size_t count;
    struct tracked_command *all = commands_of(tracker, &count);
    for (size_t i = 0; i < count; i++) {
        uint64_t token = all[i].token;
        if (all[i].id != id || token == 0)
            continue;
        all[i].token = 0;
        if (all[i].is_last || ends_subject)
            tracker_forget(tracker, all[i].kind, all[i].subject);
        return token;
    }
    return 0;
}

void tracker_replay(const struct command_tracker *tracker, struct buffer *out)
{
    size_t count;
    const struct tracked_command *all = commands_of(tracker, &count);
    for (enum tracked_kind kind = 0; kind < TRACKED_ANSWER; kind++)
        for (size_t i = 0; i < count; i++)
            if (all[i].kind == kind)
                put_raw(out, all[i].frame.data, all[i].frame.size);
}

void tracker_release(struct command_tracker *tracker)
{
    size_t count;
    struct tracked_command *all = commands_of(tracker, &count);
    for (size_t i = 0; i < count; i++)
        buffer_release(&all[i].frame);
    buffer_release(&tracker->commands);
}
