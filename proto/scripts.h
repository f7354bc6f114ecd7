/* The Redis scripts, from proto/lua. Each is prelude.lua followed by its own file, which documents
 * its arguments and reply. Every script is safe to run twice, since a cut connection leaves it
 * unknown whether it ran. */
#pragma once

#include "proto/buf.h"

#define REDIS_LAYOUT 1

/* name, file, and the flags of its first line. Only new jobs and streamed output may be refused
 * when Redis is full; everything else must run so that queues drain. */
#define SCRIPT_LIST(X)                                                                             \
    X(ADMIT, admit, "")                                                                            \
    X(RELEASE, release, " flags=allow-oom")                                                        \
    X(SCHEDULER_BEAT, scheduler_beat, " flags=allow-oom")                                          \
    X(SURVEY, survey, " flags=allow-oom")                                                          \
    X(PLACE, place, " flags=allow-oom")                                                            \
    X(OUTPUT_ACK, output_ack, " flags=allow-oom")                                                  \
    X(WORKER_BEAT, worker_beat, " flags=allow-oom")                                                \
    X(LEAVE, leave, " flags=allow-oom")                                                            \
    X(TAKE, take, " flags=allow-oom")                                                              \
    X(SESSION, session, " flags=allow-oom")                                                        \
    X(OUTPUT, output, "")                                                                          \
    X(FINISH, finish, " flags=allow-oom")                                                          \
    X(CATALOG, catalog, " flags=allow-oom")                                                        \
    X(GC_LOCK, gc_lock, " flags=allow-oom")                                                        \
    X(GC_NEEDS, gc_needs, " flags=no-writes")                                                      \
    X(STATUS, status, " flags=no-writes")

enum script {
#define X(name, file, flags) SCRIPT_##name,
    SCRIPT_LIST(X)
#undef X
        SCRIPT_COUNT
};

void script_source(struct buf *out, enum script script);

/* The SHA-1 by which Redis knows the script. */
const char *script_id(enum script script);
const char *script_name(enum script script);
