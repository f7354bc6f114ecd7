/* Explains a glob that selected no file. */
#pragma once

#include "guest/fs/file/search.h"

/* Warns of syntax that globs lack, and of a file or directory that the search's glob nearly
 * matches. `field` names the glob in the warnings. It looks at a bounded number of entries. */
void glob_hint(const struct search *search, const char *field);
