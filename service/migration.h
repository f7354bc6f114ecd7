/* Migrates Redis's keys from the previous layout, with coord/lua/migrate.lua. Until that is done
 * Redis refuses the daemon's other scripts, so the daemon waits and is not ready. */
#pragma once

#include "service/daemon.h"

/* Does nothing until the daemon's link is refused for an old layout. */
struct migration *migration_watch(struct daemon *daemon);

/* Why the migration cannot proceed, or NULL. */
const char *migration_obstacle(const struct migration *migration);

/* After the daemon's link_pool has been freed. */
void migration_free(struct migration *migration);
