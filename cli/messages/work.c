/* work: a listener that runs a command for each message. */
#include "cli/commands.h"
#include "cli/core/events.h"
#include "cli/core/steps.h"
#include "cli/core/support.h"
#include "cli/messages/job.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>

enum {
    SHORTEST_RENEWAL_MS = 10,
    LONGEST_RENEWAL_MS = 5000,
    POLICY_REFRESH_MS = 1000,
    OUTAGE_MS = 24 * 3600 * 1000,
};

struct worker {
    const struct qctl_call *call;
    qc_client *client;
    struct job *jobs;
    size_t running, most_running;
    struct pollfd *watched;
    qc_message **waiting; /* Oldest first. */
    size_t waiting_count;
    int64_t left; /* How many more jobs -n allows. */
    int64_t renewal_ms, renew_at_ms, refresh_at_ms;
    bool refreshing;
    int code;
};

static bool taking(const struct worker *worker)
{
    return worker->left > 0 && worker->code == EXIT_DONE && !events_stop_signal();
}

static const char *on_message(void *context, qc_message *message, qc_tx *tx)
{
    (void)tx;
    struct worker *worker = context;
    worker->waiting = grow_array(worker->waiting, worker->waiting_count, sizeof(qc_message *));
    worker->waiting[worker->waiting_count++] = qc_message_keep(message);
    return NULL;
}

static void on_ended(void *context, const qc_result *result)
{
    struct worker *worker = context;
    if (worker->code == EXIT_DONE)
        worker->code =
            say_failure(exit_code_of(qc_result_status(result)), "%s", qc_result_text(result));
}

static void on_settled(void *context, const qc_result *result)
{
    (void)context;
    if (qc_result_status(result) != QC_OK)
        say_note("a message may be delivered again: %s", qc_result_text(result));
}

static const char *outcome_name(qc_settlement how)
{
    if (how == QC_ACK)
        return "acked";
    return how == QC_REJECT ? "rejected" : "rolled back";
}

/* Frees the message. */
static void settle(struct worker *worker, qc_message *message, qc_settlement how,
                   const char *reason)
{
    if (qc_settle_async(worker->client, qc_message_receipt(message), how, reason, QC_BY_POLICY,
                        on_settled, NULL) != QC_OK)
        on_settled(NULL, qc_last(worker->client));
    if (worker->call->json && how != QC_RELEASE) {
        json_t *line =
            json_pack("{ssss}", "id", qc_message_id(message), "outcome", outcome_name(how));
        if (reason)
            json_object_set_new(line, "reason", json_string(reason));
        say_json(line);
        fflush(stdout);
    }
    qc_message_free(message);
}

static void start_job(struct worker *worker, qc_message *message)
{
    char *const *command = worker->call->words + 1;
    int error = job_start(&worker->jobs[worker->running], command, message, worker->call->json);
    worker->left--;
    if (error == 0) {
        if (worker->running++ == 0)
            worker->renew_at_ms = steady_ms() + worker->renewal_ms;
    } else if (error == E2BIG) {
        settle(worker, message, QC_ROLLBACK, "its properties are too large for an environment");
    } else {
        worker->code = say_failure(error == ENOENT || error == EACCES ? EXIT_USAGE : EXIT_REFUSED,
                                   "cannot run '%s': %s; the message stays in the queue",
                                   command[0], strerror(error));
        settle(worker, message, QC_RELEASE, NULL);
    }
}

static void start_jobs(struct worker *worker)
{
    while (worker->waiting_count > 0 && worker->running < worker->most_running && taking(worker)) {
        qc_message *message = worker->waiting[0];
        memmove(worker->waiting, worker->waiting + 1,
                --worker->waiting_count * sizeof(qc_message *));
        start_job(worker, message);
    }
}

/* Ctrl-C reaches the command too, which is no fault of the message. A shell reports the signal that
 * ended its own child as an exit status. */
static bool was_stopped_with_us(int status)
{
    int stop = events_stop_signal();
    return stop && (WIFSIGNALED(status) ? WTERMSIG(status) : WEXITSTATUS(status) - 128) == stop;
}

static void end_job(struct worker *worker, struct job *job)
{
    if (was_stopped_with_us(job->status))
        settle(worker, job->message, QC_RELEASE, NULL);
    else if (job->status == 0)
        settle(worker, job->message, QC_ACK, NULL);
    else if (WIFEXITED(job->status) &&
             WEXITSTATUS(job->status) == call_number(worker->call, OPT_REJECT_EXIT, 0))
        settle(worker, job->message, QC_REJECT, job_reason(job));
    else
        settle(worker, job->message, QC_ROLLBACK, job_reason(job));
    *job = worker->jobs[--worker->running];
}

static void renew_leases(struct worker *worker)
{
    if (steady_ms() < worker->renew_at_ms)
        return;
    worker->renew_at_ms = steady_ms() + worker->renewal_ms;
    /* In an outage renewals would only pile up, and a new leader restarts all leases. */
    if (qc_in_flight(worker->client) > 4 * worker->most_running)
        return;
    for (size_t i = 0; i < worker->running; i++)
        qc_settle_async(worker->client, qc_message_receipt(worker->jobs[i].message), QC_EXTEND,
                        NULL, QC_BY_POLICY, NULL, NULL);
}

