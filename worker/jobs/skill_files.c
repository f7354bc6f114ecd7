/* The skill job's operations on a package: files and read. Both read it to its end, since only
 * that verifies its digest. */
#include <string.h>

#include "lib/util/text.h"
#include "proto/paths.h"
#include "worker/jobs/skill.h"
#include "worker/session/exec.h"

#define DEFAULT_PAGE 1000
#define DEFAULT_READ (50 * KIB)

typedef bool entry_fn(void *arg, struct tar_reader *reader, const struct tar_entry *entry,
                      struct error *err);

static bool scan_package(struct job_run *job, const char *skill, entry_fn *visit, void *arg,
                         struct error *err)
{
    json_object *catalog_entry = skill_lookup(job, skill, err);
    if (!catalog_entry)
        return false;
    AUTO_BLOB struct blob_reader package = {0};
    if (!blob_open(&package, context_blob_dir(&job->context, BLOB_DIR_SKILLS),
                   skill_entry_read(catalog_entry).package, err))
        return skill_store_error(skill, err);

    AUTO_TAR_READER struct tar_reader *reader = tar_reader_new(blob_source(&package));
    struct tar_entry entry;
    struct tar_totals totals;
    do {
        if (!context_may_continue(&job->context, err) || !tar_next(reader, &entry, err) ||
            !(entry.type == TAR_END ? tar_reader_finish(reader, &totals, err)
                                    : visit(arg, reader, &entry, err)))
            return skill_store_error(skill, err);
    } while (entry.type != TAR_END);
    js_set(job->outcome, "skill_info", skill_info(skill, catalog_entry));
    return true;
}

struct page {
    json_object *files;
    int64_t index;
    int64_t first;
    int64_t limit;
    size_t room;
    bool has_more;
};

static bool list_entry(void *arg, struct tar_reader *reader, const struct tar_entry *entry,
                       struct error *err)
{
    (void)reader;
    (void)err;
    struct page *page = arg;
    if (entry->type == TAR_DIR || page->index++ < page->first)
        return true;
    page->has_more |= (int64_t)js_len(page->files) >= page->limit || !page->room;
    if (page->has_more)
        return true;
    json_object *file = js_push_object(page->files);
    js_set_str(file, "path", entry->path);
    js_set_int(file, "size", entry->size);
    js_set_bool(file, "executable", entry->type == TAR_FILE && entry->mode & 0100);
    if (entry->type == TAR_SYMLINK)
        js_set_str(file, "link", entry->target);
    page->room -= MIN(page->room, js_text(file).len + 1);
    return true;
}

static bool list_files(struct job_run *job, struct error *err)
{
    const struct skill_files_job *spec = &job->spec.as.skill_files;
    const char *cursor = spec->cursor ? spec->cursor : "";
    if (cursor[strspn(cursor, "0123456789")] || strlen(cursor) > 9)
        return error_set(err, ERROR_NOT_FOUND,
                         "field \"cursor\" must be the \"next_cursor\" of an earlier page");
    AUTO_JS json_object *files = json_object_new_array();
    struct page page = {files, 0, strtoll(cursor, NULL, 10),
                        spec->limit ? spec->limit : DEFAULT_PAGE, job_result_room(job) / 2};
    if (!scan_package(job, spec->skill, list_entry, &page, err))
        return false;
    if (page.has_more)
        js_setf(job->outcome, "next_cursor", "%lld",
                (long long)page.first + (long long)js_len(files));
    js_set(job->outcome, "files", STEAL(files));
    return true;
}

struct excerpt {
    const char *path;
    int64_t from;
    int64_t max;
    int64_t size; /* -1 until it is found */
    int64_t at;
    char *link;
    char *similar; /* a path that differs only in case */
    struct buf data;
};

