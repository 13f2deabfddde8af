/* Waiting for clients, descriptors and signals together. */
#ifndef CLI_CORE_EVENTS_H
#define CLI_CORE_EVENTS_H

#include "qclient.h"

#include <poll.h>

/* From now on the first SIGINT, SIGTERM or SIGHUP only asks to stop, which ends any wait here and
 * is passed to qc_stop. The second kills. NULL `client` withdraws the one given before. */
void events_catch_stop(qc_client *client);
/* The signal that asked to stop, or 0. */
int events_stop_signal(void);
/* The exit code of work that was cut short by a signal, as shells give it; else `code`. */
int events_exit_code(int code);
/* From now on the end of a child process ends a wait. */
void events_watch_children(void);

/* What `client` waits for. It may shorten `timeout_ms`, where -1 is for ever. */
struct pollfd events_of(const qc_client *client, int64_t *timeout_ms);
/* poll(), except that a stop asked for just before it is not missed. */
void events_poll(struct pollfd *watched, size_t count, int64_t timeout_ms);
/* Waits for `client`, or for `fd` to be readable if it is not -1, then steps the client. Returns
 * whether `fd` is readable. */
bool events_step(qc_client *client, int fd, int64_t timeout_ms);
/* Keeps the client alive until that time of steady_ms, or a stop. */
void events_pause_until(qc_client *client, int64_t until_ms);

#endif
