/* What clients send: frames to a whole node on the simulated world, and to its STOMP gateway. */
#include "node/gateway/stomp/stomp.h"
#include "node/server/server.h"
#include "tests/fuzz/target.h"
#include "tests/sim/world/world.h"
#include "wire/base/alloc.h"
#include "wire/field.h"
#include "wire/handshake.h"
#include "wire/request.h"

enum { PIECES_MAX = 100, PIECE_MS = 3, LINGER_MS = 1100, PATIENCE_MS = 10000 };

#define NODE_ADDRESS "node:1"

struct site {
    struct world *world;
    struct machine *node, *visitor;
    struct server *server;
    struct gateway_core *gateways;
    fuzz_gateway *gateway; /* For the next connection. Those that follow are the gateway's own. */
    bool closed;
};

static void start_node(void *context, struct io *io)
{
    struct replica_peer self = {1, NODE_ADDRESS};
    struct server_config config = {
        .replica = {.id = 1, .peers = &self, .peer_count = 1, .tuning = replica_default_tuning()},
        .anonymous = true};
    config.replica.tuning.segment_bytes = 64 << 10;
    config.replica.tuning.snapshot_bytes = 32 << 10;
    struct problem problem;
    struct site *site = context;
    site->server = server_open(io, &config, &problem);
    REQUIRE(site->server != NULL);
    site->gateways =
        gateway_open(io, site->server, (struct embedded_servers){.addresses = NODE_ADDRESS});
}

static void accept_at_node(void *context, struct io_stream *stream)
{
    struct site *site = context;
    if (site->gateway)
        site->gateway(site->gateways, stream);
    else
        server_accept(site->server, stream);
    site->gateway = NULL;
}

static void stop_node(void *context)
{
    struct site *site = context;
    REQUIRE(machine_failure(site->node) == NULL);
    gateway_free(site->gateways);
    server_free(site->server);
}

static bool serves(void *context)
{
    return replica_serving_term(server_replica(((struct site *)context)->server)) != 0;
}

static void boot_node(struct site *site)
{
    REQUIRE(machine_boot(site->node) && world_run_until(site->world, serves, site, PATIENCE_MS));
}

static void site_open(struct site *site)
{
    static const struct machine_program node = {start_node, accept_at_node, stop_node};
    *site = (struct site){.world = world_new(1)};
    site->node = machine_new(site->world, NODE_ADDRESS, &node, site);
    site->visitor = machine_new(site->world, "visitor:1", NULL, NULL);
    disk_settings(site->node)->job_min_us = disk_settings(site->node)->job_max_us = 50;
    machine_boot(site->visitor);
    boot_node(site);
}

static size_t ignore(void *context, struct slice bytes)
{
    (void)context;
    return bytes.size;
}

static void note_closed(void *context)
{
    ((struct site *)context)->closed = true;
}

/* Sends the input a piece at a time, each with time for its answer. Whatever it did, the node must
 * then come up again from its log. True if the connection stayed open. */
bool fuzz_visit(fuzz_gateway *gateway, struct slice input, size_t (*piece_size)(struct slice rest))
{
    static const struct io_handler handler = {.received = ignore, .closed = note_closed};
    struct site site;
    site_open(&site);
    site.gateway = gateway;
    struct io_stream *stream = io_connect(machine_io(site.visitor), NODE_ADDRESS, &handler, &site);
    struct reader in = reader_of(input);
    for (size_t pieces = 0; in.left > 0 && !site.closed; pieces++) {
        size_t size = piece_size((struct slice){in.at, in.left});
        struct slice piece = size > 0 && pieces < PIECES_MAX ? get_raw(&in, size) : get_rest(&in);
        io_send(stream, &piece, 1);
        world_run_for(site.world, pieces < 4 ? 5 * PIECE_MS : PIECE_MS);
    }
    world_run_for(site.world, LINGER_MS);
    bool open = !site.closed;
    io_close(stream);
    world_run_for(site.world, LINGER_MS);
    machine_stop(site.node, STOP_KILL);
    boot_node(&site);
    world_free(site.world);
    return open;
}

