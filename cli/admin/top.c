/* top: the cluster and its busiest queues, again and again. */
#include "cli/admin/nodes.h"
#include "cli/commands.h"
#include "cli/core/events.h"
#include "cli/core/show.h"
#include "cli/core/steps.h"
#include "cli/core/support.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

enum { TOP_INTERVAL_MS = 1000, TOP_RATES = 4, TOP_DEPTHS = 4 };

static const char *const depth_keys[TOP_DEPTHS] = {"ready", "delayed", "held", "consumers"};
static const struct {
    const char *counter, *rate;
} rate_keys[TOP_RATES] = {{"sent", "sent_per_s"},
                          {"acked", "acked_per_s"},
                          {"redelivered", "redelivered_per_s"},
                          {"dead_lettered", "dead_lettered_per_s"}};

struct top {
    const struct qctl_call *call;
    bool on_screen;
    json_t *queues; /* The last sample, by name. */
    int64_t sampled_ms;
};

static json_int_t count_of(const json_t *queue, const char *key)
{
    return json_integer_value(json_object_get(queue, key));
}

static json_t *with_rates(const struct top *top, const qc_row *row, int64_t now_ms)
{
    char *text = need(qc_row_json(row));
    json_t *queue = need(json_loads(text, 0, NULL));
    free(text);
    const json_t *before = json_object_get(top->queues, qc_row_string(row, "name"));
    double seconds = (double)larger(now_ms - top->sampled_ms, 1) / 1000;
    for (size_t i = 0; i < TOP_RATES && top->queues; i++) {
        const char *key = rate_keys[i].counter;
        double growth = (double)larger(count_of(queue, key) - count_of(before, key), 0);
        json_object_set_new(queue, rate_keys[i].rate, json_integer(llround(growth / seconds)));
    }
    return queue;
}

static qc_status sample(struct top *top)
{
    qc_client *client = top->call->client;
    qc_status status = qc_admin(client, "queue.list", QC_ARGS("pattern", top->call->words[0]));
    if (status != QC_OK)
        return status;
    json_t *queues = need(json_object());
    int64_t now_ms = steady_ms();
    const qc_row *row;
    for (size_t i = 0; (row = last_row(client, i)); i++)
        json_object_set_new(queues, qc_row_string(row, "name"), with_rates(top, row, now_ms));
    json_decref(top->queues);
    top->queues = queues;
    top->sampled_ms = now_ms;
    return QC_OK;
}

static const char *name_of(const json_t *queue)
{
    return json_string_value(json_object_get(queue, "name"));
}

/* The busiest first, then the deepest. */
static int compare_queues(const void *left, const void *right)
{
    const json_t *a = *(json_t *const *)left, *b = *(json_t *const *)right;
    json_int_t lead = count_of(b, "sent_per_s") + count_of(b, "acked_per_s") -
                      count_of(a, "sent_per_s") - count_of(a, "acked_per_s");
    if (lead == 0)
        lead = count_of(b, "ready") - count_of(a, "ready");
    return lead ? (lead > 0) - (lead < 0) : strcmp(name_of(a), name_of(b));
}

static void add_queue(struct table *table, const json_t *queue)
{
    int64_t age_ms = count_of(queue, "oldest_age_ms");
    table_format(table, "%s%s", name_of(queue),
                 json_is_true(json_object_get(queue, "paused")) ? " (paused)" : "");
    for (size_t i = 0; i < TOP_DEPTHS; i++)
        table_number(table, count_of(queue, depth_keys[i]));
    table_text(table, age_ms ? shown_duration(age_ms).text : NULL);
    for (size_t i = 0; i < TOP_RATES; i++) {
        if (json_object_get(queue, rate_keys[i].rate))
            table_number(table, count_of(queue, rate_keys[i].rate));
        else
            table_text(table, NULL);
    }
}

static void print_queues(const struct top *top, size_t room)
{
    size_t count = 0;
    json_t **queues = need(calloc(json_object_size(top->queues) + 1, sizeof(json_t *)));
    for (void *at = json_object_iter(top->queues); at; at = json_object_iter_next(top->queues, at))
        queues[count++] = json_object_iter_value(at);
    qsort(queues, count, sizeof(json_t *), compare_queues);
    struct table table = {.headings = {"QUEUE", ">READY", ">DELAYED", ">HELD", ">CONSUMERS",
                                       ">OLDEST", ">IN/S", ">ACK/S", ">RETRY/S", ">DEAD/S"}};
    for (size_t i = 0; i < count && i < room; i++) {
        if (top->call->json)
            say_json(json_incref(queues[i]));
        else
            add_queue(&table, queues[i]);
    }
    table_print(&table);
    if (count > room)
        say("and %zu more", count - room);
    free(queues);
}

/* How many queues fit under `used` lines, with a blank line, the headings and a last line. */
static size_t screen_room(const struct top *top, size_t used)
{
    struct winsize size;
    if (!top->on_screen || ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) != 0 || size.ws_row == 0)
        return SIZE_MAX;
    return size.ws_row > used + 4 ? size.ws_row - used - 4 : 1;
}

static qc_status draw(struct top *top)
{
    qc_client *client = top->call->client;
    qc_status status = sample(top);
    if (status == QC_OK && !top->call->json)
        status = qc_admin(client, "status", NULL);
    if (status != QC_OK)
        return status;
    size_t used = 0;
    if (top->on_screen)
        fputs("\033[H\033[J", stdout);
    if (!top->call->json) {
        used = nodes_print(last_row(client, 0));
        putchar('\n');
    }
    print_queues(top, screen_room(top, used));
    if (!top->on_screen && !top->call->json)
        putchar('\n');
    fflush(stdout);
    return QC_OK;
}

static int run_top(struct qctl_call *call)
{
    struct top top = {.call = call, .on_screen = !call->json && isatty(STDOUT_FILENO)};
    int64_t frames = call_number(call, OPT_COUNT, top.on_screen ? INT64_MAX : 1);
    int64_t interval_ms = call_number(call, OPT_INTERVAL, TOP_INTERVAL_MS);
    /* Whole frames at once do not flicker. */
    static char frame[1 << 16];
    setvbuf(stdout, frame, _IOFBF, sizeof frame);
    events_catch_stop(call->client);
    /* A screen shows the depths at once. Elsewhere every frame has its rates. */
    int code = say_status(call->client, top.on_screen ? draw(&top) : sample(&top));
    for (frames -= top.on_screen; code == EXIT_DONE && frames > 0 && !ferror(stdout); frames--) {
        events_pause_until(call->client, steady_ms() + interval_ms);
        if (events_stop_signal())
            break;
        code = say_status(call->client, draw(&top));
        if (top.on_screen && code >= EXIT_UNREACHABLE)
            code = EXIT_DONE;
    }
    json_decref(top.queues);
    return code;
}

const struct qctl_command top_commands[] = {
    {"top", "[PATTERN]", 0, 1, run_top, "Watch the nodes and the busiest queues",
     "On a terminal it runs until interrupted; elsewhere it prints one frame.",
     FLAGS({OPT_INTERVAL, "Between frames; the default is 1s"}, {OPT_COUNT, "Stop after N frames"}),
     "qctl top\n"
     "qctl top 'orders.>' -n 10 --json"},
    {0},
};
