/* What the operations of the snapshot job share. */
#pragma once

#include "worker/jobs/handlers.h"

/* Returns false. Turns DAMAGED, which results do not have, into STORE_FAILED. */
bool snapshot_job_fail(struct error *err);

/* One page of a listing, as an array in the job's outcome. */
struct page {
    struct job_run *job;
    const char *field;
    size_t limit;
    size_t room;  /* the bytes of JSON that it may still take */
    bool is_full; /* it has refused an item */
    bool has_warning;
};

struct page page_open(struct job_run *job, const char *field, int64_t limit);

/* Takes over `item`. False if the page is full, where `cursor_bytes` must stay free. */
bool page_add(struct page *page, json_object *item, size_t cursor_bytes);

/* Warns that an item is left out, which takes room too. */
void page_warn(struct page *page, const char *item, const struct error *cause);

/* TOO_LARGE if it was full before it had anything, as the next page would then be the same. */
bool page_check_progress(const struct page *page, struct error *err);

/* These return false. The first removes the page from the outcome, and calls snapshot_job_fail. */
bool page_fail(struct page *page, struct error *err);
bool page_fail_cursor(const char *listing, struct error *err);
