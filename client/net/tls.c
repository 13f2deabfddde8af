#include "client/net/tls.h"

#include "wire/base/address.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>
#include <stdio.h>
#include <stdlib.h>

struct tls {
    SSL *ssl;
    BIO_METHOD *method;    /* Not shared, since libqclient has no globals. */
    uint32_t records_sent; /* With the present key. */
    /* The BIO's input and output, set only during a call. */
    struct reader in;
    struct buffer *out;
};

/* The text of OpenSSL's first error, which is the cause of the others. */
static const char *take_reason(void)
{
    unsigned long error = ERR_get_error();
    ERR_clear_error();
    const char *reason =
        ERR_SYSTEM_ERROR(error) ? strerror(ERR_GET_REASON(error)) : ERR_reason_error_string(error);
    return reason ? reason : "OpenSSL gives no reason";
}

/* OpenSSL would otherwise ask on the terminal. */
static int give_no_passphrase(char *text, int size, int is_writing, void *context)
{
    (void)text;
    (void)size;
    (void)is_writing;
    (void)context;
    return -1;
}

SSL_CTX *tls_context_new(struct problem *problem)
{
    ERR_clear_error();
    SSL_CTX *context = SSL_CTX_new(TLS_method());
    if (context == NULL) {
        problem_set(problem, "cannot set up TLS: %s", take_reason());
        return NULL;
    }
    if (SSL_CTX_get_min_proto_version(context) < TLS1_2_VERSION)
        SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION);
    /* A resumed session would outlive the certificates that a reload replaces. */
    SSL_CTX_set_options(context, SSL_OP_NO_RENEGOTIATION | SSL_OP_NO_TICKET);
    SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
    SSL_CTX_set_num_tickets(context, 0);
    SSL_CTX_set_mode(context, SSL_MODE_RELEASE_BUFFERS);
    SSL_CTX_set_default_passwd_cb(context, give_no_passphrase);
    return context;
}

bool tls_context_trust(SSL_CTX *context, const char *ca_path, struct problem *problem)
{
    ERR_clear_error();
    /* By default OpenSSL trusts a CA in the file only if the file also has its root. */
    if (ca_path)
        X509_VERIFY_PARAM_set_flags(SSL_CTX_get0_param(context), X509_V_FLAG_PARTIAL_CHAIN);
    if (ca_path ? SSL_CTX_load_verify_file(context, ca_path)
                : SSL_CTX_set_default_verify_paths(context))
        return true;
    return problem_set(problem, "cannot read CA certificates from %s: %s; give a PEM file of them",
                       ca_path ? ca_path : "the system", take_reason());
}

/* OpenSSL loads a certificate whatever its dates, and every other end would then refuse it. */
static bool check_dates(const X509 *certificate, const char *path, struct problem *problem)
{
    const ASN1_TIME *from = X509_get0_notBefore(certificate),
                    *until = X509_get0_notAfter(certificate);
    bool is_early = X509_cmp_current_time(from) > 0;
    if (!is_early && X509_cmp_current_time(until) > 0)
        return true;
    struct tm fields = {0};
    char date[32];
    ASN1_TIME_to_tm(is_early ? from : until, &fields);
    strftime(date, sizeof date, "%FT%TZ", &fields);
    return problem_set(problem,
                       "the certificate in %s %s %s; renew it, or check this machine's clock", path,
                       is_early ? "is not valid until" : "expired at", date);
}

bool tls_context_identify(SSL_CTX *context, const char *certificate_path, const char *key_path,
                          struct problem *problem)
{
    ERR_clear_error();
    if (SSL_CTX_use_certificate_chain_file(context, certificate_path) != 1)
        return problem_set(problem, "cannot read a certificate from %s: %s; give a PEM file",
                           certificate_path, take_reason());
    if (SSL_CTX_use_PrivateKey_file(context, key_path, SSL_FILETYPE_PEM) != 1 ||
        SSL_CTX_check_private_key(context) != 1)
        return problem_set(problem,
                           "cannot use the key in %s: %s; give the key of %s, as PEM and without "
                           "a passphrase",
                           key_path, take_reason(), certificate_path);
    return check_dates(SSL_CTX_get0_certificate(context), certificate_path, problem);
}

