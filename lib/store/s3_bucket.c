#include "lib/store/s3_bucket.h"

#include <openssl/hmac.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "lib/net/url.h"
#include "lib/util/digest.h"
#include "lib/util/path.h"
#include "lib/util/text.h"

#define SCHEME "s3://"
#define NAME_CHARS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_"
#define ALGORITHM "AWS4-HMAC-SHA256"

/* The first non-empty one of a setting and two environment variables. `other` may be NULL. */
static const char *setting_or_env(const char *setting, const char *variable, const char *other)
{
    const char *value = setting ? setting : getenv(variable);
    if (other && !(value && *value))
        value = getenv(other);
    return value && *value ? value : NULL;
}

static bool read_location(struct s3_bucket *bucket, const char *location, struct error *err)
{
    const char *name = text_starts(location, SCHEME) ? location + strlen(SCHEME) : "";
    size_t len = strspn(name, NAME_CHARS ".");
    const char *rest = name + len;
    AUTO_FREE char *prefix = path_clean_relative(rest + strspn(rest, "/"));
    if (!len || (*rest && *rest != '/') || !prefix || strchr(prefix, '?'))
        return error_set(
            err, ERROR_SYSTEM,
            "setting \"blobs\" must be a directory or s3://BUCKET/PREFIX; the server and "
            "the credentials have settings of their own");
    bucket->name = mem_strndup(name, len);
    bucket->prefix = mem_printf("%s%s", prefix, *prefix ? "/" : "");
    return true;
}

static bool read_credential(char **credential, const struct config *config, const char *name,
                            const char *variable, struct error *err)
{
    if (!config_secret(config, name, credential, err))
        return false;
    if (!*credential && variable)
        *credential = mem_strdup(setting_or_env(NULL, variable, NULL));
    return !*credential || !strpbrk(*credential, "\r\n") ||
           error_set(err, ERROR_SYSTEM, "the credential %s has a line break: remove it", name);
}

static bool read_identity(struct s3_bucket *bucket, const struct config *config, struct error *err)
{
    /* AWS_SESSION_TOKEN only goes with the access key from the environment. */
    bool has_own_key = config->s3_access_key_id || config->s3_access_key_id_file;
    const char *region = setting_or_env(config->s3_region, "AWS_REGION", "AWS_DEFAULT_REGION");
    bucket->region = mem_strdup(region ? region : "us-east-1");
    if (!read_credential(&bucket->key_id, config, "s3_access_key_id", "AWS_ACCESS_KEY_ID", err) ||
        !read_credential(&bucket->secret, config, "s3_secret_access_key", "AWS_SECRET_ACCESS_KEY",
                         err) ||
        !read_credential(&bucket->token, config, "s3_session_token",
                         has_own_key ? NULL : "AWS_SESSION_TOKEN", err))
        return false;
    if (!bucket->key_id || !bucket->secret)
        return error_set(err, ERROR_SYSTEM,
                         "S3 needs credentials: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, "
                         "or s3_access_key_id and s3_secret_access_key");
    if (!bucket->region[strspn(bucket->region, NAME_CHARS)])
        return true;
    error_set(err, ERROR_SYSTEM, "s3_region or AWS_REGION must name a region, as in eu-west-1");
    return config_prefix_origin(config, "s3_region", err);
}

static bool read_ca_bundle(struct s3_bucket *bucket, const struct config *config, struct error *err)
{
    bucket->ca_bundle = mem_strdup(setting_or_env(config->s3_ca_file, "AWS_CA_BUNDLE", NULL));
    if (!config->s3_ca_file)
        return true;
    if (!text_equal(bucket->scheme, "https"))
        error_set(err, ERROR_SYSTEM,
                  "s3_ca_file is for TLS, but the endpoint does not start with https");
    else if (access(config->s3_ca_file, R_OK) != 0)
        error_system(err, "reading %s", config->s3_ca_file);
    else
        return true;
    return config_prefix_origin(config, "s3_ca_file", err);
}

static bool read_endpoint(struct s3_bucket *bucket, const struct config *config, struct error *err)
{
    const char *addressing = config->s3_addressing;
    const char *endpoint =
        setting_or_env(config->s3_endpoint, "AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL");
    AUTO_FREE char *amazon = mem_printf("https://s3.%s.amazonaws.com%s", bucket->region,
                                        text_starts(bucket->region, "cn-") ? ".cn" : "");
    AUTO_URL CURLU *url = url_parse(endpoint ? endpoint : amazon);
    if (!url || !url_is_http(url))
        return error_set(
            err, ERROR_SYSTEM,
            "s3_endpoint or AWS_ENDPOINT_URL must be a URL that starts with http:// or https://");
    AUTO_FREE char *host = url_part(url, CURLUPART_HOST, 0);
    AUTO_FREE char *port = url_part(url, CURLUPART_PORT, CURLU_NO_DEFAULT_PORT);
    AUTO_FREE char *path = url_part(url, CURLUPART_PATH, 0);
    if (text_ends(path, "/"))
        path[strlen(path) - 1] = '\0';

    /* Amazon's certificate does not cover a bucket with a dot in its name. */
    bool in_host = text_equal(addressing, "auto") ? !endpoint && !strchr(bucket->name, '.')
                                                  : text_equal(addressing, "virtual");
    bucket->scheme = url_part(url, CURLUPART_SCHEME, 0);
    bucket->host = mem_printf("%s%s%s%s%s", in_host ? bucket->name : "", in_host ? "." : "", host,
                              port ? ":" : "", port ? port : "");
    bucket->root = in_host ? STEAL(path) : mem_printf("%s/%s", path, bucket->name);
    return true;
}

