#include "worker/backend/backend.h"

#include "proto/text.h"

static const struct backend *const all[BACKEND_COUNT] = {&backend_bubblewrap};

static size_t index_of(const char *name)
{
    size_t index = 0;
    while (index < BACKEND_COUNT && !text_equal(all[index]->name, name))
        index++;
    return index;
}

bool backends_open(struct backends *backends, const struct backend_host *host, struct error *err)
{
    for (size_t i = 0; i < host->config->profile_count; i++) {
        const struct profile *profile = &host->config->profiles[i];
        size_t index = index_of(profile->backend);
        if (index == BACKEND_COUNT) {
            AUTO_BUF struct buf names = {0};
            for (size_t known = 0; known < BACKEND_COUNT; known++)
                buf_add_item(&names, all[known]->name);
            return error_set(err, ERROR_SYSTEM, "profile %s has the unknown backend \"%s\": use %s",
                             profile->name, profile->backend, buf_text(&names));
        }
        if (!backends->states[index] && !(backends->states[index] = all[index]->open(host, err)))
            return false;
    }
    return true;
}

const struct backend *backends_find(const struct backends *backends, const char *name, void **state)
{
    size_t index = index_of(name);
    if (index == BACKEND_COUNT)
        abort();
    *state = backends->states[index];
    return all[index];
}

void backends_close(struct backends *backends)
{
    for (size_t i = 0; i < BACKEND_COUNT; i++)
        if (backends->states[i])
            all[i]->close(STEAL(backends->states[i]));
}
