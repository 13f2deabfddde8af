/* The operator's moves and edits. Both give a copy a fresh count, as a redrive does. */
#include "tests/sim/actor.h"

static void allow_fresh_counts(struct history *history)
{
    if (history->redriven_from == 0)
        history->redriven_from = ++history->moment;
}

static void move_row(struct admin_call *call, const qc_row *row)
{
    struct world *world = call->actor->workload->world;
    if (qc_row_integer(row, "moved") > 0)
        world_count(world, "clients: messages moved");
    if (qc_row_integer(row, "stayed") > qc_row_integer(row, "held"))
        world_count(world, "clients: move met a full queue");
}

static void move_ended(struct admin_call *call, const qc_result *result)
{
    if (qc_result_refusal(result) != QC_REFUSAL_NOT_FOUND)
        admin_call_expect_accepted(call, result);
}

static void move(struct actor *admin, const char *const *arguments)
{
    allow_fresh_counts(admin->workload->history);
    admin_call_start(&admin->call, admin,
                     (struct admin_call){.verb = "move", .row = move_row, .ended = move_ended},
                     arguments);
}

void operator_move_back(struct actor *admin)
{
    move(admin, QC_ARGS("queue", ASIDE_QUEUE, "to", traits(REDRIVEN)->name));
}

static void move_aside(struct actor *admin)
{
    const struct destination_traits *from = traits(REDRIVEN);
    const char *queue = actor_chance(admin, 30) ? from->dead_letters : from->name;
    const char *selector = actor_chance(admin, 40) ? "odd" : NULL;
    const char *limit = actor_chance(admin, 40) ? "2" : NULL;
    const char *count = actor_chance(admin, 30) ? "3" : NULL;
    move(admin, QC_ARGS("queue", queue, "to", ASIDE_QUEUE, "selector", selector, "limit", limit,
                        "count", count));
}

static void edit_done(void *context, const qc_result *result)
{
    struct sim_message *message = context;
    struct history *history = message->request->history;
    qc_status status = qc_result_status(result);
    world_log(history->world, "message %zu: edit ended: %s %s", message->serial,
              qc_status_name(status), qc_result_text(result));
    if (status == QC_OK) {
        world_count(history->world, "clients: message edited");
        message->edit = EDIT_DONE;
        message_learn_edited_id(message, qc_row_string(qc_result_row(result, 0), "id"));
    } else if (status != QC_UNKNOWN) {
        message->edit = EDIT_NONE;
        if (message->edited_id != 0 || qc_result_refusal(result) == QC_REFUSAL_INVALID)
            history_fail(history, "the edit of message %zu wrongly failed: %s", message->serial,
                         qc_result_text(result));
    }
}

static bool is_worth_editing(const struct sim_message *message)
{
    const struct sim_delivery *last = message->deliveries;
    while (last && last->next)
        last = last->next;
    return message->id != 0 && message->edit == EDIT_NONE &&
           (message->target == REDRIVEN || (message->target == COLD && is_odd(message))) &&
           !(last && last->settlement && last->how == QC_ACK);
}

/* Where the message is now is a guess. */
static void edit(struct actor *admin, struct sim_message *message)
{
    const char *const places[] = {traits(REDRIVEN)->name, traits(REDRIVEN)->dead_letters,
                                  ASIDE_QUEUE};
    const char *queue =
        message->target == COLD ? traits(COLD)->name : places[actor_pick(admin, 0, 2)];
    char id[ID_TEXT_SIZE];
    id_format(message->id, id);
    if (message->target == REDRIVEN)
        allow_fresh_counts(admin->workload->history);
    qc_message *changes = content_changes(message);
    message->edit = EDIT_TRIED;
    if (qc_edit_async(admin->client, changes, QC_ARGS("queue", queue, "id", id), edit_done,
                      message) != QC_OK)
        message->edit = EDIT_NONE;
    qc_message_free(changes);
}

void operator_repair(struct actor *admin)
{
    const struct history *history = admin->workload->history;
    uint64_t choice = actor_pick(admin, 0, 9);
    if (choice < 3) {
        move_aside(admin);
    } else if (choice < 5) {
        operator_move_back(admin);
    } else {
        size_t end = actor_pick(admin, 0, history->message_count);
        while (end > 0 && !is_worth_editing(history->messages[end - 1]))
            end--;
        if (end > 0)
            edit(admin, history->messages[end - 1]);
    }
}
