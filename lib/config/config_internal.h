/* What config.c and its parts share. config_load calls the first four in this order. */
#pragma once

#include "lib/config/config.h"

bool config_read_file(struct config *config, const char *path, struct error *err);
bool config_read_variables(struct config *config, struct error *err);
bool config_read_flags(struct config *config, const json_object *flags, struct error *err);
bool config_check(const struct config *config, struct error *err);

const char *config_text_setting(const struct config *config, const char *name);

/* The variable of a key, for the caller to free. */
char *config_variable(const char *key);

/* The key that is wrong, or NULL. */
const char *profile_find_invalid_key(const struct profile *profile, struct error *err);
void profile_free(struct profile *profile);