static size_t frame_size(struct slice rest)
{
    struct frame frame;
    if (rest.size >= PROTOCOL_MAGIC_SIZE && !memcmp(rest.data, PROTOCOL_MAGIC, PROTOCOL_MAGIC_SIZE))
        return PROTOCOL_MAGIC_SIZE;
    return frame_find(rest, &frame) == FRAME_WHOLE ? frame.size : 0;
}

static bool run_requests(struct slice input)
{
    return fuzz_visit(NULL, input, frame_size);
}

struct script {
    struct buffer bytes;
    uint64_t number;
    size_t start;
};

static struct script script_attached(void)
{
    struct script script = {0};
    hello_put(&script.bytes, &(struct hello){.version = PROTOCOL_VERSION});
    login_put(&script.bytes, &(struct login){.mode = LOGIN_ANONYMOUS});
    attach_put(&script.bytes, &(struct attach){0, 7, 1, 1, 0, .name = slice_of("fuzz")});
    return script;
}

static struct buffer *begin(struct script *script, enum frame_type type)
{
    script->number++;
    script->start = request_begin(&script->bytes, type, script->number, script->number);
    return &script->bytes;
}

static void end(struct script *script)
{
    frame_end(&script->bytes, script->start);
}

/* The words are a verb, then names and values, parted by spaces. */
static void call(struct script *script, const char *words)
{
    struct slice verb = {(const uint8_t *)words, strcspn(words, " ")};
    if (verb_kind_of(verb) == VERB_IS_NUMBERED) {
        begin(script, FRAME_ADMIN);
    } else {
        script->start = frame_begin(&script->bytes, FRAME_QUERY);
        put_varint(&script->bytes, script->start);
    }
    put_bytes(&script->bytes, verb);
    words += verb.size;
    for (bool is_value = false; *words++ != '\0'; is_value = !is_value) {
        struct slice word = {(const uint8_t *)words, strcspn(words, " ")};
        if (is_value)
            put_u8(&script->bytes, FIELD_STRING);
        put_bytes(&script->bytes, word);
        words += word.size;
    }
    end(script);
}

static void put_send(struct buffer *out, const char *destination, uint64_t delay_ms)
{
    struct buffer properties = {0};
    field_put_integer(&properties, "n", 1);
    struct message message = {.priority = 5,
                              .has_ttl = true,
                              .ttl_ms = 900,
                              .delay_ms = delay_ms,
                              .properties = buffer_slice(&properties),
                              .body = slice_of("body")};
    if (delay_ms > 0)
        message.headers[HEADER_GROUP] = message.headers[HEADER_DEDUPE_ID] = slice_of("g");
    send_put(out, slice_of(destination), &message);
    buffer_release(&properties);
}

/* The consumer then holds tags 1 to 3. */
static struct script script_holding(const char *selector)
{
    struct script script = script_attached();
    consume_put(begin(&script, FRAME_CONSUME),
                &(struct consume){1, CONSUME_LIMITED, 3, 5, slice_of("q"), slice_of(selector)});
    end(&script);
    for (uint64_t i = 0; i < 4; i++) {
        put_send(begin(&script, FRAME_SEND), "q", i / 3 * 20);
        end(&script);
    }
    return script;
}

static void settle(struct script *script, enum settlement how, uint64_t tag)
{
    settle_put(begin(script, FRAME_SETTLE),
               &(struct settle){how, tag, 0, true, 5, slice_of("no"), 0});
    end(script);
}

static void seed_messaging(struct buffer *seeds)
{
    struct script script = script_holding("n = 1");
    for (enum settlement how = SETTLE_HOLD; how >= SETTLE_ACK; how--)
        settle(&script, how, 4 - how / 2);
    fuzz_seed(seeds, &script.bytes);

    script = script_holding("");
    struct buffer *out = begin(&script, FRAME_COMMIT);
    size_t part = part_begin(out, FRAME_PUBLISH);
    put_send(out, "t", 1);
    part_end(out, part);
    part = part_begin(out, FRAME_SETTLE);
    settle_put(out, &(struct settle){.how = SETTLE_ACK, .tag = 1});
    part_end(out, part);
    end(&script);
    put_raw(begin(&script, FRAME_ABORT), (uint8_t[]){0, 2, 0, 3, 0}, 5);
    end(&script);
    for (enum frame_type type = FRAME_CREDIT; type <= FRAME_CANCEL; type++) {
        put_raw(begin(&script, type), (uint8_t[]){1, 4}, 2);
        end(&script);
    }
    frame_end(out, frame_begin(out, FRAME_PING));
    fuzz_seed(seeds, out);
}