static bool take_part(void *arg, struct bytes data, struct error *err)
{
    (void)err;
    struct excerpt *excerpt = arg;
    int64_t start = MAX(excerpt->from - excerpt->at, 0);
    int64_t end = MIN(excerpt->from + excerpt->max - excerpt->at, (int64_t)data.len);
    if (start < end)
        buf_add(&excerpt->data, data.data + start, (size_t)(end - start));
    excerpt->at += (int64_t)data.len;
    return true;
}

static bool read_entry(void *arg, struct tar_reader *reader, const struct tar_entry *entry,
                       struct error *err)
{
    struct excerpt *excerpt = arg;
    const char *rest = path_below(excerpt->path, entry->path);
    if (rest && entry->type == TAR_SYMLINK) {
        AUTO_FREE char *dir = path_parent(entry->path);
        AUTO_FREE char *target = path_join(entry->target, rest);
        free(excerpt->link);
        excerpt->link = path_resolve(dir, target);
    }
    if (strcasecmp(excerpt->path, entry->path) == 0)
        mem_set(&excerpt->similar, entry->path);
    if (!rest || *rest || entry->type != TAR_FILE)
        return true;
    excerpt->size = entry->size;
    return tar_copy(reader, (struct sink){take_part, excerpt}, err);
}

static void report_excerpt(struct job_run *job, const struct excerpt *excerpt)
{
    struct bytes data = buf_bytes(&excerpt->data);
    bool base64 = text_equal(job->spec.as.skill_read.encoding, "base64");
    if (!base64 && excerpt->from + (int64_t)data.len < excerpt->size &&
        utf8_complete_len(data.data, data.len))
        data.len = utf8_complete_len(data.data, data.len);
    if (output_set(job->outcome, "content", data, base64))
        job_warn(job, "the file is not UTF-8: read it with \"encoding\": \"base64\"");

    int64_t next = excerpt->from + (int64_t)data.len;
    js_set_str(job->outcome, "encoding", base64 ? "base64" : "text");
    js_set_int(job->outcome, "size", excerpt->size);
    js_set_bool(job->outcome, "truncated", next < excerpt->size);
    if (next < excerpt->size)
        js_set_int(job->outcome, "next_byte_offset", next);
}

static bool read_file(struct job_run *job, struct error *err)
{
    enum { MAX_LINKS = 8 };
    const struct skill_read_job *spec = &job->spec.as.skill_read;
    const char *asked = spec->path;
    AUTO_FREE char *mount = path_join(SKILLS_ROOT, spec->skill);
    AUTO_FREE char *whole = path_resolve(mount, asked);
    AUTO_FREE char *path = mem_strdup(path_below(whole, mount));
    /* Escaping can make text six times as long. */
    size_t fits = job_result_room(job) / (text_equal(spec->encoding, "base64") ? 2 : 8);

    AUTO_FREE char *similar = NULL;
    for (int links = 0; path && links < MAX_LINKS; links++) {
        struct excerpt excerpt = {
            path, spec->byte_offset,
            MIN(spec->max_bytes ? spec->max_bytes : DEFAULT_READ, (int64_t)fits), .size = -1};
        bool scanned = scan_package(job, spec->skill, read_entry, &excerpt, err);
        if (scanned && excerpt.size >= 0)
            report_excerpt(job, &excerpt);
        mem_set(&similar, text_equal(excerpt.similar, path) ? NULL : excerpt.similar);
        free(excerpt.similar);
        mem_set(&path, excerpt.link ? excerpt.link + 1 : NULL);
        free(excerpt.link);
        buf_free(&excerpt.data);
        if (!scanned || excerpt.size >= 0)
            return scanned;
    }
    if (similar)
        return error_set(err, ERROR_NOT_FOUND,
                         "skill %s has no file \"%.500s\": did you mean \"%s\"?", spec->skill,
                         asked, similar);
    return skill_lookup(job, spec->skill, err) &&
           error_set(err, ERROR_NOT_FOUND,
                     "skill %s has no file \"%s\": the operation \"files\" lists them", spec->skill,
                     asked);
}

const struct job_handler skill_files_handler = {.perform = list_files};
const struct job_handler skill_read_handler = {.perform = read_file};
