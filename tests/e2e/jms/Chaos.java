import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.stream.Collectors;
import javax.jms.Connection;
import javax.jms.JMSException;
import javax.jms.Message;
import javax.jms.MessageConsumer;
import javax.jms.MessageProducer;
import javax.jms.Queue;
import javax.jms.Session;
import javax.jms.TransactionRolledBackException;
import org.apache.activemq.command.ActiveMQMessage;
import org.apache.activemq.command.ActiveMQQueue;

/**
 * "Chaos produce|consume URL QUEUE" works until its input ends, and prints each Send or Receipt of
 * tests/chaos/history.py as JSON. Any error but a rolled-back commit ends it with status 1.
 */
public class Chaos extends Cases {
    private static final int BATCH = 10, OUTCOME_UNKNOWN = 5;
    private static volatile boolean stopping;

    public static void main(String[] arguments) {
        url = arguments[1];
        Queue queue = new ActiveMQQueue(arguments[2]);
        Failover.inBackground(() -> stopping = System.in.read() < 0);
        try {
            if (arguments[0].equals("produce"))
                produce(queue);
            else
                consume(queue);
            same(List.of(), UNEXPECTED);
        } catch (Throwable failure) {
            failure.printStackTrace();
            System.exit(1);
        }
        System.exit(0);
    }

    /** False says nothing: the client also reports a rollback when the answer to a commit is lost. */
    private static boolean commits(Session session) throws JMSException {
        try {
            session.commit();
            return true;
        } catch (TransactionRolledBackException perhapsNot) {
            return false;
        }
    }

    private static String json(List<String> texts) {
        return texts.stream().map(text -> '"' + text + '"').collect(Collectors.joining(",", "[", "]"));
    }

    /** Every other batch is a transaction. */
    private static void produce(Queue queue) throws JMSException, InterruptedException {
        Connection connection = connect();
        Session[] sessions = {session(connection, Session.AUTO_ACKNOWLEDGE), session(connection, Session.SESSION_TRANSACTED)};
        MessageProducer[] producers = {sessions[0].createProducer(queue), sessions[1].createProducer(queue)};
        for (int batch = 0; !stopping; batch++) {
            Session session = sessions[batch % 2];
            List<String> bodies = new ArrayList<>(), ids = new ArrayList<>();
            for (int i = 0; i < BATCH; i++) {
                Message message = text(session, batch + "." + i + "-".repeat(200));
                producers[batch % 2].send(message);
                bodies.add(body(message));
                ids.add(message.getJMSMessageID());
            }
            boolean confirmed = !session.getTransacted() || commits(session);
            System.out.printf("{\"bodies\":%s,\"ids\":%s,\"code\":%d,\"atomic\":%b}%n", json(bodies),
                              json(confirmed ? ids : List.of()), confirmed ? 0 : OUTCOME_UNKNOWN, session.getTransacted());
            Thread.sleep(20);
        }
    }

    /** The client counts its own retries too, so a dispatch is shown with the count that it came with. */
    private static void consume(Queue queue) throws JMSException {
        Session session = transacted(redeliveries(-1));
        MessageConsumer consumer = session.createConsumer(queue);
        Map<Long, Integer> counts = new HashMap<>();
        while (!stopping) {
            List<String> receipts = new ArrayList<>();
            for (Message message; receipts.size() < BATCH && (message = consumer.receive(100)) != null;) {
                long dispatch = ((ActiveMQMessage) message).getMessageId().getBrokerSequenceId();
                counts.putIfAbsent(dispatch, message.getIntProperty("JMSXDeliveryCount"));
                receipts.add(String.format("\"body\":\"%s\",\"id\":\"%s\",\"deliveries\":%d,\"redelivered\":%b", body(message),
                                           message.getJMSMessageID(), counts.get(dispatch), message.getJMSRedelivered()));
            }
            boolean acked = commits(session);
            for (String receipt : receipts)
                System.out.printf("{%s,\"acked\":%b}%n", receipt, acked);
        }
    }
}
