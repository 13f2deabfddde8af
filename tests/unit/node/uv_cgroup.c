/* Limits on memory, read from files laid out as the kernel's are. */
#include "node/uv/cgroup.h"
#include "tests/unit/node/uv_fixture.h"

#include <sys/stat.h>
#include <unistd.h>

static void put_file(const char *path, const char *text)
{
    char folder[64];
    for (const char *slash = path; (slash = strchr(slash + 1, '/')) != NULL;) {
        snprintf(folder, sizeof folder, "%.*s", (int)(slash - path), path);
        mkdir(folder, 0700);
    }
    FILE *file = fopen(path, "w");
    assert_non_null(file);
    fputs(text, file);
    fclose(file);
}

static uint64_t limit_of(const char *membership)
{
    put_file("membership", membership);
    return cgroup_memory_limit("membership", ".");
}

static void the_lowest_limit_of_a_group_and_its_ancestors_counts(void **state)
{
    assert_int_equal(chdir(((struct fixture *)*state)->root), 0);
    assert_int_equal(cgroup_memory_limit("missing", "."), UINT64_MAX);
    put_file("slice/service/memory.max", "max\n");
    assert_int_equal(limit_of("0::/slice/service\n"), UINT64_MAX);
    put_file("slice/memory.max", "3000\n");
    assert_int_equal(limit_of("0::/slice/service\n"), 3000);
    put_file("slice/service/memory.high", "2000\n");
    assert_int_equal(limit_of("0::/slice/service\n"), 2000);

    put_file("memory/job/memory.limit_in_bytes", "1000\n");
    put_file("memory/memory.limit_in_bytes", "9000\n");
    assert_int_equal(limit_of("5:cpu:/job\n0::/\n"), UINT64_MAX);
    assert_int_equal(limit_of("5:cpu:/\n4:memory:/job\n0::/\n"), 1000);
    assert_int_equal(limit_of("4:memory:/docker/seen/as/the/root\n"), 9000);
    put_file("memory.max", "500\n");
    assert_int_equal(limit_of("0::/\n"), 500);
    assert_int_equal(chdir("/"), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        LOOP_TEST(the_lowest_limit_of_a_group_and_its_ancestors_counts),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
