/* The guest is PID 1 of its sandbox where possible, so that jobs can neither kill nor stop it. It
 * is an event loop around poll(). It leaves saving and restoring to a second thread
 * (snapshot/snapshot.h), and whatever else may block to two kinds of child:
 *
 *     worker ══ channel ══ guest ─┬─ shim ── a command or a file job, for each    (exec/command.h)
 *                                 ├─ shim ── a named process, for each            (exec/process.h)
 *                                 ├─ shim ── a Python interpreter, for each   (exec/interpreter.h)
 *                                 └─ fs helper: one operation on files            (fs/fs_helper.h)
 *
 * Without root, all of them run as the jobs' user; base/identity.h has the rest. The guest and its
 * children are not dumpable, so a job cannot read their memory or descriptors. It can kill a shim
 * or the fs helper, and the guest recovers.
 *
 * The guest outlives its connection. Runs continue without one, and their replies are kept
 * (exec/run.h).
 *
 * Includes point one way: base < transport < fs < snapshot < sudo < exec < this directory. */
#pragma once

#include "guest/snapshot/snapshot.h"

struct loop_options {
    int listener;
    const char *oom_counter; /* or NULL */
    bool flushes;            /* as for storage_start */
    struct snapshot_fds snapshot;
};

/* Returns only if it cannot start. It exits once no worker has pinged it for the grace time. */
bool loop_forever(const struct loop_options *options, struct error *err);
