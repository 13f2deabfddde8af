import javax.jms.Connection;
import javax.jms.Queue;
import javax.jms.Session;
import javax.jms.TextMessage;
import org.apache.activemq.ActiveMQConnectionFactory;

/** Sends a message and receives it. Its argument is the URL; nothing else knows of RaftQ. */
public class Hello {
    public static void main(String[] arguments) throws Exception {
        Connection connection = new ActiveMQConnectionFactory(arguments[0]).createConnection();
        try {
            connection.start();
            Session session = connection.createSession(false, Session.AUTO_ACKNOWLEDGE);
            Queue queue = session.createQueue("greetings");
            session.createProducer(queue).send(session.createTextMessage("hello"));
            System.out.println(((TextMessage) session.createConsumer(queue).receive()).getText());
        } finally {
            connection.close();
        }
    }
}
