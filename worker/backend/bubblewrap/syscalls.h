/* The seccomp filter of bubblewrap sandboxes. */
#pragma once

#include "proto/buf.h"
#include "proto/error.h"

/* Appends it as the BPF program that bwrap takes. */
bool syscalls_filter(struct buf *program, struct error *err);
