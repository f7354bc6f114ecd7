/* Kafka will not deliver a committed record again, so Redis may let its job expire. */
#include "scheduler/state.h"

struct release {
    struct scheduler *scheduler;
    char *partition;
    int64_t offset;
};

static void send_release(struct release *release);

static void on_released(void *arg, const redisReply *reply)
{
    struct release *release = arg;
    if (!reply_failed(reply) && reply_int(reply) == 1) {
        send_release(release);
        return;
    }
    free(release->partition);
    free(release);
}

static void send_release(struct release *release)
{
    struct daemon *daemon = &release->scheduler->daemon;
    struct command command = redis_script(daemon->redis, SCRIPT_RELEASE);
    command_add_text(&command, release->partition);
    command_add_int(&command, release->offset);
    command_add_int(&command, daemon->config->remember_bytes);
    redis_send(daemon->redis, &command, on_released, release);
}

void release_jobs(struct scheduler *scheduler, const char *topic, int32_t partition,
                  int64_t committed)
{
    struct release *release = mem_alloc(sizeof *release);
    *release = (struct release){scheduler, mem_printf("%s:%d", topic, partition), committed};
    send_release(release);
}
