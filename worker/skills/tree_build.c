/* Builds a skill tree from archive entries or inline text, within the size limits. */
#include "worker/skills/tree.h"

#include <limits.h>
#include <string.h>

#include "lib/fs/tree.h"
#include "lib/util/text.h"
#include "proto/paths.h"

/* Skipped entries still take time to read, so they are limited too, at this multiple. */
#define SKIPPED_FACTOR 8
#define NAME_BYTES_EACH 300

struct file_writer {
    struct skill_tree *tree;
    struct skill_tree_entry *entry;
    char start[2];
};

static bool too_many_bytes(const struct skill_tree *tree, const char *path, struct error *err)
{
    return error_set(err, ERROR_TOO_LARGE,
                     "at \"%.500s\" the skill unpacks to over %lld bytes (skill_max_bytes)", path,
                     (long long)tree->config->skill_max_bytes);
}

static bool write_content(void *arg, struct bytes data, struct error *err)
{
    struct file_writer *file_writer = arg;
    struct skill_tree *tree = file_writer->tree;
    struct skill_tree_entry *entry = file_writer->entry;
    if ((int64_t)data.len > tree->config->skill_max_bytes - tree->bytes)
        return too_many_bytes(tree, entry->path, err);
    for (size_t i = 0; i < data.len && entry->size + (int64_t)i < 2; i++)
        file_writer->start[entry->size + (int64_t)i] = data.data[i];
    entry->size += (int64_t)data.len;
    tree->bytes += (int64_t)data.len;
    return tree->may_continue(tree->arg, err) && spool_write(&tree->spool, data, err);
}

static void end_file(struct file_writer *file_writer)
{
    if (memcmp(file_writer->start, "#!", 2) == 0)
        file_writer->entry->executable = true;
    file_writer->entry->content =
        mem_strdup(digest_hex(spool_digest(&file_writer->tree->spool).text));
}

static bool any_part(const char *path, bool (*test)(const char *name))
{
    AUTO_FREE char *parts = mem_strdup(path);
    for (char *rest = parts, *part; (part = strsep(&rest, "/"));)
        if (test(part))
            return true;
    return false;
}

static bool is_too_long(const char *name)
{
    return strlen(name) > NAME_MAX;
}

/* Every SKILL.md is kept, so that the error for a wrong `subdir` can list the valid ones. */
static bool is_wanted(const struct skill_tree *tree, const char *path)
{
    if (!*path || any_part(path, path_is_excluded))
        return false;
    if (!tree->subdir || path_is_skill_doc(path_base(path)))
        return true;
    AUTO_FREE char *whole = mem_printf("/%s/", path);
    AUTO_FREE char *part = mem_printf("/%s/", tree->subdir);
    return strstr(whole, part);
}

/* Sets *added to the new entry, or to NULL if it is skipped. */
static bool add(struct skill_tree *tree, const struct tar_entry *entry,
                struct skill_tree_entry **added, struct error *err)
{
    const struct config *config = tree->config;
    *added = NULL;
    AUTO_FREE char *path = path_clean_relative(entry->path);
    if (!path)
        return error_set(
            err, ERROR_INVALID_SKILL,
            "the entry \"%.500s\" is outside the skill: paths must be relative, without ..",
            entry->path);
    bool wanted = is_wanted(tree, path);
    if (entry->size > (wanted ? config->skill_max_bytes - tree->bytes
                              : SKIPPED_FACTOR * config->skill_max_bytes - tree->seen_bytes))
        return too_many_bytes(tree, path, err);
    tree->seen_bytes += MAX(entry->size, 0);
    tree->file_count += wanted && entry->type != TAR_DIR;
    tree->name_bytes += wanted ? strlen(path) + (entry->target ? strlen(entry->target) : 0) : 0;
    if (tree->file_count > config->skill_max_files ||
        (int64_t)tree->count > 2 * config->skill_max_files ||
        ++tree->seen > 2 * SKIPPED_FACTOR * config->skill_max_files + 10000 ||
        (int64_t)tree->name_bytes > NAME_BYTES_EACH * config->skill_max_files + MIB)
        return error_set(
            err, ERROR_TOO_LARGE,
            "the skill has over %lld files (skill_max_files), or more directories or longer "
            "paths than that allows",
            (long long)config->skill_max_files);
    if (!wanted)
        return tree->may_continue(tree->arg, err);
    if (strlen(path) > TREE_PATH_MAX || any_part(path, is_too_long) ||
        (entry->target && strlen(entry->target) > TREE_PATH_MAX))
        return error_set(
            err, ERROR_INVALID_SKILL,
            "the entry \"%.500s\" is too long: a path may have %d bytes, and a name %d", path,
            TREE_PATH_MAX, NAME_MAX);

