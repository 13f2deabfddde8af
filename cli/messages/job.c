#include "cli/messages/job.h"

#include "cli/core/support.h"
#include "cli/messages/compose.h"
#include "wire/base/text.h"
#include "wire/base/units.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

enum { RELAY_SIZE = 64 << 10, LAST_RELAYS = 32 };

struct environment {
    char **entries;
    size_t count;
};

static void add_entry(struct environment *environment, char *entry)
{
    environment->entries = grow_array(environment->entries, environment->count, sizeof entry);
    environment->entries[environment->count++] = entry;
}

static void add_variable(struct environment *environment, const char *name, const char *value)
{
    if (value)
        add_entry(environment, format_text("%s=%s", name, value));
}

static char *property_entry(const qc_row *properties, const char *name)
{
    char number[FLOAT_TEXT_SIZE];
    switch (qc_row_type(properties, name)) {
    case QC_STRING:
        return format_text("QMSG_PROP_%s=%s", name, qc_row_string(properties, name));
    case QC_INTEGER:
        return format_text("QMSG_PROP_%s=%" PRId64, name, qc_row_integer(properties, name));
    case QC_FLOAT:
        units_format_float(qc_row_float(properties, name), number);
        return format_text("QMSG_PROP_%s=%s", name, number);
    default:
        return format_text("QMSG_PROP_%s=%s", name,
                           qc_row_boolean(properties, name) ? "true" : "false");
    }
}

/* A name that no shell could spell is only in QMSG_PROPERTIES. */
static void add_properties(struct environment *environment, const qc_row *properties)
{
    static const char letters[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_";
    char *json = need(qc_row_json(properties));
    add_variable(environment, "QMSG_PROPERTIES", json);
    free(json);
    const char *name;
    for (size_t i = 0; (name = qc_row_name(properties, i)); i++)
        if (name[strspn(name, letters)] == '\0')
            add_entry(environment, property_entry(properties, name));
}

static struct environment make_environment(const qc_message *message)
{
    struct environment environment = {0};
    for (char **entry = environ; *entry; entry++)
        if (strncmp(*entry, "QMSG_", 5) != 0)
            add_entry(&environment, need(strdup(*entry)));
    add_variable(&environment, "QMSG_ID", qc_message_id(message));
    add_variable(&environment, "QMSG_QUEUE", qc_message_queue(message));
    add_variable(&environment, "QMSG_TOPIC", qc_message_topic(message));
    add_variable(&environment, "QMSG_DEAD_ORIGIN", qc_message_dead_origin(message));
    add_variable(&environment, "QMSG_DEAD_CAUSE", qc_message_dead_cause(message));
    for (size_t i = 0; i < HEADER_NAMES; i++)
        add_variable(&environment, header_names[i].variable,
                     qc_message_header(message, header_names[i].header));
    add_entry(&environment,
              format_text("QMSG_DELIVERIES=%" PRIu64, qc_message_deliveries(message)));
    add_entry(&environment, format_text("QMSG_PRIORITY=%d", qc_message_priority(message)));
    add_entry(&environment, format_text("QMSG_TIMESTAMP=%" PRId64, qc_message_timestamp(message)));
    add_properties(&environment, qc_message_properties(message));
    add_entry(&environment, NULL);
    return environment;
}

/* A file rather than a pipe, so that the command may read as little, and as late, as it likes. */
static int body_file(const qc_message *message)
{
    size_t size;
    const char *body = qc_message_body(message, &size);
    int fd = memfd_create("body", MFD_CLOEXEC);
    for (size_t done = 0; fd >= 0 && done < size;) {
        ssize_t written = pwrite(fd, body + done, size - done, (off_t)done);
        if (written < 0) {
            close(fd);
            return -1;
        }
        done += (size_t)written;
    }
    return fd;
}

static int spawn(struct job *job, char *const *command, const int streams[3])
{
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    for (int fd = 0; fd < 3; fd++)
        posix_spawn_file_actions_adddup2(&actions, streams[fd], fd);
    /* We ignore SIGPIPE, which the command would inherit. */
    sigset_t restored;
    sigemptyset(&restored);
    sigaddset(&restored, SIGPIPE);
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigdefault(&attributes, &restored);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGDEF);

    struct environment environment = make_environment(job->message);
    int error =
        posix_spawnp(&job->pid, command[0], &actions, &attributes, command, environment.entries);
    for (size_t i = 0; i < environment.count; i++)
        free(environment.entries[i]);
    free(environment.entries);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    return error;
}

int job_start(struct job *job, char *const *command, qc_message *message, bool to_stderr)
{
    int errors[2];
    if (pipe2(errors, O_CLOEXEC) != 0)
        return errno;
    fcntl(errors[0], F_SETFL, O_NONBLOCK);
    *job = (struct job){.message = message, .stderr_fd = errors[0]};
    int streams[] = {body_file(message), to_stderr ? STDERR_FILENO : STDOUT_FILENO, errors[1]};
    int error = streams[0] < 0 ? errno : spawn(job, command, streams);
    if (streams[0] >= 0)
        close(streams[0]);
    close(errors[1]);
    if (error)
        close(errors[0]);
    return error;
}

static void keep_tail(struct job *job, const char *bytes, size_t size)
{
    size_t added = size < JOB_REASON_SIZE ? size : JOB_REASON_SIZE;
    size_t kept = (size_t)smaller((int64_t)job->tail_size, (int64_t)(JOB_REASON_SIZE - added));
    job->tail_cut = job->tail_cut || added < size || kept < job->tail_size;
    memmove(job->tail, job->tail + job->tail_size - kept, kept);
    memcpy(job->tail + kept, bytes + size - added, added);
    job->tail_size = kept + added;
}

static void close_stderr(struct job *job)
{
    if (job->stderr_fd >= 0)
        close(job->stderr_fd);
    job->stderr_fd = -1;
}

bool job_relay(struct job *job)
{
    char bytes[RELAY_SIZE];
    ssize_t size = job->stderr_fd < 0 ? 0 : read(job->stderr_fd, bytes, sizeof bytes);
    if (size == 0)
        close_stderr(job);
    if (size <= 0)
        return false;
    fwrite(bytes, 1, (size_t)size, stderr);
    keep_tail(job, bytes, (size_t)size);
    return true;
}

bool job_ended(struct job *job)
{
    if (waitpid(job->pid, &job->status, WNOHANG) != job->pid)
        return false;
    /* The relays are bounded, since a process that the command left behind may write for ever. */
    for (int relays = 0; relays < LAST_RELAYS && job_relay(job);)
        relays++;
    close_stderr(job);
    return true;
}

const char *job_reason(struct job *job)
{
    for (size_t i = 0; i < job->tail_size; i++)
        if (job->tail[i] == '\0')
            job->tail[i] = ' ';
    job->tail[job->tail_size] = '\0';
    char *reason = text_trim_string(job->tail);
    if (job->tail_cut && strchr(reason, '\n'))
        reason = strchr(reason, '\n') + 1;
    while ((*reason & 0xc0) == 0x80)
        reason++;
    if (*reason)
        return reason;
    if (WIFSIGNALED(job->status))
        snprintf(job->tail, sizeof job->tail, "killed by signal %d", WTERMSIG(job->status));
    else
        snprintf(job->tail, sizeof job->tail, "exit status %d", WEXITSTATUS(job->status));
    return job->tail;
}
