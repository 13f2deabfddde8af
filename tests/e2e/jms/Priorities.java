import java.util.ArrayList;
import java.util.List;
import javax.jms.DeliveryMode;
import javax.jms.Destination;
import javax.jms.Message;
import javax.jms.MessageConsumer;
import javax.jms.Session;
import org.apache.activemq.ActiveMQMessageConsumer;

/** An ack names only its first and last message, and a client may sort what it has prefetched. */
public class Priorities extends Cases {
    static final String SORTS = "jms.messagePrioritySupported=true";

    /** Each body starts with its priority, and reaches the client before the next is sent. */
    static void prefetch(MessageConsumer consumer, Destination to, String... bodies) throws Exception {
        Session sender = automatic();
        ActiveMQMessageConsumer buffer = (ActiveMQMessageConsumer) consumer;
        for (String body : bodies) {
            int before = buffer.getMessageSize();
            sender.createProducer(to).send(text(sender, body), DeliveryMode.PERSISTENT, body.charAt(0) - '0', 0);
            await(before + 1, buffer::getMessageSize);
        }
    }

    /** Closes the consumer, and gives this field of each message that the queue is left with. */
    static List<String> leaves(MessageConsumer consumer, String queue, String key) throws Exception {
        consumer.close();
        await(List.of(), () -> values("client", qctl("consumers", queue)));
        return values(key, qctl("peek", queue));
    }

    static void whatAnUrgentMessageOvertookIsNotCharged() throws Exception {
        MessageConsumer consumer = session(connect(SORTS), Session.CLIENT_ACKNOWLEDGE).createConsumer(queue("q"));
        prefetch(consumer, queue("q"), "4", "9");
        gets(consumer, "9");
        same(List.of("1", "0"), leaves(consumer, name + ".q", "deliveries"));
    }

    static void whatLiesBetweenTwoDeliveredMessagesIsNotCharged() throws Exception {
        MessageConsumer consumer = session(connect(SORTS, "jms.prefetchPolicy.all=4"), Session.CLIENT_ACKNOWLEDGE)
            .createConsumer(queue("q"));
        prefetch(consumer, queue("q"), "9a", "1", "9b");
        gets(consumer, "9a", "9b");
        same(List.of("1", "1", "0"), leaves(consumer, name + ".q", "deliveries"));
    }

    static void anAckWhoseCountFitsItsRangeByChanceLosesNothing() throws Exception {
        MessageConsumer consumer = session(connect(SORTS), Session.CLIENT_ACKNOWLEDGE).createConsumer(queue("q"));
        prefetch(consumer, queue("q"), "7", "1", "5", "6");
        gets(consumer, "7", "6", "5").acknowledge();
        same(List.of("6", "1"), leaves(consumer, name + ".q", "body"));
    }

    static void anAckThatCountsMoreThanItsRangeLosesNothing() throws Exception {
        MessageConsumer consumer = session(connect(SORTS), Session.CLIENT_ACKNOWLEDGE).createConsumer(queue("q"));
        prefetch(consumer, queue("q"), "7", "1", "5", "6a", "6b");
        gets(consumer, "7", "6a", "6b", "5").acknowledge();
        same(List.of("6a", "6b", "1"), leaves(consumer, name + ".q", "body"));
    }

    static void aDurableSubscribersAckLosesNothing() throws Exception {
        MessageConsumer consumer = session(connect(SORTS, "jms.clientID=" + name), Session.CLIENT_ACKNOWLEDGE)
            .createDurableSubscriber(topic("t"), "s");
        prefetch(consumer, topic("t"), "9a", "1", "9b", "9c");
        gets(consumer, "9a", "9b", "9c").acknowledge();
        same(List.of("1"), leaves(consumer, "durable." + name + ".s", "body"));
    }

