/* What the name of a template stands for: a profile, or a named snapshot. */
#pragma once

#include "gateway/e2b/base/call.h"
#include "lib/util/text.h"

/* A snapshot's id is its name with this tag. A name that has it is first taken for a snapshot's,
 * so that no profile can hide one. */
#define SNAPSHOT_TAG ":default"

struct template_name {
    char text[WORD_MAX + 1]; /* empty if no template can have the name */
};

struct template_name template_name_of(const char *given); /* without the tag */

struct template_source {
    struct template_name name;
    bool is_snapshot;
};

/* The first that exists is the template. */
struct template_sources {
    struct template_source items[3];
    size_t count;
};

/* It leaves out the profiles that the key may not use. */
struct template_sources template_sources_of(const struct api_key *key, const char *given);

/* Whether a job that used the source has failed because there is no such thing. */
bool template_source_is_missing(const struct template_source *source, const json_object *result);

/* Why none of the sources exists, and what to do. For the caller to free. */
char *template_explain_missing(const struct api_key *key, const char *given);

/* A new job whose `session_info` describes the profile without any session's choices. */
json_object *template_profile_job(const struct e2b_call *call, const char *profile);

/* New jobs that list named snapshots: those after a cursor, or only the first that sorts at or
 * after a name. */
json_object *template_snapshots_job(const struct e2b_call *call, const char *cursor);
json_object *template_snapshot_job(const struct e2b_call *call, const struct template_name *name);
