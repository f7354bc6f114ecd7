/* How a sandbox of E2B's API maps to a session. Its id is that of the session's exposure of every
 * port. The session's name and the access tokens derive from it, so no gateway stores anything. */
#pragma once

#include "gateway/core/keys.h"
#include "proto/port.h"

#define ENVD_PORT 49983
#define INTERPRETER_PORT 49999
#define E2B_SESSION_PREFIX "e2b-"
#define SANDBOX_ID_SIZE (EXPOSURE_ID_DIGITS + 1)

struct e2b_session_name {
    char text[sizeof E2B_SESSION_PREFIX + 24];
};

struct e2b_token {
    char text[KEY_ID_SIZE + MAC_DIGITS];
};

bool e2b_is_sandbox_id(const char *text); /* by its form; `text` may be NULL */

/* The id cannot be found from it. */
struct e2b_session_name e2b_session_of(const char *sandbox_id);

/* It names its key, and so ends with it. */
struct e2b_token e2b_token_of(const struct api_key *key, const char *sandbox_id);

/* The record, among `keys`, of the key whose token for that sandbox this is, or NULL. */
json_object *e2b_token_find_key(const json_object *keys, const char *token, const char *sandbox_id);
