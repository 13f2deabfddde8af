/* What the stories share. Each takes the servers as its argument, and builds with
 *
 *     cc NAME.c $(pkg-config --cflags --libs qclient) */
#ifndef STORY_H
#define STORY_H

#include <qclient.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { WAIT_MS = 30000 };

static qc_client *client;

static inline void check(qc_status status)
{
    if (status == QC_OK)
        return;
    fprintf(stderr, "%s: %s\n", qc_status_name(status), qc_error(client));
    exit(1);
}

static inline qc_message *text_message(const char *text)
{
    return qc_message_new(text, strlen(text));
}

static inline const char *text_of(const qc_message *message)
{
    return qc_message_body(message, NULL);
}

/* One of the counts that `qctl queue show` prints. */
static inline long long queue_count(const char *queue, const char *name)
{
    check(qc_admin(client, "queue.show", QC_ARGS("queue", queue)));
    return qc_row_integer(qc_result_row(qc_last(client), 0), name);
}

#endif
