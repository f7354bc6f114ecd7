/* The API keys: one document in the blob store, which has only their hashes. docs/storage.md has
 * its format. The functions that take a store block. */
#pragma once

#include "lib/store/store.h"
#include "lib/util/message.h"

#define KEY_ID_SIZE 17

/* A key without `profiles` may use all. `token_secret` signs the tokens that end with it. */
#define API_KEY(F)                                                                                 \
    F(TEXT, id)                                                                                    \
    F(WORD, tenant)                                                                                \
    F(TEXT, name) F(TEXTS, profiles) F(TIME, created_at) F(DIGEST, digest) F(TEXT, token_secret)
MESSAGE(api_key, API_KEY)

/* An object of each key's record by its id, for the caller to release. */
json_object *keys_load(struct store *store, struct error *err);

/* The record of a key as its client presents it, or NULL. */
json_object *keys_find(const json_object *keys, const char *secret);

/* Stores a new key with the tenant, name and profiles of `wanted`. Returns its secret to free. */
char *keys_create(struct store *store, const struct api_key *wanted, struct error *err);

/* Removes the key `id`, or if that is NULL, all those of `tenant`. */
bool keys_remove(struct store *store, const char *id, const char *tenant, size_t *count,
                 struct error *err);

/* By their form: whether the text is a key, and whether it has one anywhere. */
bool key_is_secret(const char *text);
bool key_is_within(const char *text);

const char *key_id_of(const char *secret, char id[KEY_ID_SIZE]);
