#include <errno.h>
#include <unistd.h>

#include "guest/snapshot/pause.h"
#include "guest/snapshot/private.h"
#include "guest/snapshot/watch.h"

/* A pause could not set so much aside, so such a file gets a short one just to be opened. */
#define MIN_OWN_PAUSE_BYTES (4 * MIB)

static mode_t needed_by(const struct look *look)
{
    return S_ISDIR(look->status.stx_mode) ? S_IRUSR | S_IXUSR : S_IRUSR;
}

static bool is_locked(const struct scan *scan, const struct look *look)
{
    mode_t needed = needed_by(look);
    return (look->status.stx_mode & needed) != needed && look->status.stx_uid == geteuid() &&
           faccessat(AT_FDCWD, scan->path.data, needed & S_IXUSR ? R_OK | X_OK : R_OK, 0) != 0;
}

static void stop_excluding(struct scan *scan)
{
    if (scan->is_pausing)
        scan->paused_us += pause_end();
    if (scan->is_holding)
        writers_release();
    scan->is_pausing = scan->is_holding = false;
}

static bool exclude_others(struct scan *scan, const struct look *look)
{
    if (pause_is_active() || scan->is_holding)
        return true;
    if (scan_is_alone(scan)) {
        scan->is_holding = true;
        writers_hold();
        if (scan_is_alone(scan))
            return true;
    } else if (S_ISREG(look->status.stx_mode) && look->status.stx_size >= MIN_OWN_PAUSE_BYTES) {
        scan->is_pausing = true;
        if (pause_begin())
            return true;
    }
    stop_excluding(scan);
    return false;
}

/* The entry may have been replaced before the others stopped. One that cannot be changed at all,
 * as on a read-only mount, is then found to be unreadable. */
static bool add_permissions(const struct scan *scan, const struct look *look)
{
    struct statx now;
    return status_read(AT_FDCWD, scan->path.data, &now) && now.stx_ino == look->status.stx_ino &&
           now.stx_mode == look->status.stx_mode &&
           (chmod(scan->path.data, (now.stx_mode & 07777) | needed_by(look)) == 0 ||
            errno == EPERM || errno == EROFS);
}

static void end_unlock(struct scan *scan)
{
    if (--scan->unlocked == 0)
        watch_ignore_attributes(false);
}

enum access access_unlock(struct scan *scan, const struct look *look)
{
    if (!is_locked(scan, look))
        return ACCESS_AS_IS;
    if (!exclude_others(scan, look))
        return ACCESS_DEFERRED;
    if (scan->unlocked++ == 0)
        watch_ignore_attributes(true);
    if (add_permissions(scan, look))
        return ACCESS_UNLOCKED;
    end_unlock(scan);
    access_release(scan, scan->is_pausing);
    return ACCESS_DEFERRED;
}

void access_relock(struct scan *scan, const struct look *look)
{
    chmod(scan->path.data, look->status.stx_mode & 07777);
    struct statx now;
    if (status_read(AT_FDCWD, scan->path.data, &now))
        scan->chmod_ns = status_changed_ns(&now);
    end_unlock(scan);
}

void access_release(struct scan *scan, bool waits)
{
    if (scan->unlocked)
        return;
    if (waits && scan->chmod_ns)
        status_wait_past(scan->chmod_ns);
    if (waits || status_clock_ns() > scan->chmod_ns) {
        scan->chmod_ns = 0;
        stop_excluding(scan);
    }
}
