#include "guest/snapshot/inodes.h"

static struct table first_names;
static int64_t bytes;

static uint64_t inode_key(const void *entry)
{
    return ((const struct entry *)entry)->now.inode;
}

struct entry *inodes_first_name(uint64_t inode)
{
    return table_get(&first_names, inode_key, inode);
}

/* Either may be NULL. */
static void replace_first(const struct entry *old, struct entry *entry)
{
    if (old) {
        table_remove(&first_names, inode_key, old);
        bytes -= old->now.bytes;
    }
    if (entry) {
        table_add(&first_names, inode_key, entry);
        bytes += entry->now.bytes;
    }
}

void inodes_add(struct entry *entry)
{
    struct entry *first = inodes_first_name(entry->now.inode);
    entry->next_name = first ? first : entry;
    entry->previous_name = first ? first->previous_name : entry;
    entry->next_name->previous_name = entry;
    entry->previous_name->next_name = entry;
    if (!first)
        replace_first(NULL, entry);
}

void inodes_remove(struct entry *entry)
{
    if (inodes_first_name(entry->now.inode) == entry)
        replace_first(entry, entry->next_name == entry ? NULL : entry->next_name);
    entry->next_name->previous_name = entry->previous_name;
    entry->previous_name->next_name = entry->next_name;
}

void inodes_make_first(struct entry *entry)
{
    replace_first(inodes_first_name(entry->now.inode), entry);
}

void inodes_mark_other_names(const struct entry *entry, unsigned marks)
{
    for (struct entry *other = entry->next_name; other != entry; other = other->next_name)
        index_mark(other, marks);
}

int64_t inodes_bytes(void)
{
    return bytes;
}
