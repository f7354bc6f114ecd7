#include "worker/backend/worker_dir.h"

#include <errno.h>
#include <sys/file.h>
#include <unistd.h>

#include "lib/fs/fs.h"
#include "lib/obs/log.h"
#include "lib/util/path.h"
#include "lib/util/text.h"
#include "lib/util/token.h"

#define DIR_PREFIX "worker-"
#define MAX_TRIES 8

static char *default_state_dir(void)
{
    const char *state = getenv("XDG_STATE_HOME");
    const char *home = getenv("HOME");
    if (geteuid() == 0 || (!state && !home))
        return mem_strdup("/var/lib/boxfleet");
    return state ? path_join(state, "boxfleet") : path_join(home, ".local/state/boxfleet");
}

/* Opens and locks a directory. Returns -1 on failure, also if it is already locked. */
static int lock_dir(int dir, const char *path)
{
    AUTO_FD int fd = openat(dir, path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return fd >= 0 && flock(fd, LOCK_EX | LOCK_NB) == 0 ? fd_steal(&fd) : -1;
}

/* Returns the lock, or -1 with errno. Until the directory is locked, another worker's reaper may
 * take it for a dead worker's, which gives EWOULDBLOCK or ENOENT. */
static int make_locked(const char *path)
{
    if ((mkdir(path, 0711) != 0 && errno != EEXIST) || chmod(path, 0711) != 0)
        return -1;
    AUTO_FD int lock = lock_dir(AT_FDCWD, path);
    return lock >= 0 && fs_is_same(lock, path) ? fd_steal(&lock) : -1;
}

bool worker_dir_open(struct worker_dir *self, const struct config *config, struct error *err)
{
    *self = (struct worker_dir){.lock = -1};
    AUTO_FREE char *given = config->state_dir ? mem_strdup(config->state_dir) : default_state_dir();
    if (!fs_make_dirs(given, 0755, err))
        return error_prefix(err, "setting \"state_dir\"");
    self->state_dir = realpath(given, NULL);
    for (int tries = 0; self->state_dir && tries < MAX_TRIES; tries++) {
        char token[13];
        AUTO_FREE char *path =
            mem_printf("%s/" DIR_PREFIX "%s", self->state_dir, token_make(token, sizeof token));
        if ((self->lock = make_locked(path)) >= 0) {
            self->path = STEAL(path);
            return true;
        }
        if (errno != EWOULDBLOCK && errno != ENOENT)
            break;
    }
    return error_system(err, "setting \"state_dir\": creating a directory in %s", given);
}

bool worker_dir_repair(struct worker_dir *self, struct error *err)
{
    if (fs_is_same(self->lock, self->path))
        return true;
    if (!fs_make_dirs(self->state_dir, 0755, err))
        return error_prefix(err, "state_dir is gone");
    int lock = make_locked(self->path);
    if (lock < 0)
        return error_system(err, "state_dir: making %s again", self->path);
    fd_close(&self->lock);
    self->lock = lock;
    log_warning("%s was deleted, replaced or unmounted, and has been made again", self->path);
    return true;
}

/* Uses the path rather than the descriptor, to test whatever is mounted there now. */
bool worker_dir_try_writing(const struct worker_dir *self, struct error *err)
{
    AUTO_FREE char *path = path_join(self->path, "probe");
    bool is_written = fs_write_file(AT_FDCWD, path, bytes_of("probe\n"), 0600, err);
    unlink(path);
    return is_written || error_prefix(err, "state_dir is not writable");
}

void worker_dir_remove_stale(const struct worker_dir *self)
{
    struct error err;
    AUTO_NAMES struct names names = {0};
    AUTO_FD int state = open(self->state_dir, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (state < 0 || !fs_list(state, &names, &err))
        return;
    for (size_t i = 0; i < names.count; i++) {
        const char *name = names.items[i];
        AUTO_FD int dead = text_starts(name, DIR_PREFIX) ? lock_dir(state, name) : -1;
        if (dead >= 0 && fs_remove(state, name, &err))
            log_info("removed %s/%s, which a dead worker left", self->state_dir, name);
    }
}

void worker_dir_close(struct worker_dir *self)
{
    struct error err;
    if (self->path && !fs_remove(AT_FDCWD, self->path, &err))
        log_warning("%s", err.message);
    if (self->path)
        fd_close(&self->lock);
    mem_set(&self->path, NULL);
    mem_set(&self->state_dir, NULL);
}
