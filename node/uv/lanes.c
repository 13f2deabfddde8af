/* A thread for each lane. libuv's own pool keeps no order, and would let a sync wait behind a
 * compaction. */
#include "node/uv/internal.h"

#include <signal.h>

/* Stacks count against resource limits, and the usual one has 8 MiB. */
enum { STACK_BYTES = 1 << 20 };

static void push(struct job_queue *queue, struct io_job *job)
{
    job->next = NULL;
    *(queue->first ? &queue->last->next : &queue->first) = job;
    queue->last = job;
}

static struct io_job *pop(struct job_queue *queue)
{
    struct io_job *job = queue->first;
    if (job != NULL)
        queue->first = job->next;
    return job;
}

int thread_start(pthread_t *thread, void *(*run)(void *), void *argument)
{
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    int error = pthread_create(thread, &attributes, run, argument);
    pthread_attr_destroy(&attributes);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return error;
}

void lanes_finish(struct io *io, struct io_job *job)
{
    pthread_mutex_lock(&io->lock);
    push(&io->finished, job);
    pthread_mutex_unlock(&io->lock);
    uv_async_send(&io->jobs_finished);
}

static struct io_job *await_job(struct lane *lane)
{
    struct io *io = lane->io;
    pthread_mutex_lock(&io->lock);
    while (lane->jobs.first == NULL && !io->lanes_closed)
        pthread_cond_wait(&lane->wake, &io->lock);
    struct io_job *job = io->lanes_closed ? NULL : pop(&lane->jobs);
    pthread_mutex_unlock(&io->lock);
    return job;
}

static void *run_lane(void *argument)
{
    struct lane *lane = argument;
    for (struct io_job *job; (job = await_job(lane)) != NULL;) {
        job->work(job, lane->io);
        lanes_finish(lane->io, job);
    }
    return NULL;
}

static void start_lane(struct io *io, enum io_lane number)
{
    static const char *const names[IO_LANES] = {"log", "read", "background", "compute"};
    struct lane *lane = &io->lanes[number];
    int error = thread_start(&lane->thread, run_lane, lane);
    if (error != 0) {
        io_fail(io, "cannot start a thread: %s; raise the limit on processes", strerror(error));
        return;
    }
    lane->started = true;
    pthread_setname_np(lane->thread, names[number]);
}

void io_run(struct io *io, enum io_lane number, struct io_job *job)
{
    struct lane *lane = &io->lanes[number];
    if (!lane->started && !io->stopped)
        start_lane(io, number);
    pthread_mutex_lock(&io->lock);
    push(io->stopped ? &io->finished : &lane->jobs, job);
    pthread_mutex_unlock(&io->lock);
    pthread_cond_signal(&lane->wake);
}

static void report_finished(uv_async_t *async)
{
    struct io *io = CONTAINER_OF(async, struct io, jobs_finished);
    pthread_mutex_lock(&io->lock);
    struct job_queue finished = io->finished;
    io->finished.first = NULL;
    pthread_mutex_unlock(&io->lock);
    for (struct io_job *job; (job = pop(&finished)) != NULL;)
        job->done(job, io->stopped);
}

void lanes_start(struct io *io)
{
    pthread_mutex_init(&io->lock, NULL);
    uv_async_init(&io->loop, &io->jobs_finished, report_finished);
    for (size_t i = 0; i < IO_LANES; i++) {
        io->lanes[i].io = io;
        pthread_cond_init(&io->lanes[i].wake, NULL);
    }
}

void lanes_halt(struct io *io)
{
    pthread_mutex_lock(&io->lock);
    io->lanes_closed = true;
    pthread_mutex_unlock(&io->lock);
    for (struct lane *lane = io->lanes; lane < io->lanes + IO_LANES; lane++) {
        pthread_cond_signal(&lane->wake);
        if (lane->started)
            pthread_join(lane->thread, NULL);
        lane->started = false;
        for (struct io_job *job; (job = pop(&lane->jobs)) != NULL;)
            lanes_finish(io, job);
    }
    while (io->finished.first != NULL)
        report_finished(&io->jobs_finished);
}
