/* The CPU and memory that a worker offers to placement. coord/lua/lib/resources.lua counts them. */
#pragma once

#include "worker/backend/instances.h"

/* A resource of 0 is not counted. */
struct offer {
    struct resources size;   /* the most that one sandbox can get */
    struct resources budget; /* what all its sessions may weigh, with the overcommit */
    struct buf weights;      /* PROFILE:MILLICPUS:MEMORY_MB,... of the profiles that count */
};

/* A profile's limits, where 0 is none. */
struct resources resources_of(const struct profile *profile);

/* For instances that are open. The caller frees `weights`. */
struct offer offer_make(const struct instances *instances);
