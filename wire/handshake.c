#include "wire/handshake.h"

#include "wire/base/text.h"

enum {
    HELLO_RELAYED = 1,
    HELLO_LOGIN_REQUIRED = 2,
    HELLO_WANTS_CHALLENGE = 4,
    HELLO_HAS_SOURCE = 8
};

void hello_put(struct buffer *out, const struct hello *hello)
{
    put_raw(out, PROTOCOL_MAGIC, PROTOCOL_MAGIC_SIZE);
    size_t start = frame_begin(out, FRAME_HELLO);
    put_varint(out, hello->version);
    put_u8(out, (uint8_t)((hello->relayed ? HELLO_RELAYED : 0) |
                          (hello->login_required ? HELLO_LOGIN_REQUIRED : 0) |
                          (hello->wants_challenge ? HELLO_WANTS_CHALLENGE : 0) |
                          (hello->node_token.size > 0 ? HELLO_HAS_SOURCE : 0)));
    if (hello->node_token.size > 0) {
        put_bytes(out, hello->node_token);
        put_bytes(out, hello->source);
        client_origin_put(out, &hello->origin);
    }
    frame_end(out, start);
}

bool hello_decode(struct slice payload, struct hello *hello)
{
    struct reader in = reader_of(payload);
    hello->version = get_varint(&in);
    uint8_t flags = get_u8(&in);
    hello->relayed = flags & HELLO_RELAYED;
    hello->login_required = flags & HELLO_LOGIN_REQUIRED;
    hello->wants_challenge = flags & HELLO_WANTS_CHALLENGE;
    hello->node_token = flags & HELLO_HAS_SOURCE ? get_bytes(&in) : (struct slice){0};
    hello->source = flags & HELLO_HAS_SOURCE ? get_bytes(&in) : (struct slice){0};
    hello->origin = flags & HELLO_HAS_SOURCE && in.left > 0 ? client_origin_get(&in)
                                                            : (struct client_origin){0};
    return !in.failed && hello->version > 0 && hello->source.size <= LOGIN_SOURCE_MAX &&
           text_is_printable(hello->source);
}

void welcome_put(struct buffer *out, const struct welcome *welcome)
{
    size_t start = frame_begin(out, FRAME_WELCOME);
    put_varint(out, welcome->version);
    put_u64(out, welcome->cluster_id);
    put_varint(out, welcome->node_id);
    put_varint(out, welcome->leader_id);
    put_bytes(out, welcome->leader_address);
    if (welcome->challenge.size > 0)
        put_bytes(out, welcome->challenge);
    frame_end(out, start);
}

bool welcome_decode(struct slice payload, struct welcome *welcome)
{
    struct reader in = reader_of(payload);
    welcome->version = get_varint(&in);
    welcome->cluster_id = get_u64(&in);
    welcome->node_id = get_varint(&in);
    welcome->leader_id = get_varint(&in);
    welcome->leader_address = get_bytes(&in);
    welcome->challenge = in.left > 0 ? get_bytes(&in) : (struct slice){0};
    return !in.failed;
}

void login_put(struct buffer *out, const struct login *login)
{
    size_t start = frame_begin(out, FRAME_LOGIN);
    put_u8(out, (uint8_t)login->mode);
    put_u8(out, login->local);
    put_bytes(out, login->user);
    put_bytes(out, login->proof);
    frame_end(out, start);
}

bool login_decode(struct slice payload, struct login *login)
{
    struct reader in = reader_of(payload);
    uint8_t mode = get_u8(&in);
    login->mode = (enum login_mode)mode;
    login->local = get_u8(&in);
    login->user = get_bytes(&in);
    login->proof = get_bytes(&in);
    return !in.failed && mode <= LOGIN_CHALLENGE;
}

enum { ATTACH_GATEWAY = 1 };

void attach_put(struct buffer *out, const struct attach *attach)
{
    size_t start = frame_begin(out, FRAME_ATTACH);
    put_varint(out, attach->session);
    put_u64(out, attach->token);
    put_varint(out, attach->attempt);
    put_varint(out, attach->oldest_unanswered);
    put_varint(out, attach->last_tag);
    put_bytes(out, attach->name);
    if (attach->gateway || attach->origin.node != 0)
        put_u8(out, attach->gateway ? ATTACH_GATEWAY : 0);
    if (attach->origin.node != 0)
        client_origin_put(out, &attach->origin);
    frame_end(out, start);
}

bool attach_decode(struct slice payload, struct attach *attach)
{
    struct reader in = reader_of(payload);
    attach->session = get_varint(&in);
    attach->token = get_u64(&in);
    attach->attempt = get_varint(&in);
    attach->oldest_unanswered = get_varint(&in);
    attach->last_tag = get_varint(&in);
    attach->name = get_bytes(&in);
    attach->gateway = in.left > 0 && get_u8(&in) & ATTACH_GATEWAY;
    /* A later client may add bytes of its own here, and the leader replaces the origin anyway. */
    struct reader rest = in;
    attach->origin = client_origin_get(&rest);
    return !in.failed && attach->name.size <= LIMIT_CLIENT_NAME && text_is_printable(attach->name);
}

void attached_put(struct buffer *out, const struct attached *attached)
{
    size_t start = frame_begin(out, FRAME_ATTACHED);
    put_varint(out, attached->session);
    put_varint(out, attached->next_number);
    frame_end(out, start);
}

bool attached_decode(struct slice payload, struct attached *attached)
{
    struct reader in = reader_of(payload);
    attached->session = get_varint(&in);
    attached->next_number = get_varint(&in);
    return !in.failed;
}

void error_put(struct buffer *out, enum refusal refusal, const char *text)
{
    size_t start = frame_begin(out, FRAME_ERROR);
    put_u8(out, (uint8_t)refusal);
    put_raw(out, text, strlen(text));
    frame_end(out, start);
}
