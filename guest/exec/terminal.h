/* The line discipline of a named process's terminal. */
#pragma once

#include "lib/util/buf.h"

/* Makes the terminal take UTF-8, as a terminal emulator does, so that erasing removes a whole
 * character. */
void terminal_use_utf8(int master);

/* In canonical mode the kernel silently drops the end of a long line. Returns how many bytes of
 * `input` it will drop in its present mode. *line_len carries an unfinished line between calls. */
size_t terminal_count_dropped(int master, struct bytes input, size_t *line_len);
