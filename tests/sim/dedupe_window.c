/* The default dedupe window: a batch of more ids than the default size remembers is sent before the
 * faults and again after them, and must be stored once. */
#include "tests/sim/actor.h"

#include <stdio.h>

enum { BATCH_IDS = 2100, SURELY_WITHIN_WINDOW_MS = 4 * 60 * 1000 };

static void first_ended(void *context, const qc_result *result)
{
    struct dedupe_window_check *check = context;
    check->state = qc_result_status(result) == QC_OK ? WINDOW_FILLED : WINDOW_CHECKED;
}

static void repeat_ended(void *context, const qc_result *result)
{
    struct workload *workload = context;
    struct history *history = workload->history;
    workload->dedupe_window.state = WINDOW_CHECKED;
    if (qc_result_status(result) != QC_OK ||
        history_now_ms(history) + history->time_slack_ms >
            workload->dedupe_window.filled_ms + SURELY_WITHIN_WINDOW_MS)
        return;
    world_count(workload->world, "checks: batch repeated within the dedupe window");
    for (size_t i = 0; i < BATCH_IDS; i++)
        if (!qc_result_duplicate(result, i))
            history_fail(history, "dedupe id %zu of a batch was forgotten within the window", i);
}

static void send_batch(struct actor *admin, qc_done *done, void *context)
{
    qc_tx *tx = qc_tx_begin(admin->client);
    qc_message *message = qc_message_new(NULL, 0);
    for (size_t i = 0; i < BATCH_IDS; i++) {
        char id[LABEL_SIZE];
        snprintf(id, sizeof id, "%zu", i);
        qc_message_set_header(message, QC_DEDUPE_ID, id);
        qc_tx_publish(tx, "batches", message);
    }
    qc_message_free(message);
    if (qc_tx_commit_async(tx, done, context) == QC_OK)
        admin->workload->dedupe_window.state = WINDOW_SENDING;
    else
        qc_tx_discard(tx);
}

void dedupe_window_advance(struct actor *admin)
{
    struct workload *workload = admin->workload;
    struct dedupe_window_check *check = &workload->dedupe_window;
    if (check->state == WINDOW_TO_FILL && workload->phase == WORKING &&
        history_upgraded(workload->history)) {
        check->filled_ms = history_now_ms(workload->history);
        send_batch(admin, first_ended, check);
    } else if (check->state == WINDOW_FILLED && workload->phase == DRAINING) {
        send_batch(admin, repeat_ended, workload);
    }
}
