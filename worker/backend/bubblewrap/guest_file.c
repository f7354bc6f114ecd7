#include "worker/backend/bubblewrap/guest_file.h"

#include <stdio.h>
#include <time.h>
#include <unistd.h>

#include "lib/fs/fs.h"
#include "lib/util/path.h"
#include "lib/util/text.h"
#include "lib/util/token.h"

#define PREFIX "guest-"
#define MODE 0555
#define MAX_UNUSED_SEC 3600

void guest_file_open(struct bubblewrap *self)
{
    char token[17];
    snprintf(self->guest_file, sizeof self->guest_file, PREFIX "%s",
             token_make(token, sizeof token));
    struct error ignored;
    AUTO_FD int dir = fs_open_dir(self->dir, "", FS_EXISTING, &ignored);
    AUTO_NAMES struct names names = {0};
    if (dir < 0 || !fs_list(dir, &names, &ignored))
        return;
    for (size_t i = 0; i < names.count; i++) {
        struct stat status;
        if (text_starts(names.items[i], PREFIX) && fstatat(dir, names.items[i], &status, 0) == 0 &&
            time(NULL) - status.st_ctime > MAX_UNUSED_SEC)
            unlinkat(dir, names.items[i], 0);
    }
}

void guest_file_close(const struct bubblewrap *self)
{
    if (*self->guest_file)
        unlinkat(self->dir, self->guest_file, 0);
}

bool guest_file_link(const struct bubblewrap *self, const char *sandbox, struct error *err)
{
    AUTO_FREE char *path = path_join(sandbox, GUEST_FILE);
    if (linkat(self->dir, self->guest_file, self->dir, path, 0) == 0)
        return true;
    AUTO_FREE char *source = mem_printf("/proc/self/fd/%d", self->instance.host->guest);
    AUTO_BUF struct buf program = {0};
    if (!fs_read_file(AT_FDCWD, source, &program, 256 * MIB))
        return error_system(err, "reading the guest program");
    if (!fs_write_file(self->dir, path, buf_bytes(&program), MODE, err))
        return false;
    if (fchmodat(self->dir, path, MODE, 0) != 0) /* whatever the umask */
        return error_system(err, "setting the mode of %s", path);
    /* If this fails, another thread was first, or the next sandbox tries again. */
    linkat(self->dir, path, self->dir, self->guest_file, 0);
    return true;
}
