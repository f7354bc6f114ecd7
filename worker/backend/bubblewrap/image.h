/* Images of an empty ext4 file system. mke2fs runs once, and each image is a copy of the few
 * non-zero blocks that it wrote. */
#pragma once

#include "lib/util/error.h"

#define IMAGE_BLOCK_BYTES 4096
#define IMAGE_INODE_BYTES 256

struct image_size {
    int64_t bytes;
    int64_t inodes; /* at least; 0 for one in every WORKSPACE_BYTES_PER_ENTRY */
};

/* Zero-initialise it. The owner frees `blocks`. */
struct image_template {
    int64_t size;
    struct image_block *blocks;
    size_t count;
};

bool image_template_make(struct image_template *template, struct image_size size,
                         struct error *err);

/* Fills an empty file, which stays sparse. It fails with errno. */
bool image_write(const struct image_template *template, int image);
