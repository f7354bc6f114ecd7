#include <link.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "cli/doctor/doctor.h"
#include "lib/fs/fs.h"
#include "lib/util/path.h"
#include "lib/util/text.h"
#include "lib/util/token.h"
#include "worker/backend/instances.h"

static atomic_bool interrupted;

static void on_signal(int number)
{
    interrupted = true;
    signal(number, SIG_DFL);
}

static bool may_continue(const void *arg, struct error *err)
{
    (void)arg;
    return !interrupted || error_set(err, ERROR_CANCELLED, "it was interrupted");
}

static bool check_guest(struct doctor *doctor, int guest)
{
    ElfW(Ehdr) file;
    if (pread(guest, &file, sizeof file, 0) != sizeof file ||
        memcmp(file.e_ident, ELFMAG, SELFMAG) != 0) {
        doctor_report(doctor, CHECK_FAILED, "guest",
                      "it is not a program: let the setting \"guest\" name boxfleet-guest");
        return false;
    }
    bool is_dynamic = false;
    for (size_t i = 0; i < file.e_phnum; i++) {
        ElfW(Phdr) part;
        off_t at = (off_t)(file.e_phoff + i * file.e_phentsize);
        is_dynamic |=
            pread(guest, &part, sizeof part, at) == sizeof part && part.p_type == PT_INTERP;
    }
    if (is_dynamic)
        doctor_report(doctor, CHECK_WARNING, "guest",
                      "it is linked dynamically, so it runs only where its libraries are: let the "
                      "setting \"guest\" name the boxfleet-guest of a release build");
    else
        doctor_report(doctor, CHECK_OK, "guest", "it is static, so it needs nothing of an image");
    return true;
}

static const char *hint_for(const struct profile *profile, const struct error *err)
{
    if (err->code == ERROR_CANCELLED)
        return "run this again";
    if (text_equal(profile->backend, "command"))
        return "run that command by hand as the worker's user, and fix it or the profile";
    return err->code == ERROR_UNREACHABLE ? "start that server, or correct the profile's address"
                                          : "check the profile's image, mounts and limits";
}

static void test_instance(struct doctor *doctor, const char *check,
                          struct backend_instance *instance)
{
    const struct profile *profile = instance->profile;
    struct smoke_test test = {.instance = instance, .may_continue = may_continue};
    struct error err;
    if (!smoke_test_run(&test, &err))
        doctor_report(doctor, CHECK_FAILED, check, "%s: %s", err.message, hint_for(profile, &err));
    else if (test.exit_code != 0)
        doctor_report(doctor, CHECK_WARNING, check,
                      "a sandbox starts, but its shell (%s) does not, so only argv jobs will run: "
                      "install one, correct `shell`, or raise `pids` and `memory_mb`",
                      profile->shell);
    else
        doctor_report(doctor, CHECK_OK, check,
                      "%s started a sandbox in %lld ms, ran a command in it, and destroyed it",
                      profile->backend, (long long)test.start_ms);
}

static void check_profile(struct doctor *doctor, const struct backend_host *host,
                          const struct profile *profile)
{
    AUTO_FREE char *check = mem_printf("profile %s", profile->name);
    struct error err;
    struct backend_instance *instance =
        may_continue(NULL, &err) ? instance_open(host, profile, &err) : NULL;
    if (!instance) {
        doctor_report(doctor, CHECK_FAILED, check, "%s", err.message);
        return;
    }
    AUTO_FREE char *warnings = mem_strdup(buf_text(&instance->warnings));
    for (char *rest = warnings, *line; (line = strsep(&rest, "\n"));)
        if (*line)
            doctor_report(doctor, CHECK_WARNING, check, "%s", line);
    test_instance(doctor, check, instance);
    instance_close(instance);
}

/* A sandbox that could not be destroyed keeps its files, by which it can be found. */
static void remove_if_unused(const char *directory)
{
    AUTO_FD int dir = open(directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    AUTO_NAMES struct names names = {0};
    struct error ignored;
    if (dir < 0 || !fs_list(dir, &names, &ignored))
        return;
    for (size_t i = 0; i < names.count; i++)
        if (text_starts(names.items[i], "bf-"))
            return;
    fs_remove(AT_FDCWD, directory, &ignored);
}

void doctor_check_sandboxes(struct doctor *doctor)
{
    const struct config *config = doctor->config;
    AUTO_INSTANCES struct instances instances = {0};
    struct error err;
    if (!instances_prepare(&instances, config, &err)) {
        if (instances.dir.path)
            doctor_report(doctor, CHECK_FAILED, "guest", "%s", err.message);
        else
            doctor_report(doctor, CHECK_FAILED, "state_dir",
                          "%s: name a directory that this user may write", err.message);
        return;
    }
    if (!check_guest(doctor, instances.host.guest))
        return;

    /* No worker's reaper handles this fleet name, so a signal must not leave a sandbox behind. */
    char token[13];
    snprintf(instances.fleet, sizeof instances.fleet, "doctor-%s", token_make(token, sizeof token));
    signal(SIGINT, on_signal);
    signal(SIGTERM, on_signal);
    for (size_t i = 0; i < config->profile_count; i++)
        check_profile(doctor, &instances.host, &config->profiles[i]);
    AUTO_FREE char *directory = path_join(instances.host.state_dir, instances.fleet);
    remove_if_unused(directory);
}
