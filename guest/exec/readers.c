#include "guest/exec/readers.h"

#include <stdio.h>

#include "guest/exec/backlog.h"
#include "lib/util/clock.h"

static bool is_holding(const struct reader *reader)
{
    return reader->until_ms && reader->until_ms > clock_ms();
}

struct reader *readers_take(struct readers *readers, const char *name)
{
    struct reader *unused = NULL;
    for (struct reader *each = readers->all; each < readers->all + MAX_READERS; each++) {
        if (text_equal(each->name, name))
            return each;
        if (!unused && !is_holding(each))
            unused = each;
    }
    if (unused)
        snprintf(unused->name, sizeof unused->name, "%s", name);
    return unused;
}

int64_t readers_position(const struct readers *readers, size_t stream)
{
    int64_t position = KEEP_NOTHING;
    for (size_t i = 0; i < MAX_READERS; i++)
        if (is_holding(&readers->all[i]))
            position = MIN(position, readers->all[i].cursor[stream]);
    return position;
}

int64_t readers_next_expiry(const struct readers *readers)
{
    int64_t at_ms = INT64_MAX;
    for (size_t i = 0; i < MAX_READERS; i++)
        if (is_holding(&readers->all[i]))
            at_ms = MIN(at_ms, readers->all[i].until_ms);
    return at_ms;
}
