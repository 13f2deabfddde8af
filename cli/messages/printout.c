#include "cli/messages/printout.h"

#include "cli/core/events.h"
#include "cli/core/show.h"
#include "cli/core/support.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    PRINTOUT_BYTES = 1 << 20,
    READER_GRACE_MS = 1000,
    FIRST_PAUSE_NS = 10000,
    LONGEST_PAUSE_NS = 5000000
};

void printout_start(struct printout *printout, const struct qctl_call *call)
{
    *printout = (struct printout){.form = isatty(STDOUT_FILENO) ? PRINT_ESCAPED : PRINT_BODY};
    struct stat status;
    printout->to_pipe = fstat(STDOUT_FILENO, &status) == 0 && S_ISFIFO(status.st_mode);
    if (call->json)
        printout->form = PRINT_JSON;
    else if (call_has(call, OPT_RAW))
        printout->form = PRINT_RAW;
}

void printout_add(struct printout *printout, qc_message *message)
{
    size_t size;
    const void *bytes = qc_message_body(message, &size);
    char *text = NULL;
    if (printout->form == PRINT_JSON) {
        bytes = text = need(qc_message_json(message));
        size = strlen(text);
    } else if (printout->form == PRINT_ESCAPED) {
        size_t body_size = size;
        FILE *out = need(open_memstream(&text, &size));
        show_escaped(out, bytes, body_size, true);
        fclose(out);
        bytes = need(text);
    }
    size_t at = printout->count++;
    printout->messages[at] = message;
    printout->texts[at] = text;
    printout->pieces[2 * at] = (struct iovec){(void *)bytes, size};
    printout->pieces[2 * at + 1] = (struct iovec){"\n", printout->form != PRINT_RAW};
    printout->bytes += size + printout->pieces[2 * at + 1].iov_len;
}

bool printout_full(const struct printout *printout)
{
    return printout->count == PRINTOUT_MESSAGES || printout->bytes >= PRINTOUT_BYTES;
}

/* Makes a single write of what follows the first `skipped` bytes. */
static ssize_t write_rest(struct printout *printout, size_t skipped)
{
    size_t first = 0;
    for (; skipped >= printout->pieces[first].iov_len; first++)
        skipped -= printout->pieces[first].iov_len;
    struct iovec *piece = &printout->pieces[first], whole = *piece;
    *piece = (struct iovec){(char *)whole.iov_base + skipped, whole.iov_len - skipped};
    ssize_t written = writev(STDOUT_FILENO, piece, (int)(2 * printout->count - first));
    *piece = whole;
    return written;
}

static size_t unread_bytes(const struct printout *printout)
{
    int unread = 0;
    return printout->to_pipe && ioctl(STDOUT_FILENO, FIONREAD, &unread) == 0 ? (size_t)unread : 0;
}

/* A write to a pipe succeeds even if its reader is about to leave, so give the reader a moment to
 * take it or to close. No event tells of an empty pipe. */
static void await_reader(struct printout *printout)
{
    int64_t until_ms = steady_ms() + READER_GRACE_MS, pause_ns = FIRST_PAUSE_NS;
    while ((printout->left_unread = unread_bytes(printout)) > 0 && steady_ms() < until_ms &&
           !events_stop_signal() && !printout->error) {
        struct timespec pause = {0, (long)pause_ns};
        if (ppoll(&(struct pollfd){STDOUT_FILENO, 0, 0}, 1, &pause, NULL) > 0)
            printout->error = EPIPE;
        pause_ns = smaller(2 * pause_ns, LONGEST_PAUSE_NS);
    }
}

static size_t write_bytes(struct printout *printout)
{
    size_t done = 0;
    bool reader_lags = printout->left_unread > 0 && unread_bytes(printout) > 0;
    while (done < printout->bytes && !printout->error) {
        ssize_t written = write_rest(printout, done);
        if (written >= 0)
            done += (size_t)written;
        else if (errno == EAGAIN)
            events_poll(&(struct pollfd){STDOUT_FILENO, POLLOUT, 0}, 1, -1);
        else if (errno != EINTR)
            printout->error = errno;
        if (done < printout->bytes && !printout->error && events_stop_signal())
            printout->error = EINTR;
    }
    if (!reader_lags)
        await_reader(printout);
    size_t unread = printout->error == EPIPE ? unread_bytes(printout) : 0;
    return unread < done ? done - unread : 0;
}

size_t printout_write(struct printout *printout)
{
    size_t left = write_bytes(printout), whole = 0;
    for (; whole < printout->count; whole++) {
        size_t size = printout->pieces[2 * whole].iov_len + printout->pieces[2 * whole + 1].iov_len;
        if (size > left)
            break;
        left -= size;
    }
    return whole;
}

void printout_clear(struct printout *printout)
{
    for (size_t i = 0; i < printout->count; i++) {
        qc_message_free(printout->messages[i]);
        free(printout->texts[i]);
    }
    printout->count = printout->bytes = 0;
}
