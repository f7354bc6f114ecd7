/* The load generator.
 *
 *     bench_load BROKERS JOBS REPLIES FIELDS PREFIX SESSIONS COUNT WINDOW RATE SECONDS
 *
 * Sends COUNT jobs with the JSON members FIELDS to the sessions PREFIX0, PREFIX1, ... in turn, with
 * at most WINDOW unanswered, and reads their results from REPLIES, a topic of one partition. With a
 * RATE other than 0, each job has its scheduled time and is timed from that, so a stall counts
 * against every job that it holds up. It gives up after SECONDS, and fails at a result that is not
 * ok. It prints the time that it took, its own CPU time, the time that the machine's cores were
 * idle, and each answered job's latency, in µs.
 */
#include <inttypes.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <time.h>
#include <unistd.h>

#include "lib/kafka/kafka.h"
#include "lib/util/clock.h"

#define MILLION INT64_C(1000000)
#define ASK_MS 60000

struct load {
    const char *jobs, *replies, *fields, *prefix;
    long sessions, count, window, rate, seconds;
    rd_kafka_t *producer;
    rd_kafka_topic_t *results;
    char *id_start; /* of this run's jobs, from the member's name on */
    sem_t room;
    int64_t began;
    _Atomic int64_t *sent; /* 0 once it is answered */
};

static _Noreturn void fail(const char *what, int len, const char *text)
{
    fprintf(stderr, "%s: %.*s\n", what, len, text);
    _exit(EXIT_FAILURE);
}

static void connect_to(char *brokers, struct load *load)
{
    struct error err;
    struct config config = {.brokers = brokers};
    rd_kafka_conf_t *reading = kafka_consumer_conf(&config, NULL, &err);
    rd_kafka_conf_t *writing = kafka_producer_conf(&config, MIB, &err);
    rd_kafka_t *consumer = reading ? kafka_new(RD_KAFKA_CONSUMER, reading, &err) : NULL;
    load->producer = writing ? kafka_new(RD_KAFKA_PRODUCER, writing, &err) : NULL;
    if (!consumer || !load->producer)
        fail("Kafka", -1, err.message);
    int64_t low;
    int64_t end;
    rd_kafka_resp_err_t failure =
        rd_kafka_query_watermark_offsets(consumer, load->replies, 0, &low, &end, ASK_MS);
    if (failure)
        fail(load->replies, -1, rd_kafka_err2str(failure));
    load->results = rd_kafka_topic_new(consumer, load->replies, NULL);
    rd_kafka_consume_start(load->results, 0, end);
}

static void produce(struct load *load, const char *topic, const char *key, const char *value)
{
    rd_kafka_resp_err_t failure;
    while ((failure = rd_kafka_producev(
                load->producer, RD_KAFKA_V_TOPIC(topic), RD_KAFKA_V_MSGFLAGS(RD_KAFKA_MSG_F_COPY),
                RD_KAFKA_V_KEY(key, strlen(key)), RD_KAFKA_V_VALUE((char *)value, strlen(value)),
                RD_KAFKA_V_END)) == RD_KAFKA_RESP_ERR__QUEUE_FULL)
        clock_sleep_ms(1);
    if (failure)
        fail(topic, -1, rd_kafka_err2str(failure));
}

/* Sends itself a record, so that connecting and getting a producer id are not timed. */
static void greet(struct load *load)
{
    const struct rd_kafka_metadata *metadata;
    rd_kafka_topic_t *jobs = rd_kafka_topic_new(load->producer, load->jobs, NULL);
    if (!rd_kafka_metadata(load->producer, 0, jobs, &metadata, ASK_MS))
        rd_kafka_metadata_destroy(metadata);
    produce(load, load->replies, "", "{}");
    rd_kafka_message_t *message = rd_kafka_consume(load->results, 0, ASK_MS);
    if (!message)
        fail(load->replies, -1, "no record came back");
    rd_kafka_message_destroy(message);
}

