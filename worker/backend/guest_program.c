#include "worker/backend/guest_program.h"

#include "lib/fs/fs.h"
#include "lib/util/path.h"
#include "lib/util/spawn.h"

int guest_load(const struct config *config, struct error *err)
{
    AUTO_FREE char *self = spawn_own_path();
    AUTO_FREE char *folder = path_parent(self);
    AUTO_FREE char *path =
        config->guest ? mem_strdup(config->guest) : path_join(folder, "boxfleet-guest");
    AUTO_BUF struct buf program = {0};
    AUTO_FD int fd = fs_read_file(AT_FDCWD, path, &program, 256 * MIB)
                         ? fs_memory_file("boxfleet-guest", buf_bytes(&program))
                         : -1;
    if (fd >= 0 &&
        fcntl(fd, F_ADD_SEALS, F_SEAL_WRITE | F_SEAL_GROW | F_SEAL_SHRINK | F_SEAL_SEAL) == 0)
        return fd_steal(&fd);
    error_system(err, "loading the guest program %s (the setting \"guest\" names another)", path);
    return -1;
}
