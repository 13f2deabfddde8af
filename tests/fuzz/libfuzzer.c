/* libFuzzer's entry points. FUZZ_TARGET names the target. */
#include "tests/fuzz/target.h"

#include <stdio.h>
#include <stdlib.h>

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size);

static const struct fuzz_target *chosen_target(void)
{
    const char *name = getenv("FUZZ_TARGET");
    for (const struct fuzz_target *const *target = fuzz_targets; *target != NULL; target++)
        if (name != NULL && strcmp((*target)->name, name) == 0)
            return *target;
    fprintf(stderr, "set FUZZ_TARGET to one of the names in tests/fuzz/target.h\n");
    exit(2);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    static const struct fuzz_target *target;
    if (target == NULL) {
        setenv("CMOCKA_TEST_ABORT", "1", 1);
        target = chosen_target();
    }
    target->run((struct slice){bytes, size});
    return 0;
}
