/* The entries of the present tree, by inode. Those that have the same one form a ring. */
#pragma once

#include "guest/snapshot/index.h"

void inodes_add(struct entry *entry);
void inodes_remove(struct entry *entry);

struct entry *inodes_first_name(uint64_t inode); /* or NULL */
void inodes_make_first(struct entry *entry);

void inodes_mark_other_names(const struct entry *entry, unsigned marks);

/* The bytes of all files. One with several names counts once. */
int64_t inodes_bytes(void);
