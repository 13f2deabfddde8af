/* Carries a backup between the verbs backup and restore and a file or stream. */
#include "client/admin/backup_file.h"
#include "client/core.h"
#include "wire/field.h"

/* A backup lives on its leader, so after a failover it has to begin again. */
enum { BACKUP_TRIES = 5 };
enum { NAMED_IDS_MAX = 10 };

struct transfer {
    qc_client *client;
    struct backup_file file;
    qc_progress *progress;
    void *context;
    /* The messages that the cluster could not read, and the ids of the first few. */
    size_t damaged_count;
    char damaged_ids[NAMED_IDS_MAX * 18];
};

static qc_status refuse_file(struct transfer *transfer)
{
    return client_refuse(transfer->client, QC_REFUSAL_INVALID, &transfer->file.problem);
}

static uint64_t reported(const struct transfer *transfer, const char *name)
{
    return (uint64_t)qc_row_integer(qc_result_row(qc_last(transfer->client), 0), name);
}

static void tell(const struct transfer *transfer, uint64_t done, uint64_t total)
{
    if (transfer->progress)
        transfer->progress(transfer->context, done, total);
}

/* Cancels the verb and keeps qc_last. Waits for the answer only if the cluster has just given one.
 */
static qc_status cancel(qc_client *client, const char *verb)
{
    struct failure failure = client->last.failure;
    if (failure.status == QC_REFUSED)
        qc_admin_step(client, verb, QC_ARGS("cancel", "true"), NULL);
    else
        qc_admin_step_async(client, verb, QC_ARGS("cancel", "true"), NULL, client_ignore, NULL);
    return client_report(client, &failure);
}

static bool is_stopped(qc_client *client)
{
    return atomic_load(&client->stop);
}

static qc_status stop(qc_client *client, const char *verb)
{
    /* Inside a listener the stop is also meant for qc_run. */
    atomic_store(&client->stop, client->run_ended != NULL);
    qc_admin_step(client, verb, QC_ARGS("cancel", "true"), NULL);
    return client_fail(client, QC_NOT_DONE, "the %s was stopped, and nothing is kept of it", verb);
}

static void note_damaged(struct transfer *transfer)
{
    const qc_row *report = qc_result_row(qc_last(transfer->client), 0), *message;
    for (size_t i = 0; (message = qc_row_child(report, "damaged", i)); i++) {
        size_t used = strlen(transfer->damaged_ids);
        if (transfer->damaged_count++ < NAMED_IDS_MAX)
            snprintf(transfer->damaged_ids + used, sizeof transfer->damaged_ids - used, " %s",
                     qc_row_string(message, "id"));
    }
}

static qc_status refuse_damaged(struct transfer *transfer)
{
    struct problem problem;
    problem_set(&problem,
                "%s has all messages but %zu that are damaged:%s%s; see them with peek or why, and "
                "purge them",
                transfer->file.path, transfer->damaged_count, transfer->damaged_ids,
                transfer->damaged_count > NAMED_IDS_MAX ? " ..." : "");
    return client_refuse(transfer->client, QC_REFUSAL_CONFLICT, &problem);
}

static qc_status download(struct transfer *transfer)
{
    qc_client *client = transfer->client;
    if (!backup_file_create(&transfer->file))
        return refuse_file(transfer);
    const char *cursor = NULL;
    do {
        qc_status status = qc_admin_step(client, "backup", NULL, cursor);
        if (status != QC_OK)
            return status;
        if (is_stopped(client))
            return stop(client, "backup");
        struct slice chunk = {0};
        chunk.data = qc_row_bytes(qc_result_row(qc_last(client), 0), "data", &chunk.size);
        if (!backup_file_write(&transfer->file, chunk)) {
            if (is_stopped(client))
                return stop(client, "backup");
            refuse_file(transfer);
            return cancel(client, "backup");
        }
        note_damaged(transfer);
        tell(transfer, reported(transfer, "messages"), reported(transfer, "total"));
        cursor = qc_result_cursor(qc_last(client));
    } while (cursor);
    if (!backup_file_finish(&transfer->file, reported(transfer, "total")))
        return refuse_file(transfer);
    return transfer->damaged_count > 0 ? refuse_damaged(transfer) : client_succeed(client);
}

static qc_status check_call(qc_client *client, const char *path)
{
    if (client == NULL)
        return QC_NO_MEMORY;
    return path && *path ? QC_OK : client_fail(client, QC_INVALID, "give the path of the backup");
}

