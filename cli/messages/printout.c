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

enum { PRINTOUT_BYTES = 1 << 20 };

void printout_start(struct printout *printout, const struct call *call)
{
    *printout = (struct printout){.form = isatty(STDOUT_FILENO) ? PRINT_ESCAPED : PRINT_BODY};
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

/* One write of what follows the first `skipped` bytes. */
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

/* What was written to a pipe whose reader left without it. */
static size_t unread_bytes(void)
{
    struct stat status;
    int unread = 0;
    if (fstat(STDOUT_FILENO, &status) != 0 || !S_ISFIFO(status.st_mode) ||
        ioctl(STDOUT_FILENO, FIONREAD, &unread) != 0)
        return 0;
    return (size_t)unread;
}

static size_t write_bytes(struct printout *printout)
{
    size_t done = 0;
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
    size_t unread = printout->error == EPIPE ? unread_bytes() : 0;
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
