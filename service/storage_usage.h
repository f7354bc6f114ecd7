/* The bytes that a tenant has in the blob store. Clients write to the store too, so they are
 * measured by listing, and Redis keeps count in between. These block. */
#pragma once

#include "coord/scripts.h"
#include "lib/store/store.h"

struct storage_usage {
    struct redis *redis;
    struct store *store;
    const char *tenant;
    const char *session_key; /* of the caller, which has one call at a time */
    bool (*may_continue)(void *arg, struct error *); /* asked during a listing; may be NULL */
    void *arg;

    int64_t bytes; /* the result */
};

/* Takes Redis's count, unless that is due to be measured. It is due sooner above `max_bytes`. */
bool storage_usage_read(struct storage_usage *usage, int64_t max_bytes, struct error *err);
bool storage_usage_measure(struct storage_usage *usage, struct error *err);

/* Counts bytes that were stored, or if negative, removed. */
void storage_usage_add(const struct storage_usage *usage, int64_t bytes);