static void learn_renewal(struct worker *worker, const qc_result *policy)
{
    const qc_row *row;
    for (size_t i = 0; (row = qc_result_row(policy, i)); i++) {
        int64_t lease_ms;
        if (strcmp(qc_row_string(row, "key"), "lease") == 0 &&
            qc_parse_duration(qc_row_string(row, "value"), &lease_ms))
            worker->renewal_ms =
                larger(SHORTEST_RENEWAL_MS, smaller(lease_ms / 4, LONGEST_RENEWAL_MS));
    }
    worker->renew_at_ms = smaller(worker->renew_at_ms, steady_ms() + worker->renewal_ms);
}

static void on_policy(void *context, const qc_result *result)
{
    struct worker *worker = context;
    worker->refreshing = false;
    learn_renewal(worker, result);
}

/* The lease can be shortened while we run. */
static void refresh_policy(struct worker *worker)
{
    if (worker->running == 0 || steady_ms() < worker->refresh_at_ms)
        return;
    worker->refresh_at_ms = steady_ms() + POLICY_REFRESH_MS;
    if (!worker->refreshing)
        worker->refreshing = qc_admin_step_async(worker->client, "policy.show",
                                                 QC_ARGS("queue", worker->call->words[0]), NULL,
                                                 on_policy, worker) == QC_OK;
}

static void poll_once(struct worker *worker)
{
    int64_t due_ms = smaller(worker->renew_at_ms, worker->refresh_at_ms);
    int64_t timeout_ms = worker->running ? larger(due_ms - steady_ms(), 0) : -1;
    for (size_t i = 0; i < worker->running; i++)
        worker->watched[i] = (struct pollfd){worker->jobs[i].stderr_fd, POLLIN, 0};
    worker->watched[worker->running] = events_of(worker->client, &timeout_ms);
    events_poll(worker->watched, worker->running + 1, timeout_ms);
    for (size_t i = worker->running; i-- > 0;) {
        if (worker->watched[i].revents)
            job_relay(&worker->jobs[i]);
        if (job_ended(&worker->jobs[i]))
            end_job(worker, &worker->jobs[i]);
    }
    renew_leases(worker);
    refresh_policy(worker);
    qc_step(worker->client);
    start_jobs(worker);
}

static int listen_to(struct worker *worker, qc_consumer *consumer)
{
    const char *selector = call_text(worker->call, OPT_SELECTOR);
    qc_status status = qc_consumer_set_prefetch(consumer, (uint32_t)worker->most_running);
    if (status == QC_OK && worker->left < INT64_MAX)
        status = qc_consumer_set_limit(consumer, (uint64_t)worker->left);
    if (status == QC_OK && selector)
        status = qc_consumer_set_selector(consumer, selector, false);
    if (status == QC_OK)
        status = qc_listen(consumer, on_message, on_ended, worker);
    return say_status(worker->client, status);
}

static void serve(struct worker *worker, qc_consumer *consumer)
{
    events_catch_stop(worker->client);
    events_watch_children();
    /* Finished work is worth reporting however long the cluster is away. */
    qc_set_timeout(worker->client, OUTAGE_MS);
    while (taking(worker) || worker->running > 0)
        poll_once(worker);
    qc_set_timeout(worker->client, worker->call->timeout_ms);
    for (size_t i = 0; i < worker->waiting_count; i++)
        settle(worker, worker->waiting[i], QC_RELEASE, NULL);
    qc_status status = qc_consumer_close(consumer);
    if (worker->code == EXIT_DONE)
        worker->code = say_status(worker->client, status);
}

static int run_work(struct qctl_call *call)
{
    struct worker worker = {.call = call,
                            .client = call->client,
                            .most_running = (size_t)call_number(call, OPT_JOBS, 1),
                            .left = call_number(call, OPT_COUNT, INT64_MAX),
                            .renewal_ms = LONGEST_RENEWAL_MS};
    int code = run_verb(call, "policy.show", QC_ARGS("queue", call->words[0]));
    if (code != EXIT_DONE)
        return code;
    learn_renewal(&worker, qc_last(call->client));
    qc_consumer *consumer = need(qc_consumer_new(call->client, call->words[0], QC_MANUAL));
    if ((code = listen_to(&worker, consumer)) != EXIT_DONE)
        return code;
    worker.jobs = need(calloc(worker.most_running, sizeof *worker.jobs));
    worker.watched = need(calloc(worker.most_running + 1, sizeof *worker.watched));
    serve(&worker, consumer);
    /* The client ends before the worker, which the callbacks of requests in flight use. */
    events_catch_stop(NULL);
    call_end_client(call->client, worker.code);
    call->client = NULL;
    free(worker.waiting);
    free(worker.watched);
    free(worker.jobs);
    return worker.code;
}

const struct qctl_command work_commands[] = {
    {"work", "QUEUE -- COMMAND...", 2, ANY_NUMBER, run_work, "Run a command for each message",
     "The body is its stdin. QMSG_ID, QMSG_DELIVERIES, QMSG_CORRELATION_ID, QMSG_PROP_<name> and\n"
     "the like hold the rest. Exit 0 acks; anything else rolls back, with the end of stderr as\n"
     "the reason. The lease is kept alive meanwhile. An interrupt lets running commands finish.",
     FLAGS({OPT_JOBS, "Run up to N at once; the default is 1"},
           {OPT_COUNT, "Stop after N deliveries"}, {OPT_SELECTOR, "Only messages that match"},
           {OPT_REJECT_EXIT, "Dead-letter at once when the command exits with this"}),
     "qctl work orders --jobs 4 -- ./bill.py --live\n"
     "qctl work DLQ.orders -- sh -c 'echo \"$QMSG_ID died in $QMSG_DEAD_ORIGIN\"'"},
    {0},
};
