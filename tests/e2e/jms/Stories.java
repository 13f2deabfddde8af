import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;
import javax.jms.Message;
import javax.jms.MessageConsumer;
import javax.jms.MessageListener;
import javax.jms.ObjectMessage;
import javax.jms.Queue;
import javax.jms.Session;
import org.apache.activemq.ActiveMQConnectionFactory;
import org.apache.activemq.command.ActiveMQQueue;
import org.apache.activemq.command.ActiveMQTopic;
import org.springframework.jms.core.JmsTemplate;
import org.springframework.jms.listener.DefaultMessageListenerContainer;

/** The five stories of docs/stories.md as JMS programs. Each loses the leader halfway. */
public class Stories extends Cases {
    static void aPoisonMessageIsDeadLettered() throws Exception {
        Session session = transacted(redeliveries(2));
        send(automatic(), queue("q"), "poison", "healthy");
        MessageConsumer consumer = session.createConsumer(queue("q"));
        for (int attempt = 1; attempt <= 3; attempt++) {
            gets(consumer, "poison");
            if (attempt == 2)
                ask("replace_leader");
            session.rollback();
        }
        gets(consumer, "healthy");
        session.commit();
        gets(automatic().createConsumer(deadLetters(queue("q"))), "poison");
    }

    static void aFailureIsFoundAndSentBack() throws Exception {
        Session flow = session(connect(redeliveries(0)), Session.CLIENT_ACKNOWLEDGE), operator = automatic();
        MessageConsumer consumer = flow.createConsumer(queue("q"));
        for (String order : List.of("order-1", "order-2")) {
            Message message = text(operator, order);
            message.setJMSCorrelationID(order);
            send(operator, queue("q"), message);
            gets(consumer, order);
            flow.recover();
        }
        ask("replace_leader");
        send(operator, queue("q"), take(operator.createConsumer(deadLetters(queue("q")), "JMSCorrelationID = 'order-2'")));
        gets(consumer, "order-2").acknowledge();
    }

    static void eachServiceOfAVirtualTopicGetsItsEvents() throws Exception {
        String events = "VirtualTopic." + name;
        Queue mail = new ActiveMQQueue("Consumer.mail." + events);
        Session session = automatic();
        MessageConsumer billing = session.createConsumer(new ActiveMQQueue("Consumer.billing." + events), "paid");
        session.createConsumer(mail).close();
        send(session, new ActiveMQTopic(events), text(session, "placed", "paid", false));
        ask("replace_leader");
        send(session, new ActiveMQTopic(events), text(session, "paid", "paid", true));
        gets(billing, "paid");
        gets(session.createConsumer(mail), "placed", "paid");
    }

    static void springBacksOffPastTheClustersLimit() throws Exception {
        ActiveMQConnectionFactory factory = factory(url, redeliveries(10), "jms.redeliveryPolicy.useExponentialBackOff=true");
        factory.getRedeliveryPolicy().setInitialRedeliveryDelay(1);
        factory.getRedeliveryPolicy().setBackOffMultiplier(1.5);
        BlockingQueue<Message> tries = new LinkedBlockingQueue<>();
        DefaultMessageListenerContainer container = new DefaultMessageListenerContainer();
        container.setConnectionFactory(factory);
        container.setDestination(queue("q"));
        container.setSessionTransacted(true);
        container.setReceiveTimeout(100);
        container.setErrorHandler(expected -> {});
        container.setMessageListener((MessageListener) message -> {
            tries.add(message);
            throw new IllegalStateException("the database is down");
        });
        container.afterPropertiesSet();
        container.start();
        opened(container::shutdown);
        ArrayList<String> basket = new ArrayList<>(List.of("tea"));
        new JmsTemplate(factory).convertAndSend(queue("q"), basket);
        next(tries);
        ask("replace_leader");
        same(basket, ((ObjectMessage) take(automatic().createConsumer(deadLetters(queue("q"))))).getObject());
        same(10, tries.size());
    }

    static void aDuplicateIdIsRememberedByTheNextLeader() throws Exception {
        Session session = automatic();
        send(session, queue("q"), text(session, "first", "_HQ_DUPL_ID", "a"));
        ask("replace_leader");
        send(session, queue("q"), text(session, "repeat", "_HQ_DUPL_ID", "a"), text(session, "other", "_HQ_DUPL_ID", "b"));
        gets(session.createConsumer(queue("q")), "first", "other");
    }
}
