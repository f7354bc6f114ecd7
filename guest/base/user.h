/* The users and groups of the image. The guest is static and so has no NSS: it reads /etc/passwd
 * and /etc/group itself. Jobs may have replaced those, so one that is not a regular file counts as
 * empty, and no read blocks. */
#pragma once

#include <limits.h>

#include "guest/base/identity.h"
#include "proto/account.h"

struct user {
    struct credentials ids;
    char name[LOGIN_NAME_MAX];
    char home[PATH_MAX];
    char shell[PATH_MAX];
};

/* The profile's user_name and home, each NULL if it has none. Call it first, with lasting strings.
 */
void user_set_default(const char *name, const char *home);
const char *user_default_home(void);
bool user_has_custom_home(void);

/* Looks up a name, or else an id. An id needs no entry: its group then has the same id. */
bool user_find(struct user *user, const char *name, struct error *err);
bool user_find_id(struct user *user, uid_t uid); /* fills `user` in even if it has no entry */
bool user_find_group(gid_t *gid, const char *name, struct error *err);

/* The user that a job's field `user` names, or the default user for NULL. It fails for any other
 * in a sandbox without root. */
bool user_of_job(struct user *user, const char *name, struct error *err);

/* Adds entries for root and the default user, and their groups, where the image has none. The
 * profile's user_name and home replace what it has. */
bool user_add_entries(uid_t default_user, struct error *err);
