#include <fcntl.h>
#include <locale.h>
#include <malloc.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>

#include "cli/common/command.h"
#include "lib/fs/fs.h"
#include "lib/obs/log.h"
#include "lib/util/text.h"
#include "scheduler/scheduler.h"
#include "worker/daemon/worker.h"

#define OPTIONS(...)                                                                               \
    (const struct option_spec[])                                                                   \
    {                                                                                              \
        __VA_ARGS__,                                                                               \
        {                                                                                          \
            0                                                                                      \
        }                                                                                          \
    }
#define TENANT                                                                                     \
    {                                                                                              \
        "tenant", 0, OPTION_VALUE                                                                  \
    }
#define WAIT                                                                                       \
    {                                                                                              \
        "wait", 0, OPTION_VALUE                                                                    \
    }

extern const char embedded_boxfleet_txt[], embedded_dev_txt[], embedded_scheduler_txt[],
    embedded_worker_txt[], embedded_submit_txt[], embedded_exec_txt[], embedded_shell_txt[],
    embedded_blob_txt[], embedded_status_txt[], embedded_skill_txt[], embedded_cp_txt[],
    embedded_gc_txt[], embedded_drain_txt[], embedded_session_txt[], embedded_job_txt[],
    embedded_dead_txt[], embedded_tenant_txt[], embedded_doctor_txt[], embedded_dashboard_txt[];

static int run_daemon(bool (*run)(const struct config *, struct error *), struct invocation *call,
                      struct error *err)
{
    if (js_len(call->words))
        return usage_error(err, "unexpected argument \"%s\"", js_str_at(call->words, 0));
    return run(&call->config, err) ? EXIT_SUCCESS : EXIT_FAILURE;
}

static int command_scheduler(struct invocation *call, struct error *err)
{
    return run_daemon(scheduler_run, call, err);
}

static int command_worker(struct invocation *call, struct error *err)
{
    return run_daemon(worker_run, call, err);
}

static const struct subcommand {
    const char *name;
    command_fn *run;
    const char *help;
    enum { ROLE_CLIENT, ROLE_DAEMON, ROLE_DEV } role;
    const struct option_spec *options;
} commands[] = {
    {"dev", command_dev, embedded_dev_txt, ROLE_DEV,
     OPTIONS({"dir", 0, OPTION_VALUE}, {"workers", 0, OPTION_VALUE})},
    {"scheduler", command_scheduler, embedded_scheduler_txt, ROLE_DAEMON, NULL},
    {"worker", command_worker, embedded_worker_txt, ROLE_DAEMON, NULL},
    {"submit", command_submit, embedded_submit_txt, ROLE_CLIENT,
     OPTIONS(TENANT, WAIT, {"pretty", 0, OPTION_FLAG})},
    {"exec", command_exec, embedded_exec_txt, ROLE_CLIENT,
     OPTIONS(TENANT, WAIT, {"session", 's', OPTION_VALUE}, {"profile", 0, OPTION_VALUE},
             {"skill", 0, OPTION_VALUE}, {"workdir", 'w', OPTION_VALUE}, {"env", 'e', OPTION_LIST},
             {"timeout", 't', OPTION_VALUE}, {"stdin", 'i', OPTION_FLAG},
             {"retry", 0, OPTION_FLAG})},
    {"shell", command_shell, embedded_shell_txt, ROLE_CLIENT,
     OPTIONS(TENANT, WAIT, {"session", 's', OPTION_VALUE}, {"profile", 0, OPTION_VALUE},
             {"skill", 0, OPTION_VALUE}, {"workdir", 'w', OPTION_VALUE})},
    {"skill", command_skill, embedded_skill_txt, ROLE_CLIENT,
     OPTIONS(TENANT, WAIT, {"name", 0, OPTION_VALUE}, {"subdir", 0, OPTION_VALUE},
             {"alias", 0, OPTION_LIST}, {"replace", 0, OPTION_FLAG}, {"dry_run", 0, OPTION_FLAG},
             {"json", 0, OPTION_FLAG})},
    {"cp", command_cp, embedded_cp_txt, ROLE_CLIENT,
     OPTIONS(TENANT, WAIT, {"profile", 0, OPTION_VALUE})},
    {"blob", command_blob, embedded_blob_txt, ROLE_CLIENT, OPTIONS(TENANT)},
    {"status", command_status, embedded_status_txt, ROLE_CLIENT,
     OPTIONS({"json", 0, OPTION_FLAG}, {"watch", 0, OPTION_FLAG})},
    {"dashboard", command_dashboard, embedded_dashboard_txt, ROLE_CLIENT,
     OPTIONS({"allow_host", 0, OPTION_LIST})},
    {"drain", command_drain, embedded_drain_txt, ROLE_CLIENT,
     OPTIONS(WAIT, {"no_wait", 0, OPTION_FLAG})},
    {"session", command_session, embedded_session_txt, ROLE_CLIENT,
     OPTIONS(TENANT, WAIT, {"limit", 0, OPTION_VALUE}, {"json", 0, OPTION_FLAG},
             {"delete", 0, OPTION_FLAG})},
    {"job", command_job, embedded_job_txt, ROLE_CLIENT,
     OPTIONS(TENANT, WAIT, {"json", 0, OPTION_FLAG})},
    {"dead", command_dead, embedded_dead_txt, ROLE_CLIENT,
     OPTIONS({"limit", 0, OPTION_VALUE}, {"json", 0, OPTION_FLAG})},
    {"tenant", command_tenant, embedded_tenant_txt, ROLE_CLIENT,
     OPTIONS(WAIT, {"yes", 0, OPTION_FLAG})},
    {"gc", command_gc, embedded_gc_txt, ROLE_CLIENT, OPTIONS(TENANT, {"dry_run", 0, OPTION_FLAG})},
    {"doctor", command_doctor, embedded_doctor_txt, ROLE_CLIENT, OPTIONS({"json", 0, OPTION_FLAG})},
};

