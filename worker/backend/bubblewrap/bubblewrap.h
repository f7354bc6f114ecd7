/* Sandboxes on the worker's own host. Each has a folder, STATE_DIR/FLEET/NAME:
 *
 *     disk                the image of a file system with workspace/ and tmp/; see disk.h
 *     disk-health         a link to the kernel's counters for that
 *     workspace/  tmp/    the two folders themselves, if it has no disk
 *     channel             the guest's socket, which is not inside the sandbox
 *     info                where bwrap notes the guest's process id and namespace
 *     log                 the standard error of bwrap and the guest
 *     cgroup-*            links to its cgroups
 *
 * bwrap never runs as root: a sandbox's user is mapped to bwrap's, and root's would own /proc/sys.
 */
#pragma once

#include <sys/un.h>

#include "worker/backend/bubblewrap/cgroup.h"
#include "worker/backend/bubblewrap/disk.h"
#include "worker/backend/bubblewrap/disk_quota.h"

#define BWRAP_TIMEOUT_MS 30000
#define MAX_BWRAP_INFO 4096

struct bubblewrap {
    struct backend_instance instance;
    char *program;
    struct buf filter;
    char *path; /* of the fleet's folder */
    int folder;
    unsigned long long first_inode; /* of that, for the reach */
    bool as_root;
    bool needs_vantage; /* the sandboxes' user cannot reach `path` */
    struct cgroups cgroups;
    struct disks *disks;      /* NULL if sandboxes get none */
    struct disk_quota *quota; /* likewise */
};

bool bubblewrap_open(struct backend_instance *instance, struct error *err);
bool bubblewrap_check(struct backend_instance *instance, bool is_suspect, struct error *err);
void bubblewrap_close(struct backend_instance *instance);

/* Sets `folder` and the reach. */
bool bubblewrap_open_folder(struct bubblewrap *self, struct error *err);

/* If `path` no longer leads to `folder`, makes it and opens it again. Sandboxes in the earlier
 * folder go on for as long as their channels last. */
bool bubblewrap_repair_folder(const struct bubblewrap *self, struct error *err);

/* What bwrap noted, or -1. It may be another process's by now. */
pid_t bubblewrap_guest_pid(int folder, const char *name);

/* The socket listens from the start, so a connection waits there until the guest runs or bwrap
 * has failed. */
bool bubblewrap_start(const struct bubblewrap *self, const struct profile *profile,
                      const struct sandbox_order *order, struct error *err);

/* Makes workspace/ and tmp/ in `folder`, for the user of the sandboxes of an instance. */
bool bubblewrap_make_writable(const void *instance, int folder, struct error *err);

/* Of a sandbox's socket, and one of its files. */
struct sockaddr_un bubblewrap_address(const struct bubblewrap *self, const char *name);
int bubblewrap_open_file(const struct bubblewrap *self, const char *name, const char *file,
                         int flags);
