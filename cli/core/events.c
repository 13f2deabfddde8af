#include "cli/core/events.h"

#include "cli/core/call.h"
#include "cli/core/support.h"

#include <signal.h>

static const int stop_signals[] = {SIGINT, SIGTERM, SIGHUP};

static volatile sig_atomic_t stop_signal;
/* Set by any of our signals, and cleared by the wait that it ends. */
static volatile sig_atomic_t woken;
static qc_client *_Atomic client_to_stop;

static void on_stop(int number)
{
    stop_signal = number;
    woken = 1;
    qc_client *client = client_to_stop;
    if (client)
        qc_stop(client);
}

static void on_child(int number)
{
    (void)number;
    woken = 1;
}

void events_catch_stop(qc_client *client)
{
    client_to_stop = client;
    for (size_t i = 0; i < LENGTH(stop_signals) && client; i++) {
        /* Without SA_RESTART, so that a write to a stalled reader ends too. */
        struct sigaction old, action = {.sa_handler = on_stop, .sa_flags = (int)SA_RESETHAND};
        if (sigaction(stop_signals[i], NULL, &old) == 0 && old.sa_handler != SIG_IGN)
            sigaction(stop_signals[i], &action, NULL);
    }
}

int events_stop_signal(void)
{
    return stop_signal;
}

int events_exit_code(int code)
{
    return code == EXIT_DONE && stop_signal ? 128 + stop_signal : code;
}

void events_watch_children(void)
{
    struct sigaction action = {.sa_handler = on_child, .sa_flags = SA_RESTART | SA_NOCLDSTOP};
    sigaction(SIGCHLD, &action, NULL);
}

struct pollfd events_of(const qc_client *client, int64_t *timeout_ms)
{
    int due_ms = qc_wait_ms(client), wanted = qc_events(client);
    if (due_ms >= 0 && (*timeout_ms < 0 || due_ms < *timeout_ms))
        *timeout_ms = due_ms;
    int events = (wanted & QC_READABLE ? POLLIN : 0) | (wanted & QC_WRITABLE ? POLLOUT : 0);
    return (struct pollfd){qc_fd(client), (short)events, 0};
}

void events_poll(struct pollfd *watched, size_t count, int64_t timeout_ms)
{
    sigset_t all, usual;
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, &usual);
    if (woken)
        timeout_ms = 0;
    struct timespec timeout = {(time_t)(timeout_ms / 1000), (long)(timeout_ms % 1000) * 1000000};
    ppoll(watched, count, timeout_ms < 0 ? NULL : &timeout, &usual);
    woken = 0;
    sigprocmask(SIG_SETMASK, &usual, NULL);
}

bool events_step(qc_client *client, int fd, int64_t timeout_ms)
{
    struct pollfd watched[] = {events_of(client, &timeout_ms), {fd, POLLIN, 0}};
    events_poll(watched, LENGTH(watched), timeout_ms);
    qc_step(client);
    return watched[1].revents != 0;
}

void events_pause_until(qc_client *client, int64_t until_ms)
{
    for (int64_t left_ms; !stop_signal && (left_ms = until_ms - steady_ms()) > 0;)
        events_step(client, -1, left_ms);
}
