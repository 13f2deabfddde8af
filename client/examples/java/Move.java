import javax.jms.Connection;
import javax.jms.JMSException;
import javax.jms.MessageConsumer;
import javax.jms.MessageProducer;
import javax.jms.Session;
import org.apache.activemq.ActiveMQConnectionFactory;
import org.apache.activemq.command.ActiveMQMessage;

/**
 * Moves the messages of a queue from one broker to another, until none has come for two seconds.
 * Its arguments are the two URLs and the queue's name. Bodies are passed on unread.
 */
public class Move {
    public static void main(String[] arguments) throws JMSException {
        Connection source = new ActiveMQConnectionFactory(arguments[0]).createConnection();
        try {
            Connection target = new ActiveMQConnectionFactory(arguments[1]).createConnection();
            try {
                source.start();
                System.out.println("moved " + move(source, target, arguments[2]));
            } finally {
                target.close();
            }
        } finally {
            source.close();
        }
    }

    static long move(Connection source, Connection target, String queue) throws JMSException {
        Session from = source.createSession(false, Session.CLIENT_ACKNOWLEDGE);
        Session to = target.createSession(true, Session.SESSION_TRANSACTED);
        MessageConsumer consumer = from.createConsumer(from.createQueue(queue));
        MessageProducer producer = to.createProducer(to.createQueue(queue));
        long moved = 0;
        for (ActiveMQMessage message; (message = (ActiveMQMessage) consumer.receive(2000)) != null; moved++) {
            // With a dedupe id, RaftQ stores a message once even if this program dies before its ack.
            message.setReadOnlyProperties(false);
            if (!message.propertyExists("_HQ_DUPL_ID") && !message.propertyExists("_AMQ_DUPL_ID"))
                message.setStringProperty("_AMQ_DUPL_ID", message.getJMSMessageID());
            long expiration = message.getJMSExpiration();
            long timeToLive = expiration == 0 ? 0 : Math.max(1, expiration - System.currentTimeMillis());
            producer.send(message, message.getJMSDeliveryMode(), message.getJMSPriority(), timeToLive);
            to.commit();
            message.acknowledge();
        }
        return moved;
    }
}
