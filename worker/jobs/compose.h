/* What the handlers of runs in the guest share to compose their requests. */
#pragma once

#include "worker/session/exec.h"
#include "worker/skills/alias.h"

#define DEFAULT_OUTPUT_LIMIT 65536

/* Adds the job's program, with its working directory, variables and input. */
bool compose_program(struct composer *composer, struct error *err);

/* The part of that which gives the program its variables: `env`, which may be NULL, over the
 * session's and the profile's, and the limits from which the guest derives defaults. */
void compose_environment(struct composer *composer, json_object *env);

/* `timeout_sec` is 0 for the default. */
void compose_timeout(struct composer *composer, double timeout_sec);

/* Appends the bytes of the job's field `name`, which are in `encoding`, to the run's input. */
bool compose_input(struct composer *composer, const char *name, struct bytes data,
                   const char *encoding, struct error *err);

/* Makes a blob the run's input, unless `id` is NULL. */
void compose_input_blob(struct composer *composer, const char *id);

/* Has the run's standard output stored as a blob, if the job succeeds. It must be repeatable. */
void compose_output_blob(struct composer *composer);

/* The value of the job's field `name`, but at most `max`, with a warning if the job asked for more.
 * A negative `asked` stands for `fallback`. */
int64_t compose_limit(struct job_run *job, const char *name, int64_t asked, int64_t fallback,
                      int64_t max);

/* How many bytes a result is sure to hold, as base64 or as text that may need escapes. */
int64_t compose_room(const struct job_run *job, bool base64);

/* Rewrites the aliases of skills' directories, and lists them in the outcome's `rewritten`. */
struct rewriter {
    struct composer *composer;
    struct alias *aliases;
    size_t count;
};

#define AUTO_REWRITER CLEANUP(rewriter_free)

struct rewriter rewriter_new(struct composer *composer);
void rewriter_free(struct rewriter *rewriter);

/* A word of the job, and a path that is then resolved against `base`. Both live as long as the
 * request. NULL on failure. */
const char *rewrite_word(struct rewriter *rewriter, const char *word, struct error *err);
const char *rewrite_path(struct rewriter *rewriter, const char *base, const char *path,
                         struct error *err);
