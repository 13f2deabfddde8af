/* A second send with the same dedupe id succeeds, and is not routed. */
#include "story.h"

int main(int argc, char **argv)
{
    client = qc_open(argc > 1 ? argv[1] : NULL, NULL);
    check(qc_set_policy(client, "transfers", "dedupe-size", "100000"));
    qc_message *message = text_message("100 EUR to Ada");
    qc_message_set_header(message, QC_DEDUPE_ID, "transfer-7");
    for (int i = 0; i < 2; i++) {
        check(qc_send(client, "transfers", message));
        const qc_result *result = qc_last(client);
        printf("%s %s\n", qc_result_duplicate(result, 0) ? "duplicate of" : "stored as",
               qc_result_id(result, 0));
    }
    qc_message_free(message);
    printf("messages waiting: %lld\n", queue_count("transfers", "ready"));
    return qc_close(client) != QC_OK;
}
