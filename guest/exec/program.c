#include "guest/exec/program.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "guest/exec/context.h"
#include "guest/exec/environment.h"
#include "lib/fs/fs.h"
#include "lib/util/spawn.h"
#include "lib/util/text.h"

/* Linux takes at most 128 KiB in one argument. The shell reads a longer script from a descriptor
 * that scripts are unlikely to use, yet low enough for every shell. */
#define MAX_ARGUMENT (120 * KIB)
#define SCRIPT_FD 9
#define READ_SCRIPT ". /proc/self/fd/9"

/* Looked up on the sandbox's PATH, so that a job's own PATH cannot lose the shell. */
static char *find_shell(const char *shell)
{
    const char *search = getenv("PATH") ? getenv("PATH") : FALLBACK_PATH;
    char *bash = text_equal(shell, "auto") ? spawn_find("bash", search) : NULL;
    return bash ? bash : spawn_find(text_equal(shell, "auto") ? "sh" : shell, search);
}

struct preparation {
    bool (*prepare)(void *arg);
    void *arg;
    int terminal; /* or -1 */
};

static bool prepare_child(void *arg)
{
    const struct preparation *steps = arg;
    return steps->prepare(steps->arg) && identity_commit() &&
           (steps->terminal < 0 || ioctl(steps->terminal, TIOCSCTTY, 0) == 0);
}

int program_start(const struct exec_request *request, const struct user *user,
                  const int fds[JOB_FD_COUNT], bool (*prepare)(void *arg), void *arg)
{
    const char *workdir = request->workdir ? request->workdir : "";
    if (chdir(workdir) != 0) {
        dprintf(fds[JOB_STDERR], "boxfleet: %.1000s: %s\n", workdir, strerror(errno));
        return 126;
    }

    AUTO_JS json_object *variables = environment_of(request, user);
    context_enter(request->context, variables, fds[JOB_STDERR]);
    AUTO_JS json_object *environment = json_object_new_array();
    JS_EACH (member, variables)
        js_pushf(environment, "%s=%s", member.key, js_bytes(member.value).data);

    AUTO_JS json_object *words =
        request->argv ? json_object_get(request->argv) : json_object_new_array();
    struct bytes command = bytes_of(request->command ? request->command : "");
    const char *shell = request->shell ? request->shell : "auto";
    const char *name = command.len ? shell : js_str_at(words, 0);
    AUTO_FREE char *path = command.len
                               ? find_shell(name)
                               : spawn_find(name, js_str_or(variables, "PATH", FALLBACK_PATH));
    if (!path) {
        dprintf(fds[JOB_STDERR], "boxfleet: %.1000s: command not found%s\n",
                command.len && text_equal(name, "auto") ? "sh" : name,
                command.len ? ". This sandbox has no shell, so use \"argv\"" : "");
        return 127;
    }
    AUTO_FD int script = command.len > MAX_ARGUMENT ? fs_memory_file("command", command) : -1;
    if (command.len) {
        js_push_str(words, strrchr(path, '/') + 1);
        js_push_str(words, "-c");
        if (request->context)
            context_add_wrapper(words);
        js_push_str(words, script >= 0 ? READ_SCRIPT : command.data);
    }

    int child_fds[CONTEXT_REPORT_FD + 1];
    for (int i = 0; i <= CONTEXT_REPORT_FD; i++)
        child_fds[i] = i <= JOB_STDERR ? fds[i] : i == SCRIPT_FD ? script : -1;
    int last_fd = script >= 0 ? SCRIPT_FD : JOB_STDERR;
    if (request->context && command.len) {
        child_fds[CONTEXT_REPORT_FD] = fds[JOB_REPORT];
        last_fd = CONTEXT_REPORT_FD;
    }
    AUTO_FREE char **argv = js_pointers(words);
    AUTO_FREE char **envp = js_pointers(environment);
    struct preparation steps = {prepare, arg, request->pty ? fds[JOB_STDIN] : -1};
    struct spawn spawn = {.path = path,
                          .argv = argv,
                          .envp = envp,
                          .fds = child_fds,
                          .fd_count = last_fd + 1,
                          .prepare = prepare_child,
                          .arg = &steps};
    struct error err;
    if (spawn_start(&spawn, &err) > 0)
        return 0;
    if (err.number == EAGAIN)
        return PROGRAM_OUT_OF_PIDS;
    dprintf(fds[JOB_STDERR], "boxfleet: %s\n", err.message);
    return err.number == ENOENT ? 127 : 126;
}
