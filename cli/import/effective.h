/* Works out the settings that each queue has on the source broker, and writes them as policies.
 *
 * Brokers differ from us, and from one another, in which of two overlapping patterns wins. So a
 * policy is written for each pattern of the file and for each overlap of them, and it holds every
 * value that applies there. The most specific pattern of a queue then decides alone, and our own
 * inheritance adds nothing. */
#ifndef CLI_IMPORT_EFFECTIVE_H
#define CLI_IMPORT_EFFECTIVE_H

#include "cli/import/import.h"

#include <math.h>

enum { OVERLAP_LIMIT = 100 }; /* Entries that match one queue. */

enum import_key {
    KEY_MAX_DELIVERIES,
    KEY_RETRY_DELAY,
    KEY_RETRY_MULTIPLIER,
    KEY_RETRY_MAX_DELAY,
    KEY_RETRY_JITTER,
    KEY_RETRY_IN_CLUSTER,
    KEY_DEAD_LETTER,
    KEY_EXPIRY,
    KEY_NON_PERSISTENT,
    KEY_TTL,
    KEY_DEDUPE_SIZE,
    KEY_DEDUPE_WINDOW,
    KEY_MAX_LENGTH,
    KEY_MAX_BYTES,
    KEY_AUTO_CREATE,
    KEY_COUNT,
};

/* A part of the file that applies to a pattern of queues. */
struct import_entry {
    struct xml *node;
    char *pattern;
    const char *written;     /* The pattern as the file has it. */
    const struct xml *owner; /* Only entries of one owner compete. */
    int rank;                /* By the broker's rules; the higher wins. */
    const char *address;     /* This queue takes the settings of that name, in place of its own. */
    bool unread;             /* What it says, or to which of these queues, is not known. */
};

/* Entries that set the same keys. */
struct import_entries {
    struct import *import;
    struct import_entry *items;
    size_t count;
};

/* The settings of one pattern, while they are worked out. */
struct effective {
    struct import *import;
    const struct import_entry **entries; /* The entries that apply, most specific first. */
    size_t count;
    struct effective_value {
        bool offered;
        double number;           /* INFINITY is no limit; 0 is false, or discard. */
        char *target;            /* Of dead-letter and expiry. NULL is our default. */
        const struct xml *from;  /* NULL for a default that need not be written. */
        const struct xml *doubt; /* Something unread that may change the value. */
    } values[KEY_COUNT];
};

/* Copies the pattern. If we cannot have that pattern, the entry is named as not carried over, and
 * counts as unread for a pattern that is wide enough. */
void entries_add(struct import_entries *entries, struct import_entry entry, const char *pattern);
/* Calls `resolve` for each pattern and overlap, writes the policies, and frees the entries. A value
 * in doubt is written as the one that keeps and accepts every message. */
void entries_write(struct import_entries *entries, void (*resolve)(struct effective *effective));

/* Where the source broker could do either of two things, both are offered, and the one that keeps
 * messages longer is taken. */
void effective_offer(struct effective *effective, enum import_key key, double number,
                     const struct xml *from);
/* Offers the queue or topic `prefix` `name` `suffix`, or our default if that is not a name. */
void effective_offer_target(struct effective *effective, enum import_key key, struct xml *from,
                            bool is_topic, const char *prefix, const char *name,
                            const char *suffix);
/* The number in `node`, or `absent`. An unreadable number is named, and puts `key` in doubt. */
double effective_number(struct effective *effective, enum import_key key, struct xml *node,
                        double absent);
bool effective_boolean(struct effective *effective, enum import_key key, struct xml *node,
                       bool absent);

/* Why the cluster would refuse this name, or with `wildcards` this pattern; else NULL. */
const char *import_name_fault(const char *text, bool wildcards);
/* Whether `wide` matches every name that `narrow` does. */
bool import_pattern_covers(const char *wide, const char *narrow);

#endif
