#pragma once

#include "lib/util/error.h"

/* Runs `fn` for as long as the guest lives. Returns once the thread is running, since a fork during
 * its start could leave the child with a lock held. Only the stack's used pages take memory. */
bool thread_start(void (*fn)(void), size_t stack_bytes, struct error *err);
