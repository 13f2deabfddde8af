/* TLS for the client and the node alike: OpenSSL between buffers, with no I/O of its own. */
#ifndef CLIENT_NET_TLS_H
#define CLIENT_NET_TLS_H

#include "wire/base/bytes.h"
#include "wire/base/problem.h"

#include <openssl/types.h>

/* The first byte that a TLS client sends. */
enum { TLS_FIRST_BYTE = 22 };

/* AES-GCM is safe for about 2^24 records with one key (RFC 8446, 5.5). */
enum { TLS_RECORDS_PER_KEY = 1 << 16 };

/* The context trusts nobody yet, and takes TLS 1.2 or later. Freed with SSL_CTX_free. */
SSL_CTX *tls_context_new(struct problem *problem);
/* Trusts the certificates in a PEM file, or with NULL the system's. */
bool tls_context_trust(SSL_CTX *context, const char *ca_path, struct problem *problem);
bool tls_context_identify(SSL_CTX *context, const char *certificate_path, const char *key_path,
                          struct problem *problem);

struct tls;

/* Both return NULL when out of memory. A client's first bytes go to `out`. The server's
 * certificate must name `host`. */
struct tls *tls_connect(SSL_CTX *context, const char *host, struct buffer *out);
struct tls *tls_accept(SSL_CTX *context, bool demand_certificate);
void tls_free(struct tls *tls);

/* Whether the handshake is over. */
bool tls_is_ready(const struct tls *tls);

enum tls_state { TLS_OPEN, TLS_CLOSED, TLS_FAILED };

/* Takes all of `in`. Appends what it carried to `plain`, and TLS's own replies to `out`, which are
 * to be sent even after a failure. */
enum tls_state tls_read(struct tls *tls, struct slice in, struct buffer *plain, struct buffer *out,
                        struct problem *problem);
/* Only after the handshake. */
bool tls_write(struct tls *tls, struct slice plain, struct buffer *out);
void tls_notify_close(struct tls *tls, struct buffer *out);

#endif
