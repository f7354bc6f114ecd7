#include "worker/backend/container.h"

#include <stdio.h>
#include <string.h>

#include "lib/util/clock.h"
#include "lib/util/path.h"
#include "lib/util/text.h"

#define ASK_EVERY_MS 100

bool container_check_profile(const struct profile *profile, struct error *err)
{
    if (!profile->image || !*profile->image)
        return error_set(err, ERROR_SYSTEM, "the backend %s needs an image: set \"image\"",
                         profile->backend);
    for (size_t i = 0; i < profile->mount_count; i++)
        if (path_below(profile->mounts[i].target, CONTAINER_GUEST_DIR))
            return error_set(err, ERROR_SYSTEM,
                             "the guest is in " CONTAINER_GUEST_DIR
                             ": give the mount another target");
    return true;
}

struct patience patience_for_start(const struct backend_instance *instance,
                                   const struct sandbox_order *order)
{
    return (struct patience){clock_ms() + (int64_t)(instance->profile->start_sec * 1000), order};
}

bool patience_lasts(const struct patience *patience, struct error *err)
{
    const struct sandbox_order *order = patience->order;
    if (order && order->may_continue && !order->may_continue(order->arg, err))
        return false;
    return clock_ms() < patience->deadline_ms ||
           error_set(err, ERROR_UNREACHABLE, "%s",
                     order ? "the profile's start_sec has passed" : "it took too long");
}

bool patience_sleep(const struct patience *patience, int64_t ms, struct error *err)
{
    for (; ms > 0; ms -= ASK_EVERY_MS) {
        clock_sleep_ms(MIN(ms, ASK_EVERY_MS));
        if (!patience_lasts(patience, err))
            return false;
    }
    return true;
}

void container_quote(struct buf *out, struct bytes words, size_t most)
{
    AUTO_BUF struct buf line = {0};
    bool after_space = false;
    for (size_t i = 0; i < words.len && line.len < most; i++) {
        bool is_space = (unsigned char)words.data[i] <= ' ' || words.data[i] == 0x7f;
        if (!is_space && after_space && line.len)
            buf_add_char(&line, ' ');
        if (!is_space)
            buf_add_char(&line, words.data[i]);
        after_space = is_space;
    }
    buf_truncate(&line, utf8_whole(buf_text(&line), line.len));
    utf8_scrub(out, buf_bytes(&line));
}

void finding_say(struct exit_info *exit_info, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    AUTO_FREE char *text = mem_vprintf(format, args);
    va_end(args);
    AUTO_BUF struct buf line = {0};
    container_quote(&line, bytes_of(text), sizeof exit_info->why);
    size_t len = utf8_whole(buf_text(&line), MIN(line.len, sizeof exit_info->why - 1));
    snprintf(exit_info->why, sizeof exit_info->why, "%.*s", (int)len, buf_text(&line));
}
