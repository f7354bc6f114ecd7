#include "guest/fs/open_files.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "guest/base/proctree.h"
#include "lib/fs/fs.h"
#include "lib/util/clock.h"

#define MAX_MAPS_BYTES ((size_t)(4 * MIB))
#define MAX_INODES 10000
#define MAX_WRITE_SEC 60 /* the longest that one write() is assumed to last */
#define KEY_SIZE 24

static const char *key_of(char key[KEY_SIZE], unsigned long long inode)
{
    snprintf(key, KEY_SIZE, "%llx", inode);
    return key;
}

static bool add_inode(json_object *set, unsigned long long inode)
{
    char key[KEY_SIZE];
    js_set_bool(set, key_of(key, inode), true);
    return json_object_object_length(set) < MAX_INODES;
}

/* A mapping that is read-only now can be made writable again if its file was opened for writing,
 * which the mode of its link shows. */
static bool can_become_writable(pid_t pid, const char *range)
{
    char *dash;
    unsigned long long start = strtoull(range, &dash, 16);
    AUTO_FREE char *path = mem_printf("/proc/%d/map_files/%llx-%llx", pid, start,
                                      strtoull(dash + (*dash == '-'), NULL, 16));
    struct stat link;
    return lstat(path, &link) != 0 || link.st_mode & S_IWUSR;
}

/* Each line is "RANGE MODE OFFSET DEVICE INODE PATH". A process whose main thread has exited shows
 * no lines. */
static bool scan_mappings(json_object *set, pid_t pid)
{
    enum { RANGE, MODE, INODE = 4, FIELD_COUNT };
    AUTO_FREE char *path = mem_printf("/proc/%d/maps", pid);
    AUTO_BUF struct buf maps = {0};
    if (!fs_read_file(AT_FDCWD, path, &maps, MAX_MAPS_BYTES) || !maps.len)
        return false;
    for (char *rest = maps.data, *line; (line = strsep(&rest, "\n"));) {
        const char *fields[FIELD_COUNT];
        for (size_t i = 0; i < FIELD_COUNT; i++)
            fields[i] = strsep(&line, " ");
        bool is_shared_and_writable =
            fields[INODE] && strchr(fields[MODE], 's') &&
            (strchr(fields[MODE], 'w') || can_become_writable(pid, fields[RANGE]));
        if (is_shared_and_writable && !add_inode(set, strtoull(fields[INODE], NULL, 10)))
            return false;
    }
    return true;
}

/* The mode of each link says how its descriptor was opened. */
static bool scan_descriptors(json_object *set, pid_t pid)
{
    AUTO_FREE char *path = mem_printf("/proc/%d/fd", pid);
    AUTO_FD int dir = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    AUTO_NAMES struct names names = {0};
    struct error ignored;
    if (dir < 0 || !fs_list(dir, &names, &ignored))
        return false;
    for (size_t i = 0; i < names.count; i++) {
        struct stat link;
        struct stat file;
        if (fstatat(dir, names.items[i], &link, AT_SYMLINK_NOFOLLOW) != 0 ||
            fstatat(dir, names.items[i], &file, 0) != 0) {
            if (errno != ENOENT)
                return false;
        } else if (link.st_mode & S_IWUSR && S_ISREG(file.st_mode) &&
                   !add_inode(set, file.st_ino)) {
            return false;
        }
    }
    return true;
}

static void scan_process(void *arg, const struct task *task)
{
    struct open_files *files = arg;
    files->process_count++;
    if (!files->is_incomplete)
        files->is_incomplete = !scan_mappings(files->mapped, task->pid) ||
                               !scan_descriptors(files->written, task->pid);
}

struct open_files open_files_scan(void)
{
    struct open_files files = {.mapped = json_object_new_object(),
                               .written = json_object_new_object()};
    if (!proctree_each(scan_process, &files))
        files.is_incomplete = true;
    return files;
}

bool open_files_may_change(const struct open_files *files, const struct stat *file)
{
    char key[KEY_SIZE];
    key_of(key, file->st_ino);
    bool is_recent = file->st_ctime > clock_wall_ms() / 1000 - MAX_WRITE_SEC;
    return files->is_incomplete || js_get(files->mapped, key) ||
           (is_recent && js_get(files->written, key));
}

void open_files_free(struct open_files *files)
{
    js_cleanup(&files->mapped);
    js_cleanup(&files->written);
}
