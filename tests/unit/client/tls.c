/* Which certificates TLS accepts, what it says of the others, and the renewal of keys. */
#include "client/net/tls.h"

#include <openssl/pem.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <unistd.h>

#include <cmocka.h>

enum { DAY_S = 86400, IDENTITIES_MAX = 8 };

struct identity {
    X509 *certificate;
    EVP_PKEY *key;
    char path[32]; /* Of the certificate and its key. */
};

struct side {
    SSL_CTX *context;
    struct tls *tls;
    struct buffer out, plain;
    struct problem problem;
};

static struct identity identities[IDENTITIES_MAX];
static size_t identity_count;
static struct side client, server;

/* Without an issuer it signs itself. It is valid for two days from `from_day`. */
static const struct identity *issue_at(const char *name, const struct identity *issuer, int nid,
                                       const char *extension, long from_day)
{
    struct identity *made = &identities[identity_count++];
    X509 *certificate = made->certificate = X509_new();
    made->key = EVP_EC_gen("P-256");
    issuer = issuer ? issuer : made;
    X509_set_version(certificate, X509_VERSION_3);
    X509_gmtime_adj(X509_getm_notBefore(certificate), from_day * DAY_S);
    X509_gmtime_adj(X509_getm_notAfter(certificate), (from_day + 2) * DAY_S);
    X509_set_pubkey(certificate, made->key);
    X509_NAME_add_entry_by_txt(X509_get_subject_name(certificate), "CN", MBSTRING_ASC,
                               (const uint8_t *)name, -1, -1, 0);
    X509_set_issuer_name(certificate, X509_get_subject_name(issuer->certificate));
    X509_EXTENSION *added = X509V3_EXT_conf_nid(NULL, NULL, nid, extension);
    X509_add_ext(certificate, added, -1);
    X509_EXTENSION_free(added);
    assert_true(X509_sign(certificate, issuer->key, EVP_sha256()) > 0);

    snprintf(made->path, sizeof made->path, "/tmp/raftq-tls-XXXXXX");
    FILE *file = fdopen(mkstemp(made->path), "w");
    PEM_write_X509(file, certificate);
    PEM_write_PrivateKey(file, made->key, NULL, NULL, 0, NULL, NULL);
    assert_int_equal(fclose(file), 0);
    return made;
}

static const struct identity *issue_ca(const char *name, const struct identity *issuer)
{
    return issue_at(name, issuer, NID_basic_constraints, "CA:true", -1);
}

static const struct identity *issue_node(const struct identity *ca)
{
    return issue_at("node", ca, NID_subject_alt_name, "DNS:node.test", -1);
}

static void release_side(struct side *side)
{
    tls_free(side->tls);
    SSL_CTX_free(side->context);
    buffer_release(&side->out);
    buffer_release(&side->plain);
    *side = (struct side){0};
}

static int clean_up(void **state)
{
    (void)state;
    release_side(&client);
    release_side(&server);
    for (; identity_count > 0; identity_count--) {
        struct identity *identity = &identities[identity_count - 1];
        X509_free(identity->certificate);
        EVP_PKEY_free(identity->key);
        unlink(identity->path);
    }
    return 0;
}

static void pass(struct side *from, struct side *to)
{
    if (to->problem.text[0] == '\0')
        tls_read(to->tls, buffer_slice(&from->out), &to->plain, &to->out, &to->problem);
    from->out.size = 0;
}

static size_t key_updates;

static void count_key_update(int is_sent, int version, int type, const void *bytes, size_t size,
                             SSL *ssl, void *context)
{
    (void)version;
    (void)ssl;
    (void)context;
    key_updates += !is_sent && type == SSL3_RT_HANDSHAKE && size > 0 &&
                   *(const uint8_t *)bytes == SSL3_MT_KEY_UPDATE;
}

