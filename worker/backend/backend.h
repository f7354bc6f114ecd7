/* A backend makes a sandbox with the guest in it, opens a byte stream to that guest, and destroys
 * the sandbox. Everything above the stream is the same for all.
 *
 * A sandbox outlives the worker that made it, so a backend keeps nothing about one: its name is
 * enough for any worker whose instance has the same reach. Every call blocks for a bounded time,
 * and many threads may make them at once. A server that does not answer, or asks for patience
 * beyond the call's own retries, is UNREACHABLE. */
#pragma once

#include <stdatomic.h>

#include "lib/config/config.h"
#include "lib/net/wire.h"

/* What a worker lends to its backends. It outlives them. */
struct backend_host {
    const struct config *config;
    const char *state_dir; /* shared by the workers of this host */
    const char *fleet;     /* a word; it marks this fleet's sandboxes among those of others */
    int guest;             /* a sealed file in memory with the guest program; read it with pread */
};

/* The outcome of a periodic check, for any thread. */
struct health {
    atomic_bool has_failed;
    _Atomic int64_t checking_since_ms; /* 0 between checks */
};

/* Where the sandboxes of one profile are. A backend's own state starts with it. */
struct backend_instance {
    const struct backend *backend;
    const struct backend_host *host;
    const struct profile *profile;
    char reach[48]; /* see instance_set_reach */
    struct buf
        caveats; /* what the profile asks for and the instance cannot enforce, one to a line */
    struct buf lacking; /* those of them that are limits; see instance_lacks_limit */

    struct health health;
    atomic_bool is_suspect; /* a start or a listing has failed since the last check */
};

struct sandbox_order {
    const char *name;   /* "bf-" and hex digits; never used before */
    const char *tenant; /* NULL for a warm one, whose profile has no {tenant} */

    /* False, with the error, once nobody waits any more. Long waits ask now and then. */
    bool (*may_continue)(const void *arg, struct error *err);
    const void *arg;
};

/* What became of a sandbox whose guest did not answer, or has been started anew. */
struct exit_info {
    bool is_gone;           /* for certain, and for good */
    bool has_ended;         /* the guest has, though its runtime may start it again */
    bool ran_out_of_memory; /* the kernel killed the guest with the rest */
    char why[1024];         /* "it was evicted: ...", or the guest's last words; may be empty */
};

struct backend {
    const char *name;

    /* Checks that the profile can work here, or says how to make it. The caller has filled in the
     * first three members of a zeroed instance of `instance_size` bytes, and calls `close` either
     * way.
     */
    size_t instance_size;
    bool (*open)(struct backend_instance *instance, struct error *err);
    void (*close)(struct backend_instance *instance);

    /* Returns once `attach` can be tried, within the profile's start_sec. After a failure the
     * caller destroys whatever was made. */
    bool (*create)(struct backend_instance *instance, const struct sandbox_order *order,
                   struct error *err);

    /* Starts the one long-lived exec. After any failure, also of the handshake that follows, the
     * caller examines the sandbox, and tries again unless it is gone. */
    bool (*attach)(struct backend_instance *instance, const char *name, struct wire *wire,
                   struct error *err);
    void (*examine)(struct backend_instance *instance, const char *name,
                    struct exit_info *exit_info);

    /* Ends every process and removes the files. One that is missing counts as destroyed. */
    bool (*destroy)(struct backend_instance *instance, const char *name, struct error *err);

    /* Appends the names of this fleet's sandboxes in reach, living or not, to an array. */
    bool (*list)(struct backend_instance *instance, json_object *names, struct error *err);

    /* Called every few seconds. Repairs what it can, and fails if no sandbox could start here,
     * whatever its image or mounts. Costly checks are made only if `is_suspect`, which means that a
     * start or the last check has failed. */
    bool (*check)(struct backend_instance *instance, bool is_suspect, struct error *err);

    /* May be NULL. Asked after files have moved, before anything relies on them. If the sandbox's
     * storage has lost data without telling its programs, this ends the sandbox and fails. */
    bool (*check_storage)(struct backend_instance *instance, const char *name, struct error *err);
};

extern const struct backend backend_bubblewrap;
extern const struct backend backend_docker;
extern const struct backend backend_command;
extern const struct backend backend_kubernetes;

/* NULL on failure. */
struct backend_instance *instance_open(const struct backend_host *host,
                                       const struct profile *profile, struct error *err);
void instance_close(struct backend_instance *instance);

/* For `open`. Two instances of a backend give the same `identity` exactly if each can attach to the
 * other's sandboxes: it names a host's folder, an engine, or a namespace of a cluster. */
void instance_set_reach(struct backend_instance *instance, const char *identity);

/* For `open`. Adds a caveat that the setting require_limits makes fatal. */
void instance_lacks_limit(struct backend_instance *instance, const char *format, ...)
    PRINTF_LIKE(2, 3);

/* A `check` for a backend with a server: one that answers knows that an unused name has no sandbox.
 */
bool instance_check_by_examining(struct backend_instance *instance, bool is_suspect,
                                 struct error *err);

/* A mount's source for this order, for the caller to free. */
char *order_mount_source(const struct sandbox_order *order, const struct mount *mount);
