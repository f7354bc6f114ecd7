#include "guest/fs/file/entry.h"

#include <string.h>
#include <unistd.h>

#include "guest/fs/file/xattrs.h"
#include "lib/util/path.h"
#include "lib/util/timestamp.h"

#define MAX_ACCOUNTS_BYTES ((size_t)MIB)
#define MAX_NAME_LEN 256
#define MAX_TIME_SEC 253402300799 /* the end of the year 9999 */

static const char *type_of(mode_t mode)
{
    return S_ISREG(mode) ? "file" : S_ISDIR(mode) ? "folder" : S_ISLNK(mode) ? "link" : "other";
}

/* The name that /etc/passwd or /etc/group has for an id, or else its digits. */
static char *name_of(struct buf *accounts, const char *path, unsigned id)
{
    if (!accounts->len) {
        resolved_path_read(path, accounts, MAX_ACCOUNTS_BYTES);
        buf_add_char(accounts, '\n');
    }
    for (const char *line = accounts->data, *end; (end = strchr(line, '\n')); line = end + 1) {
        const char *name_end = memchr(line, ':', (size_t)(end - line));
        const char *number = name_end ? memchr(name_end + 1, ':', (size_t)(end - name_end)) : NULL;
        char *number_end;
        if (number && strtoul(number + 1, &number_end, 10) == id && number_end > number + 1)
            return mem_strndup(line, (size_t)MIN(name_end - line, MAX_NAME_LEN));
    }
    return mem_printf("%u", id);
}

static const char *format_time(char out[TIMESTAMP_SIZE], struct timespec time)
{
    int64_t sec = MIN(MAX(time.tv_sec, 0), MAX_TIME_SEC);
    return timestamp_format(out, sec * 1000 + time.tv_nsec / 1000000);
}

/* `entry` borrows from `target`. */
static void describe_target(struct file_entry *entry, struct resolved_path *target,
                            const char *link)
{
    struct error ignored;
    if (!resolved_path_resolve(target, link, RESOLVE_EXISTING, &ignored))
        return;
    entry->target_type = type_of(target->status.st_mode);
    entry->target_path = target->path;
    entry->target_mode = target->status.st_mode & 07777;
}

static struct file_entry summary_of(const char *name, const struct stat *status)
{
    struct file_entry entry = file_entry_read(NULL);
    entry.name = name;
    entry.type = type_of(status->st_mode);
    entry.size = S_ISREG(status->st_mode) ? status->st_size : 0;
    return entry;
}

json_object *entry_summarize(int dir, const char *name)
{
    struct stat status = {0};
    fstatat(dir, name, &status, AT_SYMLINK_NOFOLLOW);
    struct file_entry entry = summary_of(name, &status);
    return file_entry_write(&entry);
}

json_object *entry_describe(struct file_job *job, int dir, const char *name, const char *path)
{
    struct stat status;
    if (fstatat(dir, name, &status, AT_SYMLINK_NOFOLLOW) != 0)
        return entry_summarize(dir, name);
    AUTO_FREE char *owner = name_of(&job->users, "/etc/passwd", status.st_uid);
    AUTO_FREE char *group = name_of(&job->groups, "/etc/group", status.st_gid);
    char time[TIMESTAMP_SIZE];
    char target[PATH_MAX] = "";
    AUTO_RESOLVED_PATH struct resolved_path behind = NO_RESOLVED_PATH;
    AUTO_JS json_object *xattrs = xattrs_read(dir, name);
    struct file_entry entry = summary_of(path[1] ? path_base(path) : path, &status);
    entry.mode = status.st_mode & 07777;
    entry.uid = status.st_uid;
    entry.gid = status.st_gid;
    entry.owner = owner;
    entry.group = group;
    entry.modified_at = format_time(time, status.st_mtim);
    entry.own_size = S_ISREG(status.st_mode) ? -1 : status.st_size;
    entry.xattrs = xattrs;
    if (S_ISLNK(status.st_mode) && readlinkat(dir, name, target, sizeof target - 1) > 0) {
        entry.target = target;
        describe_target(&entry, &behind, path);
    }
    return file_entry_write(&entry);
}

void entry_report(struct file_job *job, const struct resolved_path *target)
{
    job->answer.entry = entry_describe(job, target->dir, target->name, target->path);
}

bool file_stat(struct file_job *job, struct error *err)
{
    AUTO_RESOLVED_PATH struct resolved_path target = NO_RESOLVED_PATH;
    enum resolve how = job->request.follow ? RESOLVE_EXISTING : RESOLVE_LINK;
    if (!resolved_path_find(&target, job, job->request.path, how, err))
        return false;
    entry_report(job, &target);
    return true;
}
