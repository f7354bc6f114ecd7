/* What a session's sandbox uses. It is measured only when a job asks. */
#include <math.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "lib/util/clock.h"
#include "worker/session/private.h"

#define MAX_SAMPLES 60
#define MIN_INTERVAL_MS 100 /* between two readings of the CPU time, which counts in ticks */

static bool read_guest(struct session *session, struct usage_reply *usage, struct error *err)
{
    AUTO_JS json_object *reply =
        guest_call(session->task.context, session->sandbox,
                   GUEST_REQUEST(usage, .memory_mb = session->sandbox->spec->memory_mb), err);
    *usage = usage_reply_read(reply);
    if (!reply)
        return false;
    usage->cpu_ms = MAX(usage->cpu_ms, 0);
    session->samples.sandbox_number = session->sandbox_number;
    session->samples.read_at_us = clock_us();
    session->samples.cpu_ms = usage->cpu_ms;
    return true;
}

/* Sets *busy_cpus to the mean since the previous reading. A sandbox's first sample takes two. */
static bool measure(struct session *session, struct usage_reply *usage, double *busy_cpus,
                    struct error *err)
{
    const struct samples *samples = &session->samples;
    if ((!samples->read_at_us || samples->sandbox_number != session->sandbox_number) &&
        !read_guest(session, usage, err))
        return false;
    struct samples earlier = *samples;
    int64_t age_ms = (clock_us() - earlier.read_at_us) / 1000;
    if (age_ms < MIN_INTERVAL_MS)
        clock_sleep_ms((int)(MIN_INTERVAL_MS - age_ms));
    if (!read_guest(session, usage, err))
        return false;
    *busy_cpus = (double)(samples->cpu_ms - earlier.cpu_ms) * 1000 /
                 (double)(samples->read_at_us - earlier.read_at_us);
    return true;
}

/* For a session without a sandbox, this worker's machine stands for the one that it would get. */
static struct usage_reply describe_machine(const struct config *config)
{
    struct statvfs disk = {0};
    if (!config->state_dir || statvfs(config->state_dir, &disk) != 0)
        statvfs("/", &disk);
    return (struct usage_reply){.cpus = sysconf(_SC_NPROCESSORS_ONLN),
                                .memory_total = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE),
                                .disk_total = (int64_t)(disk.f_blocks * disk.f_frsize)};
}

static bool read_saved_bytes(struct session *session, int64_t *bytes, struct error *err)
{
    AUTO_SAVE struct save *save = saver_hold(session);
    if (!save_open_log(save, err))
        return false;
    *bytes = session->storage.log.head.tree.bytes;
    return true;
}

static void add_sample(struct samples *samples, const struct profile *limits,
                       const struct usage_reply *usage, double busy_cpus)
{
    if (!samples->latest)
        samples->latest = json_object_new_array();
    if (js_len(samples->latest) == MAX_SAMPLES)
        json_object_array_del_idx(samples->latest, 0, 1);
    json_object *sample = js_push_object(samples->latest);
    char at[TIMESTAMP_SIZE];
    double cpus = limits->cpus > 0 ? limits->cpus : (double)MAX(usage->cpus, 1);
    double percent = fmin(fmax(100 * busy_cpus / cpus, 0), 100);
    js_set_str(sample, "at", timestamp_format(at, clock_wall_ms()));
    js_set(sample, "cpus", json_object_new_double(cpus));
    js_set(sample, "cpu_percent", json_object_new_double(round(percent * 4) / 4));
    js_set_int(sample, "memory_bytes", MAX(usage->memory_used, 0));
    js_set_int(sample, "memory_cache_bytes", MAX(usage->memory_cached, 0));
    js_set_int(sample, "memory_limit_bytes",
               limits->memory_mb ? limits->memory_mb * MIB : MAX(usage->memory_total, 0));
    js_set_int(sample, "disk_bytes", MAX(usage->disk_used, 0));
    js_set_int(sample, "disk_limit_bytes",
               limits->workspace_mb ? limits->workspace_mb * MIB : MAX(usage->disk_total, 0));
}

/* A file system that is much larger than the limit holds others' files too. */
static bool has_own_disk(const struct sandbox *sandbox, const struct usage_reply *usage)
{
    return sandbox && !sandbox->instance->ignores.workspace_mb && usage->disk_total > 0 &&
           usage->disk_total / 2 <= sandbox->spec->workspace_mb * MIB;
}

json_object *session_sample(struct session *session, struct error *err)
{
    const struct config *config = session->services->config;
    struct usage_reply usage = {0};
    double busy_cpus = 0;
    if (!lifecycle_reattach(session))
        usage = describe_machine(config);
    else if (!measure(session, &usage, &busy_cpus, err))
        return NULL;
    if (!has_own_disk(session->sandbox, &usage) &&
        !read_saved_bytes(session, &usage.disk_used, err))
        return NULL;
    AUTO_DERIVED_PROFILE struct derived_profile derived = {0};
    const struct profile *limits =
        session->sandbox ? session->sandbox->spec
                         : choices_apply(&derived, config_profile(config, session->profile),
                                         session->choices.spec, NULL);
    add_sample(&session->samples, limits, &usage, busy_cpus);
    return js_copy(session->samples.latest);
}
