/* The seccomp filter that reports a process's calls of link(2), and the reading of its reports.
 * Nothing here allocates memory. */
#pragma once

#include <linux/seccomp.h>
#include <sys/stat.h>

#include "lib/util/mem.h"

/* For the calling thread and its descendants. Returns the listener, or -1: it needs Linux 5.19 and
 * no_new_privs, and that no other filter of the thread has a listener. */
int link_filter_install(void);

/* Waits for a call. Its thread then waits for link_filter_continue. */
bool link_filter_receive(int listener, struct seccomp_notif *call);
void link_filter_continue(int listener, const struct seccomp_notif *call);

/* Whether the call sets up an io_uring, which can make links that no filter sees. */
bool link_filter_is_evaded(const struct seccomp_notif *call);

/* Examines the file that the call will link. False if that cannot be told. */
bool link_filter_find_source(const struct seccomp_notif *call, struct statx *status);
