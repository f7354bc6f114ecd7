/* A session's *ledger*: the outcomes of its latest jobs, and of all that Kafka may deliver again.
 * It is the copy from which a Redis that lost its data learns what has been run. It goes with the
 * session: through Redis to the next owner, and in the session's record and log.
 *
 * As JSON it is an array, oldest first, of arrays of six strings: the job's id, its fingerprint,
 * its first record, when it ended in ms, the summary of its outcome, and the whole outcome or "".
 * Only the loop may touch a ledger. */
#pragma once

#include <sys/queue.h>

#include "lib/util/js.h"

enum {
    LEDGER_ID,
    LEDGER_FINGERPRINT,
    LEDGER_FIRST,
    LEDGER_ENDED,
    LEDGER_SUMMARY,
    LEDGER_OUTCOME,
    LEDGER_PARTS
};

struct ledger_entry;

/* What a worker's ledgers share: a budget, within which the latest whole outcomes are kept. */
struct ledgers {
    TAILQ_HEAD(, ledger_entry) whole;
    size_t bytes;
};

struct ledger {
    struct ledgers *all;
    TAILQ_HEAD(ledger_entries, ledger_entry) entries;
    size_t count;
    size_t added; /* ever */
};

void ledgers_init(struct ledgers *all);
void ledger_init(struct ledger *ledger, struct ledgers *all);
void ledger_add(struct ledger *ledger, const char *const parts[LEDGER_PARTS]);
void ledger_trim(struct ledger *ledger, size_t count); /* to that many of the latest */

/* Replaces the entries. */
void ledger_read(struct ledger *ledger, const json_object *json);

/* A new array, with whole outcomes for the latest entries that fit in `room` bytes. */
json_object *ledger_write(const struct ledger *ledger, size_t room);

/* The same for the entries after the first `mark` ever added, but for those marked as logged. It
 * has only summaries, since a purge may have erased their output from the log. */
json_object *ledger_write_unlogged(const struct ledger *ledger, size_t mark);
void ledger_set_last_logged(struct ledger *ledger);

/* Adds the first row of each job that it lacks, and returns whether there were any. Sets
 * *lacked_last if the last row is one. */
bool ledger_merge(struct ledger *ledger, const json_object *rows, bool *lacked_last);

/* Any thread may call the rest. A *row* is an entry as JSON. */
json_object *ledger_row_new(const char *const parts[LEDGER_PARTS]);

/* Leaves only the summaries of the jobs that had ended by that time. */
void ledger_rows_drop_outcomes(json_object *rows, int64_t until_ms);

/* A new row whose outcome names `snapshot`, or with NULL says that it is not saved. */
json_object *ledger_row_as_saved(const json_object *row, const char *snapshot);

/* A new object with the fields of an outcome that are kept when memory is short. */
json_object *outcome_summary(json_object *outcome);
