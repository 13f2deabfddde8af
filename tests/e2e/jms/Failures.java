import java.net.Socket;
import java.util.List;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.stream.Stream;
import javax.jms.DeliveryMode;
import javax.jms.Message;
import javax.jms.MessageConsumer;
import javax.jms.Session;
import javax.jms.TransactionRolledBackException;
import org.apache.activemq.ActiveMQConnection;
import org.apache.activemq.ActiveMQMessageConsumer;
import org.apache.activemq.ActiveMQSession;
import org.springframework.jms.core.JmsTemplate;

/** The client retries by itself, and the cluster still knows of each attempt. */
public class Failures extends Cases {
    /** The outcomes or reasons of the attempts of the queue's one dead letter. */
    static List<String> history(String key) throws Exception {
        await(1, () -> values("dead_since", qctl("peek", "DLQ." + name + ".q")).size());
        return values(key, qctl("peek", "DLQ." + name + ".q"));
    }

    static void eachRollbackIsOneAttempt() throws Exception {
        Session session = transacted(redeliveries(8));
        send(automatic(), queue("q"), "doomed");
        MessageConsumer consumer = session.createConsumer(queue("q"));
        for (int attempt = 1; attempt <= 9; attempt++) {
            same(attempt, take(consumer).getIntProperty("JMSXDeliveryCount"));
            session.rollback();
        }
        same(9, history("outcome").size());
    }

    static void aListenersExceptionIsTheReasonAndARedriveReachesItAgain() throws Exception {
        for (int most = 0; most <= 3; most++) {
            BlockingQueue<Message> tries = new LinkedBlockingQueue<>();
            Session session = automatic(redeliveries(most));
            session.createConsumer(queue("q")).setMessageListener(message -> {
                tries.add(message);
                throw new IllegalStateException("no stock");
            });
            send(automatic(), queue("q"), "doomed");
            List<String> reasons = history("reason");
            same(most + 1, reasons.size());
            same("java.lang.IllegalStateException: no stock", reasons.get(most));
            qctl("redrive", "DLQ." + name + ".q");
            await(2 * (most + 1), tries::size);
            history("reason");
            same("java.lang.Throwable: Delivery[" + (most + 1) + "] exceeds redelivery policy limit:RedeliveryPolicy, "
                 + "cause:java.lang.IllegalStateException: no stock",
                 browse(automatic(), deadLetters(queue("q")), null).get(0).getStringProperty("dlqDeliveryFailureCause"));
            session.close();
            qctl("queue", "purge", "DLQ." + name + ".q", "--force");
        }
    }

    static void aNewConsumerForEachTryStillCounts() throws Exception {
        qctl("policy", "set", name + ".q", "retry-delay=0s");
        send(automatic(), queue("q"), "doomed");
        Session session = transacted();
        for (int attempt = 1; attempt <= 3; attempt++) {
            MessageConsumer consumer = session.createConsumer(queue("q"));
            same(attempt, take(consumer).getIntProperty("JMSXDeliveryCount"));
            session.rollback();
            consumer.close();
        }
        same(3, values("outcome", qctl("peek", name + ".q")).size());
    }

    static void onlyWhatWasSeenIsCharged() throws Exception {
        send(automatic(), queue("q"), "seen", "a", "b", "c");
        Session session = session(connect(), Session.CLIENT_ACKNOWLEDGE);
        gets(session.createConsumer(queue("q")), "seen");
        session.close();
        await(2, () -> browse(automatic(), queue("q"), null).get(0).getIntProperty("JMSXDeliveryCount"));
        JmsTemplate template = new JmsTemplate(factory(url));
        template.setReceiveTimeout(PATIENCE_MS);
        for (int i = 0; i < 4; i++) {
            Message message = template.receive(queue("q"));
            same(body(message).equals("seen"), message.getJMSRedelivered());
        }
        holds(queue("q"));
    }

    static void whatWasSeenIsMarkedWhicheverMessageTheCloseNames() throws Exception {
        for (boolean isOwn : List.of(true, false)) {
            Session session = session(connect(), ActiveMQSession.INDIVIDUAL_ACKNOWLEDGE);
            MessageConsumer consumer = session.createConsumer(queue("q"));
            MessageConsumer later = isOwn ? consumer : session.createConsumer(queue("other"));
            send(automatic(), queue("q"), "seen");
            take(consumer);
            send(automatic(), queue(isOwn ? "q" : "other"), "later");
            take(later).acknowledge();
            if (isOwn)
                consumer.close();
            session.close();
            Session next = automatic();
            same(true, take(next.createConsumer(queue("q"))).getJMSRedelivered());
            next.close();
        }
    }