static bool shake_hands(const struct identity *trusted, const struct identity *node,
                        const char *host)
{
    release_side(&client);
    release_side(&server);
    client.context = tls_context_new(NULL);
    server.context = tls_context_new(NULL);
    SSL_CTX_set_msg_callback(server.context, count_key_update);
    assert_true(tls_context_trust(client.context, trusted->path, NULL));
    assert_true(tls_context_identify(server.context, node->path, node->path, NULL));
    client.tls = tls_connect(client.context, host, &client.out);
    server.tls = tls_accept(server.context, false);
    for (int round = 0; round < 2; round++) {
        pass(&client, &server);
        pass(&server, &client);
    }
    return tls_is_ready(client.tls) && tls_is_ready(server.tls);
}

static void an_intermediate_ca_is_trusted_without_its_root_and_its_sibling_is_not(void **state)
{
    (void)state;
    const struct identity *root = issue_ca("root", NULL), *ours = issue_ca("ours", root);
    assert_true(shake_hands(ours, issue_node(ours), "node.test"));
    assert_false(shake_hands(ours, issue_node(issue_ca("sibling", root)), "node.test"));
}

static void a_common_name_names_no_node(void **state)
{
    (void)state;
    const struct identity *ca = issue_ca("ca", NULL);
    assert_false(shake_hands(ca, issue_at("node.test", ca, NID_basic_constraints, "CA:false", -1),
                             "node.test"));
    assert_non_null(strstr(client.problem.text, "subject alternative names"));
}

static void a_final_dot_makes_no_other_name(void **state)
{
    (void)state;
    const struct identity *ca = issue_ca("ca", NULL), *node = issue_node(ca);
    assert_true(shake_hands(ca, node, "node.test."));
    assert_false(shake_hands(ca, node, "other.test."));
    assert_false(shake_hands(ca, node, ".test"));
}

static void each_end_says_who_refused_a_certificate(void **state)
{
    (void)state;
    const struct identity *old_ca = issue_ca("ca", NULL), *new_ca = issue_ca("ca", NULL);
    assert_false(shake_hands(old_ca, issue_node(new_ca), "node.test"));
    assert_non_null(strstr(client.problem.text, "its certificate is not trusted"));
    assert_non_null(strstr(server.problem.text, "it refused the TLS connection"));
}

static void a_certificate_outside_its_dates_is_not_loaded(void **state)
{
    (void)state;
    const char *expired = issue_at("node", NULL, NID_subject_alt_name, "DNS:node.test", -3)->path;
    const char *early = issue_at("node", NULL, NID_subject_alt_name, "DNS:node.test", 1)->path;
    server.context = tls_context_new(NULL);
    assert_false(tls_context_identify(server.context, expired, expired, &server.problem));
    assert_non_null(strstr(server.problem.text, "expired at"));
    assert_false(tls_context_identify(server.context, early, early, &server.problem));
    assert_non_null(strstr(server.problem.text, "is not valid until"));
}

static void a_long_connection_renews_its_key_and_loses_nothing(void **state)
{
    (void)state;
    enum { RECORDS = TLS_RECORDS_PER_KEY + 100 };
    const struct identity *ca = issue_ca("ca", NULL);
    assert_true(shake_hands(ca, issue_node(ca), "node.test"));
    key_updates = 0;
    for (size_t i = 0; i < RECORDS; i++)
        assert_true(tls_write(client.tls, slice_of("x"), &client.out));
    pass(&client, &server);
    assert_int_equal(server.plain.size, RECORDS);
    assert_int_equal(key_updates, 1);
}

#define TEST(name) cmocka_unit_test_teardown(name, clean_up)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(an_intermediate_ca_is_trusted_without_its_root_and_its_sibling_is_not),
        TEST(a_common_name_names_no_node),
        TEST(a_final_dot_makes_no_other_name),
        TEST(each_end_says_who_refused_a_certificate),
        TEST(a_certificate_outside_its_dates_is_not_loaded),
        TEST(a_long_connection_renews_its_key_and_loses_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
