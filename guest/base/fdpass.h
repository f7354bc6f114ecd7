/* Descriptors over a Unix socket, with one byte. */
#pragma once

#include "lib/util/mem.h"

#define PASSING_MAX_FDS 3
#define PASSING_MARK "d" /* the byte; no frame starts with it */

bool fds_send(int socket, const int *fds, size_t count);

/* False unless the next byte came with exactly `count` descriptors. */
bool fds_receive(int socket, int *fds, size_t count);
