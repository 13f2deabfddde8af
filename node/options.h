/* The table of settings, from which flags, variables, keys and --help all come. */
#ifndef NODE_OPTIONS_H
#define NODE_OPTIONS_H

#include "node/config.h"

enum config_option_kind {
    OPTION_TOGGLE,   /* enum toggle */
    OPTION_PATH,     /* char * */
    OPTION_NAMES,    /* char * */
    OPTION_ADDRESS,  /* char * */
    OPTION_PEERS,    /* struct peer_list */
    OPTION_LEVEL,    /* enum io_level */
    OPTION_TLS_MODE, /* enum io_tls_mode */
    OPTION_NUMBER,   /* uint32_t */
    OPTION_DURATION, /* uint32_t, in milliseconds */
    OPTION_SIZE,     /* uint64_t */
};

struct config_option {
    const char *name;
    enum config_option_kind kind;
    size_t offset; /* In struct config. */
    const char *help;
    uint64_t least, most; /* Of a number, duration or size. */
};

enum { OPTIONS_MAX = 64 };

extern const struct config_option options[];
extern const size_t option_count;

/* Letter case does not matter, and '_' stands for '-'. NULL if there is none. */
const struct config_option *option_find(struct slice name);
bool option_set(const struct config_option *option, struct config *config, const char *value,
                struct problem *problem);
void option_release(const struct config_option *option, struct config *config);
void options_print_help(void);

#endif
