/* Four threads that share the queue "jobs", until Ctrl-C. A job is a number of milliseconds to
 * work.
 *
 *     cc -pthread worker_pool.c $(pkg-config --cflags --libs qclient) -o worker_pool
 *     ./worker_pool [HOST:PORT,...]
 *
 * Each thread has its own client, since a client is for one thread at a time. With a prefetch of 1
 * a worker takes a job only when it is free, so no job waits behind a slow one. */
#include <poll.h>
#include <pthread.h>
#include <qclient.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { WORKERS = 4, LONGEST_JOB_MS = 3600000 };

struct worker {
    pthread_t thread;
    qc_client *client;
    int number;
    bool failed;
};

static const char *do_job(void *context, qc_message *job, qc_tx *tx)
{
    (void)tx;
    const char *body = qc_message_body(job, NULL);
    char *end;
    long duration_ms = strtol(body, &end, 10);
    if (end == body || *end != '\0' || duration_ms < 0 || duration_ms > LONGEST_JOB_MS)
        return "the job is not a number of milliseconds";
    poll(NULL, 0, (int)duration_ms);
    printf("worker %d did %ld\n", ((struct worker *)context)->number, duration_ms);
    return fflush(stdout) != 0 ? "cannot print the result" : NULL;
}

static void *work(void *context)
{
    struct worker *worker = context;
    qc_consumer *consumer = qc_consumer_new(worker->client, "jobs", QC_AUTO);
    qc_consumer_set_prefetch(consumer, 1);
    /* A job may take longer than the queue's lease. */
    qc_consumer_set_keep_leases(consumer, true);
    worker->failed = qc_listen(consumer, do_job, NULL, worker) != QC_OK ||
                     qc_run(worker->client, QC_FOREVER) != QC_OK;
    if (worker->failed) {
        fprintf(stderr, "worker %d: %s\n", worker->number, qc_error(worker->client));
        kill(getpid(), SIGTERM);
    }
    return NULL;
}

int main(int argc, char **argv)
{
    /* The workers inherit this mask, so only sigwait sees the signals and no job is cut short. */
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGINT);
    sigaddset(&signals, SIGTERM);
    pthread_sigmask(SIG_BLOCK, &signals, NULL);

    static struct worker workers[WORKERS];
    for (int i = 0; i < WORKERS; i++) {
        workers[i].client = qc_open(argc > 1 ? argv[1] : NULL, NULL);
        workers[i].number = i + 1;
        if (pthread_create(&workers[i].thread, NULL, work, &workers[i]) != 0)
            return 1;
    }
    int received;
    sigwait(&signals, &received);

    bool failed = false;
    for (int i = 0; i < WORKERS; i++)
        qc_stop(workers[i].client);
    for (int i = 0; i < WORKERS; i++) {
        pthread_join(workers[i].thread, NULL);
        failed |= qc_close(workers[i].client) != QC_OK || workers[i].failed;
    }
    return failed;
}
