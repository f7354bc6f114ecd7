#include "lib/util/base64.h"

#include <ctype.h>
#include <openssl/evp.h>
#include <string.h>

void base64_encode(struct buf *out, struct bytes data)
{
    unsigned char *room = (unsigned char *)buf_reserve(out, (data.len + 2) / 3 * 4);
    buf_commit(out, (size_t)EVP_EncodeBlock(room, (const unsigned char *)data.data, (int)data.len));
}

static int digit_value(char digit)
{
    if (digit >= 'A' && digit <= 'Z')
        return digit - 'A';
    if (digit >= 'a' && digit <= 'z')
        return digit - 'a' + 26;
    if (digit >= '0' && digit <= '9')
        return digit - '0' + 52;
    if (digit == '+' || digit == '-')
        return 62;
    return digit == '/' || digit == '_' ? 63 : -1;
}

bool base64_decode(struct buf *out, struct bytes text, struct error *err)
{
    char *room = buf_reserve(out, text.len / 4 * 3 + 3);
    size_t len = 0;
    uint32_t pending = 0;
    int bits = 0;
    bool padded = false;
    for (size_t at = 0; at < text.len; at++) {
        char digit = text.data[at];
        int value = digit_value(digit);
        if (value < 0 && (digit == '=' || isspace((unsigned char)digit))) {
            padded |= digit == '=';
            continue;
        }
        if (value < 0 || padded)
            return error_set(err, ERROR_INVALID_JOB, "damaged base64: %s at position %zu",
                             value < 0 ? "a character outside its alphabet" : "data after padding",
                             at + 1);
        pending = pending << 6 | (uint32_t)value;
        bits += 6;
        if (bits >= 8) {
            bits -= 8;
            room[len++] = (char)(pending >> bits);
        }
    }
    if (bits == 6)
        return error_set(err, ERROR_INVALID_JOB, "damaged base64: it ends in the middle of a byte");
    buf_commit(out, len);
    return true;
}

static void percent_decode(struct buf *out, struct bytes text)
{
    buf_reserve(out, text.len);
    for (size_t at = 0; at < text.len; at++) {
        const char *here = text.data + at;
        if (*here == '%' && at + 2 < text.len && isxdigit((unsigned char)here[1]) &&
            isxdigit((unsigned char)here[2])) {
            buf_add_char(out, (char)strtol((char[]){here[1], here[2], '\0'}, NULL, 16));
            at += 2;
        } else {
            buf_add_char(out, *here);
        }
    }
}

bool base64_decode_uri(struct buf *out, struct bytes text, char **mime, struct error *err)
{
    if (text.len < 5 || strncasecmp(text.data, "data:", 5) != 0)
        return base64_decode(out, text, err);

    const char *type = text.data + 5;
    const char *comma = memchr(type, ',', text.len - 5);
    if (!comma)
        return error_set(err, ERROR_INVALID_JOB, "damaged data URI: no comma before the data");
    size_t type_len = strcspn(type, ";,");
    if (mime && type_len)
        *mime = mem_strndup(type, type_len);

    AUTO_BUF struct buf plain = {0};
    struct bytes data = {comma + 1, text.len - (size_t)(comma + 1 - text.data)};
    bool encoded = comma - type >= 7 && strncasecmp(comma - 7, ";base64", 7) == 0;
    percent_decode(encoded ? &plain : out, data);
    return !encoded || base64_decode(out, buf_bytes(&plain), err);
}
