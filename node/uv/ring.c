/* Synced writes through io_uring. A lone write then wakes no thread of ours, and is one system call
 * instead of seven. Where the kernel or a container forbids io_uring, the log's lane does it. */
#include "node/uv/internal.h"

#include "wire/base/invariant.h"

enum { URGENT_BYTES_MAX = 16 << 10 };

static void finish(struct io *io, const struct io_uring_cqe *completion)
{
    struct ring *ring = &io->ring;
    struct io_synced_write *write = ring->write;
    ring->write = NULL;
    ring->usable = completion->res >= 0 && (size_t)completion->res == ring->bytes;
    write->error = ring->usable ? 0 : completion->res == -EIO ? -EIO : -EAGAIN;
    io_uring_cq_advance(&ring->queues, 1);
    write->job.done(&write->job, io->stopped);
}

static void on_readable(uv_poll_t *watch, int status, int events)
{
    (void)status, (void)events;
    struct io *io = CONTAINER_OF(watch, struct io, ring.watch);
    struct io_uring_cqe *completion;
    if (io_uring_peek_cqe(&io->ring.queues, &completion) == 0)
        finish(io, completion);
}

/* Kernels before 5.12, which have no native workers, had many faults in io_uring. */
void ring_start(struct io *io)
{
    struct ring *ring = &io->ring;
    if (io_uring_queue_init(1, &ring->queues, 0) != 0)
        return;
    if (!(ring->queues.features & IORING_FEAT_NATIVE_WORKERS) ||
        uv_poll_init(&io->loop, &ring->watch, ring->queues.ring_fd) != 0) {
        io_uring_queue_exit(&ring->queues);
        return;
    }
    ring->open = true;
    ring->usable = uv_poll_start(&ring->watch, UV_READABLE, on_readable) == 0;
}

bool io_can_write_synced(struct io *io)
{
    return io->ring.usable && !io->stopped && !io->failed;
}

/* A worker of the kernel takes some 25 microseconds longer to start a write than the loop does. But
 * whoever starts it may wait for the device's queue, or for the journal when the file's timestamps
 * change. Both are most unlikely for a small write in the same clock tick as the one before. */
static bool may_start_on_loop(struct ring *ring, const struct io_synced_write *write)
{
    struct timespec previous = ring->tick;
    clock_gettime(CLOCK_REALTIME_COARSE, &ring->tick);
    return write->urgent && ring->bytes <= URGENT_BYTES_MAX &&
           file_writes_asynchronously(write->file) && previous.tv_sec == ring->tick.tv_sec &&
           previous.tv_nsec == ring->tick.tv_nsec;
}

static bool submit(struct ring *ring, const struct io_synced_write *write)
{
    int descriptor = file_lock_for_ring(write->file);
    if (descriptor < 0)
        return false;
    ring->bytes = 0;
    for (size_t i = 0; i < write->count; i++) {
        ring->vector[i] = (struct iovec){(void *)write->parts[i].data, write->parts[i].size};
        ring->bytes += write->parts[i].size;
    }
    struct io_uring_sqe *request = io_uring_get_sqe(&ring->queues);
    io_uring_prep_writev2(request, descriptor, ring->vector, (unsigned)write->count, write->offset,
                          RWF_DSYNC);
    io_uring_sqe_set_flags(request, may_start_on_loop(ring, write) ? 0 : IOSQE_ASYNC);
    return io_uring_submit(&ring->queues) == 1;
}

void io_write_synced(struct io *io, struct io_synced_write *write)
{
    struct ring *ring = &io->ring;
    INVARIANT(ring->usable && ring->write == NULL && write->count <= IO_SYNCED_PARTS_MAX);
    ring->usable = submit(ring, write);
    if (ring->usable) {
        ring->write = write;
        return;
    }
    write->error = -EAGAIN;
    lanes_finish(io, &write->job);
}

void ring_halt(struct io *io)
{
    struct ring *ring = &io->ring;
    if (!ring->open)
        return;
    for (struct io_uring_cqe *completion; ring->write != NULL;)
        if (io_uring_wait_cqe(&ring->queues, &completion) == 0)
            finish(io, completion);
    uv_close((uv_handle_t *)&ring->watch, NULL);
    io_uring_queue_exit(&ring->queues);
    ring->open = ring->usable = false;
}
