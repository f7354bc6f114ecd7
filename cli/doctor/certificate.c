/* The gateway's certificate. */
#include <openssl/pem.h>
#include <openssl/x509v3.h>

#include "cli/doctor/doctor.h"
#include "lib/util/text.h"

#define CHECK "gateway tls"
#define WARNING_DAYS 14

static BIO *open_pem(const char *setting, const char *path, struct error *err)
{
    AUTO_FREE char *text = config_read_text(path, err);
    if (!text) {
        error_prefix(err, "%s", setting);
        return NULL;
    }
    BIO *bio = BIO_new(BIO_s_mem());
    BIO_puts(bio, text);
    return bio;
}

static X509 *read_certificate(const char *path, struct error *err)
{
    BIO *bio = open_pem("gateway_cert_file", path, err);
    X509 *certificate = bio ? PEM_read_bio_X509(bio, NULL, NULL, "") : NULL;
    if (bio && !certificate)
        error_set(err, ERROR_SYSTEM, "%s has no certificate: give one in PEM format", path);
    BIO_free(bio);
    return certificate;
}

static bool check_key(const X509 *certificate, const char *path, struct error *err)
{
    BIO *bio = open_pem("gateway_key_file", path, err);
    EVP_PKEY *key = bio ? PEM_read_bio_PrivateKey(bio, NULL, NULL, "") : NULL;
    bool matches = key && X509_check_private_key(certificate, key) == 1;
    if (bio && !key)
        error_set(err, ERROR_SYSTEM, "%s has no key: give one in PEM format, unencrypted", path);
    else if (key && !matches)
        error_set(err, ERROR_SYSTEM,
                  "%s is not the key of the first certificate in gateway_cert_file: give a pair, "
                  "with the chain last",
                  path);
    EVP_PKEY_free(key);
    BIO_free(bio);
    return matches;
}

static void check_dates(struct doctor *doctor, const X509 *certificate)
{
    const char *path = doctor->config->gateway_cert_file;
    int days = 0;
    int seconds = 0;
    ASN1_TIME_diff(&days, &seconds, NULL, X509_get0_notAfter(certificate));
    if (X509_cmp_current_time(X509_get0_notBefore(certificate)) > 0)
        doctor_report(doctor, CHECK_FAILED, CHECK, "%s is not valid yet: check this host's clock",
                      path);
    else if (days <= 0 && seconds <= 0)
        doctor_report(doctor, CHECK_FAILED, CHECK,
                      "%s has expired: renew it, and restart the gateways", path);
    else if (days < WARNING_DAYS)
        doctor_report(doctor, CHECK_WARNING, CHECK,
                      "%s expires within %d day%s: renew it, and restart the gateways", path,
                      days + 1, text_plural(days + 1));
    else
        doctor_report(doctor, CHECK_OK, CHECK, "%s matches its key, and is valid for %d days", path,
                      days);
}

static void list_names(const X509 *certificate, json_object *names)
{
    GENERAL_NAMES *all = X509_get_ext_d2i(certificate, NID_subject_alt_name, NULL, NULL);
    for (int i = 0; i < sk_GENERAL_NAME_num(all); i++) {
        int type;
        const ASN1_STRING *name = GENERAL_NAME_get0_value(sk_GENERAL_NAME_value(all, i), &type);
        if (type == GEN_DNS)
            json_object_array_add(
                names, json_object_new_string_len((const char *)ASN1_STRING_get0_data(name),
                                                  ASN1_STRING_length(name)));
    }
    GENERAL_NAMES_free(all);
}

void doctor_check_certificate(struct doctor *doctor, json_object *names)
{
    const struct config *config = doctor->config;
    if (!config->gateway_cert_file || !config->gateway_key_file) {
        if (config->gateway_cert_file || config->gateway_key_file)
            doctor_report(doctor, CHECK_FAILED, CHECK,
                          "give both gateway_cert_file and gateway_key_file");
        return;
    }
    struct error err;
    X509 *certificate = read_certificate(config->gateway_cert_file, &err);
    if (certificate && check_key(certificate, config->gateway_key_file, &err)) {
        check_dates(doctor, certificate);
        list_names(certificate, names);
    } else {
        doctor_report(doctor, CHECK_FAILED, CHECK, "%s", err.message);
    }
    X509_free(certificate);
}
