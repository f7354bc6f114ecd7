/* Scripts that Redis runs only for a session's owner. One that it refuses as "fenced" drops the
 * session. While Redis waits for this worker's announcement, a script is sent again and again. */
#pragma once

#include "worker/session/private.h"

/* Starts a script whose first arguments are the session and its fence. */
struct command fenced_script(const struct session *session, enum script script);

/* On the loop. They take over `fields`, which is NULL unless the script writes them. `fn` gets NULL
 * in place of a refusal or an error. */
void fenced_send(struct work *work, struct command *command, json_object *fields, redis_fn *fn,
                 void *arg);

/* The same for the session's task, which waits until `fn` has run on the loop. */
void fenced_await(struct work *work, struct command *command, json_object *fields, redis_fn *fn,
                  void *arg);

/* For a script that replies with one word, which is written to `verdict`. False if it was refused.
 */
#define VERDICT_SIZE 16
bool fenced_ask(struct work *work, struct command *command, json_object *fields,
                char verdict[VERDICT_SIZE], struct error *err);
