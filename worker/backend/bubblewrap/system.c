#include "worker/backend/bubblewrap/system.h"

#include <glob.h>
#include <limits.h>
#include <unistd.h>

#include "lib/fs/fs.h"
#include "lib/util/path.h"
#include "lib/util/text.h"
#include "proto/account.h"
#include "worker/backend/bubblewrap/args.h"
#include "worker/backend/bubblewrap/bubblewrap.h"
#include "worker/backend/bubblewrap/system_view.h"

char *const system_environment[] = {
    "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin",
    ("HOME=" WORKSPACE),
    "USER=sandbox",
    "LANG=C.UTF-8",
    NULL,
};

/* What packages generate or keep in /var. None of it comes from a user or an operator. Each
 * that the host has costs a start about 0.3 ms. */
const char *const system_shared_paths[] = {
    "/var/cache/fontconfig",
    "/var/lib/aspell",
    "/var/lib/dictionaries-common",
    "/var/lib/dpkg/status",
    "/var/lib/gems",
    "/var/lib/ghc",
    "/var/lib/ghostscript",
    "/var/lib/ispell",
    "/var/lib/libreoffice",
    "/var/lib/texmf",
    "/var/lib/ca-certificates",
    NULL,
};

const char *const system_program_dirs[] = {"/bin", "/sbin", "/lib", "/lib32", "/lib64", NULL};

/* System-wide settings in /usr that are meant to hold logins. */
static const char *const hidden_files[] = {
    "/usr/{,local/}{etc/npmrc,etc/gitconfig,etc/pip.conf,pip.conf}",
    "/usr/{share/maven,local/*maven*,local/*maven*/*}/conf/settings.xml",
    "/usr/local/{node*,lib/nodejs/*}/etc/npmrc",
};

bool system_refresh(const char *fleet_dir, const struct profile *profile, struct error *err)
{
    AUTO_FREE char *view = system_view_path(fleet_dir, profile);
    return system_view_update(view, profile, err);
}

char *system_prepare(const char *fleet_dir, const struct sandbox_spec *spec, struct error *err)
{
    const struct profile *profile = spec->profile;
    AUTO_FREE char *view = system_view_path(fleet_dir, profile);
    if (!system_view_update(view, profile, err))
        return NULL;
    for (size_t i = 0; i < profile->mount_count; i++) {
        AUTO_FREE char *source = spec_mount_source(spec, &profile->mounts[i]);
        if (!system_view_add_mount_point(view, source, profile->mounts[i].target, err))
            return NULL;
    }
    return STEAL(view);
}

/* /bin and /lib are symlinks into /usr on most hosts, and directories on others. */
static void add_programs(json_object *args)
{
    ADD(args, "--ro-bind", "/usr", "/usr");
    for (const char *const *dir = system_program_dirs; *dir; dir++) {
        char target[PATH_MAX] = "";
        if (readlink(*dir, target, sizeof target - 1) > 0)
            ADD(args, "--symlink", target, *dir);
        else
            ADD(args, "--ro-bind-try", *dir, *dir);
    }
}

/* bwrap fails on a file in a directory that its user cannot enter, and nor could a job read it. */
json_object *system_hidden_files(void)
{
    json_object *paths = json_object_new_array();
    for (size_t i = 0; i < COUNT_OF(hidden_files); i++) {
        glob_t found = {0};
        glob(hidden_files[i], GLOB_BRACE, NULL, &found);
        for (size_t n = 0; n < found.gl_pathc; n++) {
            AUTO_FREE char *real = realpath(found.gl_pathv[n], NULL);
            if (real && path_below(real, "/usr") && args_can_reach(real))
                js_push_str(paths, real);
        }
        globfree(&found);
    }
    return paths;
}

const char *system_stand_in(const char *hidden_file)
{
    return text_ends(hidden_file, ".xml") ? VIEW_EMPTY_MAVEN_SETTINGS : VIEW_EMPTY_FILE;
}

static void hide_files(json_object *args, const char *view)
{
    AUTO_JS json_object *paths = system_hidden_files();
    for (size_t i = 0; i < js_len(paths); i++) {
        AUTO_FREE char *empty = path_join(view, system_stand_in(js_str_at(paths, i)));
        ADD(args, "--ro-bind", empty, js_str_at(paths, i));
    }
}

static bool has_mount_in(const struct profile *profile, const char *dir)
{
    for (size_t i = 0; i < profile->mount_count; i++)
        if (path_below(profile->mounts[i].target, dir))
            return true;
    return false;
}

void system_add_mounts(json_object *args, const char *view, const struct profile *profile)
{
    add_programs(args);
    hide_files(args, view);
    AUTO_FREE char *etc = path_join(view, VIEW_ETC);
    ADD(args, "--ro-bind", etc, "/etc", "--ro-bind-try", "/etc/alternatives", "/etc/alternatives");
    for (const char *const *path = system_shared_paths; *path; path++)
        if (args_can_reach(*path) && !has_mount_in(profile, *path))
            ADD(args, "--ro-bind-try", *path, *path);
    if (!has_mount_in(profile, "/var/tmp"))
        ADD(args, "--symlink", "../tmp", "/var/tmp");
}

char *system_user_entry(const struct profile *profile)
{
    return mem_printf("%s:x:" BWRAP_UID ":" BWRAP_UID "::%s:/bin/sh",
                      profile->user_name ? profile->user_name : DEFAULT_USER_NAME,
                      profile->home ? profile->home : WORKSPACE);
}

char *system_group_entry(const struct profile *profile)
{
    return mem_printf("%s:x:" BWRAP_UID ":",
                      profile->user_name ? profile->user_name : DEFAULT_USER_NAME);
}
