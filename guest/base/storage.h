/* Checks that the sandbox's storage still has what its programs wrote, before any reply is sent.
 *
 * A write to a sparse disk image succeeds in memory and fails later if the host's disk is full, and
 * a workspace can be deleted from outside. After either, the guest exits without replying, so that
 * the session returns to its latest snapshot instead of saving the damage. */
#pragma once

#include "lib/util/error.h"

/* With `flushes`, each check syncs the workspace's file system, which the sandbox must not share.
 * An overlay does not report write errors, so pass its upper layer as `upper`; otherwise -1. */
bool storage_start(bool flushes, int upper, struct error *err);

/* The descriptor that a child must keep open, or -1. */
int storage_child_fd(void);

/* For a child of the guest, before it reports. It blocks, and never returns if data was lost. A
 * child that cannot have written does not wait for the writes of other jobs to be synced. */
void storage_check_in_child(bool may_have_written);

/* For the guest: after a restore, and when a child has died before its check. It blocks. */
void storage_check(void);

/* For a save, which must not take a deletion from outside for a change. It syncs nothing. */
void storage_check_exists(void);

/* For the guest. Exits if a check has failed. */
void storage_exit_if_lost(void);
