/* A backup as a file: a heading, the cluster's chunks, and a trailer with the SHA-256 of all before
 * it. After a failure `problem` says why, and only backup_file_close is left to call. */
#ifndef CLIENT_ADMIN_BACKUP_FILE_H
#define CLIENT_ADMIN_BACKUP_FILE_H

#include "wire/base/bytes.h"
#include "wire/base/problem.h"

#include <openssl/evp.h>
#include <stdio.h>

/* Start with only `path` set, or with all three. */
struct backup_file {
    const char *path; /* Of a stream, only its name in errors. */
    bool is_stream;
    int fd; /* The stream's, which stays open. */

    struct problem problem;
    bool failed;
    uint64_t messages; /* Read from the trailer. */

    FILE *stream;
    EVP_MD_CTX *digest;
    char *target, *temporary;
    struct buffer chunk;
};

/* Writes beside the path, which is untouched until backup_file_finish. */
bool backup_file_create(struct backup_file *file);
bool backup_file_write(struct backup_file *file, struct slice chunk);
/* Ends the file, syncs it and gives it its name. */
bool backup_file_finish(struct backup_file *file, uint64_t messages);

/* Opens it, or goes back to the start of a file. */
bool backup_file_open(struct backup_file *file);
/* The chunk lasts until the next. False at the end, where the checksum is verified. */
bool backup_file_read(struct backup_file *file, struct slice *chunk);

/* Removes what was written and not finished. */
void backup_file_close(struct backup_file *file);

#endif
