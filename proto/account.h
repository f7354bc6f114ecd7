/* The default user's entries in a sandbox's /etc. The guest writes them where it has root, and
 * elsewhere the backend does. */
#pragma once

#include "lib/util/buf.h"

/* The default user has this name unless the profile or the image has another for its id. */
#define DEFAULT_USER_NAME "sandbox"

/* A sandbox whose profile has a `home` gets the script, and its commands get the variable. */
#define LOGIN_SCRIPT_DIR "etc/profile.d"
#define LOGIN_SCRIPT LOGIN_SCRIPT_DIR "/00-boxfleet.sh"
#define LOGIN_PATH_VARIABLE "SANDBOX_PATH"
extern const char embedded_login_path_sh[];

/* Both take the text of /etc/passwd or /etc/group. */

bool account_has_id(const char *database, unsigned id);

/* Appends `database` to `out`, with the line `entry` in place of any with its name. It precedes the
 * others with its id, so lookups by id find it, and their names keep working. */
void account_put(struct buf *out, const char *database, const char *entry);
