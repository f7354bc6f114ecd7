/* Builds a skill tree from archive entries or inline text, within the size limits. */
#include "worker/skills/listing.h"

#include <limits.h>
#include <string.h>

#include "lib/fs/tree.h"
#include "lib/util/path.h"
#include "lib/util/text.h"

/* Skipped entries still take time to read, so they are limited too, at this multiple. */
#define LEFT_OUT_FACTOR 8
#define NAME_BYTES_EACH 300

struct filling {
    struct listing *listing;
    struct listed *entry;
    char start[2];
};

static bool too_many_bytes(const struct listing *listing, const char *path, struct error *err)
{
    return error_set(err, ERROR_TOO_LARGE,
                     "at \"%.500s\" the skill unpacks to over %lld bytes (skill_max_bytes)", path,
                     (long long)listing->config->skill_max_bytes);
}

static bool fill(void *arg, struct bytes data, struct error *err)
{
    struct filling *filling = arg;
    struct listing *listing = filling->listing;
    struct listed *entry = filling->entry;
    if ((int64_t)data.len > listing->config->skill_max_bytes - listing->bytes)
        return too_many_bytes(listing, entry->path, err);
    for (size_t i = 0; i < data.len && entry->size + (int64_t)i < 2; i++)
        filling->start[entry->size + (int64_t)i] = data.data[i];
    entry->size += (int64_t)data.len;
    listing->bytes += (int64_t)data.len;
    return listing->may_continue(listing->arg, err) && spool_write(&listing->spool, data, err);
}

