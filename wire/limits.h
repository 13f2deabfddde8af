/* The limits that clients and nodes both enforce. docs/limits.md lists them for users. */
#ifndef WIRE_LIMITS_H
#define WIRE_LIMITS_H

enum {
    LIMIT_NAME = 255,
    LIMIT_BODY = 16 << 20,
    LIMIT_PROPERTIES = 64 << 10, /* As encoded. */
    LIMIT_HEADER = 1024,         /* Correlation id, reply-to, type and content type, each. */
    LIMIT_GROUP = 256,
    LIMIT_DEDUPE_ID = 256,
    LIMIT_PRIORITY = 9,
    LIMIT_REASON = 256,
    LIMIT_HISTORY = 16,
    LIMIT_CLIENT_NAME = 128,
    LIMIT_XID = 300,
    LIMIT_PASSWORD = 1024,
    LIMIT_SELECTOR = 8192,
    LIMIT_PREFETCH = 65535,
    LIMIT_TRANSACTION_OPERATIONS = 10000,
    LIMIT_TRANSACTION_BYTES = 32 << 20, /* As encoded. */
    LIMIT_FRAME = LIMIT_TRANSACTION_BYTES + 4096,
    LIMIT_WINDOW = 8192, /* A session's requests from its oldest unanswered one on. */
    LIMIT_QUERIES = 64,  /* Unanswered, on one connection. */
};

/* A hundred years. */
#define LIMIT_DURATION_MS (100ULL * 365 * 24 * 3600 * 1000)

#endif
