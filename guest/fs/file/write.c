/* Replacing a file's contents, or appending to it. */
#include <string.h>
#include <unistd.h>

#include "guest/fs/file/copy.h"
#include "guest/fs/file/encoding.h"
#include "guest/fs/file/replace.h"
#include "guest/fs/file/window.h"
#include "lib/net/frame.h"
#include "lib/util/text.h"

#define EXAMINED_BEFORE_OVERWRITE MIB

struct write {
    struct file_job *job;
    struct resolved_path target;
    struct buf content; /* of text; bytes may be of any size, and stay in the job's input */
    bool is_text;
};

static void write_free(struct write *self)
{
    resolved_path_free(&self->target);
    buf_free(&self->content);
}

static bool write_content(void *arg, int fd, struct error *err)
{
    const struct write *self = arg;
    struct copy copy = {.job = self->job,
                        .from = self->job->input,
                        .to = fd,
                        .path = self->target.path,
                        .frees_source = true};
    if (!self->is_text)
        return copy_range(&copy, 0, INT64_MAX, err);
    return fs_write_all(fd, buf_bytes(&self->content)) || file_fail(err, self->target.path);
}

/* A file that may be written but not read counts as UTF-8. */
static bool inspect(const struct write *self, struct encoding *encoding, int64_t limit,
                    struct error *err)
{
    struct error ignored;
    AUTO_FD int fd = resolved_path_open(&self->target, O_RDONLY, &ignored);
    *encoding = (struct encoding){.charset = {.width = 1}};
    return fd < 0 || encoding_examine(encoding, self->job, fd, limit, err);
}

/* Puts text that will be appended into the file's encoding, or refuses it if that is unknown. */
static bool encode_addition(struct write *self, struct error *err)
{
    struct bytes text = buf_bytes(&self->content);
    bool is_ascii = text_is_ascii(text);
    struct encoding encoding;
    if (!inspect(self, &encoding, is_ascii ? 0 : INT64_MAX, err))
        return false;
    if (encoding.is_binary && !memchr(text.data, 0, text.len))
        return error_set(err, ERROR_INVALID_JOB,
                         "%.1000s has NUL bytes, so it is binary or UTF-16 without a byte-order "
                         "mark, and appending text could damage it: append bytes, as base64",
                         self->target.path);
    if (encoding.is_unknown)
        return error_set(err, ERROR_INVALID_JOB,
                         "%.1000s is not UTF-8 and its encoding is unknown, so only ASCII text can "
                         "be appended to it: " CONVERT_HINT,
                         self->target.path);
    struct buf encoded = {0};
    charset_encode(&encoded, &encoding.charset, text);
    buf_free(&self->content);
    self->content = encoded;
    return true;
}

static bool append(struct write *self, struct error *err)
{
    AUTO_FD int fd = resolved_path_open_data(&self->target, O_WRONLY | O_APPEND, err);
    if (fd < 0 || (self->is_text && !encode_addition(self, err)) ||
        !replace_set_attributes(&self->target, self->job, fd, err))
        return false;
    off_t size = lseek(fd, 0, SEEK_END);
    if (!write_content(self, fd, err)) {
        if (S_ISREG(self->target.status.st_mode) && ftruncate(fd, size) != 0)
            error_prefix(err, "a part was appended");
        return false;
    }
    self->job->answer.size = lseek(fd, 0, SEEK_END);
    return true;
}

/* For a file of unknown encoding. Fails if the content has text that a read of it showed. */
static bool refuse_garbled(const struct write *self, struct error *err)
{
    AUTO_FD int fd = resolved_path_open(&self->target, O_RDONLY, err);
    AUTO_WINDOW struct window window = {.job = self->job, .fd = fd};
    if (fd < 0 || !window_fill(&window, EXAMINED_BEFORE_OVERWRITE, err))
        return false;
    AUTO_FREE char *word =
        encoding_find_repeated_word(buf_bytes(&window.data), buf_bytes(&self->content));
    if (!word)
        return true;
    return error_set(err, ERROR_INVALID_JOB,
                     "%.1000s is not UTF-8, and \"content\" repeats \"%s\" as a read shows it, "
                     "which may be garbled. Remove the file first, or " CONVERT_HINT,
                     self->target.path, word);
}

static bool overwrite(struct write *self, struct error *err)
{
    struct encoding before = {.charset = {.width = 1}};
    if (self->is_text && self->target.exists &&
        !inspect(self, &before, EXAMINED_BEFORE_OVERWRITE, err))
        return false;
    struct bytes text = buf_bytes(&self->content);
    bool was_unknown_text = before.is_unknown && !before.is_binary;
    if (was_unknown_text && !refuse_garbled(self, err))
        return false;
    if (!replace_file(&self->target, self->job, write_content, self, err))
        return false;
    if (before.charset.width > 1 || was_unknown_text)
        file_warn(self->job, "the file was %s, and is now UTF-8",
                  before.is_unknown ? "in another encoding" : charset_name(&before.charset));
    else if (before.charset.mark && !charset_from_bom(text).mark)
        file_warn(self->job, "the file had a byte-order mark, and now has none");
    return true;
}

bool file_write(struct file_job *job, struct error *err)
{
    CLEANUP(write_free)
    struct write self = {.job = job, .target = NO_RESOLVED_PATH, .is_text = !job->request.raw};
    if (self.is_text && !fs_read_all(job->input, &self.content, FRAME_OPEN_MAX))
        return error_system(err, "reading the content");
    bool appends = job->request.append;
    if (!resolved_path_find(&self.target, job, job->request.path, RESOLVE_NEW, err) ||
        !(appends && self.target.exists ? append(&self, err) : overwrite(&self, err))) {
        resolved_path_remove_new_dirs(&self.target);
        return false;
    }
    job->answer.created = !self.target.exists;
    return true;
}
