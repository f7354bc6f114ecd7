/* The files that jobs' processes can change without changing their times, as /proc shows them. The
 * kernel sets the times when a page of a shared mapping is first dirtied and when a write begins,
 * and not for what follows. */
#pragma once

#include <sys/stat.h>

#include "lib/util/js.h"

struct open_files {
    json_object *mapped; /* sets of inode numbers */
    json_object *written;
    size_t process_count;
    bool is_incomplete; /* a process could not be inspected */
};

#define AUTO_OPEN_FILES CLEANUP(open_files_free)

struct open_files open_files_scan(void);
bool open_files_may_change(const struct open_files *files, const struct stat *file);
void open_files_free(struct open_files *files);
