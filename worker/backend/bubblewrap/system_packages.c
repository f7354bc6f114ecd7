#include "worker/backend/bubblewrap/system_packages.h"

#include <openssl/evp.h>
#include <string.h>

#include "lib/fs/fs.h"
#include "lib/util/text.h"

#define UCF_HASHES "/var/lib/ucf/hashfile"
#define MAX_DATABASE_BYTES (64 * MIB)
#define MD5_DIGITS 32

/* A line of a package's Conffiles is " /etc/PATH MD5", and may end in a flag such as "obsolete". */
static void read_dpkg_line(json_object *checksums, char *line)
{
    if (!text_starts(line, " /etc/"))
        return;
    line += strlen(" /etc/");
    const char *path = strsep(&line, " ");
    const char *checksum = strsep(&line, " ");
    if (checksum && strlen(checksum) == MD5_DIGITS)
        js_set_str(checksums, path, checksum);
}

/* The line is "MD5  /etc/PATH". */
static void read_ucf_line(json_object *checksums, char *line)
{
    const char *checksum = strsep(&line, " ");
    if (line && text_starts(line, " /etc/"))
        js_set_str(checksums, line + strlen(" /etc/"), checksum);
}

static void read_lines(json_object *checksums, const char *path,
                       void (*read_line)(json_object *checksums, char *line))
{
    AUTO_BUF struct buf text = {0};
    if (!fs_read_file(AT_FDCWD, path, &text, MAX_DATABASE_BYTES))
        return;
    for (char *rest = text.data, *line; (line = strsep(&rest, "\n"));)
        read_line(checksums, line);
}

json_object *system_packages_checksums(void)
{
    json_object *checksums = json_object_new_object();
    read_lines(checksums, DPKG_STATUS, read_dpkg_line);
    read_lines(checksums, UCF_HASHES, read_ucf_line);
    return checksums;
}

bool system_packages_match(const json_object *checksums, const char *path, struct bytes content)
{
    unsigned char sum[EVP_MAX_MD_SIZE];
    char digits[MD5_DIGITS + 1];
    const char *recorded = js_str(checksums, path);
    /* "-fips" allows MD5 on a host that otherwise forbids it. */
    if (!recorded || !EVP_Q_digest(NULL, "MD5", "-fips", content.data, content.len, sum, NULL))
        return false;
    text_hex(digits, sum, MD5_DIGITS / 2);
    return text_equal(digits, recorded);
}
