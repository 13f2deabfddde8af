/* Turns another broker's configuration into policies, queues and subscriptions. Whatever no rule
 * used is named afterwards, so nothing is dropped in silence. */
#ifndef CLI_IMPORT_IMPORT_H
#define CLI_IMPORT_IMPORT_H

#include "cli/core/say.h"
#include "cli/import/xml.h"
#include "cli/policy/settings.h"

/* Classic's objects, by their names as elements and as Spring beans. */
#define CLASSIC_QUEUES "queue|ActiveMQQueue"
#define CLASSIC_TOPICS "topic|ActiveMQTopic"
#define CLASSIC_STRATEGIES                                                                         \
    "individualDeadLetterStrategy|sharedDeadLetterStrategy|discarding|"                            \
    "discardingDeadLetterStrategy"
#define CLASSIC_PLUGINS "redeliveryPlugin|discardingDLQBrokerPlugin|timeStampingBrokerPlugin"

struct import_omission {
    size_t line, order;
    char *what, *why;
};

/* A queue that the file declares, and the topic that feeds it, if any. */
struct import_queue {
    char *name, *topic, *selector;
    const char *address; /* In Artemis, as written; else NULL. */
    struct xml *node;
};

struct import {
    struct xml *root;
    struct settings settings;
    struct import_queue *queues;
    size_t queue_count;
    const struct xml *unread_queues; /* Where the file may declare queues that we cannot read. */
    struct import_omission *omissions;
    size_t omission_count;
    const char *fault; /* Why the whole file is refused. */
};

/* Explains a file that cannot be used, and returns false. Release `import` either way. */
bool import_read(struct import *import, struct text_reader *file);
void import_print_omissions(const struct import *import, const struct qctl_call *call);
void import_release(struct import *import);

/* ---- The steps of import_read ---- */

void import_unwrap_spring(struct import *import);
void import_activemq(struct import *import);
void import_artemis(struct import *import);

/* ---- queues.c ---- */

/* Copies the name, topic and selector. A queue that we cannot have is named as not carried over. */
void import_add_queue(struct import *import, struct xml *node, const char *name, const char *topic,
                      const char *selector, const char *address);
/* The node that holds the name of a Classic destination, or else the destination itself. */
struct xml *classic_name_of(struct xml *destination);
void import_classic_queues(struct import *import, struct xml *broker);
/* Creates and subscribes the queues, unless this is a dry run, and prints them. Returns an exit
 * code. */
int import_create_queues(const struct import *import, const struct qctl_call *call);

/* ---- For the rules ---- */

/* Takes both texts over. */
void import_add_omission(struct import *import, size_t line, char *what, char *why);
/* Names `node`, with all inside it, as not carried over. */
FORMATS(3) void import_omit(struct import *import, struct xml *node, const char *why, ...);
/* Reads true or false into `truth`. An absent node leaves it alone, and so does an unreadable one,
 * which is named and gives false. */
bool import_boolean(struct import *import, struct xml *node, bool *truth);

#endif
