/* The partitions that Kafka has assigned to this scheduler. */
#pragma once

#include "lib/config/config.h"
#include "lib/util/map.h"
#include "scheduler/offsets.h"

struct scheduler;

/* What the scheduler knew of a partition's log at some moment. */
struct log_position {
    int64_t offset;    /* every record before it has been read */
    int64_t newest_ms; /* none of those has a later timestamp */
    int64_t read_ms;   /* when the last of them was read, on the wall clock */
};

enum partition_state {
    PARTITION_ASSIGNED, /* its committed offset is being looked up */
    PARTITION_CHECKING, /* its log is being compared with what was read of it */
    PARTITION_READING,
    PARTITION_TRUNCATED, /* Kafka has lost records; the resume offset is being looked up */
};

struct partition {
    char *name; /* TOPIC:NUMBER */
    char *topic;
    int32_t number;
    const struct route *route; /* that its topic belongs to */
    bool is_control;
    enum partition_state state;

    struct offsets offsets;
    int64_t committed;    /* -1 if the group has no commit */
    bool must_commit;     /* even if the offset is the same: the log was replaced */
    int64_t fetch_offset; /* offsets.next, or lower while records are read again to check them */
    int64_t end;          /* the offset after the last that can be read, as far as is known */
    bool is_at_end;       /* the last fetch found no more that can be read yet */
    int64_t blocked_ms;   /* since when an open transaction has hidden later offsets, or 0 */
    int64_t newest_ms;    /* these two as in log_position, for offsets.next */
    int64_t read_ms;
    struct map parked; /* the ranges of parking.c, by owner */

    struct { /* for truncation.c and log_check.c */
        struct log_position unchecked;
        int64_t idle_ms;           /* that followed `unchecked`; 0 if no check is due */
        int64_t check_deadline_ms; /* of PARTITION_CHECKING */
        bool missed_deadline;      /* so the next record passes unchecked */
        bool topic_was_idle;       /* since this partition's last record */
        int64_t checked_ms;        /* when the last lookup that succeeded began */
        int64_t short_since_ms;    /* when the log was first found too short, or 0 */
        struct log_position suspected;
        int64_t suspected_record;
        struct log_position answered; /* records that are older in both respects are skipped */
    } truncation;
};

void partition_add(struct scheduler *scheduler, const char *topic, int32_t number);
struct partition *partition_find(const struct scheduler *scheduler, const char *topic,
                                 int32_t number);
struct log_position partition_position(const struct partition *partition); /* at offsets.next */

/* Aborts on an illegal move. The consumer fetches a partition only in PARTITION_READING. */
void partition_move(struct scheduler *scheduler, struct partition *partition,
                    enum partition_state state);

/* Frees every partition, with its unfinished and parked jobs. */
void partition_drop_all(struct scheduler *scheduler);

/* Reports the records from `expected` on that Kafka deleted, if its oldest is beyond that. */
void partition_check_gap(struct scheduler *scheduler, const struct partition *partition,
                         int64_t expected, int64_t oldest);

/* Stops reading a log that no longer matches `position`. Reading resumes when log_check.c has found
 * the log's `end`, and the first offset that is `newer` than truncation.answered, or -1. */
void partition_begin_recovery(struct scheduler *scheduler, struct partition *partition,
                              struct log_position position);
void partition_end_recovery(struct scheduler *scheduler, struct partition *partition, int64_t end,
                            int64_t newer);
