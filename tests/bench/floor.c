/* What boxfleet is measured against: the least that any system could do for the same work.
 *
 *     bench_floor echo BROKERS IN OUT   runs the shell for each record of IN, and copies it to OUT
 *     bench_floor spawn COUNT           runs the shell COUNT times
 */
#include <spawn.h>
#include <stdio.h>
#include <sys/wait.h>

#include "lib/kafka/kafka.h"
#include "lib/util/text.h"

static void run_shell(void)
{
    /* The variables that a sandbox has, since they decide how much bash does at its start. */
    static char *const env[] = {"PATH=/usr/bin:/bin", "HOME=/", "USER=sandbox", "LANG=C.UTF-8",
                                NULL};
    pid_t pid;
    int status;
    if (posix_spawn(&pid, "/bin/bash", NULL, NULL, (char *[]){"bash", "-c", "true", NULL}, env) !=
            0 ||
        waitpid(pid, &status, 0) != pid || status != 0)
        abort();
}

static bool echo(char *brokers, const char *in, const char *out, struct error *err)
{
    struct config config = {.brokers = brokers};
    rd_kafka_conf_t *reading = kafka_consumer_conf(&config, NULL, err);
    rd_kafka_conf_t *writing = kafka_producer_conf(&config, MIB, err);
    rd_kafka_t *consumer = reading ? kafka_new(RD_KAFKA_CONSUMER, reading, err) : NULL;
    rd_kafka_t *producer = writing ? kafka_new(RD_KAFKA_PRODUCER, writing, err) : NULL;
    if (!consumer || !producer)
        return false;
    rd_kafka_topic_t *topic = rd_kafka_topic_new(consumer, in, NULL);
    rd_kafka_consume_start(topic, 0, RD_KAFKA_OFFSET_BEGINNING);
    for (;;) {
        rd_kafka_message_t *message = rd_kafka_consume(topic, 0, 1000);
        if (!message)
            continue;
        if (!message->err) {
            run_shell();
            rd_kafka_producev(producer, RD_KAFKA_V_TOPIC(out),
                              RD_KAFKA_V_MSGFLAGS(RD_KAFKA_MSG_F_COPY),
                              RD_KAFKA_V_VALUE(message->payload, message->len), RD_KAFKA_V_END);
        }
        rd_kafka_message_destroy(message);
    }
}

int main(int argc, char **argv)
{
    struct error err = {.message = "usage: bench_floor echo BROKERS IN OUT | spawn COUNT"};
    if (argc == 3 && text_equal(argv[1], "spawn")) {
        for (long left = strtol(argv[2], NULL, 10); left > 0; left--)
            run_shell();
        return EXIT_SUCCESS;
    }
    if (argc == 5 && text_equal(argv[1], "echo"))
        echo(argv[2], argv[3], argv[4], &err);
    fprintf(stderr, "%s\n", err.message);
    return EXIT_FAILURE;
}
