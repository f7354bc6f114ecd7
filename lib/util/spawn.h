/* Starts a program with exactly the descriptors that it is given. Any thread may call it. */
#pragma once

#include <sys/types.h>

#include "lib/util/error.h"

#define SPAWN_MAX_FDS 20

struct spawn {
    const char *path;
    char *const *argv;
    char *const *envp;
    const int *fds; /* fds[N] becomes the child's descriptor N; -1 leaves it closed */
    int fd_count;

    /* Runs in the child, in its own session, before the descriptors move. The child shares the
     * parent's memory until it execs, so this may only make system calls. False fails the spawn
     * with errno. May be NULL. */
    bool (*prepare)(void *arg);
    void *arg;
};

/* Returns the child's id, or -1 with the cause in err->number. */
pid_t spawn_start(const struct spawn *spawn, struct error *err);

/* spawn_abandon registers a child, and spawn_reap reaps those that have exited. Neither blocks. */
void spawn_abandon(pid_t pid);
void spawn_reap(void);

/* Finds an executable file in the colon-separated directories of `search`. A name with a slash is
 * returned as it is. The caller frees the path. NULL if there is none. */
char *spawn_find(const char *name, const char *search);

/* The same for the PATH of this process. */
char *spawn_find_on_path(const char *name);

/* Whether `dir` is among the colon-separated directories of `search`. */
bool spawn_search_has(const char *search, const char *dir);

/* The path of the running program, for the caller to free. */
char *spawn_own_path(void);
