#include "tests/fuzz/archives.h"

#include <stdio.h>
#include <unistd.h>

#define BLOCK 512
#define SUM_AT 148
#define SUM_LEN 8
#define MAGIC_AT 257

static void fix_checksums(struct buf *tar)
{
    for (size_t at = 0; at + BLOCK <= tar->len; at += BLOCK) {
        char *header = tar->data + at;
        if (memcmp(header + MAGIC_AT, "ustar", 5) != 0)
            continue;
        memset(header + SUM_AT, ' ', SUM_LEN);
        unsigned sum = 0;
        for (size_t i = 0; i < BLOCK; i++)
            sum += (unsigned char)header[i];
        snprintf(header + SUM_AT, SUM_LEN, "%06o", sum);
    }
}

static void pack_lines(struct buf *tar, char *lines)
{
    static const char letters[] = "fxdlhp";
    static const enum tar_type types[] = {TAR_FILE,    TAR_FILE,     TAR_DIR,
                                          TAR_SYMLINK, TAR_HARDLINK, TAR_SPECIAL};
    struct error err;
    AUTO_TAR_WRITER struct tar_writer *writer = tar_writer_new(sink_to_buf(tar));
    for (char *text; (text = strsep(&lines, "\n"));) {
        char letter = *strsep(&text, " ");
        const char *path = strsep(&text, " ");
        if (!letter || !strchr(letters, letter) || !text)
            continue;
        struct tar_entry entry = {types[strchr(letters, letter) - letters], path, text,
                                  letter == 'x' ? 0755 : 0644, (int64_t)strlen(text)};
        entry.is_pipe = letter == 'p';
        struct sink content = tar_content(writer);
        if (tar_add(writer, &entry, &err) && entry.type == TAR_FILE)
            content.write(content.arg, bytes_of(text), &err);
    }
    tar_writer_finish(writer, &(struct tar_totals){0}, &err);
}

void archive_from(struct buf *archive, struct bytes input)
{
    if (input.len && *input.data == '#') {
        AUTO_FREE char *lines = mem_strndup(input.data, input.len);
        pack_lines(archive, lines);
    } else {
        buf_add(archive, input.data, input.len);
        fix_checksums(archive);
    }
}

int root_open(void)
{
    struct error err;
    AUTO_FD int around = open(SCRATCH, O_RDONLY | O_CLOEXEC);
    bool is_made = fs_write_file(around, "bait", bytes_of("bait"), 0600, &err) &&
                   utimensat(around, "bait", (struct timespec[2]){0}, 0) == 0;
    int root = fs_open_dir(around, "root", FS_CREATE, &err);
    assert(is_made && root >= 0);
    return root;
}

void root_close(int *root)
{
    struct error err;
    struct stat canary;
    AUTO_NAMES struct names left = {0};
    AUTO_FD int around = open(SCRATCH, O_RDONLY | O_CLOEXEC);
    fd_close(root);
    bool is_read = fstatat(around, "bait", &canary, AT_SYMLINK_NOFOLLOW) == 0 &&
                   fs_remove(around, "root", &err) && fs_remove(around, "bait", &err) &&
                   fs_list(around, &left, &err);
    assert(is_read && left.count == 0);
    assert(canary.st_mode == (S_IFREG | 0600) && canary.st_nlink == 1 && canary.st_mtime == 0);
}
