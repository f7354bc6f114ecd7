/* Passes descriptors over a Unix socket, attached to one byte. */
#pragma once

#include "lib/util/mem.h"

#define FDPASS_MAX_FDS 4
#define FDPASS_MARK "d" /* the byte; no frame starts with it */

bool fdpass_send(int socket, const int *fds, size_t count);

/* False unless the next byte came with exactly `count` descriptors. */
bool fdpass_receive(int socket, int *fds, size_t count);
