/* Mutexes between the guest's children. They are record locks on a file that jobs cannot open, so
 * the kernel releases those of a child that is killed. */
#pragma once

#include "lib/util/error.h"

enum lock { LOCK_STORAGE_CHECK, LOCK_FILE_CHANGE };

bool lock_init(struct error *err);

/* The descriptor that a child must keep open, or -1 before lock_init. */
int lock_fd(void);

void lock_acquire(enum lock lock);
bool lock_try(enum lock lock); /* false if another process holds it */
void lock_release(enum lock lock);
pid_t lock_holder(enum lock lock); /* or 0 */
