/* The user's terminal, on standard input. */
#pragma once

#include <termios.h>

#include "lib/util/js.h"

struct terminal {
    bool is_raw;
    struct termios saved;
    int escape; /* how much of the keys that mean "leave" has been typed */
};

/* From now on each key is passed on as it is typed. */
void terminal_make_raw(struct terminal *terminal);
void terminal_restore(struct terminal *terminal);

/* Sets `rows` and `columns`, if it has a size. */
void terminal_add_size(json_object *job);

/* Whether these keys complete Enter, ~ and a dot. */
bool terminal_detect_escape(struct terminal *terminal, struct bytes keys);