    static void laterAcksSettleWhatWasInDoubt() throws Exception {
        for (boolean sorts : List.of(true, false)) {
            MessageConsumer consumer = session(connect("jms.messagePrioritySupported=" + sorts), Session.CLIENT_ACKNOWLEDGE)
                .createConsumer(queue("q"));
            prefetch(consumer, queue("q"), "7", "1", "5", "6");
            gets(consumer, "7", sorts ? "6" : "1", "5").acknowledge();
            gets(consumer, sorts ? "1" : "6").acknowledge();
            same(List.of(), leaves(consumer, name + ".q", "body"));
        }
    }

    static void aTransactionSettlesExactlyWhatItReceived() throws Exception {
        for (boolean sorts : List.of(true, false)) {
            Session session = transacted("jms.messagePrioritySupported=" + sorts);
            MessageConsumer consumer = session.createConsumer(queue("q" + sorts));
            prefetch(consumer, queue("q" + sorts), "7", "1", "5", "6");
            gets(consumer, "7", sorts ? "6" : "1", "5");
            session.commit();
            same(List.of(sorts ? "1" : "6"), leaves(consumer, name + ".q" + sorts, "body"));
        }
    }

    static void whatTheClientMayHaveGivenUpOnIsNotAckedLater() throws Exception {
        Session session = session(connect(SORTS, redeliveries(0)), Session.CLIENT_ACKNOWLEDGE);
        MessageConsumer consumer = session.createConsumer(queue("q"));
        prefetch(consumer, queue("q"), "2", "7", "8", "6", "3", "9");
        gets(consumer, "9", "8", "7");
        session.recover();
        gets(consumer, "6", "3", "2").acknowledge();
        List<String> kept = new ArrayList<>(leaves(consumer, name + ".q", "body"));
        kept.addAll(values("body", qctl("peek", "DLQ." + name + ".q")));
        same(true, kept.containsAll(List.of("9", "8", "7")));
    }

    static void whatWaitsInTheClientForAnotherTryIsNotAcked() throws Exception {
        Session session = session(connect("jms.nonBlockingRedelivery=true"), Session.CLIENT_ACKNOWLEDGE);
        ActiveMQMessageConsumer consumer = (ActiveMQMessageConsumer) session.createConsumer(queue("q"));
        prefetch(consumer, queue("q"), "4 waits", "4 retried", "4a", "4b");
        for (long delay : List.of(PATIENCE_MS, 0L)) {
            take(consumer);
            consumer.getRedeliveryPolicy().setInitialRedeliveryDelay(delay);
            session.recover();
        }
        gets(consumer, "4a", "4b", "4 retried").acknowledge();
        same(true, leaves(consumer, name + ".q", "body").contains("4 waits"));
    }

    static void aSortedBatchMayBeLargerThanThePrefetch() throws Exception {
        MessageConsumer consumer = session(connect(SORTS, "jms.prefetchPolicy.all=8"), Session.CLIENT_ACKNOWLEDGE)
            .createConsumer(queue("q"));
        for (int round = 0; round < 10; round++) {
            prefetch(consumer, queue("q"), "4", "1", "2", "3");
            gets(consumer, "4", "3", "2", "1");
        }
        prefetch(consumer, queue("q"), "0");
        take(consumer).acknowledge();
        same(List.of(), leaves(consumer, name + ".q", "body"));
    }

    static void batchesOfMixedPrioritiesAllComeAndAreSettled() throws Exception {
        for (boolean sorts : List.of(true, false)) {
            MessageConsumer consumer = session(connect("jms.messagePrioritySupported=" + sorts, "jms.prefetchPolicy.all=20"),
                                               Session.CLIENT_ACKNOWLEDGE).createConsumer(queue("q"));
            Session sender = automatic();
            for (int batch = 0; batch < 42; batch++) {
                for (int i = 0; i < 5 && batch < 40; i++)
                    sender.createProducer(queue("q")).send(text(sender, ""), DeliveryMode.PERSISTENT, (batch + i * 7) % 10, 0);
                Message last = null;
                for (int i = 0; i < 5 && batch >= 2; i++)
                    last = take(consumer);
                if (last != null)
                    last.acknowledge();
            }
            same(List.of(), leaves(consumer, name + ".q", "body"));
        }
    }
}
