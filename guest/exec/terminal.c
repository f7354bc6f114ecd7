#include "guest/exec/terminal.h"

#include <termios.h>

#include "proto/guest.h"

void terminal_use_utf8(int master)
{
    struct termios mode;
    if (tcgetattr(master, &mode) != 0)
        return;
    mode.c_iflag |= IUTF8;
    tcsetattr(master, TCSANOW, &mode);
}

static bool is_key(const struct termios *mode, int key, cc_t byte)
{
    return byte && mode->c_cc[key] == byte; /* 0 disables a key */
}

static bool ends_line(const struct termios *mode, cc_t byte)
{
    bool is_signal =
        is_key(mode, VINTR, byte) || is_key(mode, VQUIT, byte) || is_key(mode, VSUSP, byte);
    return byte == '\n' || (byte == '\r' && mode->c_iflag & ICRNL) || is_key(mode, VEOF, byte) ||
           is_key(mode, VEOL, byte) || is_key(mode, VKILL, byte) ||
           (is_signal && mode->c_lflag & ISIG);
}

size_t terminal_count_dropped(int master, struct bytes input, size_t *line_len)
{
    struct termios mode;
    if (tcgetattr(master, &mode) != 0 || !(mode.c_lflag & ICANON)) {
        *line_len = 0;
        return 0;
    }
    size_t dropped = 0;
    for (size_t i = 0; i < input.len; i++) {
        cc_t byte = (cc_t)input.data[i];
        if (ends_line(&mode, byte))
            *line_len = 0;
        else if (is_key(&mode, VERASE, byte))
            *line_len -= *line_len > 0;
        else if (*line_len < MAX_TERMINAL_LINE)
            ++*line_len;
        else
            dropped++;
    }
    return dropped;
}
