/* Fault injection. These macros do nothing unless the build defines BOXFLEET_FAULTS.
 *
 * With BOXFLEET_FAULT_CRASH=NAME, a process is killed when it first passes that point. With
 * BOXFLEET_FAULT_OFF=NAME, a safeguard is disabled, to show that the tests would notice. */
#pragma once

#include "lib/util/mem.h"

#ifdef BOXFLEET_FAULTS
#include <signal.h>

#include "lib/util/text.h"

#define SWITCHED_OFF(name) text_equal(getenv("BOXFLEET_FAULT_OFF"), name)
#define CRASH_POINT(name)                                                                          \
    ((void)(text_equal(getenv("BOXFLEET_FAULT_CRASH"), name) && raise(SIGKILL)))
#else
#define SWITCHED_OFF(name) false
#define CRASH_POINT(name) ((void)0)
#endif