static void end_file(struct filling *filling)
{
    if (memcmp(filling->start, "#!", 2) == 0)
        filling->entry->executable = true;
    filling->entry->essence = mem_strdup(digest_hex(spool_digest(&filling->listing->spool).text));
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
static bool is_wanted(const struct listing *listing, const char *path)
{
    if (!*path || any_part(path, path_is_left_out))
        return false;
    if (!listing->subdir || path_is_skill_doc(path_base(path)))
        return true;
    AUTO_FREE char *whole = mem_printf("/%s/", path);
    AUTO_FREE char *part = mem_printf("/%s/", listing->subdir);
    return strstr(whole, part);
}

/* Sets *added to the new entry, or to NULL if it is skipped. */
static bool add(struct listing *listing, const struct tar_entry *entry, struct listed **added,
                struct error *err)
{
    const struct config *config = listing->config;
    *added = NULL;
    AUTO_FREE char *path = path_clean_relative(entry->path);
    if (!path)
        return error_set(
            err, ERROR_INVALID_SKILL,
            "the entry \"%.500s\" is outside the skill: paths must be relative, without ..",
            entry->path);
    bool wanted = is_wanted(listing, path);
    if (entry->size > (wanted ? config->skill_max_bytes - listing->bytes
                              : LEFT_OUT_FACTOR * config->skill_max_bytes - listing->seen_bytes))
        return too_many_bytes(listing, path, err);
    listing->seen_bytes += MAX(entry->size, 0);
    listing->file_count += wanted && entry->type != TAR_FOLDER;
    listing->name_bytes += wanted ? strlen(path) + (entry->target ? strlen(entry->target) : 0) : 0;
    if (listing->file_count > config->skill_max_files ||
        (int64_t)listing->count > 2 * config->skill_max_files ||
        ++listing->seen > 2 * LEFT_OUT_FACTOR * config->skill_max_files + 10000 ||
        (int64_t)listing->name_bytes > NAME_BYTES_EACH * config->skill_max_files + MIB)
        return error_set(
            err, ERROR_TOO_LARGE,
            "the skill has over %lld files (skill_max_files), or more directories or longer "
            "paths than that allows",
            (long long)config->skill_max_files);
    if (!wanted)
        return listing->may_continue(listing->arg, err);
    if (strlen(path) > TREE_PATH_MAX || any_part(path, is_too_long) ||
        (entry->target && strlen(entry->target) > TREE_PATH_MAX))
        return error_set(
            err, ERROR_INVALID_SKILL,
            "the entry \"%.500s\" is too long: a path may have %d bytes, and a name %d", path,
            TREE_PATH_MAX, NAME_MAX);

    listing->entries = mem_grow(listing->entries, listing->count, sizeof *listing->entries);
    *added = &listing->entries[listing->count];
    **added =
        (struct listed){STEAL(path), entry->type, entry->type == TAR_FILE && entry->mode & 0111,
                        listing->spool.size, .order = listing->count};
    listing->count++;
    return true;
}

/* A hard link is a second name for an earlier file, and becomes a copy of it. */
static bool copy_earlier(struct listing *listing, struct listed *link, const char *target,
                         struct error *err)
{
    AUTO_FREE char *path = path_clean_relative(target);
    if (!listing->files_by_path)
        listing->files_by_path = json_object_new_object();
    for (; listing->indexed < link->order; listing->indexed++)
        if (listing->entries[listing->indexed].type == TAR_FILE)
            js_set_int(listing->files_by_path, listing->entries[listing->indexed].path,
                       (int64_t)listing->indexed);
    int64_t index = path ? js_int(listing->files_by_path, path, -1) : -1;
    if (index < 0)
        return error_set(
            err, ERROR_INVALID_SKILL,
            "\"%.500s\" is a hard link to \"%.500s\", which is not a file of the skill", link->path,
            target);
    const struct listed *earlier = &listing->entries[index];
    if (earlier->size > listing->config->skill_max_bytes - listing->bytes)
        return too_many_bytes(listing, link->path, err);
    listing->bytes += earlier->size;
    *link = (struct listed){link->path,      TAR_FILE,      earlier->executable,
                            earlier->offset, earlier->size, mem_strdup(earlier->essence),
                            link->order};
    return true;
}

bool listing_add_archive(struct listing *listing, struct tar_reader *reader, struct error *err)
{
    for (struct tar_entry entry; tar_next(reader, &entry, err);) {
        struct filling filling = {listing};
        if (entry.type == TAR_END)
            return true;
        if (!add(listing, &entry, &filling.entry, err))
            return false;
        if (!filling.entry)
            continue;
        if (entry.type == TAR_SYMLINK)
            filling.entry->essence = mem_strdup(entry.target);
        if (entry.type == TAR_HARDLINK && !copy_earlier(listing, filling.entry, entry.target, err))
            return false;
        if (entry.type != TAR_FILE)
            continue;
        if (!tar_copy(reader, (struct sink){fill, &filling}, err))
            return err->code == ERROR_DAMAGED &&
                   error_prefix(err, "at \"%.500s\"", filling.entry->path);
        end_file(&filling);
    }
    return false;
}

bool listing_add_text(struct listing *listing, const char *path, struct bytes text,
                      struct error *err)
{
    AUTO_FREE char *slashed = mem_strdup(path);
    for (char *at = slashed; (at = strchr(at, '\\'));)
        *at = '/';
    bool folder = text_ends(slashed, "/");
    if (!*path || (folder && text.len))
        return error_set(err, ERROR_INVALID_SKILL, "\"%.500s\" in \"contents\" is not a file path",
                         path);

    struct filling filling = {listing};
    struct tar_entry entry = {folder ? TAR_FOLDER : TAR_FILE, slashed, .size = (int64_t)text.len};
    if (!add(listing, &entry, &filling.entry, err))
        return false;
    if (!filling.entry || folder)
        return true;
    if (!fill(&filling, text, err))
        return false;
    end_file(&filling);
    return true;
}

void listing_free(struct listing *listing)
{
    for (size_t i = 0; i < listing->count; i++) {
        free(listing->entries[i].path);
        free(listing->entries[i].essence);
    }
    free(listing->entries);
    json_object_put(listing->files_by_path);
    spool_free(&listing->spool);
}
