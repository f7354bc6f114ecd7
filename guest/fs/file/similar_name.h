/* File names that a reader would take for the same. They differ only in case, Unicode
 * normalization, invisible characters, the kind of space, dash or quote, character width, or
 * letters of different scripts that look alike. */
#pragma once

/* Returns the name of such an entry of the open directory, for the caller to free, or NULL. */
char *similar_name_find(int dir, const char *name);