bool s3_bucket_read(struct s3_bucket *bucket, const struct config *config, struct error *err)
{
    return (read_location(bucket, config->blobs, err) ||
            config_prefix_origin(config, "blobs", err)) &&
           read_identity(bucket, config, err) &&
           (read_endpoint(bucket, config, err) ||
            config_prefix_origin(config, "s3_endpoint", err)) &&
           read_ca_bundle(bucket, config, err);
}

void s3_bucket_free(struct s3_bucket *bucket)
{
    char *texts[] = {bucket->name,  bucket->prefix,   bucket->scheme, bucket->host,
                     bucket->root,  bucket->region,   bucket->key_id, bucket->secret,
                     bucket->token, bucket->ca_bundle};
    for (size_t i = 0; i < COUNT_OF(texts); i++)
        free(texts[i]);
    *bucket = (struct s3_bucket){0};
}

static char *path_of(const struct s3_bucket *bucket, const char *key)
{
    struct buf path = {0};
    buf_add_text(&path, bucket->root);
    if (key || !path.len)
        buf_add_char(&path, '/');
    if (key) {
        url_escape(&path, bucket->prefix, "/");
        url_escape(&path, key, "/");
    }
    return buf_steal(&path);
}

char *s3_bucket_url(const struct s3_bucket *bucket, const char *key, const char *query)
{
    AUTO_FREE char *path = path_of(bucket, key);
    return mem_printf("%s://%s%s%s%s", bucket->scheme, bucket->host, path, query ? "?" : "",
                      query ? query : "");
}

/* SigV4's chain of HMACs: each result is the key for the next text. */
static void add_signature(struct buf *out, const char *secret, const char *const *texts)
{
    AUTO_BUF struct buf key = {0};
    buf_printf(&key, "AWS4%s", secret);
    for (; *texts; texts++) {
        unsigned char sum[DIGEST_BYTES];
        if (!HMAC(EVP_sha256(), key.data, (int)key.len, (const unsigned char *)*texts,
                  strlen(*texts), sum, NULL))
            abort();
        buf_truncate(&key, 0);
        buf_add(&key, sum, sizeof sum);
    }
    char hex[2 * DIGEST_BYTES + 1];
    text_hex(hex, key.data, DIGEST_BYTES);
    buf_add_text(out, hex);
}

char *s3_bucket_presign(const struct s3_bucket *bucket, const char *key, int64_t now_ms,
                        int64_t seconds)
{
    char timestamp[32];
    struct tm parts;
    time_t now = now_ms / 1000;
    strftime(timestamp, sizeof timestamp, "%Y%m%dT%H%M%SZ", gmtime_r(&now, &parts));
    AUTO_FREE char *day = mem_strndup(timestamp, strcspn(timestamp, "T"));
    AUTO_FREE char *scope = mem_printf("%s/%s/s3/aws4_request", day, bucket->region);
    AUTO_FREE char *credential = mem_printf("%s/%s", bucket->key_id, scope);

    AUTO_BUF struct buf query = {0};
    buf_add_text(&query, "X-Amz-Algorithm=" ALGORITHM "&X-Amz-Credential=");
    url_escape(&query, credential, "");
    buf_printf(&query, "&X-Amz-Date=%s&X-Amz-Expires=%lld", timestamp, (long long)seconds);
    if (bucket->token) {
        buf_add_text(&query, "&X-Amz-Security-Token=");
        url_escape(&query, bucket->token, "");
    }
    buf_add_text(&query, "&X-Amz-SignedHeaders=host");

    AUTO_FREE char *path = path_of(bucket, key);
    AUTO_FREE char *request = mem_printf("GET\n%s\n%s\nhost:%s\n\nhost\nUNSIGNED-PAYLOAD", path,
                                         buf_text(&query), bucket->host);
    struct digest digest = digest_of(bytes_of(request));
    AUTO_FREE char *string_to_sign =
        mem_printf(ALGORITHM "\n%s\n%s\n%s", timestamp, scope, digest_hex(digest.text));
    buf_add_text(&query, "&X-Amz-Signature=");
    add_signature(
        &query, bucket->secret,
        (const char *[]){day, bucket->region, "s3", "aws4_request", string_to_sign, NULL});
    return s3_bucket_url(bucket, key, buf_text(&query));
}