static int64_t await_turn(struct load *load, long number)
{
    sem_wait(&load->room);
    if (!load->rate)
        return clock_us();
    int64_t due = load->began + number * MILLION / load->rate;
    struct timespec at = {due / MILLION, due % MILLION * 1000};
    clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &at, NULL);
    return due;
}

static void *send_all(void *arg)
{
    struct load *load = arg;
    prctl(PR_SET_TIMERSLACK, 1);
    for (long number = 0; number < load->count; number++) {
        AUTO_FREE char *session = mem_printf("%s%ld", load->prefix, number % load->sessions);
        AUTO_FREE char *job =
            mem_printf("{%s%ld\",\"session\":\"%s\",\"reply_to\":\"%s\",%s}", load->id_start,
                       number, session, load->replies, load->fields);
        load->sent[number] = await_turn(load, number);
        produce(load, load->jobs, session, job);
    }
    return NULL;
}

/* 0 for a record that is not the first result of one of its jobs. */
static int64_t latency_of(struct load *load, const rd_kafka_message_t *message)
{
    static const char ok[] = "\"ok\":true";
    size_t len = strlen(load->id_start);
    const char *id =
        message->err ? NULL : memmem(message->payload, message->len, load->id_start, len);
    if (!id)
        return 0;
    if (!memmem(message->payload, message->len, ok, sizeof ok - 1))
        fail("a job failed", (int)message->len, message->payload);
    int64_t sent = atomic_exchange(&load->sent[strtol(id + len, NULL, 10)], 0);
    return sent ? clock_us() - sent : 0;
}

static int64_t idle_us(void)
{
    char line[64];
    FILE *uptime = fopen("/proc/uptime", "re");
    const char *idle = uptime && fgets(line, sizeof line, uptime) ? strchr(line, ' ') : NULL;
    if (!idle)
        fail("/proc/uptime", -1, "it cannot be read");
    fclose(uptime);
    return (int64_t)(strtod(idle, NULL) * MILLION);
}

static void run(struct load *load)
{
    AUTO_FREE int64_t *latencies = mem_alloc((size_t)load->count * sizeof *latencies);
    long answered = 0;
    pthread_t sender;
    clock_t cpu = clock();
    int64_t idle = idle_us();
    load->began = clock_us();
    pthread_create(&sender, NULL, send_all, load);
    while (answered < load->count && clock_us() - load->began < load->seconds * MILLION) {
        rd_kafka_message_t *message = rd_kafka_consume(load->results, 0, 100);
        if (!message)
            continue;
        if ((latencies[answered] = latency_of(load, message))) {
            answered++;
            sem_post(&load->room);
        }
        rd_kafka_message_destroy(message);
    }
    printf("%" PRId64 " %ld %" PRId64 "\n", clock_us() - load->began, (long)(clock() - cpu),
           idle_us() - idle);
    for (long i = 0; i < answered; i++)
        printf("%" PRId64 "\n", latencies[i]);
}

int main(int argc, char **argv)
{
    if (argc != 11)
        fail("usage", -1,
             "bench_load BROKERS JOBS REPLIES FIELDS PREFIX SESSIONS COUNT WINDOW RATE SECONDS");
    static struct load load;
    load = (struct load){.jobs = argv[2], .replies = argv[3], .fields = argv[4], .prefix = argv[5]};
    long *numbers[] = {&load.sessions, &load.count, &load.window, &load.rate, &load.seconds};
    for (size_t i = 0; i < COUNT_OF(numbers); i++)
        *numbers[i] = strtol(argv[6 + i], NULL, 10);
    load.id_start = mem_printf("\"id\":\"%" PRIx64 "-", clock_us());
    load.sent = mem_alloc((size_t)load.count * sizeof *load.sent);
    sem_init(&load.room, 0, (unsigned)load.window);
    connect_to(argv[1], &load);
    greet(&load);
    run(&load);
    fflush(stdout);
    _exit(EXIT_SUCCESS); /* the sender may still be at work */
}
