/* What may be changing the sandbox's files: programs, the file jobs that write, and the fs helper.
 * The event loop keeps count, and the snapshot thread reads it and can hold new ones back. */
#pragma once

#include <sys/types.h>

#include "lib/util/mem.h"

/* --- For the event loop --- */

enum writer { WRITER_PROGRAM, WRITER_FILE_JOB, WRITER_FS_HELPER };

/* Call it before the writer can act. */
void writers_add(enum writer writer);

/* `has_leftovers` says that processes may have outlived it. */
void writers_remove(bool has_leftovers);

/* A *dormant* process is an interpreter that cannot run before the loop sends it a cell, and so is
 * no leftover. A `pid` of 0 is ignored. */
void writers_set_dormant(pid_t pid, bool is_dormant);

/* Grants a hold, or ends it. The loop calls it once in each iteration. */
void writers_serve(void);

/* While this holds, the loop must not fork, start a writer, reap a child or continue one. */
bool writers_are_held(void);

/* --- For either thread --- */

struct writers {
    uint64_t starts; /* so far */
    uint64_t program_starts;
    uint64_t job_starts; /* of all but the fs helper */
    uint64_t leftovers;  /* how often a writer has left some */
    bool are_active;
    bool are_idle; /* none is active, and no leftover can be alive */
};

struct writers writers_now(void);
bool writers_is_dormant(pid_t pid);

/* --- For the snapshot thread --- */

/* Records that /proc showed no job process, at some time after `seen` was read. */
void writers_clear_leftovers(struct writers seen);

/* Returns once the loop has granted the hold. Holds nest. */
void writers_hold(void);
void writers_release(void);
