#include "lib/config/reference.h"

#include <fnmatch.h>
#include <string.h>

#include "lib/util/digest.h"
#include "lib/util/text.h"

#define HUB "docker.io"
#define DIGITS "0123456789"
#define LOWER "abcdefghijklmnopqrstuvwxyz" DIGITS
#define MAX_TAG 128

struct reference {
    char *host;
    char *path;
    char *tag;    /* or NULL */
    char *digest; /* or NULL */
};

#define AUTO_REFERENCE CLEANUP(reference_free)

static void reference_free(struct reference *reference)
{
    free(reference->host);
    free(reference->path);
    free(reference->tag);
    free(reference->digest);
}

/* Ends the text at `mark`, unless that is NULL, and returns a copy of what followed. */
static char *cut_at(char *mark)
{
    if (!mark)
        return NULL;
    *mark = '\0';
    return mem_strdup(mark + 1);
}

/* As for Docker, the first component is a host only if it looks like one. */
static struct reference split(const char *text)
{
    struct reference reference = {0};
    AUTO_FREE char *first = mem_strndup(text, strcspn(text, "/"));
    bool has_host = strchr(text, '/') && (strpbrk(first, ".:") || text_equal(first, "localhost"));
    AUTO_FREE char *path = mem_strdup(has_host ? text + strlen(first) + 1 : text);
    reference.digest = cut_at(strchr(path, '@'));
    reference.tag = cut_at(strchr(path, ':'));
    reference.host = mem_strdup(has_host && !text_equal(first, "index." HUB) ? first : HUB);
    bool is_official = text_equal(reference.host, HUB) && !strchr(path, '/');
    /* A star matches slashes too, so after an explicit host it is not confined to library/. */
    if (has_host && *path == '*')
        is_official = false;
    reference.path = mem_printf("%s%s", is_official ? "library/" : "", path);
    return reference;
}

/* Whether `text` is words of `letters`, with either `joints` or one `divider` between two. */
static bool is_joined(const char *text, const char *letters, const char *joints, char divider)
{
    for (;;) {
        size_t len = strspn(text, letters);
        text += len;
        if (!len || !*text)
            return len;
        text += *text == divider ? 1 : strspn(text, joints);
    }
}

/* A host of one word with a port, as in oci:5000/x, could be read as a transport and a path. */
static bool is_host(const char *host)
{
    static const char *const transports[] = {"atomic",
                                             "containers-storage",
                                             "dir",
                                             "docker",
                                             "docker-archive",
                                             "docker-daemon",
                                             "ostree",
                                             "oci",
                                             "oci-archive",
                                             "sif",
                                             "tarball",
                                             NULL};
    AUTO_FREE char *name = mem_strdup(host);
    AUTO_FREE char *port = cut_at(strchr(name, ':'));
    return is_joined(name, LOWER, "-", '.') && !text_in(name, transports) &&
           (!port || (*port && strlen(port) <= 5 && !port[strspn(port, DIGITS)]));
}

static bool is_tag(const char *tag, bool is_pattern)
{
    size_t len = strspn(tag, LOWER "ABCDEFGHIJKLMNOPQRSTUVWXYZ_.-*");
    return len && len <= MAX_TAG && !tag[len] && !strchr(".-", *tag) &&
           (is_pattern || !strchr(tag, '*'));
}

static bool is_valid(const struct reference *reference, bool is_pattern)
{
    return is_host(reference->host) &&
           is_joined(reference->path, is_pattern ? LOWER "*" : LOWER, "._-", '/') &&
           (!reference->tag || is_tag(reference->tag, is_pattern)) &&
           (!reference->digest || digest_valid(reference->digest));
}

char *reference_expand(const char *text)
{
    AUTO_REFERENCE struct reference reference = split(text);
    if (!is_valid(&reference, false))
        return NULL;
    AUTO_BUF struct buf full = {0};
    buf_printf(&full, "%s/%s", reference.host, reference.path);
    if (reference.tag || !reference.digest)
        buf_printf(&full, ":%s", reference.tag ? reference.tag : "latest");
    if (reference.digest)
        buf_printf(&full, "@%s", reference.digest);
    return full.len <= MAX_REFERENCE ? buf_steal(&full) : NULL;
}

bool reference_check_pattern(const char *pattern, struct error *err)
{
    AUTO_REFERENCE struct reference reference = split(pattern);
    AUTO_FREE char *first = mem_strndup(pattern, strcspn(pattern, "/:"));
    bool may_mean_host = strchr(pattern, '/') || strchr(first, '.');
    if (strchr(reference.host, '*') || (may_mean_host && strchr(first, '*')))
        return error_set(err, ERROR_SYSTEM,
                         "\"%s\" has a * where the registry's host goes: write the host out, as in "
                         "ghcr.io/acme/*",
                         pattern);
    return is_valid(&reference, true) ||
           error_set(err, ERROR_SYSTEM,
                     "\"%s\" is not a pattern for images in a registry, such as python:3.* or "
                     "ghcr.io/acme/*",
                     pattern);
}

/* A digest decides what is pulled whatever the tag says, so it must not pass for that tag. */
static bool has_version(const struct reference *pattern, const struct reference *reference)
{
    if (pattern->digest)
        return text_equal(pattern->digest, reference->digest);
    if (!pattern->tag || text_equal(pattern->tag, "*"))
        return true;
    return !reference->digest &&
           fnmatch(pattern->tag, reference->tag ? reference->tag : "latest", 0) == 0;
}

bool reference_matches(const char *pattern, const char *reference)
{
    AUTO_REFERENCE struct reference wanted = split(pattern);
    AUTO_REFERENCE struct reference given = split(reference);
    AUTO_FREE char *full = reference_expand(reference);
    return full && (text_equal(pattern, "*") ||
                    (text_equal(wanted.host, given.host) &&
                     fnmatch(wanted.path, given.path, 0) == 0 && has_version(&wanted, &given)));
}