static const char *const addresses[] = {"BOXFLEET_BROKERS", "BOXFLEET_REDIS", "BOXFLEET_BLOBS"};

static int print_version(void)
{
    puts("boxfleet " BOXFLEET_VERSION);
    return EXIT_SUCCESS;
}

static void print_settings(void)
{
    puts("\nEach setting is also a variable (--lease-sec is BOXFLEET_LEASE_SEC) and a key of the\n"
         "YAML file (lease_sec). Flags win over variables, and variables over the file.\n\n"
         "  --config FILE            the YAML file, which also has `profiles` and `tenants`\n"
         "  -X, --kafka NAME=VALUE   a property of librdkafka; also BOXFLEET_KAFKA_NAME");
    for (const struct setting *setting = config_settings; setting->name; setting++) {
        AUTO_FREE char *flag = mem_strdup(setting->name);
        for (char *at = flag; (at = strchr(at, '_'));)
            *at = '-';
        printf("  --%-22s %s", flag, setting->help);
        if (setting->fallback)
            printf(" (%s)", setting->fallback);
        putchar('\n');
    }
}

/* A client that is told of no fleet uses the one that `boxfleet dev` runs in this folder. */
static void use_dev_fleet(const struct invocation *call)
{
    static const char *const settings[] = {"brokers", "redis", "blobs", "config"};
    bool told = getenv("BOXFLEET_CONFIG");
    for (size_t i = 0; i < COUNT_OF(settings); i++)
        told |=
            js_get(call->options, settings[i]) || (i < COUNT_OF(addresses) && getenv(addresses[i]));
    AUTO_BUF struct buf file = {0};
    if (told || !fs_read_file(AT_FDCWD, DEV_DIR "/env", &file, 64 * KIB))
        return;
    for (char *rest = file.data, *line; (line = strsep(&rest, "\n"));) {
        const char *name = strsep(&line, "=");
        for (size_t i = 0; line && i < COUNT_OF(addresses); i++)
            if (text_equal(name, addresses[i]))
                setenv(name, line, 1);
    }
}

static int invoke(const struct subcommand *command, struct invocation *call, char **argv,
                  struct error *err)
{
    bool runs_command = command->run == command_exec || command->run == command_shell;
    int usage_code = runs_command ? EXIT_NOT_RUN : EXIT_USAGE;
    if (!options_parse(call, command->options, runs_command, argv, err))
        return usage_code;
    if (js_bool(call->options, "version"))
        return print_version();
    if (js_bool(call->options, "help")) {
        fputs(command->help, stdout);
        if (command->role == ROLE_DAEMON)
            print_settings();
        return EXIT_SUCCESS;
    }
    if (command->role == ROLE_CLIENT)
        use_dev_fleet(call);
    /* In a shell that has the variables of an earlier run, they point to servers that are gone. */
    if (command->role == ROLE_DEV) {
        unsetenv("BOXFLEET_BROKERS");
        unsetenv("BOXFLEET_REDIS");
    }
    return config_load(&call->config, call->options, err) ? command->run(call, err) : usage_code;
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
    setlocale(LC_CTYPE, "C.UTF-8"); /* for the names in archives, and of skills */
    mallopt(M_ARENA_MAX, 2);        /* or each pool thread would keep its own freed memory */

    struct error err = {0};
    int code = dispatch(argv + (argc > 0), &err);
    if (code != EXIT_SUCCESS && err.code)
        log_error("%s", err.message);
    return code;
}
