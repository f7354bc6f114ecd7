/* The Redis scripts, from coord/lua. Each file documents its arguments and reply, and gets
 * the functions that it needs from coord/lua/lib. Every script is safe to run twice, since a cut
 * connection leaves it unknown whether it ran. */
#pragma once

#include "lib/util/buf.h"

#define REDIS_LAYOUT 1

/* name, file, and the flags of its first line. Only new jobs and streamed output may
 * be refused when Redis is full; everything else must run so that queues drain. */
#define SCRIPT_LIST(X)                                                                             \
    X(GREET, greet, " flags=allow-oom")                                                            \
    X(ADMIT, admit, "")                                                                            \
    X(HOLD, hold, " flags=allow-oom")                                                              \
    X(MEMORY, memory, " flags=no-writes")                                                          \
    X(RELEASE, release, " flags=allow-oom")                                                        \
    X(DELIVERED, delivered, " flags=allow-oom")                                                    \
    X(SCHEDULER_BEAT, scheduler_beat, " flags=allow-oom")                                          \
    X(SURVEY, survey, " flags=allow-oom")                                                          \
    X(PLACE, place, " flags=allow-oom")                                                            \
    X(OUTPUT_ACK, output_ack, " flags=allow-oom")                                                  \
    X(WORKER_BEAT, worker_beat, " flags=allow-oom")                                                \
    X(LEAVE, leave, " flags=allow-oom")                                                            \
    X(TAKE, take, " flags=allow-oom")                                                              \
    X(SESSION, session, " flags=allow-oom")                                                        \
    X(SESSION_LOAD, session_load, " flags=allow-oom")                                              \
    X(SESSION_LEAVE, session_leave, " flags=allow-oom")                                            \
    X(ANNOUNCE, announce, " flags=allow-oom")                                                      \
    X(SPARE, spare, " flags=allow-oom")                                                            \
    X(SWEEP, sweep, " flags=allow-oom")                                                            \
    X(OUTPUT, output, "")                                                                          \
    X(FINISH, finish, " flags=allow-oom")                                                          \
    X(CATALOG, catalog, " flags=allow-oom")                                                        \
    X(GC_LOCK, gc_lock, " flags=allow-oom")                                                        \
    X(GC_NEEDS, gc_needs, " flags=no-writes")                                                      \
    X(GC_KNOWS, gc_knows, " flags=no-writes")                                                      \
    X(STORED, stored, " flags=allow-oom")                                                          \
    X(DRAIN, drain, " flags=allow-oom")                                                            \
    X(SESSION_LIST, session_list, " flags=no-writes")                                              \
    X(SESSION_KILL, session_kill, " flags=allow-oom")                                              \
    X(JOB_SHOW, job_show, " flags=no-writes")                                                      \
    X(JOB_CANCEL, job_cancel, " flags=allow-oom")                                                  \
    X(TENANT, tenant, " flags=allow-oom")                                                          \
    X(GAUGES, gauges, " flags=allow-oom")

enum script {
#define X(name, ...) SCRIPT_##name,
    SCRIPT_LIST(X)
#undef X
        SCRIPT_COUNT
};

void script_source(struct buf *out, enum script script);

/* The SHA-1 by which Redis knows the script. */
const char *script_id(enum script script);
const char *script_name(enum script script);
