/* Preloaded into qnode, this stands between libuv and epoll. At exit it says how much CPU time the
 * longest turn of the loop took, and how many disk blocks the loop's thread read or wrote. */
#include <signal.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static _Thread_local long long turn_start_us, longest_us;
static _Thread_local long first_blocks, last_blocks;

static long long thread_cpu_us(void)
{
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec * 1000000LL + now.tv_nsec / 1000;
}

static void end_turn(void)
{
    struct rusage usage;
    getrusage(RUSAGE_THREAD, &usage);
    last_blocks = usage.ru_inblock + usage.ru_oublock;
    long long turn_us = thread_cpu_us() - turn_start_us;
    if (turn_start_us == 0)
        first_blocks = last_blocks;
    else if (turn_us > longest_us)
        longest_us = turn_us;
}

int epoll_pwait(int epoll, struct epoll_event *events, int count, int timeout, const sigset_t *mask)
{
    end_turn();
    int result = (int)syscall(SYS_epoll_pwait, epoll, events, count, timeout, mask, _NSIG / 8);
    turn_start_us = thread_cpu_us();
    return result;
}

int epoll_wait(int epoll, struct epoll_event *events, int count, int timeout)
{
    return epoll_pwait(epoll, events, count, timeout, NULL);
}

__attribute__((destructor)) static void report(void)
{
    if (turn_start_us != 0)
        fprintf(stderr, "longest turn %lld us, %ld blocks\n", longest_us,
                last_blocks - first_blocks);
}
