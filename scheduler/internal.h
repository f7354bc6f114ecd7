/* What the scheduler's files share. A record's way through them:
 *
 *     consumer.c   reads it
 *     truncation.c checks that Kafka has not replaced earlier ones
 *     parking.c    leaves it in Kafka for later, if its tenant or session has its share
 *     admission.c  hands it to Redis
 *     pending.c     follows it from then until Kafka has its result
 *     placement.c     finds its session a worker
 *     inbox.c      hears of its output and outcome, and hands them to publisher.c
 *     commits.c    commits it
 *     release.c    lets Redis forget it
 *
 * None of this is the only copy of anything. Whoever gets the partition next reads the uncommitted
 * records again, and Redis knows them by their ids. */
#pragma once

#include <sys/queue.h>

#include "proto/job.h"
#include "scheduler/budget.h"
#include "scheduler/partition.h"
#include "scheduler/publisher.h"

/* A record that has just been read. It borrows the message. */
struct incoming {
    struct partition *partition;
    const rd_kafka_message_t *message;
    struct job job; /* without a body if the record is invalid */
    struct owner owner;
    struct error rejection; /* why it is invalid */
};

/* One record that has been read and not yet answered. */
struct pending_record {
    int64_t offset;
    struct offset_mark mark; /* at `offset`, or lower after Kafka has lost records */
    int64_t id;
    char key[24]; /* the number as text */
    struct partition *partition;
    struct envelope envelope;
    struct owner owner;
    struct command entry; /* for the admit script; kept in case Redis forgets the job */
    bool was_admitted;
    size_t size;
    struct error *rejection; /* if it is invalid */
    struct buf record;       /* its bytes, if they will be a dead letter */

    enum { ADMISSION_QUEUED, ADMISSION_SENT, ADMISSION_DONE } admission;
    TAILQ_ENTRY(pending_record) link; /* until it is admitted */
    int64_t next_seq;
    STAILQ_HEAD(, held_record) held; /* they wait until Kafka has the one before */
    bool is_publishing;
    bool is_stream_cut;
    bool has_lost_inbox;  /* so messages may be missing until it is admitted again */
    bool may_lack_chunks; /* its result must say stream_truncated */
    bool answered;
    size_t outcome_size; /* 0 for a replay, whose outcome is counted already */

    int64_t read_us;
    int64_t seen_running_ms; /* or 0 */
};

struct scheduler {
    struct daemon daemon;
    struct publisher *publisher;
    rd_kafka_t *admin; /* for pool threads */
    struct incidents incidents;

    /* These three are NULL until Kafka and Redis have answered. */
    struct consumer *consumer;
    struct parking *parking;
    struct truncation *truncation;

    struct map partitions;
    int64_t assignment; /* rises whenever the partitions are dropped */
    struct map pending;
    int64_t last_pending_id;
    struct budget budget;

    struct {
        TAILQ_HEAD(, pending_record) queue;
        size_t count;
        size_t bytes;
        int64_t batch_number;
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
    } placement;

    struct {
        struct command jobs;
        size_t count;
    } delivered; /* release.c's */

    struct job_metrics *metrics;
    struct backlog *backlog;
    struct watch *heartbeat;
    bool draining;
};

/* incoming.c */
void incoming_parse(struct incoming *incoming, const struct config *config,
                    struct partition *partition, const rd_kafka_message_t *message);
void incoming_free(struct incoming *incoming);

/* pending.c */
struct pending_record *pending_open(struct scheduler *scheduler, struct incoming *incoming);
struct pending_record *pending_find(struct scheduler *scheduler, int64_t number);
void pending_free(struct scheduler *scheduler, struct pending_record *pending);
void pending_answer(struct scheduler *scheduler, struct pending_record *pending,
                    struct bytes outcome, bool replayed);
void pending_reject(struct scheduler *scheduler, struct pending_record *pending,
                    const struct error *why);
void pending_output(struct scheduler *scheduler, struct pending_record *pending, struct bytes chunk,
                    int64_t seq);
published_fn pending_on_published;

/* admission.c */
void admission_start(struct scheduler *scheduler);
void admission_add(struct scheduler *scheduler, struct incoming *incoming); /* takes its envelope */
double admission_load(const struct scheduler *scheduler); /* no job may be added at 1 */
void admission_requeue_all(struct scheduler *scheduler);  /* of every pending without an answer */
void admission_dequeue(struct scheduler *scheduler, struct pending_record *pending);

/* inbox.c */
void inbox_start(struct scheduler *scheduler);
void inbox_read(struct scheduler *scheduler); /* unless it is reading, or the publisher is full */

/* placement.c */
void placement_request(struct scheduler *scheduler);

/* release.c. `copy` is what Redis keeps of the commit, or "" to leave that as it is. */
void retention_release(struct scheduler *scheduler, const rd_kafka_topic_partition_t *commit,
                       const char *copy);
void retention_rewind(struct scheduler *scheduler, const struct partition *partition);
void retention_add_delivered(struct scheduler *scheduler, const struct pending_record *pending);
void retention_flush_delivered(struct scheduler *scheduler); /* at least once a second */

/* consumer.c */
struct consumer *consumer_new(struct scheduler *scheduler, bool builtin, struct error *err);
void consumer_on_progress(struct consumer *consumer); /* a pending was admitted or finished */
void consumer_resume(struct consumer *consumer);      /* after truncation_defer */
void consumer_reassign(struct consumer *consumer);    /* a state or a fetch_offset has changed */
void consumer_tick(struct consumer *consumer);        /* at least once a second */
bool consumer_is_paused(const struct consumer *consumer);
void consumer_free(struct consumer *consumer, bool leave_group);
