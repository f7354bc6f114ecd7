#include <fcntl.h>
#include <locale.h>
#include <malloc.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>

#include "cli/common/command.h"
#include "gateway/gateway.h"
#include "lib/config/fleets.h"
#include "lib/fs/fs.h"
#include "lib/obs/log.h"
#include "lib/util/text.h"
#include "scheduler/scheduler.h"
#include "worker/daemon/worker.h"

#define MAX_OPTIONS 21 /* of one command, with the terminating NULL */

extern const char embedded_boxfleet_txt[], embedded_dev_txt[], embedded_scheduler_txt[],
    embedded_worker_txt[], embedded_submit_txt[], embedded_exec_txt[], embedded_shell_txt[],
    embedded_port_txt[], embedded_blob_txt[], embedded_status_txt[], embedded_skill_txt[],
    embedded_cp_txt[], embedded_gc_txt[], embedded_drain_txt[], embedded_session_txt[],
    embedded_job_txt[], embedded_dead_txt[], embedded_tenant_txt[], embedded_doctor_txt[],
    embedded_dashboard_txt[], embedded_snapshot_txt[], embedded_code_txt[], embedded_gateway_txt[],
    embedded_key_txt[];

static int command_scheduler(struct invocation *call, struct error *err)
{
    return scheduler_run(&call->config, err) ? EXIT_SUCCESS : EXIT_FAILURE;
}

static int command_worker(struct invocation *call, struct error *err)
{
    return worker_run(&call->config, err) ? EXIT_SUCCESS : EXIT_FAILURE;
}

static int command_gateway(struct invocation *call, struct error *err)
{
    return gateway_run(&call->config, err) ? EXIT_SUCCESS : EXIT_FAILURE;
}

static const struct subcommand {
    const char *name;
    command_fn *run;
    const char *help;
    enum { ROLE_CLIENT, ROLE_DAEMON, ROLE_DEV } role;
    /* The positional arguments. ARGS_PROGRAM is a command line to run in a sandbox. */
    enum { ARGS_ANY, ARGS_NONE, ARGS_PROGRAM } args;
    const char *options[MAX_OPTIONS]; /* common/options.c has their kinds and short forms */
} commands[] = {
    {"dev", command_dev, embedded_dev_txt, ROLE_DEV, ARGS_NONE,
     .options = {"dir", "workers", "e2b_image"}},
    {"scheduler", command_scheduler, embedded_scheduler_txt, ROLE_DAEMON, ARGS_NONE},
    {"worker", command_worker, embedded_worker_txt, ROLE_DAEMON, ARGS_NONE},
    {"gateway", command_gateway, embedded_gateway_txt, ROLE_DAEMON, ARGS_NONE},
    {"submit", command_submit, embedded_submit_txt, .options = {"tenant", "wait", "pretty"}},
    {"exec", command_exec, embedded_exec_txt, .args = ARGS_PROGRAM,
     .options = {"tenant", "wait", "session", "profile", "skill", "workdir", "env", "timeout",
                 "stdin", "retry", "user", "context", "merge_output"}},
    {"code", command_code, embedded_code_txt, .args = ARGS_PROGRAM,
     .options = {"tenant", "wait", "session", "profile", "workdir", "env", "timeout", "user",
                 "context", "restart", "output"}},
    {"shell", command_shell, embedded_shell_txt, .args = ARGS_PROGRAM,
     .options = {"tenant", "wait", "session", "profile", "skill", "workdir", "user"}},
    {"port", command_port, embedded_port_txt,
     .options = {"tenant", "wait", "session", "profile", "public", "host", "https", "json"}},
    {"skill", command_skill, embedded_skill_txt,
     .options = {"tenant", "wait", "name", "subdir", "alias", "replace", "dry_run", "json"}},
    {"cp", command_cp, embedded_cp_txt, .options = {"tenant", "wait", "profile", "user"}},
    {"snapshot", command_snapshot, embedded_snapshot_txt,
     .options = {"tenant", "wait", "session", "profile", "replace", "limit", "json"}},
    {"blob", command_blob, embedded_blob_txt, .options = {"tenant"}},
    {"status", command_status, embedded_status_txt, .args = ARGS_NONE,
     .options = {"json", "watch"}},
    {"dashboard", command_dashboard, embedded_dashboard_txt, .args = ARGS_NONE,
     .options = {"allow_host"}},
    {"drain", command_drain, embedded_drain_txt, .options = {"wait", "no_wait"}},
    {"session", command_session, embedded_session_txt,
     .options = {"tenant", "wait", "limit", "json", "delete", "label", "profile", "image", "cpus",
                 "memory_mb", "pids", "workspace_mb", "network", "env", "ttl_sec", "reset",
                 "min_ttl_sec", "on_ttl", "auto_resume"}},
    {"job", command_job, embedded_job_txt, .options = {"tenant", "wait", "json"}},
    {"dead", command_dead, embedded_dead_txt, .options = {"limit", "json"}},
    {"tenant", command_tenant, embedded_tenant_txt, .options = {"wait", "yes"}},
    {"key", command_key, embedded_key_txt,
     .options = {"tenant", "name", "profiles", "wait", "json"}},
    {"gc", command_gc, embedded_gc_txt, .args = ARGS_NONE, .options = {"tenant", "dry_run"}},
    {"doctor", command_doctor, embedded_doctor_txt, .options = {"json"}},
};

