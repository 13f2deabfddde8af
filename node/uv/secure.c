/* TLS beneath the streams: with certificates set, every connection in or out has it, but for
 * what the mode exempts. */
#include "node/uv/internal.h"

#include "wire/frame.h"

#include <openssl/ssl.h>
#include <stdlib.h>

enum {
    ENCRYPTED_BYTES = 256 << 10, /* Sent at once. */
    WARNING_INTERVAL_MS = 10000,
};

#define NEEDS_TLS "this port takes only TLS"

bool io_secure(struct io *io, const struct io_tls *settings, struct problem *problem)
{
    SSL_CTX *context = tls_context_new(problem);
    if (context == NULL || !tls_context_trust(context, settings->ca, problem) ||
        !tls_context_identify(context, settings->certificate, settings->key, problem)) {
        SSL_CTX_free(context);
        return false;
    }
    SSL_CTX_free(io->tls_context);
    io->tls_context = context;
    io->tls = *settings;
    return true;
}

bool io_is_secure(const struct io *io)
{
    return io->tls_context != NULL;
}

void secure_free(struct io *io)
{
    SSL_CTX_free(io->tls_context);
    buffer_release(&io->encrypted_input);
    buffer_release(&io->encrypted_output);
}

static void start(struct io_stream *stream, struct tls *tls, const char *remote)
{
    if (tls == NULL) {
        stream_break(stream);
        return;
    }
    stream->secure = must_alloc(sizeof *stream->secure);
    stream->secure->tls = tls;
    stream->secure->remote = remote ? must_copy(remote, strlen(remote)) : NULL;
}

void secure_accept(struct io_stream *stream)
{
    struct io *io = stream->io;
    if (io_is_secure(io))
        start(stream, tls_accept(io->tls_context, io->tls.demand_certificates), NULL);
}

void secure_connect(struct io_stream *stream, const char *address, const char *host)
{
    struct io *io = stream->io;
    if (!io_is_secure(io) || io->tls.mode == IO_TLS_ACCEPT)
        return;
    start(stream, tls_connect(io->tls_context, host, &stream->waiting), address);
}

static void send_encrypted(struct io_stream *stream)
{
    struct slice encrypted_output = buffer_slice(&stream->io->encrypted_output);
    stream->io->encrypted_output.size = 0;
    if (encrypted_output.size > 0)
        stream_write(stream, &encrypted_output, 1);
}

static void encrypt_record(struct io_stream *stream, struct slice plain)
{
    if (!stream->write_failed &&
        !tls_write(stream->secure->tls, plain, &stream->io->encrypted_output))
        stream_break(stream);
    if (stream->io->encrypted_output.size >= ENCRYPTED_BYTES)
        send_encrypted(stream);
}

/* Small parts share a record, since each costs time and bytes of its own. */
void secure_send(struct io_stream *stream, const struct slice *parts, size_t count)
{
    uint8_t record[TLS_RECORD_BYTES];
    size_t filled = 0;
    for (size_t i = 0; i < count && !stream->secure->ready; i++)
        put_raw(&stream->secure->early, parts[i].data, parts[i].size);
    for (size_t i = 0; i < count && stream->secure->ready; i++) {
        for (struct reader in = reader_of(parts[i]); in.left > 0;) {
            size_t room = sizeof record - filled;
            struct slice piece = get_raw(&in, in.left < room ? in.left : room);
            if (piece.size < sizeof record) {
                memcpy(record + filled, piece.data, piece.size);
                filled += piece.size;
                piece = (struct slice){record, filled};
            }
            if (piece.size == sizeof record) {
                encrypt_record(stream, piece);
                filled = 0;
            }
        }
    }
    if (filled > 0)
        encrypt_record(stream, (struct slice){record, filled});
    send_encrypted(stream);
}

/* Incoming and outgoing connections are throttled apart, so that callers cannot hide a peer's
 * fault. */
static void warn(struct io_stream *stream, const char *text)
{
    struct io *io = stream->io;
    const char *remote = stream->secure->remote;
    uint64_t *next_ms = &io->next_tls_warning_ms[remote != NULL];
    if (io_monotonic_ms(io) < *next_ms)
        return;
    *next_ms = io_monotonic_ms(io) + WARNING_INTERVAL_MS;
    io_log(io, IO_WARNING, "no TLS connection with %s: %s", remote ? remote : "a caller", text);
}

