/* Checks that everything that can be restored is whole: each session's record, history and
 * checkpoint of format 1, and each named snapshot. It only reads, and is safe beside a running
 * fleet: before it reports damage, it checks that the snapshot could not have been collected. */
#pragma once

#include "lib/util/message.h"
#include "worker/snapshot/verify_tree.h"

/* clang-format off */
/* Something that cannot be restored. With neither `session` nor `name`, a damaged record. */
#define VERIFY_FINDING(F)                                                                          \
    F(TEXT, tenant) F(TEXT, session) F(TEXT, snapshot) F(TEXT, name) F(TEXTS, problems)
/* clang-format on */
MESSAGE(verify_finding, VERIFY_FINDING)

struct verify {
    /* Set by the caller. The repo's tenant may be NULL for verify_store, to check them all. */
    struct repo repo;
    void (*report)(void *arg, const struct verify_finding *finding);
    void *arg;

    int64_t sessions;
    int64_t snapshots; /* one in a history that also has a name counts twice */
    int64_t findings;
    struct tree_verifier trees;
};

#define AUTO_VERIFY CLEANUP(verify_free)

/* These block. Damage is reported, and is no failure. */
bool verify_store(struct verify *verify, struct error *err);
bool verify_snapshot(struct verify *verify, const char *id_or_name, struct error *err);

void verify_free(struct verify *verify);
