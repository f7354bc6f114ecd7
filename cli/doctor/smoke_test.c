/* Takes one sandbox of a backend instance through its lifecycle, as a worker would. */
#include "cli/doctor/doctor.h"
#include "lib/event/pool.h"
#include "lib/util/clock.h"
#include "lib/util/path.h"
#include "lib/util/token.h"
#include "proto/job.h"
#include "worker/backend/backend.h"
#include "worker/sandbox/channel.h"

#define TIMEOUT_MS 10000
#define MAX_ATTACHES 4

/* A pool thread runs the steps. It uses the channel only on the loop, through loop_await. */
struct run {
    struct smoke_test *test;
    struct error *err;
    bool passed;
    char *name;
    char secret[33];

    struct loop *loop;
    struct channel *channel;
    struct watch *timer;
    struct transport transport;
    struct call call;
    struct waiter *waiter;
    json_object *reply;
};

static void on_timeout(void *arg)
{
    channel_disconnect(((struct run *)arg)->channel, "the command does not end");
}

static void send_hello(void *arg, struct waiter *waiter)
{
    struct run *run = arg;
    struct worker_hello hello = {.secret = run->secret, .fence = 1, .grace_ms = 6 * TIMEOUT_MS};
    channel_attach(run->channel, &run->transport, hello, waiter);
}

static void on_data(void *arg, enum frame_type type, struct bytes data)
{
    (void)arg;
    (void)type;
    (void)data;
}

static void on_end(void *arg, json_object *reply, struct bytes raw)
{
    (void)raw;
    struct run *run = arg;
    run->reply = reply;
    watch_stop(run->timer);
    waiter_wake(run->waiter);
}

static void send_command(void *arg, struct waiter *waiter)
{
    static const struct call_events events = {.on_data = on_data, .on_end = on_end};
    struct run *run = arg;
    AUTO_JS json_object *request = GUEST_REQUEST(
        exec, .run = "doctor", .command = "exit 0", .shell = run->test->instance->profile->shell,
        .workdir = WORKSPACE, .timeout_ms = TIMEOUT_MS / 2, .limit = KIB);
    run->call = (struct call){&events, run};
    run->waiter = waiter;
    if (call_open(&run->call, run->channel, request, bytes_of("")))
        watch_after(run->timer, TIMEOUT_MS);
    else
        waiter_wake(waiter);
}

static void disconnect(void *arg, struct waiter *waiter)
{
    channel_disconnect(((struct run *)arg)->channel, "it is done");
    waiter_wake(waiter);
}

static bool attach(struct run *run, struct error *err)
{
    struct backend_instance *instance = run->test->instance;
    int64_t until_ms = clock_ms() + TIMEOUT_MS;
    for (int tries = 1;; tries++) {
        if (instance->backend->attach(instance, run->name, &run->transport, err)) {
            loop_await(run->loop, send_hello, run);
            if (channel_is_up(run->channel))
                return true;
            error_set(err, ERROR_SYSTEM, "%s", channel_await_status(run->channel).error);
        }
        transport_close(&run->transport);
        struct exit_info exit_info = {0};
        instance->backend->inspect(instance, run->name, &exit_info);
        if (*exit_info.why)
            error_set(err, ERROR_SYSTEM, "%s", exit_info.why);
        if (exit_info.is_gone || tries == MAX_ATTACHES || clock_ms() > until_ms ||
            !run->test->may_continue(NULL, err))
            return error_prefix(err, "attaching to a new sandbox");
        clock_sleep_ms(100 << tries);
    }
}

static bool run_command(struct run *run, struct error *err)
{
    loop_await(run->loop, send_command, run);
    run->test->exit_code = exec_reply_read(run->reply).exit_code;
    return run->test->exit_code >= 0 ||
           error_set(err, ERROR_SYSTEM, "running a command: %s",
                     run->reply ? js_str_or(run->reply, "message", "it was killed")
                                : channel_await_status(run->channel).error);
}

static bool check_listed(struct run *run, struct error *err)
{
    struct backend_instance *instance = run->test->instance;
    AUTO_JS json_object *names = json_object_new_array();
    if (!instance->backend->list(instance, names, err))
        return error_prefix(err, "listing sandboxes");
    bool can_list = !instance->profile->create || instance->profile->list;
    return !can_list || js_contains(names, run->name) ||
           error_set(err, ERROR_SYSTEM, "listing sandboxes: one that is running is left out");
}

static bool check_identified(struct run *run, struct error *err)
{
    struct backend_instance *instance = run->test->instance;
    struct image_pin pin;
    return !instance->profile->root ||
           instance->backend->identify_image(instance, run->name, &pin, err) ||
           error_prefix(err, "finding which image the sandbox runs");
}

static void run_steps(void *arg)
{
    struct run *run = arg;
    struct backend_instance *instance = run->test->instance;
    struct sandbox_spec order = {.name = run->name,
                                 .tenant = DEFAULT_TENANT,
                                 .profile = instance->profile,
                                 .may_continue = run->test->may_continue};
    int64_t started_ms = clock_ms();
    bool started = (instance->backend->create(instance, &order, run->err) ||
                    error_prefix(run->err, "creating a sandbox")) &&
                   attach(run, run->err);
    run->test->start_ms = clock_ms() - started_ms;
    bool works = started && run_command(run, run->err) && check_listed(run, run->err) &&
                 check_identified(run, run->err);
    loop_await(run->loop, disconnect, run);

    struct error ignored;
    bool destroyed = instance->backend->destroy(instance, run->name, works ? run->err : &ignored);
    run->passed = works && (destroyed || error_prefix(run->err, "destroying %s", run->name));
}

static void on_done(void *arg)
{
    loop_stop(((struct run *)arg)->loop);
}

bool smoke_test_run(struct smoke_test *test, struct error *err)
{
    char token[21];
    AUTO_FREE char *name = mem_printf("bf-%s", token_make(token, sizeof token));
    struct run run = {test, err, .name = name, .loop = loop_new(), .transport = {.fd = -1}};
    token_make(run.secret, sizeof run.secret);
    run.channel = channel_new(run.loop, TIMEOUT_MS, NULL, NULL);
    run.timer = watch_timer(run.loop, on_timeout, &run);
    struct pool *pool = pool_new(run.loop, 1);
    pool_run(pool, run_steps, on_done, &run);
    loop_run(run.loop);

    pool_free(pool);
    watch_free(run.timer);
    channel_free(run.channel);
    loop_free(run.loop);
    json_object_put(run.reply);
    return run.passed;
}