static const char *const addresses[] = {"BOXFLEET_BROKERS", "BOXFLEET_REDIS", "BOXFLEET_BLOBS"};

static int print_version(void)
{
    puts("boxfleet " BOXFLEET_VERSION);
    return EXIT_SUCCESS;
}

/* A client with no fleet configured uses the one that `boxfleet dev` runs in this directory. */
static void use_dev_fleet(const struct invocation *call)
{
    static const char *const settings[] = {"brokers", "redis", "blobs", "config"};
    bool is_configured = getenv("BOXFLEET_CONFIG");
    for (size_t i = 0; i < COUNT_OF(settings); i++)
        is_configured |=
            js_get(call->options, settings[i]) || (i < COUNT_OF(addresses) && getenv(addresses[i]));
    AUTO_BUF struct buf file = {0};
    if (is_configured || !fs_read_file(AT_FDCWD, DEV_DIR "/env", &file, 64 * KIB))
        return;
    for (char *rest = file.data, *line; (line = strsep(&rest, "\n"));) {
        const char *name = strsep(&line, "=");
        for (size_t i = 0; line && i < COUNT_OF(addresses); i++)
            if (text_equal(name, addresses[i]) || text_equal(name, "BOXFLEET_BUILTIN_BROKER"))
                setenv(name, line, 1);
        if (line && text_starts(name, "BOXFLEET_S3_"))
            setenv(name, line, 0);
    }
}

static int invoke(const struct subcommand *command, struct invocation *call, char **argv,
                  struct error *err)
{
    bool runs_command = command->args == ARGS_PROGRAM;
    int usage_code = runs_command ? EXIT_NOT_RUN : EXIT_USAGE;
    if (!options_parse(call, command->options, runs_command, argv, err))
        return usage_code;
    if (js_bool(call->options, "version"))
        return print_version();
    if (js_bool(call->options, "help")) {
        fputs(command->help, stdout);
        if (command->role == ROLE_DAEMON)
            options_print_settings();
        return EXIT_SUCCESS;
    }
    if (command->args == ARGS_NONE && js_len(call->words))
        return usage_error(err, "unexpected argument \"%s\"", js_str_at(call->words, 0));
    if (command->role == ROLE_CLIENT)
        use_dev_fleet(call);
    /* The shell may still have the addresses of an earlier run, whose servers are gone. */
    if (command->role == ROLE_DEV) {
        unsetenv("BOXFLEET_BROKERS");
        unsetenv("BOXFLEET_REDIS");
    }
    if (!config_load(&call->config, call->options, err))
        return usage_code;
    if (js_str(call->options, "tenant"))
        fleets_choose_by_tenant(&call->config, js_str(call->options, "tenant"));
    return command->run(call, err);
}

static int dispatch(char **argv, struct error *err)
{
    const char *names[COUNT_OF(commands) + 1] = {0};
    for (size_t i = 0; i < COUNT_OF(commands); i++) {
        names[i] = commands[i].name;
        if (!text_equal(*argv, names[i]))
            continue;
        struct invocation call = {json_object_new_object(), json_object_new_array()};
        int code = invoke(&commands[i], &call, argv + 1, err);
        json_object_put(call.options);
        json_object_put(call.words);
        config_free(&call.config);
        return code;
    }
    if (*argv && text_in(*argv, (const char *[]){"--version", "-V", "version", NULL}))
        return print_version();
    if (*argv && !text_in(*argv, (const char *[]){"--help", "-h", "help", NULL})) {
        const char *nearest = text_nearest(*argv, names);
        if (!text_is_near(*argv, nearest))
            return usage_error(err, "unknown command \"%s\": --help lists the commands", *argv);
        return usage_error(err, "unknown command \"%s\": did you mean \"%s\"?", *argv, nearest);
    }
    fputs(embedded_boxfleet_txt, *argv ? stdout : stderr);
    return *argv ? EXIT_SUCCESS : EXIT_USAGE;
}

int main(int argc, char **argv)
{
    signal(SIGPIPE, SIG_IGN);
    setlocale(LC_CTYPE, "C.UTF-8"); /* for non-ASCII names of archive entries and skills */
    mallopt(M_ARENA_MAX, 2);        /* or each pool thread keeps an arena of freed memory */

    struct error err = {0};
    int code = dispatch(argv + (argc > 0), &err);
    if (code != EXIT_SUCCESS && err.code)
        log_error("%s", err.message);
    return code;
}
