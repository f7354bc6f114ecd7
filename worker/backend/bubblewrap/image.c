#include "worker/backend/bubblewrap/image.h"

#include <string.h>
#include <unistd.h>

#include "lib/fs/fs.h"
#include "lib/util/spawn.h"
#include "worker/backend/backend.h"
#include "worker/backend/subprocess.h"

#define MKE2FS_SEC 60

struct image_block {
    off_t offset;
    char data[IMAGE_BLOCK_BYTES];
};

/* A disk does not outlive its sandbox, so it needs no journal and no backup superblock. */
static bool format(int image, int64_t inodes, struct error *err)
{
    AUTO_FREE char *inode_option = inodes ? mem_printf("-N%lld", (long long)inodes)
                                          : mem_printf("-i%d", WORKSPACE_BYTES_PER_ENTRY);
    AUTO_FREE char *program = spawn_find("mke2fs", "/usr/sbin:/sbin");
    char *argv[] = {program ? program : "mke2fs",
                    "-qF",
                    "-text4",
                    "-Tdefault",
                    "-b4096",
                    "-I256",
                    inode_option,
                    "-m0",
                    "-G4096",
                    "-O^has_journal,^resize_inode,sparse_super2",
                    "-Enum_backup_sb=0,lazy_itable_init=1,nodiscard",
                    "/proc/self/fd/0",
                    NULL};
    return subprocess_run(&(struct subprocess){.argv = argv, .input = image, .seconds = MKE2FS_SEC},
                          err) ||
           error_prefix(err, "running mke2fs, of the package e2fsprogs");
}

bool image_template_make(struct image_template *template, struct image_size size, struct error *err)
{
    static const char zeros[IMAGE_BLOCK_BYTES];
    AUTO_FD int image = fs_memory_file("disk", bytes_of(""));
    if (image < 0 || ftruncate(image, size.bytes) != 0)
        return error_system(err, "making a file in memory");
    if (!format(image, size.inodes, err))
        return false;
    for (struct image_block block = {0};
         (block.offset = lseek(image, block.offset, SEEK_DATA)) >= 0;
         block.offset += IMAGE_BLOCK_BYTES) {
        if (pread(image, block.data, IMAGE_BLOCK_BYTES, block.offset) != IMAGE_BLOCK_BYTES)
            return error_system(err, "reading what mke2fs made");
        if (memcmp(block.data, zeros, IMAGE_BLOCK_BYTES) == 0)
            continue;
        template->blocks = mem_grow(template->blocks, template->count, sizeof block);
        template->blocks[template->count++] = block;
    }
    template->size = size.bytes;
    return true;
}

bool image_write(const struct image_template *template, int image)
{
    for (size_t i = 0; i < template->count; i++) {
        const struct image_block *block = &template->blocks[i];
        if (pwrite(image, block->data, IMAGE_BLOCK_BYTES, block->offset) != IMAGE_BLOCK_BYTES)
            return false;
    }
    return ftruncate(image, template->size) == 0;
}