static int give_input(BIO *bio, char *bytes, size_t size, size_t *given)
{
    struct reader *in = &((struct tls *)BIO_get_data(bio))->in;
    struct slice piece = get_raw(in, size < in->left ? size : in->left);
    BIO_clear_retry_flags(bio);
    if (piece.size == 0)
        BIO_set_retry_read(bio);
    else
        memcpy(bytes, piece.data, piece.size);
    *given = piece.size;
    return piece.size > 0;
}

static int take_output(BIO *bio, const char *bytes, size_t size, size_t *taken)
{
    struct buffer *out = ((struct tls *)BIO_get_data(bio))->out;
    put_raw(out, bytes, size);
    *taken = out->failed ? 0 : size;
    return !out->failed;
}

static long control(BIO *bio, int command, long number, void *pointer)
{
    (void)bio;
    (void)number;
    (void)pointer;
    return command == BIO_CTRL_FLUSH;
}

static struct tls *tls_new(SSL_CTX *context)
{
    struct tls *tls = calloc(1, sizeof *tls);
    if (tls == NULL)
        return NULL;
    tls->ssl = SSL_new(context);
    tls->method = BIO_meth_new(BIO_TYPE_SOURCE_SINK, "buffers");
    BIO *bio = tls->ssl && tls->method ? BIO_new(tls->method) : NULL;
    if (bio == NULL) {
        tls_free(tls);
        return NULL;
    }
    BIO_meth_set_read_ex(tls->method, give_input);
    BIO_meth_set_write_ex(tls->method, take_output);
    BIO_meth_set_ctrl(tls->method, control);
    BIO_set_data(bio, tls);
    SSL_set_bio(tls->ssl, bio, bio);
    return tls;
}

void tls_free(struct tls *tls)
{
    if (tls == NULL)
        return;
    SSL_free(tls->ssl);
    BIO_meth_free(tls->method);
    free(tls);
}

/* Only alternative names count (RFC 9525): a client's certificate may have any common name. */
static bool expect_host(SSL *ssl, const char *host)
{
    X509_VERIFY_PARAM *wanted = SSL_get0_param(ssl);
    X509_VERIFY_PARAM_set_hostflags(wanted, X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS |
                                                X509_CHECK_FLAG_NEVER_CHECK_SUBJECT);
    if (X509_VERIFY_PARAM_set1_ip_asc(wanted, host) == 1)
        return true;
    /* A leading dot would match any name below it, and certificates have no final dot. */
    char name[sizeof((struct address){0}).host];
    snprintf(name, sizeof name, "%s", host + strspn(host, "."));
    size_t size = strlen(name);
    if (size > 0 && name[size - 1] == '.')
        name[--size] = '\0';
    return size > 0 && X509_VERIFY_PARAM_set1_host(wanted, name, size) == 1 &&
           SSL_set_tlsext_host_name(ssl, name) == 1;
}

struct tls *tls_connect(SSL_CTX *context, const char *host, struct buffer *out)
{
    struct tls *tls = tls_new(context);
    if (tls == NULL)
        return NULL;
    SSL_set_verify(tls->ssl, SSL_VERIFY_PEER, NULL);
    bool started = expect_host(tls->ssl, host);
    tls->out = out;
    ERR_clear_error();
    if (started && SSL_get_error(tls->ssl, SSL_connect(tls->ssl)) == SSL_ERROR_WANT_READ)
        return tls;
    ERR_clear_error();
    tls_free(tls);
    return NULL;
}

struct tls *tls_accept(SSL_CTX *context, bool demand_certificate)
{
    struct tls *tls = tls_new(context);
    if (tls == NULL)
        return NULL;
    if (demand_certificate)
        SSL_set_verify(tls->ssl, SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT, NULL);
    SSL_set_accept_state(tls->ssl);
    return tls;
}

