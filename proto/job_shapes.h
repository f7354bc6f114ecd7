/* The fields of each type of job. schemas/job.json says the same, and a test compares the two. */
#pragma once

#include "lib/util/field.h"

struct job_shape {
    const char *type;
    const char *op; /* NULL if the type has no operations */
    bool needs_session;
    const struct field *fields;
};

/* The fields of every job. */
extern const struct field job_common_fields[];

/* Ends with a row without a type. */
extern const struct job_shape job_shapes[];

/* The values of the metrics' label `type`, by number: each type of job, then "unknown", then NULL.
 */
#define MAX_JOB_TYPES 16
const char *job_type_name(size_t number);
size_t job_type_number(const char *type);
