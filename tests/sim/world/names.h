/* The names in a simulated data directory: as programs see them, and as the disk has them. */
#ifndef TESTS_SIM_WORLD_NAMES_H
#define TESTS_SIM_WORLD_NAMES_H

#include "tests/sim/world/content.h"

enum { FILE_NAME_MAX = 160 };

struct directory_entry {
    char text[FILE_NAME_MAX];
    struct content *content;
};

struct name_table {
    struct directory_entry *names;
    size_t count;
};

struct name_change;

/* Zero is an empty directory. */
struct names {
    struct name_table seen, durable;
    struct name_change *changes; /* The changes between the two, oldest first. */
    size_t change_count;
};

struct content *names_find(const struct names *names, const char *name);
/* Whether the folder in front of `name`, if any, exists. */
bool names_have_folder(const struct names *names, const char *name);
/* Creates (`from` is ""), removes (`to` is "") or renames. */
void names_change(struct names *names, const char *from, const char *to, struct content *content);
void names_sync(struct names *names, const char *folder);
/* Keeps any of the unsynced changes, but never one without those before it on the same name. */
void names_lose(struct names *names, struct world *world, enum power_loss loss);
void names_clear(struct names *names);

#endif
