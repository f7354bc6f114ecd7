#include "guest/exec/defaults.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "guest/base/user.h"
#include "guest/exec/environment.h"
#include "guest/transport/proxy.h"
#include "guest/transport/proxy_ssh.h"
#include "lib/fs/fs.h"
#include "lib/util/spawn.h"
#include "proto/paths.h"

#define MAX_SOURCE_BYTES (64 * KIB)
#define COMPLETE "complete"
#define MOUNTED_GUEST "/boxfleet/boxfleet-guest"
#define SYSTEM_GITCONFIG "/etc/gitconfig"
#define SYSTEM_NPMRC "/etc/npmrc"
#define INCLUDE_GIT_DEFAULTS "[include]\n\tpath = " DEFAULTS_DIR "/git-defaults\n"

extern const char embedded_git_defaults_txt[];
extern const char embedded_git_excludes_txt[];
extern const char embedded_node_proxy_js[];

static const struct {
    const char *path;
    const char *text;
} fixed_files[] = {
    {"git-defaults", embedded_git_defaults_txt},
    {"git-workspace", "[core]\n\texcludesFile = " DEFAULTS_DIR "/git-excludes\n"},
    {DEFAULTS_GIT, INCLUDE_GIT_DEFAULTS "\tpath = " SYSTEM_GITCONFIG "\n"
                                        "\tpath = /usr/local/etc/gitconfig\n"},
    /* Where it cannot write to the system's packages, pip installs for the user by itself. */
    {"pip/pip.conf", "[global]\nbreak-system-packages = true\n"},
};

static char *find_program(const char *name)
{
    return spawn_find(name, getenv("PATH") ? getenv("PATH") : FALLBACK_PATH);
}

/* npm's global settings are in Node's prefix, unless a distribution has moved them to /etc. */
static const char *prefix_npmrc(void)
{
    static char *path;
    if (!path) {
        AUTO_FREE char *node = find_program("node");
        AUTO_FREE char *real = node ? realpath(node, NULL) : NULL;
        path = path_resolve(real ? real : "/usr/bin/node", "../../etc/npmrc");
    }
    return path;
}

static const char *user_git_ignore(void)
{
    static char *path;
    if (!path)
        path = path_join(user_default_home(), ".config/git/ignore");
    return path;
}

