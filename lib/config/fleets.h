/* Several fleets in one config file. The top of the file is the fleet "default". Each entry of
 * `fleets` is one more, with its own tenants, topics, Redis keys and store. A file without `fleets`
 * has only the first. */
#pragma once

#include "lib/config/config.h"

#define DEFAULT_FLEET "default"
#define MAX_FLEETS 32
#define MAX_FLEET_NAME 40

/* Each fleet's config lives as long as `config`. The default one is first. */
size_t fleets_count(const struct config *config);
const struct config *fleets_at(const struct config *config, size_t index);
const struct config *fleets_of_tenant(const struct config *config, const char *tenant);
json_object *fleets_listed_tenants(const struct config *config); /* a new array, or NULL */

const char *fleet_name(const struct config *config);
char *fleet_list_others(const struct config *config); /* their names, or NULL if it is alone */
bool fleet_has_tenant(const struct config *config, const char *tenant);
bool fleet_check_tenant(const struct config *config, const char *tenant, struct error *err);

/* Whether a program that works on every fleet should work on this one: it is the one that the
 * setting `fleet` has chosen, or none is chosen. */
bool fleets_include(const struct config *config, size_t index);

/* Turns `config` into that of the tenant's fleet, unless a fleet is chosen already. */
void fleets_choose_by_tenant(struct config *config, const char *tenant);