    static void whatALostOrKickedClientHadPrefetchedIsStillTried() throws Exception {
        qctl("policy", "set", name + ".q", "retry-delay=0s");
        for (boolean isKicked : List.of(true, false)) {
            send(automatic(), queue("q"), "a", "b");
            ActiveMQConnection idle = (ActiveMQConnection) connectTo(url.replaceAll("failover:\\((.*)\\)", "$1"));
            idle.setExceptionListener(null);
            await(2, ((ActiveMQMessageConsumer) session(idle, Session.AUTO_ACKNOWLEDGE).createConsumer(queue("q")))::getMessageSize);
            if (isKicked)
                qctl("kick", values("client", qctl("consumers", name + ".q")).get(0));
            else
                idle.getTransport().narrow(Socket.class).close();
            Session session = transacted(redeliveries(0));
            MessageConsumer consumer = session.createConsumer(queue("q"));
            send(session, queue("out"), take(consumer), take(consumer));
            session.commit();
            session.close();
        }
        same(List.of(), values("redeliveryDelay", qctl("peek", name + ".out")));
    }

    static void aSendersOwnRedeliveryDelayIsKept() throws Exception {
        Session session = automatic();
        qctl("policy", "set", name + ".q", "retry-in-cluster=true", "retry-delay=1ms");
        send(session, queue("q"), text(session, "", "redeliveryDelay", 5000L));
        Session reader = transacted(redeliveries(0));
        MessageConsumer consumer = reader.createConsumer(queue("q"));
        take(consumer);
        reader.rollback();
        same(5000L, take(consumer).getLongProperty("redeliveryDelay"));
    }

    static void theClusterCanDoTheRetrying() throws Exception {
        qctl("policy", "set", name + ".q", "retry-in-cluster=true", "max-deliveries=3", "retry-delay=1ms");
        send(automatic(), queue("q"), "doomed");
        Session session = transacted(redeliveries(0));
        MessageConsumer consumer = session.createConsumer(queue("q"));
        for (int attempt = 1; attempt <= 3; attempt++) {
            same(attempt, take(consumer).getIntProperty("JMSXDeliveryCount"));
            session.rollback();
        }
        same(3, history("outcome").size());
    }

    static void eachOfTheClustersRetriesHasItsOwnException() throws Exception {
        qctl("policy", "set", name + ".q", "retry-in-cluster=true", "max-deliveries=3", "retry-delay=1ms");
        AtomicInteger tries = new AtomicInteger();
        automatic(redeliveries(0)).createConsumer(queue("q")).setMessageListener(message -> {
            throw new RuntimeException("try " + tries.incrementAndGet());
        });
        send(automatic(), queue("q"), "doomed");
        same(Stream.of(1, 2, 3).map(each -> "java.lang.RuntimeException: try " + each).toList(), history("reason"));
    }

    static void whatExpiresInTheClientIsADeadLetter() throws Exception {
        Session session = automatic();
        MessageConsumer consumer = session.createConsumer(queue("q"));
        Message late = text(session, "late");
        session.createProducer(queue("q")).send(late, DeliveryMode.PERSISTENT, 4, 300);
        send(session, queue("q"), "lasting");
        await(true, () -> System.currentTimeMillis() > late.getJMSExpiration());
        gets(consumer, "lasting");
        Message dead = gets(session.createConsumer(deadLetters(queue("q"))), "late");
        same("expired", dead.getStringProperty("dead_cause"));
        same(late.getJMSExpiration(), dead.getLongProperty("originalExpiration"));
        contains("Message Expired", dead.getStringProperty("dlqDeliveryFailureCause"));
    }

    static void aRefusedCommitLeavesItsInputWithTheClient() throws Exception {
        qctl("policy", "set", name + ".full", "max-length=1");
        Session session = transacted();
        send(automatic(), queue("q"), "work");
        MessageConsumer consumer = session.createConsumer(queue("q"));
        send(session, queue("full"), gets(consumer, "work"), "too much");
        throwsA(TransactionRolledBackException.class, "is full", session::commit);
        send(session, queue("full"), gets(consumer, "work"));
        session.commit();
        holds(queue("q"));
        holds(queue("full"), "work");
    }

    static void aDeadLetterWithADuplicateIdCanBeSentBack() throws Exception {
        Session session = transacted(redeliveries(0)), operator = automatic();
        send(operator, queue("q"), text(operator, "order", "_HQ_DUPL_ID", "7"));
        MessageConsumer consumer = session.createConsumer(queue("q"));
        take(consumer);
        session.rollback();
        Message dead = take(operator.createConsumer(deadLetters(queue("q"))));
        same(name + ".q", dead.getStringProperty("_HQ_ORIG_ADDRESS"));
        same("java.lang.Throwable: Delivery[1] exceeds redelivery policy limit:RedeliveryPolicy, cause:null",
             dead.getStringProperty("dlqDeliveryFailureCause"));
        send(operator, queue("q"), dead);
        same(false, gets(consumer, "order").propertyExists("dlqDeliveryFailureCause"));
    }
}
