#include "guest/base/lock.h"

#include <errno.h>

#include "lib/fs/fs.h"

static int file = -1;

bool lock_init(struct error *err)
{
    file = fs_memory_file("locks", bytes_of(""));
    return file >= 0 || error_system(err, "creating a lock file");
}

int lock_fd(void)
{
    return file;
}

/* Each lock is one byte of the file. */
static int set_lock(enum lock lock, int command, short type)
{
    return fcntl(file, command, &(struct flock){.l_type = type, .l_start = lock, .l_len = 1});
}

void lock_acquire(enum lock lock)
{
    set_lock(lock, F_SETLKW, F_WRLCK);
}

bool lock_try(enum lock lock)
{
    return set_lock(lock, F_SETLK, F_WRLCK) == 0 || (errno != EAGAIN && errno != EACCES);
}

void lock_release(enum lock lock)
{
    set_lock(lock, F_SETLK, F_UNLCK);
}

pid_t lock_holder(enum lock lock)
{
    struct flock wanted = {.l_type = F_WRLCK, .l_start = lock, .l_len = 1};
    return fcntl(file, F_GETLK, &wanted) == 0 && wanted.l_type != F_UNLCK ? wanted.l_pid : 0;
}
