/* Lexical path operations. */
#pragma once

#include "lib/util/mem.h"

/* Here because the config checks mounts against it. proto/paths.h has the paths below it. */
#define WORKSPACE "/workspace"

/* Resolves `path` lexically against the absolute `base`: no empty, `.` or `..` part remains. */
char *path_resolve(const char *base, const char *path);

/* The rest of `path` below `root` ("" for the root itself), or NULL if it is not there. */
const char *path_below(const char *path, const char *root);

/* `path` without empty and `.` parts. NULL if it is absolute or has a `..` part. */
char *path_clean_relative(const char *path);

const char *path_base(const char *path);
size_t path_depth(const char *path);                /* the parts of a clean, relative path */
char *path_parent(const char *path);                /* "" if there is none */
char *path_join(const char *dir, const char *name); /* either may be "" */
