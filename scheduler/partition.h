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
    PARTITION_TRUNCATED, /* Kafka has lost records, and the offset to resume at is being looked up
                          */
};

struct partition {
    char *name; /* TOPIC:NUMBER */
    char *topic;
    int32_t number;
    const struct route *route; /* whose topic it is of */
    bool is_control;
    enum partition_state state;

    struct offsets offsets;
    int64_t committed;    /* -1 if the group has no commit */
    bool must_commit;     /* even if the offset is the same: the log was replaced */
    int64_t fetch_offset; /* offsets.next, or lower while records are read again to check them */
    int64_t end;          /* the next offset that the broker will give out, as far as is known */
    int64_t newest_ms;    /* these two as in log_position, for offsets.next */
    int64_t read_ms;
    struct map parked; /* parking.c's */

    struct { /* truncation.c's */
        struct log_position unchecked;
        int64_t idle_ms;           /* that followed `unchecked`; 0 if no check is due */
        int64_t check_deadline_ms; /* of PARTITION_CHECKING */
        bool missed_deadline;      /* so the next record passes unchecked */
        bool topic_was_idle;       /* since this partition's last record */
        int64_t checked_ms;        /* when the last lookup that succeeded began */
        struct log_position suspected;
        int64_t suspected_record;
        struct log_position answered; /* records that are older in both respects are skipped */
    } truncation;
};

void partition_add(struct scheduler *scheduler, const char *topic, int32_t number);
struct partition *partition_find(const struct scheduler *scheduler, const char *topic,
                                 int32_t number);

/* Frees every partition, with its unfinished and parked jobs. */
void partition_drop_all(struct scheduler *scheduler);

/* Reports the records from `expected` on that Kafka deleted, if its oldest is beyond that. */
void partition_check_gap(struct scheduler *scheduler, const struct partition *partition,
                         int64_t expected, int64_t oldest);
