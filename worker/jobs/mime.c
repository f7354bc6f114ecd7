#include "worker/jobs/mime.h"

#include <ctype.h>
#include <string.h>

#include "lib/util/text.h"

#define UNKNOWN "application/octet-stream"
#define OFFICE "application/vnd.openxmlformats-officedocument."

static const struct {
    const char *start;
    size_t offset; /* of a second mark */
    const char *mark;
    const char *mime;
} signatures[] = {
    {"\x89PNG\r\n", 0, "", "image/png"},
    {"\xFF\xD8\xFF", 0, "", "image/jpeg"},
    {"\x1F\x8B\x08", 0, "", "application/gzip"},
    {"GIF87a", 0, "", "image/gif"},
    {"GIF89a", 0, "", "image/gif"},
    {"RIFF", 8, "WEBP", "image/webp"},
    {"", 4, "ftypavif", "image/avif"},
    {"", 4, "ftypheic", "image/heic"},
    {"RIFF", 8, "WAVE", "audio/wav"},
    {"ID3\x03", 0, "", "audio/mpeg"},
    {"ID3\x04", 0, "", "audio/mpeg"},
    {"fLaC", 0, "", "audio/flac"},
    {"OggS", 28, "OpusHead", "audio/ogg"},
    {"OggS", 29, "vorbis", "audio/ogg"},
    {"", 4, "ftypM4A ", "audio/mp4"},
    {"#!AMR\n", 0, "", "audio/amr"},
    {"%PDF-", 0, "", "application/pdf"},
};

/* The first row of a type gives its usual extension. */
static const char *const extensions[][2] = {
    {".png", "image/png"},
    {".jpg", "image/jpeg"},
    {".jpeg", "image/jpeg"},
    {".gif", "image/gif"},
    {".webp", "image/webp"},
    {".svg", "image/svg+xml"},
    {".bmp", "image/bmp"},
    {".tiff", "image/tiff"},
    {".tif", "image/tiff"},
    {".avif", "image/avif"},
    {".heic", "image/heic"},
    {".mp3", "audio/mpeg"},
    {".wav", "audio/wav"},
    {".ogg", "audio/ogg"},
    {".opus", "audio/ogg"},
    {".flac", "audio/flac"},
    {".m4a", "audio/mp4"},
    {".aac", "audio/aac"},
    {".amr", "audio/amr"},
    {".mp4", "video/mp4"},
    {".webm", "video/webm"},
    {".mov", "video/quicktime"},
    {".txt", "text/plain"},
    {".md", "text/markdown"},
    {".csv", "text/csv"},
    {".tsv", "text/tab-separated-values"},
    {".html", "text/html"},
    {".htm", "text/html"},
    {".css", "text/css"},
    {".js", "text/javascript"},
    {".py", "text/x-python"},
    {".json", "application/json"},
    {".xml", "application/xml"},
    {".yaml", "application/yaml"},
    {".yml", "application/yaml"},
    {".pdf", "application/pdf"},
    {".zip", "application/zip"},
    {".gz", "application/gzip"},
    {".tgz", "application/gzip"},
    {".tar", "application/x-tar"},
    {".zst", "application/zstd"},
    {".doc", "application/msword"},
    {".xls", "application/vnd.ms-excel"},
    {".ppt", "application/vnd.ms-powerpoint"},
    {".docx", OFFICE "wordprocessingml.document"},
    {".xlsx", OFFICE "spreadsheetml.sheet"},
    {".pptx", OFFICE "presentationml.presentation"},
};

static bool has_at(struct bytes head, size_t offset, const char *mark)
{
    return offset + strlen(mark) <= head.len && memcmp(head.data + offset, mark, strlen(mark)) == 0;
}

/* TYPE/SUBTYPE in lower case, without parameters. NULL if it is malformed or octet-stream. */
static char *normalize(const char *claimed)
{
    AUTO_FREE char *mime = mem_strndup(claimed, strcspn(claimed, "; "));
    for (char *at = mime; *at; at++)
        *at = (char)tolower((unsigned char)*at);
    size_t len = strspn(mime, "abcdefghijklmnopqrstuvwxyz0123456789/+-._");
    bool is_valid = !mime[len] && len < 128 && strchr(mime, '/') && !text_equal(mime, UNKNOWN);
    return is_valid ? STEAL(mime) : NULL;
}

char *mime_detect(const char *name, struct bytes head, const char *claimed)
{
    for (size_t i = 0; i < COUNT_OF(signatures); i++)
        if (has_at(head, 0, signatures[i].start) &&
            has_at(head, signatures[i].offset, signatures[i].mark))
            return mem_strdup(signatures[i].mime);
    char *mime = claimed ? normalize(claimed) : NULL;
    if (mime)
        return mime;
    const char *dot = strrchr(name, '.');
    for (size_t i = 0; dot && i < COUNT_OF(extensions); i++)
        if (strcasecmp(dot, extensions[i][0]) == 0)
            return mem_strdup(extensions[i][1]);
    bool text = head.len && !memchr(head.data, '\0', head.len) &&
                utf8_valid((struct bytes){head.data, utf8_complete_len(head.data, head.len)});
    return mem_strdup(text ? "text/plain" : UNKNOWN);
}

const char *mime_media(const char *mime)
{
    return text_starts(mime, "image/") ? "image" : text_starts(mime, "audio/") ? "audio" : "file";
}

const char *mime_extension(const char *mime)
{
    AUTO_FREE char *normal = mime ? normalize(mime) : NULL;
    for (size_t i = 0; i < COUNT_OF(extensions); i++)
        if (text_equal(extensions[i][1], normal))
            return extensions[i][0];
    return "";
}
