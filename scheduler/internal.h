/* The scheduler's shared state, which is accessed only on the event loop. The path of a record:
 *
 *     consumer.c        reads it
 *     truncation.c      checks that Kafka has not replaced earlier ones
 *     parking.c         leaves it in Kafka for later, if its tenant or session is over its share
 *     admission.c       sends it to Redis
 *     pending.c         tracks it from then until Kafka has its result
 *     placement_round.c assigns its session to a worker
 *     inbox.c           receives its output and outcome, which go to publisher.c
 *     commits.c         commits its offset
 *     retention.c       lets Redis expire the job
 *
 * None of this state is durable. The partition's next owner reads the uncommitted records again,
 * and Redis deduplicates them by job id. */
#pragma once

#include <sys/queue.h>

#include "lib/kafka/kafka.h"
#include "lib/util/digest.h"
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

/* What may be missing from a job's output stream. It only moves down this list. */
enum stream_state {
    STREAM_COMPLETE,
    STREAM_INBOX_LOST, /* chunks may have been lost with the inbox; a gap in `seq` will tell */
    STREAM_INCOMPLETE, /* from here on, the result says stream_truncated */
    STREAM_ABANDONED,  /* a chunk went to the dead topic, so later ones are dropped */
};

/* One record that has been read and not yet answered. */
struct pending_record {
    int64_t offset;
    struct offset_mark mark; /* at `offset`, or lower after Kafka has lost records */
    int64_t id;
    char key[24]; /* the id as text */
    struct partition *partition;
    struct envelope envelope;
    struct owner owner;
    struct {       /* for the admit script; kept in case Redis loses the job */
        char *job; /* TENANT:ID, or NULL */
        char *target, *profile, *op;
        struct buf body; /* in normal form; empty if it is invalid */
        struct digest fingerprint;
        int64_t sent_ms, expires_ms;
        const char *class;
        char *process;
        bool retry, is_parallel, must_exist, force;
    } entry;
    bool was_admitted;
    size_t size;
    struct error *rejection; /* if it is invalid */
    struct buf record;       /* its bytes, if they will be a dead letter */

    enum { ADMISSION_QUEUED, ADMISSION_SENT, ADMISSION_DONE } admission;
    TAILQ_ENTRY(pending_record) link; /* until it is admitted */
    int64_t next_seq;
    struct out_messages queued; /* behind the message that is being published */
    bool is_publishing;
    enum stream_state stream;
    bool answered;
    size_t outcome_size; /* 0 for a replay, whose outcome is counted already */

    int64_t read_us;
    int64_t seen_running_ms; /* or 0 */
};

enum scheduler_state {
    SCHEDULER_STARTING, /* waiting for Kafka and Redis */
    SCHEDULER_RUNNING,
    SCHEDULER_DRAINING, /* from here on, it reads no new jobs */
    SCHEDULER_LEAVING,  /* waiting for Redis to remove its lease */
};

struct scheduler {
    struct daemon daemon;
    enum scheduler_state state;
    struct publisher *publisher;
    rd_kafka_t *admin; /* for pool threads */
    struct incidents incidents;

    /* These three are NULL until Kafka and Redis have answered. */
    struct consumer *consumer;
    struct parking *parking;
    struct log_check *log_check;
    bool checks_truncation;
    bool is_paused; /* the jobs topics are not being fetched */

    struct map partitions;
    int64_t assignment; /* incremented whenever the partitions are dropped */
    struct map pending;
    int64_t last_pending_id;
    int64_t dropped_pending_id; /* the last before the present assignment */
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

    enum { PLACEMENT_IDLE, PLACEMENT_RUNNING, PLACEMENT_MUST_RERUN } placement;

    json_object *delivered; /* retention.c: an array of jobs, or NULL */

    struct {
        struct hold_record *batch; /* it owns their strings */
        size_t count;
        size_t batches_in_flight;
        struct watch *timer;
    } pins; /* retention.c */

    struct job_metrics *metrics;
    struct backlog *backlog;
    struct watch *heartbeat;
};

/* incoming.c */
void incoming_parse(struct incoming *incoming, const struct config *config,
                    struct partition *partition, const rd_kafka_message_t *message);
void incoming_free(struct incoming *incoming);

/* pending.c */
struct pending_record *pending_open(struct scheduler *scheduler, struct incoming *incoming);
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
void admission_requeue_all(struct scheduler *scheduler);  /* every unanswered record */
void admission_dequeue(struct scheduler *scheduler, struct pending_record *pending);

/* inbox.c */
void inbox_start(struct scheduler *scheduler);
void inbox_read(struct scheduler *scheduler); /* unless it is reading, or the publisher is full */

/* placement_round.c */
void placement_request(struct scheduler *scheduler);

/* retention.c */
void retention_start(struct scheduler *scheduler);
void retention_stop(struct scheduler *scheduler);
void retention_pin(struct scheduler *scheduler, const struct incoming *parked);
double retention_load(const struct scheduler *scheduler); /* reading must pause at 1 */
/* `copy` is Redis's copy of the commit, or "" to leave that unchanged. */
void retention_release(struct scheduler *scheduler, const rd_kafka_topic_partition_t *commit,
                       const char *copy);
void retention_rewind(struct scheduler *scheduler, const struct partition *partition);
void retention_add_delivered(struct scheduler *scheduler, const struct pending_record *pending);
void retention_flush_delivered(struct scheduler *scheduler); /* at least once a second */

/* consumer.c */
struct consumer *consumer_new(struct scheduler *scheduler, struct error *err);
void consumer_on_progress(struct consumer *consumer); /* a record was admitted or finished */
void consumer_resume(struct consumer *consumer);      /* after truncation_defer */
void consumer_reassign(struct consumer *consumer);    /* a fetch_offset has changed */
void consumer_tick(struct consumer *consumer);        /* at least once a second */
void consumer_free(struct consumer *consumer, bool leave_group);
