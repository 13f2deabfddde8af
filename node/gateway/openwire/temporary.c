/* Creating and deleting destinations, and the advisories by which every client learns of the
 * temporary ones. */
#include "node/gateway/openwire/consumer.h"

#include "node/gateway/openwire/message.h"
#include "wire/base/text.h"

#define QUEUE_ADVISORY "ActiveMQ.Advisory.TempQueue"
#define TOPIC_ADVISORY "ActiveMQ.Advisory.TempTopic"

enum { PRESUMED_BYTES_MAX = 512 << 10 };

static void destroyed(struct openwire_connection *connection, const struct openwire_token *token,
                      const struct gateway_result *result)
{
    static const struct gateway_result gone = {.status = QC_OK};
    openwire_answer(connection, token, result->refusal == QC_REFUSAL_NOT_FOUND ? &gone : result);
}

/* As in ActiveMQ, the queue need not exist, and must have no consumer. */
static void destroy_queue(struct openwire_command *command, const char *queue)
{
    command->token.completed = destroyed;
    gateway_call(command->connection->session, OPENWIRE_TOKEN(&command->token), "queue.delete",
                 QC_ARGS("queue", queue, "if_unused", "true"), NULL);
}

bool openwire_change_destination(struct openwire_command *command)
{
    struct gateway_session *session = command->connection->session;
    const struct openwire_destination_info *info = &command->is->destination_info;
    struct buffer parts = {0};
    bool good = openwire_destination_split(&info->destination, &parts, &command->problem);
    const struct gateway_destination *part = (void *)parts.data;
    bool is_temporary = good && part->scope != SCOPE_DURABLE;
    struct slice token = OPENWIRE_TOKEN(&command->token);
    if (!good)
        command->refusal = QC_REFUSAL_NOT_FOUND;
    else if (parts.size > sizeof *part)
        good = problem_set(&command->problem, "create or delete one destination at a time");
    else if (part->is_topic && !is_temporary)
        openwire_finish(command); /* A topic is only a name. */
    else if (info->removes && !is_temporary)
        destroy_queue(command, part->name);
    else if (info->removes)
        gateway_delete_queue(session, token, part->name);
    else if (is_temporary)
        gateway_create_temporary(session, token, part->name);
    else
        gateway_call(session, token, "queue.create", QC_ARGS("queue", part->name), NULL);
    buffer_release(&parts);
    return good;
}

void openwire_advise(void *context, struct slice name, bool temporary, bool exists)
{
    struct openwire_connection *connection = context;
    if (!temporary || !connection->advisory_consumer.type)
        return;
    struct buffer room = {0}, structure = {0};
    struct openwire_destination_info info = {
        .head.type = OPENWIRE_DESTINATION_INFO,
        .destination = openwire_destination_of(false, name, &room),
        .removes = !exists,
    };
    if (info.destination.type != OPENWIRE_QUEUE) {
        openwire_put_object(&structure, &info);
        openwire_write_dispatch(
            connection,
            &(struct openwire_message_dispatch){
                .consumer = connection->advisory_consumer,
                .destination = {OPENWIRE_TOPIC,
                                slice_of(info.destination.type == OPENWIRE_TEMPORARY_QUEUE
                                             ? QUEUE_ADVISORY
                                             : TOPIC_ADVISORY)},
                .message = {.head.type = OPENWIRE_PLAIN_MESSAGE,
                            .structure = buffer_slice(&structure)},
            });
    }
    buffer_release(&structure);
    buffer_release(&room);
}

/* Java's client asks for both topics in one order, and others in either. */
bool openwire_watches_temporaries(const struct openwire_consumer_info *info)
{
    return info->destination.type == OPENWIRE_TOPIC && info->consumer.session == -1 &&
           (slice_is(info->destination.name, QUEUE_ADVISORY "," TOPIC_ADVISORY) ||
            slice_is(info->destination.name, TOPIC_ADVISORY "," QUEUE_ADVISORY));
}

bool openwire_add_advisory_consumer(struct openwire_command *command)
{
    struct openwire_connection *connection = command->connection;
    const struct openwire_consumer_info *info = &command->is->consumer_info;
    connection->advisory_consumer =
        openwire_id_of(connection, OPENWIRE_CONSUMER_ID, openwire_key(&info->consumer));
    gateway_watch_queues(connection->gateway);
    gateway_list_queues(connection->gateway, slice_of(OPENWIRE_TEMPORARY_PREFIX), openwire_advise,
                        connection);
    return openwire_finish(command);
}

/* ---- Reply-to destinations that this node does not know ---- */

struct openwire_search {
    struct slice name;
    bool is_found;
};

static void compare_name(void *context, struct slice name, bool temporary, bool exists)
{
    struct openwire_search *search = context;
    search->is_found |= temporary && exists && slice_equal(name, search->name);
}

static bool is_known(const struct openwire_connection *connection, struct slice name)
{
    struct openwire_search search = {.name = name};
    gateway_list_queues(connection->gateway, name, compare_name, &search);
    return search.is_found;
}

/* Destinations that this node has still not heard of had ended, and the client may forget them. */
static void retract_older_half(struct openwire_connection *connection)
{
    struct buffer *names = &connection->presumed_names;
    struct reader in = reader_of(buffer_slice(names));
    while (in.left > names->size / 2) {
        struct slice name = get_bytes(&in);
        if (!is_known(connection, name))
            openwire_advise(connection, name, true, false);
    }
    buffer_consume(names, names->size - in.left);
}

/* This node may lag behind the delivery, so a name that it does not know is presumed to exist. */
void openwire_advise_of_reply_to(struct openwire_connection *connection, struct slice reply_to)
{
    text_take_prefix(&reply_to, OPENWIRE_TOPIC_PREFIX);
    struct slice rest = reply_to;
    if (!connection->advisory_consumer.type ||
        !text_take_prefix(&rest, OPENWIRE_TEMPORARY_PREFIX) || is_known(connection, reply_to))
        return;
    if (connection->presumed_names.size > PRESUMED_BYTES_MAX)
        retract_older_half(connection);
    put_bytes(&connection->presumed_names, reply_to);
    openwire_advise(connection, reply_to, true, true);
}