static bool starts_with(struct slice bytes, const char *text)
{
    return bytes.size >= strlen(text) && memcmp(bytes.data, text, strlen(text)) == 0;
}

/* Refuses a caller without TLS in its own protocol, since silence would look like an outage. */
static void refuse_plain(struct slice first, struct buffer *out)
{
    static const char own[] = NEEDS_TLS "; connect with --tls or --tls-ca FILE";
    static const char stomp[] = "ERROR\nmessage:" NEEDS_TLS "\n\n";
    static const char http[] = "HTTP/1.1 400 Bad Request\r\nContent-Type: text/plain\r\n"
                               "Connection: close\r\n\r\n" NEEDS_TLS "; use https\n";
    if (starts_with(first, PROTOCOL_MAGIC)) {
        size_t start = frame_begin(out, FRAME_ERROR);
        put_u8(out, REFUSAL_PROTOCOL);
        put_raw(out, own, strlen(own));
        frame_end(out, start);
    } else if (starts_with(first, "CONNECT") || starts_with(first, "STOMP")) {
        put_raw(out, stomp, sizeof stomp);
    } else if (memmem(first.data, first.size, " HTTP/", strlen(" HTTP/"))) {
        put_raw(out, http, strlen(http));
    }
}

/* Sends what waited until it was settled whether the stream has TLS. */
static void send_early(struct io_stream *stream, bool with_tls)
{
    struct buffer early = stream->secure->early;
    struct slice bytes = buffer_slice(&early);
    stream->secure->early = (struct buffer){0};
    if (with_tls) {
        stream->secure->ready = true;
        secure_send(stream, &bytes, 1);
    } else {
        secure_end(stream, false);
        stream_write(stream, &bytes, 1);
    }
    stream->to_drain = early.size > 0;
    buffer_release(&early);
    stream_wake(stream);
}

/* Names those who would be shut out by the last step. Until all nodes dial with TLS, that would be
 * the nodes themselves. */
static void admit_plain(struct io_stream *stream, struct slice first)
{
    struct io *io = stream->io;
    if (io->tls.mode == IO_TLS_DIAL && io_monotonic_ms(io) >= io->next_plain_warning_ms) {
        io->next_plain_warning_ms = io_monotonic_ms(io) + WARNING_INTERVAL_MS;
        io_log(io, IO_WARNING, "a caller from %s has no TLS; --tls-mode require will refuse it",
               io_source(stream).text);
    }
    put_raw(&stream->input, first.data, first.size);
    send_early(stream, false);
}

bool secure_receive(struct io_stream *stream, struct slice bytes)
{
    struct secure *secure = stream->secure;
    struct buffer *encrypted_output = &stream->io->encrypted_output;
    struct problem problem;
    enum tls_state state = TLS_FAILED;
    if (secure->remote || secure->has_received || bytes.data[0] == TLS_FIRST_BYTE) {
        state = tls_read(secure->tls, bytes, &stream->input, encrypted_output, &problem);
    } else if (stream->io->tls.mode != IO_TLS_REQUIRE) {
        admit_plain(stream, bytes);
        return true;
    } else {
        refuse_plain(bytes, encrypted_output);
        problem_set(&problem, "it does not speak TLS");
    }
    secure->has_received = true;
    send_encrypted(stream);
    if (state == TLS_FAILED) {
        warn(stream, problem.text);
        secure->ready = false;
    } else if (!secure->ready && tls_is_ready(secure->tls)) {
        send_early(stream, true);
    }
    return state == TLS_OPEN;
}

void secure_end(struct io_stream *stream, bool notify_close)
{
    struct secure *secure = stream->secure;
    if (secure == NULL)
        return;
    if (notify_close && secure->ready) {
        tls_notify_close(secure->tls, &stream->io->encrypted_output);
        send_encrypted(stream);
    }
    tls_free(secure->tls);
    buffer_release(&secure->early);
    free(secure->remote);
    free(secure);
    stream->secure = NULL;
}
