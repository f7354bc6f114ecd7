/* The processes that finished jobs have left running, when they use up the sandbox's pids. */
#pragma once

#include "guest/exec/supervised_child.h"

/* For a child that found no pids. If they are the cause, it kills them and says so on stderr. */
bool leftovers_kill_if_to_blame(const struct supervised_child *child);
