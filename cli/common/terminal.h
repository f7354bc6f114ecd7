/* The user's terminal, on standard input. */
#pragma once

#include <termios.h>

#include "lib/util/js.h"

struct terminal {
    bool is_raw;
    struct termios saved;
    int escape; /* how many keys of the escape sequence have been typed */
};

void terminal_make_raw(struct terminal *terminal);
void terminal_restore(struct terminal *terminal);

/* Sets the job's `rows` and `columns`, if the terminal has a size. */
void terminal_add_size(json_object *job);

/* Whether these keys complete the escape sequence: Enter, ~ and a dot. */
bool terminal_detect_escape(struct terminal *terminal, struct bytes keys);
