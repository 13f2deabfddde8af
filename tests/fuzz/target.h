/* A fuzz target feeds bytes to one parser, through the code that really uses it. */
#ifndef TESTS_FUZZ_TARGET_H
#define TESTS_FUZZ_TARGET_H

#include "wire/base/bytes.h"

struct fuzz_target {
    const char *name;
    /* Aborts if the code misbehaves. True if it took the input for good. */
    bool (*run)(struct slice input);
    /* Appends good inputs, each with fuzz_seed. Our own encoders make them, so they stay valid. */
    void (*seed)(struct buffer *seeds);
};

extern const struct fuzz_target fuzz_requests, fuzz_stomp, fuzz_replies, fuzz_peers, fuzz_segments,
    fuzz_transfers, fuzz_snapshots, fuzz_backups, fuzz_backup_files, fuzz_selectors, fuzz_openwire,
    fuzz_jms_messages;
/* Ends with NULL. */
extern const struct fuzz_target *const fuzz_targets[];

/* Sends the input to a gateway of a whole simulated node, in pieces. */
struct gateway_core;
struct io_stream;
typedef void fuzz_gateway(struct gateway_core *core, struct io_stream *stream);
bool fuzz_visit(fuzz_gateway *gateway, struct slice input, size_t (*piece_size)(struct slice rest));

/* Appends put_bytes of `input`, and releases that. */
void fuzz_seed(struct buffer *seeds, struct buffer *input);

#define REQUIRE(condition) ((condition) ? (void)0 : fuzz_fail(__FILE__, __LINE__, #condition))
_Noreturn void fuzz_fail(const char *file, int line, const char *condition);

/* The linker puts this in the place of XXH3_64bits_withSeed. Every checksum then holds, so that
 * changed bytes reach the parsers behind it. */
uint64_t __wrap_XXH3_64bits_withSeed(const void *bytes, size_t size, uint64_t seed);

#endif