/* Follows no link, as jobs choose these files and could name one of the guest's own in /proc. */
static int open_regular(const char *path, int flags)
{
    struct error ignored;
    struct stat status;
    AUTO_FREE char *parent = path_parent(path + 1);
    AUTO_FD int root = open("/", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    AUTO_FD int dir = fs_open_dir(root, parent, FS_EXISTING, &ignored);
    AUTO_FD int fd = openat(dir, path_base(path), flags | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    bool is_regular = fd >= 0 && fstat(fd, &status) == 0 && S_ISREG(status.st_mode);
    return is_regular && status.st_mode & S_IROTH ? fd_steal(&fd) : -1;
}

static void append_file(struct buf *out, const char *path)
{
    AUTO_BUF struct buf text = {0};
    AUTO_FD int fd = open_regular(path, O_RDONLY);
    if (fd >= 0 && fs_read_all(fd, &text, MAX_SOURCE_BYTES))
        buf_printf(out, "%s\n", buf_text(&text));
}

static int open_parent(int top, const char *path)
{
    struct error ignored;
    AUTO_FREE char *parent = path_parent(path);
    return fs_open_dir(top, parent, FS_RECLAIM, &ignored);
}

/* By a rename, since running commands may be reading it. */
static bool put_file(int top, const char *path, const char *text)
{
    struct error ignored;
    AUTO_FD int dir = open_parent(top, path);
    return dir >= 0 && fs_write_file(dir, ".new", bytes_of(text), 0644, &ignored) &&
           renameat(dir, ".new", dir, path_base(path)) == 0;
}

static bool put_link(int top, const char *bin, const char *name, const char *target)
{
    struct error ignored;
    AUTO_FD int dir = fs_open_dir(top, bin, FS_RECLAIM, &ignored);
    return dir >= 0 && (symlinkat(target, dir, name) == 0 || errno == EEXIST);
}

/* A link to a program that is not installed yet starts to work once it is. */
static bool put_alias(int top, const char *name, const char *program)
{
    AUTO_FREE char *found = find_program(program);
    AUTO_FREE char *usual = path_join("/usr/bin", program);
    return put_link(top, DEFAULTS_BIN, name, found ? found : usual);
}

/* Each of these takes the place of a file of the image or the user, whose lines come last to win.
 */
static bool put_merged_files(int top)
{
    AUTO_BUF struct buf excludes = {0};
    buf_add_text(&excludes, embedded_git_excludes_txt);
    append_file(&excludes, user_git_ignore());
    AUTO_BUF struct buf npmrc = {0};
    buf_add_text(&npmrc, "prefix=${HOME}/.local\n");
    append_file(&npmrc, SYSTEM_NPMRC);
    append_file(&npmrc, prefix_npmrc());
    return put_file(top, "git-excludes", buf_text(&excludes)) &&
           put_file(top, DEFAULTS_NPM, buf_text(&npmrc));
}

static bool put_proxy_files(int top)
{
    AUTO_FREE char *guest =
        access(MOUNTED_GUEST, X_OK) == 0 ? mem_strdup(MOUNTED_GUEST) : spawn_own_path();
    bool ok = put_file(top, DEFAULTS_NODE_PROXY, embedded_node_proxy_js);
    for (const char *const *name = proxy_ssh_programs; ok && guest && *name; name++) {
        AUTO_FREE char *real = find_program(*name);
        ok = !real || put_link(top, DEFAULTS_PROXY_BIN, *name, guest);
    }
    return ok && (!guest || put_link(top, DEFAULTS_PROXY_BIN, PROXY_SSH_CONNECT, guest));
}

static bool put_all(void)
{
    struct error ignored;
    AUTO_FD int root = open("/", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    AUTO_FD int shm = fs_open_dir(root, "dev/shm", FS_EXISTING, &ignored);
    AUTO_FD int top =
        shm < 0 ? -1 : fs_open_dir(shm, path_base(DEFAULTS_DIR), FS_RECLAIM, &ignored);
    bool ok = top >= 0;
    for (size_t i = 0; ok && i < COUNT_OF(fixed_files); i++)
        ok = put_file(top, fixed_files[i].path, fixed_files[i].text);
    return ok && put_merged_files(top) && put_alias(top, "python", "python3") &&
           put_alias(top, "pip", "pip3") && (!proxy_port() || put_proxy_files(top)) &&
           put_file(top, COMPLETE, "");
}

/* Changes whenever the directory does, or a file that its content depends on. */
static uint64_t fingerprint(void)
{
    const char *paths[] = {DEFAULTS_DIR, user_git_ignore(), SYSTEM_NPMRC, prefix_npmrc(),
                           "/usr/bin/ssh"};
    uint64_t sum = 1;
    for (size_t i = 0; i < COUNT_OF(paths); i++) {
        struct stat status = {0};
        lstat(paths[i], &status);
        sum = sum * 31 + status.st_ino + (uint64_t)status.st_size +
              (uint64_t)status.st_ctim.tv_sec * 1000000000 + (uint64_t)status.st_ctim.tv_nsec;
    }
    return sum;
}

void defaults_refresh(void)
{
    static uint64_t written;
    if (fingerprint() != written && put_all())
        written = fingerprint();
}

bool defaults_exist(void)
{
    return access(DEFAULTS_DIR "/" COMPLETE, F_OK) == 0;
}

void defaults_include_in_root(void)
{
    AUTO_FD int fd = open(SYSTEM_GITCONFIG, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0644);
    if (fd >= 0 && fchown(fd, 0, 0) != 0)
        return;
    if (fd < 0)
        fd = open_regular(SYSTEM_GITCONFIG, O_RDWR);
    AUTO_BUF struct buf text = {0};
    buf_add_text(&text, INCLUDE_GIT_DEFAULTS);
    if (fd >= 0 && fs_read_all(fd, &text, MAX_SOURCE_BYTES) && lseek(fd, 0, SEEK_SET) == 0)
        fs_write_all(fd, buf_bytes(&text));
}