    tree->entries = mem_grow(tree->entries, tree->count, sizeof *tree->entries);
    *added = &tree->entries[tree->count];
    **added = (struct skill_tree_entry){STEAL(path), entry->type,
                                        entry->type == TAR_FILE && entry->mode & 0111,
                                        tree->spool.size, .order = tree->count};
    tree->count++;
    return true;
}

/* A hard link is a second name for an earlier file, and becomes a copy of it. */
static bool copy_earlier(struct skill_tree *tree, struct skill_tree_entry *link, const char *target,
                         struct error *err)
{
    AUTO_FREE char *path = path_clean_relative(target);
    if (!tree->files_by_path)
        tree->files_by_path = json_object_new_object();
    for (; tree->indexed < link->order; tree->indexed++)
        if (tree->entries[tree->indexed].type == TAR_FILE)
            js_set_int(tree->files_by_path, tree->entries[tree->indexed].path,
                       (int64_t)tree->indexed);
    int64_t index = path ? js_int(tree->files_by_path, path, -1) : -1;
    if (index < 0)
        return error_set(
            err, ERROR_INVALID_SKILL,
            "\"%.500s\" is a hard link to \"%.500s\", which is not a file of the skill", link->path,
            target);
    const struct skill_tree_entry *previous = &tree->entries[index];
    if (previous->size > tree->config->skill_max_bytes - tree->bytes)
        return too_many_bytes(tree, link->path, err);
    tree->bytes += previous->size;
    *link =
        (struct skill_tree_entry){link->path,       TAR_FILE,       previous->executable,
                                  previous->offset, previous->size, mem_strdup(previous->content),
                                  link->order};
    return true;
}

bool skill_tree_add_archive(struct skill_tree *tree, struct tar_reader *reader, struct error *err)
{
    for (struct tar_entry entry; tar_next(reader, &entry, err);) {
        struct file_writer file_writer = {tree};
        if (entry.type == TAR_END)
            return true;
        if (!add(tree, &entry, &file_writer.entry, err))
            return false;
        if (!file_writer.entry)
            continue;
        if (entry.type == TAR_SYMLINK)
            file_writer.entry->content = mem_strdup(entry.target);
        if (entry.type == TAR_HARDLINK && !copy_earlier(tree, file_writer.entry, entry.target, err))
            return false;
        if (entry.type != TAR_FILE)
            continue;
        if (!tar_copy(reader, (struct sink){write_content, &file_writer}, err))
            return err->code == ERROR_DAMAGED
                       ? error_prefix(err, "at \"%.500s\"", file_writer.entry->path)
                       : false;
        end_file(&file_writer);
    }
    return false;
}

bool skill_tree_add_text(struct skill_tree *tree, const char *path, struct bytes text,
                         struct error *err)
{
    AUTO_FREE char *slashed = mem_strdup(path);
    for (char *at = slashed; (at = strchr(at, '\\'));)
        *at = '/';
    bool dir = text_ends(slashed, "/");
    if (!*path || (dir && text.len))
        return error_set(err, ERROR_INVALID_SKILL, "\"%.500s\" in \"contents\" is not a file path",
                         path);

    struct file_writer file_writer = {tree};
    struct tar_entry entry = {dir ? TAR_DIR : TAR_FILE, slashed, .size = (int64_t)text.len};
    if (!add(tree, &entry, &file_writer.entry, err))
        return false;
    if (!file_writer.entry || dir)
        return true;
    if (!write_content(&file_writer, text, err))
        return false;
    end_file(&file_writer);
    return true;
}

void skill_tree_free(struct skill_tree *tree)
{
    for (size_t i = 0; i < tree->count; i++) {
        free(tree->entries[i].path);
        free(tree->entries[i].content);
    }
    free(tree->entries);
    json_object_put(tree->files_by_path);
    spool_free(&tree->spool);
}
