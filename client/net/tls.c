#include "client/net/tls.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>
#include <stdlib.h>

struct tls {
    SSL *ssl;
    BIO_METHOD *method; /* Its own, since the library has no globals. */
    /* Only during a call. */
    struct reader in;
    struct buffer *out;
};

/* Of the first error, which is the cause of the others. */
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
    if (ca_path ? SSL_CTX_load_verify_file(context, ca_path)
                : SSL_CTX_set_default_verify_paths(context))
        return true;
    return problem_set(problem, "cannot read CA certificates from %s: %s; give a PEM file of them",
                       ca_path ? ca_path : "the system", take_reason());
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
    return true;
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

static int is_own_certificate(int is_trusted, X509_STORE_CTX *store)
{
    (void)is_trusted;
    const SSL *ssl = X509_STORE_CTX_get_ex_data(store, SSL_get_ex_data_X509_STORE_CTX_idx());
    const X509 *own = SSL_get_certificate(ssl);
    return own && X509_cmp(X509_STORE_CTX_get0_cert(store), own) == 0;
}

static bool expect_host(SSL *ssl, const char *host)
{
    X509_VERIFY_PARAM *wanted = SSL_get0_param(ssl);
    X509_VERIFY_PARAM_set_hostflags(wanted, X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS);
    /* A host that starts with a dot would match any name below it. */
    return X509_VERIFY_PARAM_set1_ip_asc(wanted, host) == 1 ||
           (X509_VERIFY_PARAM_set1_host(wanted, host + strspn(host, "."), 0) == 1 &&
            host[strspn(host, ".")] != '\0' && SSL_set_tlsext_host_name(ssl, host) == 1);
}

struct tls *tls_connect(SSL_CTX *context, const char *host, struct buffer *out)
{
    struct tls *tls = tls_new(context);
    if (tls == NULL)
        return NULL;
    SSL_set_verify(tls->ssl, SSL_VERIFY_PEER, host ? NULL : is_own_certificate);
    bool started = host == NULL || expect_host(tls->ssl, host);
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
    long verdict = SSL_get_verify_result(tls->ssl);
    int code = ERR_GET_REASON(ERR_peek_error());
    const char *reason = take_reason();
    if (verdict == X509_V_ERR_HOSTNAME_MISMATCH || verdict == X509_V_ERR_IP_ADDRESS_MISMATCH)
        problem_set(problem, "its certificate is for another name; use one that it lists");
    else if (code == SSL_R_CERTIFICATE_VERIFY_FAILED)
        problem_set(problem, "its certificate is not trusted (%s); check it, and the CA file",
                    X509_verify_cert_error_string(verdict));
    else if (code == SSL_R_WRONG_VERSION_NUMBER || code == SSL_R_PACKET_LENGTH_TOO_LONG)
        problem_set(problem, "it does not speak TLS; turn TLS on at both ends, or at neither");
    else if (code == SSL_R_TLSV13_ALERT_CERTIFICATE_REQUIRED)
        problem_set(problem, "it demands a client certificate; give one, with its key");
    else if (code >= SSL_AD_REASON_OFFSET)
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
    if (plain.size == 0 || SSL_write_ex(tls->ssl, plain.data, plain.size, &size))
        return true;
    ERR_clear_error();
    return false;
}

void tls_say_goodbye(struct tls *tls, struct buffer *out)
{
    tls->out = out;
    SSL_shutdown(tls->ssl);
    ERR_clear_error();
}
