#include "tests/bench/load/crowd.h"

#include "cli/core/support.h"
#include "tests/bench/load/report.h"

#include <poll.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/resource.h>
#include <unistd.h>

enum { EVENTS_AT_ONCE = 1024, CONNECTING_AT_ONCE = 100 };

void insist(const qc_client *client, qc_status status)
{
    if (status != QC_OK)
        give_up("%s", qc_error(client));
}

void count_success(void *context, const qc_result *result)
{
    if (qc_result_status(result) != QC_OK)
        give_up("%s", qc_result_text(result));
    ++*(int64_t *)context;
}

static void on_fd_closing(void *context, int fd)
{
    struct member *member = context;
    epoll_ctl(member->crowd->epoll, EPOLL_CTL_DEL, fd, NULL);
    member->fd = -1;
}

void member_touch(struct member *member)
{
    int fd = qc_fd(member->client), events = qc_events(member->client);
    int64_t wait_ms = qc_wait_ms(member->client);
    member->due_ns = wait_ms < 0 ? INT64_MAX : member->crowd->now_ns + wait_ms * 1000000;
    if (fd < 0 || (fd == member->fd && events == member->events))
        return;
    struct epoll_event event = {.events = (events & QC_READABLE ? EPOLLIN : 0U) |
                                          (events & QC_WRITABLE ? EPOLLOUT : 0U),
                                .data.ptr = member};
    if (epoll_ctl(member->crowd->epoll, fd == member->fd ? EPOLL_CTL_MOD : EPOLL_CTL_ADD, fd,
                  &event) != 0)
        give_up("cannot watch a connection");
    member->fd = fd;
    member->events = events;
}

void crowd_turn(struct crowd *crowd, int64_t until_ns)
{
    for (size_t i = 0; i < crowd->count; i++)
        until_ns = smaller(until_ns, crowd->members[i].due_ns);
    /* epoll's own timeout is in whole milliseconds, too coarse to keep a schedule. */
    int64_t left_ns = until_ns - steady_ns();
    if (left_ns > 0)
        ppoll(&(struct pollfd){crowd->epoll, POLLIN, 0}, 1,
              &(struct timespec){left_ns / 1000000000, left_ns % 1000000000}, NULL);
    struct epoll_event events[EVENTS_AT_ONCE];
    int ready = epoll_wait(crowd->epoll, events, EVENTS_AT_ONCE, 0);
    for (int i = 0; i < ready; i++)
        ((struct member *)events[i].data.ptr)->due_ns = 0;
    crowd->now_ns = steady_ns();
    for (struct member *member = crowd->members; member < crowd->members + crowd->count; member++) {
        if (member->due_ns <= crowd->now_ns) {
            qc_step(member->client);
            member_touch(member);
        }
    }
}

void crowd_open(struct crowd *crowd, const struct plan *plan, size_t count)
{
    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});
    *crowd = (struct crowd){epoll_create1(EPOLL_CLOEXEC),
                            need(calloc(count, sizeof(struct member))), 0, steady_ns()};
    for (int64_t connected = 0; connected < (int64_t)count; crowd_turn(crowd, INT64_MAX)) {
        while (crowd->count < count && (int64_t)crowd->count < connected + CONNECTING_AT_ONCE) {
            struct member *member = &crowd->members[crowd->count++];
            *member = (struct member){need(qc_open(plan->servers, NULL)), crowd, -1, 0, 0};
            qc_set_timeout(member->client, plan->patience_ms);
            qc_on_fd_closing(member->client, on_fd_closing, member);
            insist(member->client, qc_connect_async(member->client, count_success, &connected));
        }
    }
}

void crowd_close(struct crowd *crowd)
{
    for (size_t i = 0; i < crowd->count; i++)
        qc_free(crowd->members[i].client);
    free(crowd->members);
    close(crowd->epoll);
}