bool tls_is_ready(const struct tls *tls)
{
    return SSL_is_init_finished(tls->ssl);
}

static void explain(const struct tls *tls, struct problem *problem)
{
    /* Errors of OpenSSL's other parts, such as a bad signature, come first and have other codes. */
    while (ERR_peek_error() != ERR_peek_last_error() &&
           ERR_GET_LIB(ERR_peek_error()) != ERR_LIB_SSL)
        ERR_get_error();
    long verify_result = SSL_get_verify_result(tls->ssl);
    int code = ERR_GET_LIB(ERR_peek_error()) == ERR_LIB_SSL ? ERR_GET_REASON(ERR_peek_error()) : 0;
    const char *reason = take_reason();
    if (verify_result == X509_V_ERR_HOSTNAME_MISMATCH ||
        verify_result == X509_V_ERR_IP_ADDRESS_MISMATCH)
        problem_set(
            problem,
            "its certificate is for another name; use one of its subject alternative names");
    else if (code == SSL_R_CERTIFICATE_VERIFY_FAILED)
        problem_set(problem, "its certificate is not trusted (%s); check it, and the CA file",
                    X509_verify_cert_error_string(verify_result));
    else if (code == SSL_R_WRONG_VERSION_NUMBER || code == SSL_R_PACKET_LENGTH_TOO_LONG)
        problem_set(problem, "it does not speak TLS; turn TLS on at both ends, or at neither");
    else if (code == SSL_R_PEER_DID_NOT_RETURN_A_CERTIFICATE)
        problem_set(problem, "it has no certificate, and --tls-client-certs demands one");
    else if (code == SSL_R_TLSV13_ALERT_CERTIFICATE_REQUIRED)
        problem_set(problem, "it demands a client certificate; give one, with its key");
    else if (code >= SSL_AD_REASON_OFFSET && code <= SSL_AD_REASON_OFFSET + UINT8_MAX)
        problem_set(problem, "it refused the TLS connection (%s); check both ends' certificates",
                    reason);
    else
        problem_set(problem, "TLS failed: %s", reason);
}

enum tls_state tls_read(struct tls *tls, struct slice in, struct buffer *plain, struct buffer *out,
                        struct problem *problem)
{
    tls->in = reader_of(in);
    tls->out = out;
    ERR_clear_error();
    size_t size;
    while (buffer_reserve(plain, SSL3_RT_MAX_PLAIN_LENGTH) &&
           SSL_read_ex(tls->ssl, plain->data + plain->size, SSL3_RT_MAX_PLAIN_LENGTH, &size))
        plain->size += size;
    tls->in = (struct reader){0};
    int error = SSL_get_error(tls->ssl, 0);
    if (plain->failed || out->failed)
        problem_set(problem, "out of memory");
    else if (error == SSL_ERROR_WANT_READ || error == SSL_ERROR_ZERO_RETURN)
        return error == SSL_ERROR_WANT_READ ? TLS_OPEN : TLS_CLOSED;
    else
        explain(tls, problem);
    return TLS_FAILED;
}

bool tls_write(struct tls *tls, struct slice plain, struct buffer *out)
{
    size_t size;
    tls->out = out;
    /* OpenSSL never renews a key by itself. TLS 1.2 cannot, but our own programs agree on 1.3. */
    tls->records_sent += (uint32_t)(plain.size / SSL3_RT_MAX_PLAIN_LENGTH) + 1;
    if (tls->records_sent >= TLS_RECORDS_PER_KEY && SSL_version(tls->ssl) >= TLS1_3_VERSION &&
        SSL_key_update(tls->ssl, SSL_KEY_UPDATE_NOT_REQUESTED) == 1)
        tls->records_sent = 0;
    if (plain.size == 0 || SSL_write_ex(tls->ssl, plain.data, plain.size, &size))
        return true;
    ERR_clear_error();
    return false;
}

void tls_notify_close(struct tls *tls, struct buffer *out)
{
    tls->out = out;
    SSL_shutdown(tls->ssl);
    ERR_clear_error();
}
