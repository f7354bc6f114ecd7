#include "worker/sandbox.h"

#include <stdio.h>

#include "base/log.h"
#include "base/token.h"
#include "proto/text.h"
#include "worker/converge.h"

#define MOST_ATTACHES 2

struct attachment {
    struct session *session;
    int fd;
};

bool sandbox_is_up(const struct session *session)
{
    const struct sandbox *sandbox = session->sandbox;
    return sandbox && sandbox->channel && channel_is_up(sandbox->channel);
}

static void attach_on_loop(void *arg, struct waiter *waiter)
{
    struct attachment *attachment = arg;
    struct session *session = attachment->session;
    struct sandbox *sandbox = session->sandbox;
    struct daemon *daemon = &session->worker->daemon;
    if (!sandbox->channel)
        sandbox->channel = channel_new(
            daemon->loop, (int64_t)(daemon->config->grace_sec * 1000 / 10), session_wake, session);
    channel_attach(sandbox->channel, attachment->fd, sandbox->secret, session->fence, waiter);
}

static bool attach(struct session *session, struct error *err)
{
    struct sandbox *sandbox = session->sandbox;
    struct attachment attachment = {session, sandbox->backend->attach(sandbox->handle, err)};
    if (attachment.fd < 0)
        return false;
    loop_await(session->worker->daemon.loop, attach_on_loop, &attachment);
    return sandbox_is_up(session) || error_set(err, ERROR_SYSTEM, "greeting its guest: %s",
                                               channel_trouble(sandbox->channel));
}

static void free_channel(void *arg, struct waiter *waiter)
{
    channel_free(arg);
    waiter_wake(waiter);
}

void sandbox_destroy(struct session *session)
{
    AUTO_FREE struct sandbox *sandbox = STEAL(session->sandbox);
    if (!sandbox)
        return;
    loop_await(session->worker->daemon.loop, free_channel, sandbox->channel);
    AUTO_BUF struct buf last_words = {0};
    if (sandbox->handle)
        sandbox->backend->destroy(sandbox->handle, &last_words);
    if (last_words.len)
        log_warning("sandbox %s of session %s said: %s", sandbox->name, session->key,
                    buf_text(&last_words));
    js_cleanup(&session->staged);
    session->staged = json_object_new_object();
    converge_note_change(session);
}

bool sandbox_mend(struct session *session)
{
    if (!session->sandbox || sandbox_is_up(session))
        return session->sandbox;
    struct error err;
    error_set(&err, ERROR_SYSTEM, "%s", channel_trouble(session->sandbox->channel));
    for (int i = 0; i < MOST_ATTACHES && !session->sandbox->is_broken && !session->dropped; i++)
        if (attach(session, &err))
            return true;
    if (!session->dropped)
        log_warning("sandbox %s of session %s is gone: %s", session->sandbox->name, session->key,
                    err.message);
    sandbox_destroy(session);
    return false;
}

/* Covers what is fixed when a sandbox is made. */
static struct digest spec_signature(const struct profile *profile)
{
    AUTO_JS json_object *spec = json_object_new_array();
    js_push_str(spec, profile->backend);
    for (size_t i = 0; i < profile->mount_count; i++) {
        js_push_str(spec, profile->mounts[i].source);
        js_push_str(spec, profile->mounts[i].target);
        js_push_str(spec, profile->mounts[i].writable ? "rw" : "ro");
    }
    return digest_of(js_text(spec));
}

static void on_recorded(void *arg, const redisReply *reply)
{
    *(bool *)arg = reply_count(reply) > 0;
}

/* Before it exists, so that whoever gets the session next knows that it had one. */
static bool record(struct work *work, const char *name, const struct profile *profile,
                   struct error *err)
{
    struct command command = work_script(work, SCRIPT_SESSION);
    command_add_field(&command, "sandbox", name);
    command_add_field(&command, "spec_signature", spec_signature(profile).text);
    bool recorded = false;
    redis_await(work->worker->daemon.redis, &command, on_recorded, &recorded);
    return recorded || error_set(err, ERROR_SANDBOX_FAILED, "Redis did not record the new sandbox");
}

static bool create(struct work *work, struct error *err)
{
    struct session *session = work->session;
    const struct profile *profile = config_profile(work->worker->config, session->profile);
    struct sandbox *sandbox = session->sandbox = mem_alloc(sizeof *sandbox);
    char token[21];
    void *state;
    snprintf(sandbox->name, sizeof sandbox->name, "bf-%s", token_make(token, sizeof token));
    token_make(sandbox->secret, sizeof sandbox->secret);
    sandbox->backend = backends_find(&work->worker->backends, profile->backend, &state);
    sandbox->is_new = true;

    AUTO_JS json_object *settings = json_object_new_object();
    js_set_str(settings, "secret", sandbox->secret);
    js_set_int(settings, "grace_ms", (int64_t)(work->worker->config->grace_sec * 1000));
    js_set_int(settings, "turn_retain_sec", work->worker->config->attachment_retain_sec);
    struct sandbox_order order = {sandbox->name, session->tenant, profile, js_text(settings)};
    if (record(work, sandbox->name, profile, err))
        sandbox->handle = sandbox->backend->create(state, &order, err);
    if (sandbox->handle && attach(session, err))
        return true;
    sandbox_destroy(session);
    error_prefix(err, "starting a sandbox of profile %s", profile->name);
    return error_blame(err, ERROR_SANDBOX_FAILED);
}

bool sandbox_ensure(struct work *work, struct error *err)
{
    struct session *session = work->session;
    if (sandbox_mend(session)) {
        work->sandbox_state = work->sandbox_state ? work->sandbox_state : "reused";
        return true;
    }
    if (!work_goes_on(work, err) || !create(work, err))
        return false;
    work->sandbox_state = session->had_sandbox ? "reset" : "created";
    session->had_sandbox = true;
    return true;
}
