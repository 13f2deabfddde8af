/* `qnode --salvage`: writes what is intact in a data directory as a backup. */
#ifndef NODE_SALVAGE_H
#define NODE_SALVAGE_H

#include "raft/io.h"
#include "wire/base/problem.h"

/* Offline, and changes nothing in the directory. Prints what is missing, and a summary. */
bool salvage_directory(struct io *io, const char *backup_path, struct problem *problem);

#endif
