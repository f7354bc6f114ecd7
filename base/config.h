/* Settings. Each comes from its flag, else its BOXFLEET_* variable, else the YAML file, else its
 * default. docs/config.md describes them. */
#pragma once

#include "proto/error.h"
#include "proto/js.h"

#define NO_LIMIT 1e15

/* kind, name, default, least, most, and what it is, for --help. */
#define CONFIG_SETTINGS(X)                                                                         \
    X(TEXT, brokers, NULL, 0, 0, "Kafka's bootstrap servers, as HOST:PORT,...")                    \
    X(TEXT, redis, NULL, 0, 0, "Redis, as redis://HOST:PORT")                                      \
    X(TEXT, blobs, NULL, 0, 0, "the blob store: a folder, or s3://BUCKET/PREFIX")                  \
    X(TEXT, id, NULL, 0, 0, "this daemon's name in the fleet")                                     \
    X(TEXT, log_level, "info", 0, 0, "debug, info, warning or error")                              \
    X(TEXT, log_format, "auto", 0, 0, "text, json, or auto for text on a terminal")                \
    X(TEXT, redis_prefix, "bf:", 0, 0, "the start of every Redis key")                             \
    X(TEXT, jobs_topic, "boxfleet.jobs", 0, 0, "the topic of jobs")                                \
    X(TEXT, results_topic, "boxfleet.results", 0, 0, "the default reply topic, and their prefix")  \
    X(TEXT, control_topic, "boxfleet.control", 0, 0, "the topic of cancels that is never paused")  \
    X(TEXT, dead_topic, "boxfleet.dead", 0, 0, "the topic of records that nobody could be given")  \
    X(TEXT, group, "boxfleet", 0, 0, "the schedulers' consumer group")                             \
    X(INT, partitions, "12", 1, 10000, "the partitions of a jobs topic that the scheduler makes")  \
    X(SECONDS, lease_sec, "10", 0.5, 3600, "how long a silent daemon keeps what it owns")          \
    X(SECONDS, drain_sec, "30", 0, 86400, "how long a stopping daemon waits for running work")     \
    X(SECONDS, no_worker_sec, "60", 0.1, 86400, "how long a job waits for a worker")               \
    X(INT, remember_sec, "3600", 1, 2592000, "how long a result is kept for a job sent again")     \
    X(INT, remember_bytes, "268435456", 0, NO_LIMIT, "the room in Redis for those results")        \
    X(INT, max_pending_jobs, "100000", 1, NO_LIMIT, "unfinished jobs at which a scheduler pauses") \
    X(INT, max_pending_bytes, "536870912", 1, NO_LIMIT, "their size at which it pauses")           \
    X(INT, max_job_bytes, "8388608", 1024, 32 * MIB, "the largest job")                            \
    X(INT, max_result_bytes, "1000000", 4096, 12 * MIB, "the largest result")                      \
    X(INT, session_max_jobs, "10000", 1, NO_LIMIT, "the most jobs in one session's queue")         \
    X(INT, session_max_bytes, "67108864", 1, NO_LIMIT, "the most bytes in one session's queue")    \
    X(INT, skill_max_bytes, "1073741824", 1, NO_LIMIT, "the largest skill, unpacked")              \
    X(INT, skill_max_files, "50000", 1, 1000000, "the most files in a skill")                      \
    X(SECONDS, skill_env_sec, "600", 1, 86400, "the longest build of a Python environment")        \
    X(INT, attachment_max_bytes, "10737418240", 1, NO_LIMIT, "the largest attachment")             \
    X(INT, attachment_max_files, "10000", 1, 20000, "the most attachments in a job")               \
    X(INT, attachment_retain_sec, "86400", 1, 604800, "how long blobs and turn folders are kept")  \
    X(TEXT, url_allow, NULL, 0, 0, "the hosts that a job's url may name, as HOST,*.DOMAIN,...")    \
    X(SECONDS, url_timeout_sec, "600", 0.1, 86400, "the longest download of a url")                \
    X(INT, url_max_redirects, "5", 0, 50, "the most redirects that a url may take")                \
    X(TEXT, s3_addressing, "auto", 0, 0, "where S3 wants the bucket: path, virtual or auto")       \
    X(SECONDS, s3_timeout_sec, "30", 1, 3600, "how long a request to S3 may stall")                \
    X(INT, s3_tries, "6", 1, 100, "how often a request to S3 is tried")                            \
    X(INT, skill_cache_bytes, "2147483648", 0, NO_LIMIT, "a worker's room for skills from S3")     \
    X(SECONDS, gc_interval_sec, "3600", 0, 604800, "how often workers clean the store; 0: never")  \
    X(INT, gc_grace_sec, "3600", 1, 2592000, "the least age of skill objects that gc removes")     \
    X(INT, capacity, "256", 1, 100000, "the most sandboxes on this worker")                        \
    X(TEXT, state_dir, NULL, 0, 0, "where a worker keeps its sandboxes")                           \
    X(TEXT, guest, NULL, 0, 0, "the guest program, if it is not beside boxfleet")                  \
    X(INT, sandbox_uid, "65534", 1, 4294967294.0, "the user of sandboxes if the worker is root")   \
    X(SECONDS, grace_sec, "300", 2, 86400, "how long a sandbox lives without a sign of its worker")

#define PROFILE_SETTINGS(X)                                                                        \
    X(TEXT, backend, "bubblewrap", 0, 0, "")                                                       \
    X(TEXT, shell, "auto", 0, 0, "")                                                               \
    X(SECONDS, max_timeout_sec, "3600", 0.001, 2592000, "")

#define SETTING_TYPE_TEXT char *
#define SETTING_TYPE_INT int64_t
#define SETTING_TYPE_SECONDS double
#define SETTING_MEMBER(kind, name, ...) SETTING_TYPE_##kind name;

struct mount {
    char *source; /* may hold {tenant} */
    char *target;
    bool writable;
};

struct profile {
    char *name;
    PROFILE_SETTINGS(SETTING_MEMBER)
    struct mount *mounts; /* those that are switched on */
    size_t mount_count;
    struct buf inert; /* the keys that were given and have no effect, with commas between them */
};

struct config {
    CONFIG_SETTINGS(SETTING_MEMBER)
    char *file;         /* the YAML file that was read, or NULL */
    json_object *kafka; /* librdkafka properties */
    struct profile *profiles;
    size_t profile_count;
};

enum setting_kind { SETTING_TEXT, SETTING_INT, SETTING_SECONDS };

struct setting {
    const char *name; /* NULL ends a table */
    enum setting_kind kind;
    size_t offset;
    const char *fallback;
    double least;
    double most;
    const char *help;
};

extern const struct setting config_settings[];
extern const struct setting profile_settings[];

#define AUTO_CONFIG CLEANUP(config_free)

/* `flags` maps setting names to values as strings, and may name the file under "config". */
bool config_load(struct config *config, const json_object *flags, struct error *err);

/* Fails, saying how to give it, unless the text setting `name` has a value. */
bool config_require(const struct config *config, const char *name, struct error *err);

const struct profile *config_profile(const struct config *config, const char *name);
void config_free(struct config *config);

/* For config_file.c. */
bool config_read_file(struct config *config, const char *path, struct error *err);
struct profile *config_add_profile(struct config *config, const char *name);
const struct setting *setting_find(const struct setting *table, const char *name);
bool setting_apply(const struct setting *setting, void *owner, const char *text, struct error *err);
