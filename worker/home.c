#include "worker/home.h"

#include <sys/file.h>
#include <unistd.h>

#include "base/fs.h"
#include "base/log.h"
#include "base/token.h"
#include "proto/path.h"
#include "proto/text.h"

#define HOME_PREFIX "worker-"

static char *default_state_dir(void)
{
    const char *state = getenv("XDG_STATE_HOME");
    const char *home = getenv("HOME");
    if (geteuid() == 0 || (!state && !home))
        return mem_strdup("/var/lib/boxfleet");
    return state ? path_join(state, "boxfleet") : path_join(home, ".local/state/boxfleet");
}

/* Opens a folder and locks it. Returns -1 if that fails, as it does for one that is locked. */
static int lock_folder(int dir, const char *path, int how)
{
    AUTO_FD int fd = openat(dir, path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return fd >= 0 && flock(fd, how) == 0 ? fd_steal(&fd) : -1;
}

bool home_open(struct home *home, const struct config *config, struct error *err)
{
    *home = (struct home){.lock = -1};
    AUTO_FREE char *given = config->state_dir ? mem_strdup(config->state_dir) : default_state_dir();
    if (!fs_make_dirs(given, 0755, err))
        return error_prefix(err, "setting \"state_dir\"");
    home->state_dir = realpath(given, NULL);

    /* A sweeper takes the same lock, so it never sees a home that is made but not yet locked. */
    char token[13];
    AUTO_FD int state = home->state_dir ? lock_folder(AT_FDCWD, home->state_dir, LOCK_SH) : -1;
    AUTO_FREE char *name = mem_printf(HOME_PREFIX "%s", token_make(token, sizeof token));
    if (state < 0 || mkdirat(state, name, 0711) != 0 || fchmodat(state, name, 0711, 0) != 0 ||
        (home->lock = lock_folder(state, name, LOCK_EX)) < 0)
        return error_system(err, "setting \"state_dir\": making a folder in %s", given);
    home->path = path_join(home->state_dir, name);
    return true;
}

void home_sweep(const struct home *home)
{
    struct error err;
    AUTO_NAMES struct names names = {0};
    AUTO_FD int state = lock_folder(AT_FDCWD, home->state_dir, LOCK_EX | LOCK_NB);
    if (state < 0 || !fs_list(state, &names, &err))
        return;
    flock(state, LOCK_UN);
    for (size_t i = 0; i < names.count; i++) {
        const char *name = names.items[i];
        AUTO_FD int dead =
            text_starts(name, HOME_PREFIX) ? lock_folder(state, name, LOCK_EX | LOCK_NB) : -1;
        if (dead >= 0 && fs_remove(state, name, &err))
            log_info("removed %s/%s, which a dead worker left", home->state_dir, name);
    }
}

void home_close(struct home *home)
{
    struct error err;
    if (home->path && !fs_remove(AT_FDCWD, home->path, &err))
        log_warning("%s", err.message);
    if (home->path)
        fd_close(&home->lock);
    mem_set(&home->path, NULL);
    mem_set(&home->state_dir, NULL);
}
