/* How much memory this process has and may have, and how its allocator is set. */
#include "node/uv/cgroup.h"
#include "node/uv/internal.h"

#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

/* The columns of /proc/self/statm. */
enum { STATM_MAPPED, STATM_RESIDENT, STATM_SHARED, STATM_DATA = 5, STATM_COLUMNS };

static uint64_t resource_limit(int resource)
{
    struct rlimit limit;
    return getrlimit(resource, &limit) == 0 ? limit.rlim_cur : UINT64_MAX;
}

/* Entries come and go by the megabyte. By default the allocator hands each back to the kernel,
 * which then clears its pages again for the next; io_release_memory does so at a better time. */
void memory_start(void)
{
    mallopt(M_MMAP_THRESHOLD, 4 << 20);
    mallopt(M_TRIM_THRESHOLD, 8 << 20);
    /* Resource limits count what each thread's own arena has reserved, whether it is used or not.
     */
    if (lesser(resource_limit(RLIMIT_AS), resource_limit(RLIMIT_DATA)) != RLIM_INFINITY)
        mallopt(M_ARENA_MAX, 1);
}

static void read_statm(uint64_t bytes[STATM_COLUMNS], uint64_t page_bytes)
{
    char text[256], *next = text;
    FILE *file = fopen("/proc/self/statm", "re");
    if (file == NULL)
        return;
    if (fgets(text, sizeof text, file) != NULL)
        for (size_t i = 0; i < STATM_COLUMNS; i++)
            bytes[i] = strtoull(next, &next, 10) * page_bytes;
    fclose(file);
}

struct io_memory io_measure_memory(struct io *io)
{
    uint64_t page_bytes = (uint64_t)sysconf(_SC_PAGESIZE), statm[STATM_COLUMNS] = {0};
    uint64_t cgroup_bytes = cgroup_memory_limit("/proc/self/cgroup", "/sys/fs/cgroup");
    if (cgroup_bytes == 0 && io->memory.limit_bytes != 0)
        return io->memory;
    read_statm(statm, page_bytes);
    uint64_t code_bytes = statm[STATM_MAPPED] - statm[STATM_DATA];
    uint64_t limit = (uint64_t)sysconf(_SC_PHYS_PAGES) * page_bytes;
    limit = lesser(limit, cgroup_bytes != 0 ? cgroup_bytes : UINT64_MAX);
    limit = lesser(limit, resource_limit(RLIMIT_DATA));
    limit = lesser(limit, greater(resource_limit(RLIMIT_AS), code_bytes + 1) - code_bytes);
    io->memory = (struct io_memory){limit, statm[STATM_RESIDENT] - statm[STATM_SHARED]};
    return io->memory;
}

void io_release_memory(struct io *io)
{
    (void)io;
    malloc_trim(0);
}