qc_status qc_backup(qc_client *client, const char *path, qc_progress *progress, void *context)
{
    qc_status status = check_call(client, path);
    if (status != QC_OK)
        return status;
    unsigned tries = 0;
    do {
        struct transfer transfer = {
            client, {.path = path}, .progress = progress, .context = context};
        status = download(&transfer);
        backup_file_close(&transfer.file);
    } while (qc_result_refusal(qc_last(client)) == QC_REFUSAL_NOT_FOUND && ++tries < BACKUP_TRIES);
    return status;
}

static struct backup_file stream_of(int fd, const char *name)
{
    return (struct backup_file){.path = name ? name : "the stream", .is_stream = true, .fd = fd};
}

qc_status qc_backup_fd(qc_client *client, int fd, qc_progress *progress, void *context)
{
    if (client == NULL)
        return QC_NO_MEMORY;
    struct transfer transfer = {client, stream_of(fd, NULL), .progress = progress,
                                .context = context};
    qc_status status = download(&transfer);
    backup_file_close(&transfer.file);
    if (qc_result_refusal(qc_last(client)) != QC_REFUSAL_NOT_FOUND)
        return status;
    return client_fail(client, QC_NOT_DONE,
                       "the stream is cut off, since the leader was lost or the reader paused too "
                       "long; discard it, and take the backup again");
}

/* A stop leaves the rest unchecked, and then nothing is sent. */
static bool verify(struct transfer *transfer)
{
    struct backup_file *file = &transfer->file;
    struct slice chunk;
    if (backup_file_open(file))
        while (!is_stopped(transfer->client) && backup_file_read(file, &chunk))
            continue;
    return !file->failed;
}

static qc_status send_chunk(qc_client *client, struct slice chunk)
{
    struct buffer fields = {.recoverable = true};
    field_put_bytes(&fields, "data", FIELD_BYTES, chunk);
    qc_status status = fields.failed ? client_lack_memory(client)
                                     : admin_step_fields(client, "restore", buffer_slice(&fields));
    buffer_release(&fields);
    return status;
}

/* The checksum is verified again before the last step, in case the file has changed meanwhile. */
static qc_status upload(struct transfer *transfer)
{
    qc_client *client = transfer->client;
    struct backup_file *file = &transfer->file;
    for (struct slice chunk; !is_stopped(client) && backup_file_read(file, &chunk);) {
        if (send_chunk(client, chunk) != QC_OK)
            return cancel(client, "restore");
        tell(transfer, reported(transfer, "messages"), file->messages);
    }
    if (is_stopped(client))
        return stop(client, "restore");
    qc_status status = file->failed
                           ? refuse_file(transfer)
                           : qc_admin_step(client, "restore", QC_ARGS("finish", "true"), NULL);
    if (status != QC_OK)
        return cancel(client, "restore");
    if (file->is_stream)
        tell(transfer, file->messages, file->messages);
    return client_succeed(client);
}

qc_status qc_restore(qc_client *client, const char *path, qc_progress *progress, void *context)
{
    qc_status status = check_call(client, path);
    if (status != QC_OK)
        return status;
    struct transfer transfer = {client, {.path = path}, .progress = progress, .context = context};
    if (!verify(&transfer) || !backup_file_open(&transfer.file))
        status = refuse_file(&transfer);
    else
        status = upload(&transfer);
    backup_file_close(&transfer.file);
    return status;
}

qc_status qc_restore_fd(qc_client *client, int fd, qc_progress *progress, void *context)
{
    if (client == NULL)
        return QC_NO_MEMORY;
    struct transfer transfer = {client, stream_of(fd, NULL), .progress = progress,
                                .context = context};
    qc_status status =
        backup_file_open(&transfer.file) ? upload(&transfer) : refuse_file(&transfer);
    backup_file_close(&transfer.file);
    return status;
}

qc_status qc_check_backup(qc_client *client, int fd, const char *name, uint64_t *messages)
{
    if (client == NULL)
        return QC_NO_MEMORY;
    struct transfer transfer = {client, .file = stream_of(fd, name)};
    struct slice chunk;
    if (backup_file_open(&transfer.file))
        while (backup_file_read(&transfer.file, &chunk))
            continue;
    backup_file_close(&transfer.file);
    if (transfer.file.failed)
        return refuse_file(&transfer);
    if (messages)
        *messages = transfer.file.messages;
    return client_succeed(client);
}
