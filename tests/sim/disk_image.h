/* A copy of a simulated disk at one moment, like the snapshot of a virtual machine's disk. */
#ifndef TESTS_SIM_DISK_IMAGE_H
#define TESTS_SIM_DISK_IMAGE_H

#include "tests/sim/world/world.h"

/* Replaces `image` with the names and contents of the machine's files, apart from sub-folders. */
void disk_image_take(struct buffer *image, struct machine *machine);
/* Gives a stopped machine those files, and no others. */
void disk_image_restore(const struct buffer *image, struct machine *machine);

#endif
