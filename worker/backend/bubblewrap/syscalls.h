/* The seccomp filter of bubblewrap sandboxes. */
#pragma once

#include "lib/util/buf.h"
#include "lib/util/error.h"

/* Appends it as the BPF program that bwrap takes. */
bool syscalls_filter(struct buf *program, struct error *err);