static void seed_requests(struct buffer *seeds)
{
    static const char *const calls[][6] = {
        {"status", "queue.list pattern >", "queue.show queue q", "consumer.poll consumer 1",
         "cluster.check", "backup"},
        {"peek queue q selector n=1 limit 2", "why id 60000", "reasons queue DLQ.q",
         "redrive queue DLQ.q reason no to r", "queue.purge queue q selector TRUE",
         "queue.delete queue q"},
        {"policy.set pattern q lease 1s retry-jitter 0.5 dead-letter topic:t max-bytes 1KiB",
         "subscribe topic t.> queue s selector n>0", "policy.show queue q", "subscriptions",
         "queue.create queue x temporary true", "policy.unset pattern q key lease"},
    };
    seed_messaging(seeds);
    for (size_t i = 0; i < COUNT_OF(calls); i++) {
        struct script script = script_holding("");
        settle(&script, SETTLE_REJECT, 1);
        for (size_t j = 0; j < COUNT_OF(calls[i]); j++)
            call(&script, calls[i][j]);
        fuzz_seed(seeds, &script.bytes);
    }
}

const struct fuzz_target fuzz_requests = {"requests", run_requests, seed_requests};

static size_t stomp_frame_size(struct slice rest)
{
    const uint8_t *nul = memchr(rest.data, 0, rest.size);
    return nul != NULL ? (size_t)(nul - rest.data) + 1 : 0;
}

static bool run_stomp(struct slice input)
{
    return fuzz_visit(stomp_accept, input, stomp_frame_size);
}

/* A bar stands for the NUL that ends a frame. */
static void seed_stomp(struct buffer *seeds)
{
    static const char *const dialogues[] = {
        "CONNECT\naccept-version:1.2\nhost:h\nheart-beat:0,500\n\n|"
        "SUBSCRIBE\nid:1\ndestination:/queue/q\nack:client-individual\nselector:n > 0\n\n|"
        "SEND\ndestination:/queue/q\nn:1\npriority:7\nexpires:0\ncontent-length:2\nreceipt:r\n\nab|"
        "SEND\ndestination:/queue/q\nn:2\nx:a\\cb\nreply-to:/temp-queue/r\nJMSXGroupID:g\n\n|\n"
        "BEGIN\ntransaction:t\n\n|SEND\ndestination:/topic/t\ntransaction:t\n\nm|"
        "COMMIT\ntransaction:t\nreceipt:c\n\n|UNSUBSCRIBE\nid:1\n\n|",
        "STOMP\r\naccept-version:1.1,1.2\r\nclient-id:c\r\n\r\n|"
        "SUBSCRIBE\nid:s\ndestination:/topic/t.>\nack:client\nactivemq.subscriptionName:d\n\n|"
        "SEND\ndestination:/topic/t.a\n_AMQ_DUPL_ID:k\npersistent:true\nreceipt:1\n\nm|"
        "BEGIN\ntransaction:t\n\n|ABORT\ntransaction:t\n\n|",
        "CONNECT\n\n|SUBSCRIBE\ndestination:q\n\n|SEND\ndestination:q\ntype:t\n\nm|",
    };
    for (size_t i = 0; i < COUNT_OF(dialogues); i++) {
        struct buffer input = {0};
        for (const char *at = dialogues[i]; *at != '\0'; at++)
            put_u8(&input, *at == '|' ? 0 : (uint8_t)*at);
        fuzz_seed(seeds, &input);
    }
}

const struct fuzz_target fuzz_stomp = {"stomp", run_stomp, seed_stomp};
