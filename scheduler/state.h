/* What the scheduler's files share. A record's way through them:
 *
 *     consumer.c  reads it, and commits it at the end
 *     ticket.c    follows it from then until Kafka has its result
 *     admission.c parses it and hands it to Redis
 *     placer.c    finds its session a worker
 *     inbox.c     hears of its output and outcome, and hands them to publisher.c
 *     release.c   lets Redis forget it once it is committed
 *
 * None of this is the only copy of anything. Whoever gets the partition next reads the uncommitted
 * records again, and Redis knows them by their ids. */
#pragma once

#include "base/map.h"
#include "proto/job.h"
#include "scheduler/offsets.h"
#include "scheduler/publisher.h"

struct partition {
    char *name; /* TOPIC:NUMBER */
    char *topic;
    int32_t number;
    const struct route *route; /* whose topic it is of */
    bool is_control;
    struct offsets offsets;
    int64_t committed; /* -1 until it is known */
    int64_t first;     /* the first offset that was read, or -1 */
    int64_t oldest;    /* the oldest that the broker had then */
    int64_t start;     /* where reading should have begun, or -1 until it is known */
    int64_t end;       /* the next that the broker will give out, as far as is known */
};

/* One record that has been read and not yet answered. */
struct ticket {
    struct offset_mark mark; /* first, so that a mark is its ticket */
    int64_t number;
    char key[24]; /* the number as text */
    struct partition *partition;
    struct envelope envelope;
    struct command entry; /* for the admit script; kept in case Redis forgets the job */
    bool was_admitted;
    size_t size;
    struct error *rejection; /* if it is invalid */
    struct buf record;       /* its bytes, if they will be a dead letter */

    enum { TICKET_QUEUED, TICKET_SENT, TICKET_ADMITTED } admission;
    TAILQ_ENTRY(ticket) link; /* until it is admitted */
    int64_t next_seq;
    size_t unacknowledged; /* records on their way to Kafka */
    bool answered;

    int64_t read_us;
    int64_t seen_running_ms; /* or 0 */
};

struct scheduler {
    struct daemon daemon;
    struct publisher *publisher;
    struct consumer *consumer; /* NULL until Kafka and Redis have answered */

    struct map tickets;
    int64_t ticket_count;
    size_t ticket_bytes;

    struct {
        TAILQ_HEAD(, ticket) queue;
        size_t count;
        size_t bytes;
        bool busy;
        struct watch *timer;
    } admission;

    struct {
        char cursor[48];
        size_t untrimmed; /* the bytes of the entries before it */
        bool reading;
        struct watch *timer;
    } inbox;

    struct {
        bool busy;
        bool wanted;
    } placer;

    struct tally *tally;
    struct backlog *backlog;
    struct watch *beat;
    bool draining;
};

/* ticket.c */
struct ticket *ticket_open(struct scheduler *scheduler, struct partition *partition,
                           const rd_kafka_message_t *message);
struct ticket *ticket_find(struct scheduler *scheduler, int64_t number);
void ticket_free(struct scheduler *scheduler, struct ticket *ticket);
void ticket_answer(struct scheduler *scheduler, struct ticket *ticket, struct bytes outcome,
                   bool replayed);
void ticket_reject(struct scheduler *scheduler, struct ticket *ticket, const struct error *why);
void ticket_output(struct scheduler *scheduler, struct ticket *ticket, struct bytes chunk,
                   int64_t seq);
published_fn ticket_on_published;

/* admission.c */
void admission_start(struct scheduler *scheduler);
void admission_add(struct scheduler *scheduler, struct ticket *ticket,
                   const rd_kafka_message_t *message);
void admission_repeat(struct scheduler *scheduler); /* of every ticket without an answer */
void admission_forget(struct scheduler *scheduler, struct ticket *ticket);

/* inbox.c */
void inbox_start(struct scheduler *scheduler);
void inbox_read(struct scheduler *scheduler); /* unless it is reading, or the publisher is full */

/* placer.c */
void placer_wake(struct scheduler *scheduler);

/* release.c */
void release_jobs(struct scheduler *scheduler, const char *topic, int32_t partition,
                  int64_t committed);

/* consumer.c */
struct consumer *consumer_new(struct scheduler *scheduler, bool builtin, struct error *err);
void consumer_on_progress(struct consumer *consumer); /* a ticket was admitted or finished */
void consumer_tend(struct consumer *consumer);        /* at least once a second */
bool consumer_is_committed(const struct consumer *consumer);
json_object *consumer_uncommitted(const struct consumer *consumer); /* see scheduler_beat.lua */
const struct map *consumer_partitions(struct consumer *consumer);   /* with each `end` renewed */
bool consumer_is_paused(const struct consumer *consumer);
void consumer_free(struct consumer *consumer, bool say_goodbye);
