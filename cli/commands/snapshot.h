/* The verbs of `boxfleet snapshot` that read the blob store, and need no fleet. */
#pragma once

#include "cli/common/command.h"

bool snapshot_command_export(const struct invocation *call, struct error *err);
bool snapshot_command_verify(const struct invocation *call, struct error *err);
