#include "guest/base/user.h"

#include <grp.h>
#include <pwd.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "lib/fs/fs.h"
#include "lib/util/path.h"
#include "lib/util/text.h"

#define PASSWD "/etc/passwd"
#define GROUP "/etc/group"
#define MAX_DATABASE_BYTES (4 * MIB)
#define NO_ID ((id_t)-1)

static const char *custom_name;
static const char *custom_home;

void user_set_default(const char *name, const char *home)
{
    custom_name = name;
    custom_home = home;
    if (name) {
        setenv("USER", name, true);
        setenv("LOGNAME", name, true);
    }
    if (home)
        setenv("HOME", home, true);
}

const char *user_default_home(void)
{
    return custom_home ? custom_home : WORKSPACE;
}

bool user_has_custom_home(void)
{
    return custom_home != NULL;
}

/* One of the two files, in memory. */
struct database {
    struct buf text;
    FILE *stream;
};

#define AUTO_DATABASE CLEANUP(database_close)

static void database_open(struct database *database, const char *path)
{
    AUTO_FD int fd = open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    struct stat status;
    /* A link may lead to the caller's own files in /proc, or to its files that have no name. */
    if (fd >= 0 && fstat(fd, &status) == 0 && S_ISREG(status.st_mode) && status.st_size > 0 &&
        status.st_nlink > 0 && fs_read_all(fd, &database->text, MAX_DATABASE_BYTES))
        database->stream = fmemopen(database->text.data, database->text.len, "r");
}

static void database_close(struct database *database)
{
    if (database->stream)
        fclose(database->stream);
    buf_free(&database->text);
}

static id_t parse_id(const char *text)
{
    size_t digits = strspn(text, "0123456789");
    bool is_number = digits && digits <= 10 && !text[digits];
    return is_number ? (id_t)MIN(strtoull(text, NULL, 10), NO_ID) : NO_ID;
}

static void add_group(struct credentials *ids, gid_t gid)
{
    for (size_t i = 0; i < ids->group_count; i++)
        if (ids->groups[i] == gid)
            return;
    if (ids->group_count < MAX_GROUPS)
        ids->groups[ids->group_count++] = gid;
}

static void add_memberships(struct user *user)
{
    AUTO_DATABASE struct database groups = {0};
    database_open(&groups, GROUP);
    for (const struct group *entry; groups.stream && (entry = fgetgrent(groups.stream));)
        if (text_in(user->name, (const char *const *)entry->gr_mem))
            add_group(&user->ids, entry->gr_gid);
}

static void fill(struct user *user, const struct passwd *entry)
{
    user->ids = (struct credentials){.uid = entry->pw_uid, .gid = entry->pw_gid};
    add_group(&user->ids, entry->pw_gid);
    snprintf(user->name, sizeof user->name, "%s", entry->pw_name);
    snprintf(user->home, sizeof user->home, "%s",
             entry->pw_dir && *entry->pw_dir ? entry->pw_dir : "/");
    snprintf(user->shell, sizeof user->shell, "%s",
             entry->pw_shell && *entry->pw_shell ? entry->pw_shell : "/bin/sh");
}

/* By `name`, or by `uid` if that is NULL. Entries that start with + or - are for NIS. */
static bool read_user(struct user *user, const char *name, uid_t uid)
{
    AUTO_DATABASE struct database users = {0};
    database_open(&users, PASSWD);
    for (const struct passwd *entry; users.stream && (entry = fgetpwent(users.stream));) {
        if (strchr("+-", *entry->pw_name) || entry->pw_uid == NO_ID || entry->pw_gid == NO_ID)
            continue;
        if (name ? text_equal(entry->pw_name, name) : entry->pw_uid == uid) {
            fill(user, entry);
            add_memberships(user);
            return true;
        }
    }
    return false;
}

/* By `name`, or by `gid` if that is NULL. NO_ID if there is none. */
static gid_t read_group(const char *name, gid_t gid)
{
    AUTO_DATABASE struct database groups = {0};
    database_open(&groups, GROUP);
    for (const struct group *entry; groups.stream && (entry = fgetgrent(groups.stream));)
        if (!strchr("+-", *entry->gr_name) &&
            (name ? text_equal(entry->gr_name, name) : entry->gr_gid == gid))
            return entry->gr_gid;
    return NO_ID;
}

bool user_find_id(struct user *user, uid_t uid)
{
    if (read_user(user, NULL, uid))
        return true;
    AUTO_FREE char *name = uid ? mem_printf("%u", uid) : mem_strdup("root");
    fill(user, &(struct passwd){.pw_name = name, .pw_uid = uid, .pw_gid = uid});
    return false;
}

bool user_find(struct user *user, const char *name, struct error *err)
{
    if (read_user(user, name, 0))
        return true;
    uid_t uid = text_equal(name, "root") ? 0 : parse_id(name);
    if (uid == NO_ID)
        return error_set(err, ERROR_INVALID_JOB, "unknown user \"%.256s\": it is not in " PASSWD,
                         name);
    user_find_id(user, uid);
    return true;
}

bool user_find_group(gid_t *gid, const char *name, struct error *err)
{
    *gid = read_group(name, 0);
    if (*gid == NO_ID)
        *gid = parse_id(name);
    return *gid != NO_ID ||
           error_set(err, ERROR_INVALID_JOB, "unknown group \"%.256s\": it is not in " GROUP, name);
}

