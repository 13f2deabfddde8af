/* Sends each line of its input as a request to the queue "shout", and prints the reply.
 *
 *     cc request.c $(pkg-config --cflags --libs qclient) -o request
 *     echo hello | ./request [HOST:PORT,... [WAIT]]
 */
#include <qclient.h>
#include <stdio.h>
#include <string.h>

int main(int argc, char **argv)
{
    int64_t wait_ms = 30000;
    if (argc > 2 && !qc_parse_duration(argv[2], &wait_ms)) {
        fputs("the wait must be a duration, such as 5s\n", stderr);
        return 2;
    }
    qc_client *client = qc_open(argc > 1 ? argv[1] : NULL, NULL);
    bool failed = false;
    for (char line[1024]; fgets(line, sizeof line, stdin) != NULL;) {
        qc_message *request = qc_message_new(line, strcspn(line, "\r\n")), *reply;
        if (qc_request(client, "shout", request, wait_ms, &reply) == QC_OK)
            puts(qc_message_body(reply, NULL));
        else
            fprintf(stderr, "%s\n", qc_error(client));
        failed |= reply == NULL || fflush(stdout) != 0;
        qc_message_free(request);
        qc_message_free(reply);
    }
    return qc_close(client) != QC_OK || failed;
}
