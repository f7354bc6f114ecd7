/* The sites of all of a config's profiles, and what they need of this host. These calls block. */
#pragma once

#include "lib/store/store.h"
#include "worker/backend/backend.h"
#include "worker/backend/home.h"

#define MARK_KEY ".fleet.json" /* in the blob store; no tenant's name starts with a dot */

struct sites {
    struct home home;
    struct backend_host host;
    char fleet[48];
    struct site **items; /* in the order of the profiles; NULL until it is open */
    size_t count;

    bool are_probed; /* set on the loop, once all are open */
    struct health state_dir_health;
};

#define AUTO_SITES CLEANUP(sites_close)

/* Makes the home and loads the guest. The caller calls sites_close either way. */
bool sites_prepare(struct sites *sites, const struct config *config, struct error *err);

/* Sets `fleet`: the setting, or else a digest of the fleet's Redis prefix, its jobs topic, and a
 * random mark that the first worker leaves in the store. So it outlasts an emptied Redis. */
bool sites_identify(struct sites *sites, struct store *store, struct error *err);

/* Opens those that are not open yet, and stops at the first that fails. */
bool sites_open(struct sites *sites, struct error *err);

/* These give NULL if there is none. */
struct site *sites_of_profile(const struct sites *sites, const char *profile);
struct site *sites_in_reach(const struct sites *sites, const char *reach);

/* Destroys every sandbox of the fleet in reach. No worker may be running. */
bool sites_clear(struct sites *sites, struct error *err);
void sites_close(struct sites *sites);