/* In a user namespace, only the mapped ids exist. */
static bool is_mapped(const char *map_path, id_t id)
{
    AUTO_BUF struct buf map = {0};
    if (!fs_read_file(AT_FDCWD, map_path, &map, 64 * KIB))
        return true;
    for (char *at = map.data; at && at[strspn(at, " \n")];) {
        unsigned long long range[3]; /* the first id inside, the first outside, the count */
        for (size_t i = 0; i < COUNT_OF(range); i++)
            range[i] = strtoull(at, &at, 10);
        if (id >= range[0] && id - range[0] < range[2])
            return true;
        at = strchr(at, '\n');
    }
    return false;
}

static bool check_other_user(const struct user *user, bool is_found, const char *name,
                             struct error *err)
{
    if (!identity_has_root())
        return error_set(err, ERROR_INVALID_JOB,
                         "field \"user\": \"%s\" is not the default user. To run jobs as another, "
                         "use a profile with an image and \"root: true\"",
                         name);
    if (!is_found)
        return error_prefix(err, "field \"user\"");
    return (is_mapped("/proc/self/uid_map", user->ids.uid) &&
            is_mapped("/proc/self/gid_map", user->ids.gid)) ||
           error_set(
               err, ERROR_INVALID_JOB,
               "field \"user\": the ids %u:%u are beyond those of this sandbox: use lower ones",
               user->ids.uid, user->ids.gid);
}

bool user_of_job(struct user *user, const char *name, struct error *err)
{
    bool is_found = name && user_find(user, name, err);
    bool is_default =
        is_found ? user->ids.uid == identity_default_user()
                 : !name || text_equal(name, DEFAULT_USER_NAME) || text_equal(name, custom_name);
    if (!is_default)
        return check_other_user(user, is_found, name, err);
    if (!is_found)
        user_find_id(user, identity_default_user());
    user->ids.gid = identity_default_group();
    add_group(&user->ids, user->ids.gid);
    snprintf(user->home, sizeof user->home, "%s", user_default_home());
    return true;
}

static bool append_line(const char *path, const char *line, struct error *err)
{
    AUTO_FD int fd = open(path, O_RDWR | O_CREAT | O_APPEND | O_NONBLOCK | O_CLOEXEC, 0644);
    char last = '\n';
    off_t size = fd < 0 ? -1 : lseek(fd, 0, SEEK_END);
    bool is_read = size == 0 || (size > 0 && pread(fd, &last, 1, size - 1) == 1);
    return (is_read && dprintf(fd, "%s%s\n", last == '\n' ? "" : "\n", line) > 0) ||
           error_system(err, "adding to %s", path);
}

/* The password is "*" rather than "x", so that PAM looks for no entry in /etc/shadow. */
static char *format_user(const char *name, id_t id, const char *home)
{
    return mem_printf("%s:*:%u:%u::%s:%s", name, id, id, home,
                      access("/bin/bash", X_OK) == 0 ? "/bin/bash" : "/bin/sh");
}

static bool add_entries(id_t id, const char *name, const char *home, struct error *err)
{
    struct user user;
    bool is_taken = read_user(&user, name, 0);
    AUTO_FREE char *numbered = mem_printf("%s%u", name, id);
    AUTO_FREE char *user_line = format_user(is_taken ? numbered : name, id, home);
    AUTO_FREE char *group_line =
        mem_printf("%s:*:%u:", read_group(name, 0) == NO_ID ? name : numbered, id);
    return (read_user(&user, NULL, id) || append_line(PASSWD, user_line, err)) &&
           (read_group(NULL, id) != NO_ID || append_line(GROUP, group_line, err));
}

static bool put_line(const char *path, const char *line, struct error *err)
{
    AUTO_BUF struct buf before = {0};
    AUTO_BUF struct buf after = {0};
    AUTO_FD int fd = open(path, O_RDWR | O_NONBLOCK | O_CLOEXEC);
    if (fd < 0 || !fs_read_all(fd, &before, MAX_DATABASE_BYTES))
        return error_system(err, "reading %s", path);
    account_put(&after, buf_text(&before), line);
    return (lseek(fd, 0, SEEK_SET) == 0 && ftruncate(fd, 0) == 0 &&
            fs_write_all(fd, buf_bytes(&after))) ||
           error_system(err, "writing %s", path);
}

static bool put_custom_entries(id_t id, struct error *err)
{
    struct user present;
    user_find_id(&present, id);
    const char *name = custom_name ? custom_name : present.name;
    AUTO_FREE char *user_line = format_user(name, id, user_default_home());
    AUTO_FREE char *group_line = mem_printf("%s:*:%u:", name, id);
    return put_line(PASSWD, user_line, err) && (!custom_name || put_line(GROUP, group_line, err));
}

bool user_add_entries(uid_t default_user, struct error *err)
{
    if (!fs_make_dirs("/etc", 0755, err) || !add_entries(0, "root", "/root", err))
        return false;
    if (!custom_name && !add_entries(default_user, DEFAULT_USER_NAME, WORKSPACE, err))
        return false;
    return !(custom_name || custom_home) || put_custom_entries(default_user, err);
}
