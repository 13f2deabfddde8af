/* A real loop on a temporary data directory. */
#ifndef TESTS_UNIT_NODE_UV_FIXTURE_H
#define TESTS_UNIT_NODE_UV_FIXTURE_H

#include "node/uv/loop.h"
#include "wire/base/alloc.h"

#include <ftw.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>

#include <cmocka.h>

#define LOOP_TEST(test) cmocka_unit_test_setup_teardown(test, open_loop, close_loop)
#define RUN_UNTIL(io, condition)                                                                   \
    while (!(condition))                                                                           \
    uv_run(io_uv_loop(io), UV_RUN_ONCE)

struct fixture {
    char root[32], data[64];
    struct io *io;
};

static inline struct io *io_of(void **state)
{
    return ((struct fixture *)*state)->io;
}

static inline int open_loop(void **state)
{
    struct fixture *fixture = *state = must_alloc(sizeof *fixture);
    snprintf(fixture->root, sizeof fixture->root, "/tmp/raftq-test-XXXXXX");
    assert_non_null(mkdtemp(fixture->root));
    snprintf(fixture->data, sizeof fixture->data, "%s/new/data", fixture->root);
    fixture->io = io_new(fixture->data, IO_ERROR, NULL);
    return fixture->io == NULL;
}

static inline int remove_one(const char *path, const struct stat *status, int type, struct FTW *at)
{
    (void)status, (void)type, (void)at;
    return remove(path);
}

static inline int close_loop(void **state)
{
    struct fixture *fixture = *state;
    io_free(fixture->io);
    int result = nftw(fixture->root, remove_one, 4, FTW_DEPTH | FTW_PHYS);
    free(fixture);
    return result;
}

#endif
