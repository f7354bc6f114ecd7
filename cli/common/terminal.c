#include "cli/common/terminal.h"

#include <sys/ioctl.h>
#include <unistd.h>

#define ESCAPE "\r~."

void terminal_make_raw(struct terminal *terminal)
{
    if (tcgetattr(STDIN_FILENO, &terminal->saved) != 0)
        return;
    struct termios raw = terminal->saved;
    cfmakeraw(&raw);
    terminal->is_raw = tcsetattr(STDIN_FILENO, TCSADRAIN, &raw) == 0;
    terminal->escape = 1;
}

void terminal_restore(struct terminal *terminal)
{
    if (terminal->is_raw)
        tcsetattr(STDIN_FILENO, TCSADRAIN, &terminal->saved);
    terminal->is_raw = false;
}

void terminal_add_size(json_object *job)
{
    struct winsize size;
    if (ioctl(STDIN_FILENO, TIOCGWINSZ, &size) != 0 || !size.ws_row || !size.ws_col)
        return;
    js_set_int(job, "rows", size.ws_row);
    js_set_int(job, "columns", size.ws_col);
}

bool terminal_detect_escape(struct terminal *terminal, struct bytes keys)
{
    for (size_t i = 0; terminal->is_raw && i < keys.len; i++) {
        char key = keys.data[i];
        terminal->escape = key == ESCAPE[terminal->escape] ? terminal->escape + 1 : key == *ESCAPE;
        if (!ESCAPE[terminal->escape]) {
            terminal->escape = 0;
            return true;
        }
    }
    return false;
}
