/* Finding out what this host can do for a profile, by trying it. */
#include <limits.h>
#include <poll.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/fs.h"
#include "base/spawn.h"
#include "base/token.h"
#include "proto/frame.h"
#include "proto/path.h"
#include "worker/backend/bubblewrap/bubblewrap.h"
#include "worker/backend/bubblewrap/syscalls.h"

/* Its name is not one that `list` gives, so no other worker sweeps it. */
static bool try_sandbox(struct bubblewrap *self, struct error *err)
{
    struct site *site = &self->site;
    char token[17];
    AUTO_FREE char *name = mem_printf("probe-%s", token_make(token, sizeof token));
    AUTO_BUF struct buf hello = {0};
    frame_write(&hello, FRAME_HELLO, 0,
                bytes_of("{\"secret\":\"probe\",\"fence\":0,\"grace_ms\":30000}"));
    bool started = bubblewrap_start(self, &(struct profile){0}, &(struct sandbox_order){name}, err);
    CLEANUP(wire_close) struct wire wire = {.fd = -1};
    char answer;
    bool works = started && site->backend->attach(site, name, &wire, err) &&
                 fs_write_all(wire.fd, buf_bytes(&hello)) &&
                 poll(&(struct pollfd){wire.fd, POLLIN, 0}, 1, BWRAP_PATIENCE_MS) == 1 &&
                 read(wire.fd, &answer, 1) == 1;
    struct finding finding = {0};
    site->backend->examine(site, name, &finding);
    if (started && !works)
        error_set(err, ERROR_SYSTEM, "%s", *finding.why ? finding.why : "the guest did not answer");
    struct error ignored;
    site->backend->destroy(site, name, &ignored);
    return works;
}

static bool probe(struct bubblewrap *self, struct error *err)
{
    struct error second;
    if (try_sandbox(self, err))
        return true;
    self->needs_vantage = true;
    if (self->as_root && try_sandbox(self, &second))
        return true;
    return error_set(
        err, ERROR_SYSTEM,
        "bubblewrap cannot start a sandbox, and boxfleet runs nothing outside one (%s). It needs "
        "user namespaces: set the sysctls user.max_user_namespaces above 0, "
        "kernel.unprivileged_userns_clone=1 (Debian) and "
        "kernel.apparmor_restrict_unprivileged_userns=0 (Ubuntu). In a container, they must be "
        "allowed by its seccomp profile. The sandbox's user must also be able to reach state_dir",
        err->message);
}

static bool try_disk(struct bubblewrap *self, int64_t size, struct error *err)
{
    if (!self->as_root)
        return error_set(err, ERROR_SYSTEM, "the worker is not root");
    self->disks = disks_new(self->folder, size, bubblewrap_make_writable, self, err);
    return self->disks && try_sandbox(self, err);
}

/* On a file system that is no larger than the limit, a workspace cannot pass it anyway. */
static void limit_workspaces(struct bubblewrap *self)
{
    int64_t size = self->site.profile->workspace_mb * MIB;
    struct statvfs host;
    struct error err;
    if (!size ||
        (fstatvfs(self->folder, &host) == 0 && host.f_blocks &&
         host.f_blocks * host.f_frsize <= (uint64_t)size) ||
        try_disk(self, size, &err))
        return;
    disks_free(STEAL(self->disks));
    site_lacks_limit(&self->site,
                     "workspace_mb is not enforced (%s): it needs %sloop devices, ext4 and "
                     "mke2fs. Without them, put state_dir on a file system of its own, and set "
                     "workspace_mb to 0",
                     err.message, self->as_root ? "enough pids to start a command, " : "root, ");
}

/* Workers reach each other's sandboxes if they share the folder, and can signal the same processes.
 */
static void set_reach(struct bubblewrap *self)
{
    char host[HOST_NAME_MAX + 1] = "";
    struct stat folder = {0};
    struct stat processes = {0};
    gethostname(host, sizeof host - 1);
    fstat(self->folder, &folder);
    stat("/proc/self/ns/pid", &processes);
    AUTO_FREE char *identity =
        mem_printf("%s %s %llu %llu %u", host, self->path, (unsigned long long)folder.st_ino,
                   (unsigned long long)processes.st_ino, geteuid());
    site_set_reach(&self->site, identity);
}

bool bubblewrap_open(struct site *site, struct error *err)
{
    struct bubblewrap *self = (struct bubblewrap *)site;
    self->program = spawn_find_on_path("bwrap");
    self->path = path_join(site->host->state_dir, site->host->fleet);
    self->as_root = geteuid() == 0;
    if (mkdir(self->path, 0711) == 0)
        chmod(self->path, 0711);
    self->folder = open(self->path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (self->folder < 0)
        return error_system(err, "opening %s", self->path);
    if (!self->program)
        return error_set(err, ERROR_SYSTEM,
                         "bwrap is not on the PATH: install the package bubblewrap");
    set_reach(self);
    if (!syscalls_filter(&self->filter, err) || !probe(self, err))
        return false;
    cgroups_open(&self->cgroups, site);
    limit_workspaces(self);
    return true;
}

void bubblewrap_close(struct site *site)
{
    struct bubblewrap *self = (struct bubblewrap *)site;
    disks_free(self->disks);
    fd_close(&self->folder);
    cgroups_close(&self->cgroups);
    buf_free(&self->filter);
    free(self->program);
    free(self->path);
}
