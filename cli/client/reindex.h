/* Lists hibernated sessions and their ports in Redis again, after it has lost its data. */
#pragma once

#include "cli/common/command.h"

/* Sends a `status` job to each session that has a record in the blob store, and counts those that
 * exist. It logs each that fails and goes on, and then fails too. */
bool reindex_sessions(const struct invocation *call, size_t *count, struct error *err);
