/* A fast keyed hash, to tell whether something has changed. It is not cryptographic: a sandbox that
 * finds a collision loses only its own changes. The key is random, and lasts as long as the guest.
 */
#pragma once

#include "lib/util/mem.h"

void hash_init(void);

/* These never return 0, which can therefore stand for "unknown". */
uint64_t hash_bytes(uint64_t seed, const void *data, size_t len);
uint64_t hash_number(uint64_t seed, uint64_t number);

uint64_t hash_random(void);
