import java.util.HashSet;
import java.util.List;
import java.util.Set;
import java.util.concurrent.BlockingQueue;
import javax.jms.Connection;
import javax.jms.Destination;
import javax.jms.InvalidClientIDException;
import javax.jms.InvalidDestinationException;
import javax.jms.JMSException;
import javax.jms.Message;
import javax.jms.MessageConsumer;
import javax.jms.Queue;
import javax.jms.Session;
import javax.jms.TemporaryQueue;
import org.apache.activemq.ActiveMQConnection;
import org.apache.activemq.ActiveMQSession;
import org.apache.activemq.command.ActiveMQDestination;
import org.apache.activemq.command.ActiveMQQueue;
import org.apache.activemq.command.ActiveMQTopic;

/** The kinds of consumer and destination. */
public class Consumers extends Cases {
    static void everyModeGetsMoreThanItsPrefetch() throws Exception {
        for (int mode = Session.SESSION_TRANSACTED; mode <= ActiveMQSession.INDIVIDUAL_ACKNOWLEDGE; mode++) {
            Session session = session(connect("jms.prefetchPolicy.all=10"), mode), sender = transacted();
            MessageConsumer queued = session.createConsumer(queue("q")), published = session.createConsumer(topic("t"));
            send(sender, new ActiveMQQueue(name + ".q,topic://" + name + ".t"), numbers(45));
            sender.commit();
            gets(published, numbers(45));
            Message last = gets(queued, numbers(45));
            if (mode == Session.SESSION_TRANSACTED)
                session.commit();
            else
                last.acknowledge();
            session.close();
            await(mode == ActiveMQSession.INDIVIDUAL_ACKNOWLEDGE ? 44 : 0,
                  () -> values("body", qctl("peek", name + ".q", "--all")).size());
        }
    }

    static void aConsumerTakesNoMoreThanItsPrefetch() throws Exception {
        automatic("jms.prefetchPolicy.all=1").createConsumer(queue("q"));
        Session session = automatic();
        send(session, queue("q"), "idle one's", "a", "b");
        gets(session.createConsumer(queue("q")), "a", "b");
    }

    static void aPullThatEndsTakesNothingLater() throws Exception {
        Session session = automatic("jms.prefetchPolicy.all=0");
        MessageConsumer idle = session.createConsumer(queue("q")), busy = session.createConsumer(queue("q"));
        same(null, idle.receiveNoWait());
        same(null, idle.receive(20));
        send(session, queue("q"), "a", "b");
        same("a", body(busy.receiveNoWait()));
        same("b", body(busy.receive()));
    }

    static void aBrowserPagesAndChangesNothing() throws Exception {
        Session session = transacted("jms.prefetchPolicy.all=10");
        same(0, browse(session, queue("q"), null).size());
        for (int i = 0; i < 1500; i++)
            send(session, queue("q"), text(session, i + " ".repeat(1000), "odd", i % 2 == 1));
        session.commit();
        same(1500, browse(session, queue("q"), null).size());
        same(750, browse(automatic(), queue("*"), "odd").size());
        same(false, take(session.createConsumer(queue("q"))).getJMSRedelivered());
    }

    static void anExclusiveConsumerHandsOver() throws Exception {
        Queue exclusive = new ActiveMQQueue(name + ".q?consumer.exclusive=true");
        Session session = automatic();
        MessageConsumer first = session.createConsumer(exclusive);
        MessageConsumer second = session(connectTo(otherUrl), Session.AUTO_ACKNOWLEDGE).createConsumer(exclusive);
        send(session, queue("q"), "a", "b", "c", "d");
        gets(first, "a", "b", "c");
        first.close();
        gets(second, "d");
    }

    static void aTransactionReadsSeveralOfOneGroup() throws Exception {
        Session session = automatic(), reader = transacted();
        for (int sequence : List.of(0, 0, 1))
            send(session, queue("q"), text(session, "", "JMSXGroupID", "g", "JMSXGroupSeq", sequence));
        MessageConsumer consumer = reader.createConsumer(queue("q"));
        for (boolean isFirst : List.of(true, false, true))
            same(isFirst, take(consumer).getBooleanProperty("JMSXGroupFirstForConsumer"));
        reader.commit();
        holds(queue("q"));
    }

    static void aNegativeSequenceClosesAGroup() throws Exception {
        Session session = automatic();
        MessageConsumer owner = session.createConsumer(queue("q")), next = session.createConsumer(queue("q"));
        for (int sequence : List.of(0, -1))
            send(session, queue("q"), text(session, "old", "JMSXGroupID", "g", "JMSXGroupSeq", sequence));
        same(-1, gets(owner, "old", "old").getIntProperty("JMSXGroupSeq"));
        send(session, queue("q"), text(session, "new", "JMSXGroupID", "g"));
        same(true, gets(next, "new").getBooleanProperty("JMSXGroupFirstForConsumer"));
    }

    static void wildcardsAndCompositesFindTheirQueues() throws Exception {
        Session session = automatic();
        send(session, queue("in.old"), "old");
        MessageConsumer consumer = session.createConsumer(new ActiveMQQueue(name + ".in.*," + name + ".named"));
        send(session, queue("out.new"), "not wanted");
        send(session, queue("in.new"), "new");
        send(session, queue("named"), "named");
        Set<Destination> origins = new HashSet<>();
        for (int i = 0; i < 3; i++)
            origins.add(take(consumer).getJMSDestination());
        same(Set.of(queue("in.old"), queue("in.new"), queue("named")), origins);
        holds(queue("in.new"));
        qctl("queue", "delete", name + ".in.new", "--force");
        send(session, queue("in.new"), "again");
        gets(consumer, "again");
    }

    static void namesThatOverlapInACompositeDoubleNothing() throws Exception {
        Session session = automatic();
        MessageConsumer consumer = session.createConsumer(topic("a.*," + name + ".*.b"));
        send(session, topic("a.b," + name + ".a.b"), "both");
        send(session, topic("a.c"), "first");
        send(session, topic("c.b"), "second");
        same(topic("c.b"), gets(consumer, "both", "first", "second").getJMSDestination());
    }

    static void virtualTopicsTakeWildcards() throws Exception {
        Session session = automatic();
        MessageConsumer consumer = session.createConsumer(new ActiveMQQueue("Consumer.all.VirtualTopic." + name + ".>"));
        send(session, new ActiveMQTopic("VirtualTopic." + name + ".eu.orders"), "order");
        gets(consumer, "order");
    }

    static void aQueueAndATopicOfOneNameStayApart() throws Exception {
        Session session = automatic();
        MessageConsumer published = session.createConsumer(topic("x"));
        send(session, queue("x"), "queued", "too");
        send(session, topic("x"), "published");
        send(session, queue("x"), "last");
        gets(published, "published");
        holds(queue("x"), "queued", "too", "last");
    }

    static void noLocalLeavesOutTheOwnConnection() throws Exception {
        Session session = automatic();
        MessageConsumer consumer = session.createConsumer(topic("*.>.>"), null, true);
        send(session, topic("t"), "own");
        send(automatic(), topic("t"), "other");
        same(topic("t"), gets(consumer, "other").getJMSDestination());
    }

    static void aDurableSubscriptionLastsUntilItChanges() throws Exception {
        Session session = automatic("jms.clientID=" + name);
        session.createDurableSubscriber(topic("t"), "s").close();
        send(session, topic("t"), "kept", "dropped");
        MessageConsumer subscriber = session.createDurableSubscriber(topic("t"), "s");
        gets(subscriber, "kept");
        throwsA(JMSException.class, "in use", () -> session.unsubscribe("s"));
        subscriber.close();
        subscriber = session.createDurableSubscriber(topic("t"), "s", "JMSPriority = 4", false);
        send(session, topic("t"), "new", "dropped");
        gets(subscriber, "new");
        subscriber.close();
        session.createDurableSubscriber(topic("t"), "s", "JMSPriority = 4", true).close();
        send(session, topic("t"), "own");
        send(automatic(), topic("t"), "other");
        subscriber = session.createDurableSubscriber(topic("t"), "s", "JMSPriority = 4", true);
        gets(subscriber, "other");
        subscriber.close();
        session.unsubscribe("s");
        throwsA(InvalidDestinationException.class, "", () -> session.unsubscribe("s"));
    }

    static void aClientIdIsUniqueInTheCluster() throws Exception {
        Connection first = connect("jms.clientID=" + name), second = factory(otherUrl).createConnection();
        opened(second::close);
        throwsA(InvalidClientIDException.class, name, () -> second.setClientID(name));
        first.close();
        second.setClientID(name);
        send(session(second, Session.AUTO_ACKNOWLEDGE), queue("q"), "in");
    }

    static void temporaryDestinationsAreKnownOnOtherNodes() throws Exception {
        Connection owner = connect();
        ActiveMQConnection other = (ActiveMQConnection) connectTo(otherUrl);
        Session asker = session(owner, Session.AUTO_ACKNOWLEDGE), replier = session(other, Session.AUTO_ACKNOWLEDGE);
        MessageConsumer requests = replier.createConsumer(queue("requests"));
        TemporaryQueue deleted = asker.createTemporaryQueue();
        for (Destination back : List.of(deleted, asker.createTemporaryQueue(), asker.createTemporaryTopic())) {
            MessageConsumer replies = asker.createConsumer(back);
            Message request = text(asker, "ping");
            request.setJMSReplyTo(back);
            send(asker, queue("requests"), request);
            send(replier, take(requests).getJMSReplyTo(), "pong");
            same(back, gets(replies, "pong").getJMSDestination());
            replies.close();
        }
        deleted.delete();
        throwsA(InvalidDestinationException.class, "deleted", () -> send(replier, deleted, "late"));
        ActiveMQDestination unnamed = (ActiveMQDestination) asker.createTemporaryTopic();
        await(false, () -> other.isDeleted(unnamed));
        owner.close();
        await(true, () -> other.isDeleted(unnamed));
    }

    static void aConsumerHearsThatItsQueueIsGone() throws Exception {
        Connection connection = connect();
        BlockingQueue<JMSException> errors = errorsOf(connection);
        session(connection, Session.AUTO_ACKNOWLEDGE).createConsumer(queue("q"));
        qctl("queue", "delete", name + ".q", "--force");
        contains("a consumer has ended", next(errors).getMessage());
    }

    static void onlyAQueueWithoutConsumersIsDestroyed() throws Exception {
        ActiveMQConnection connection = (ActiveMQConnection) connect();
        Step destroy = () -> connection.destroyDestination((ActiveMQQueue) queue("q"));
        destroy.run();
        Session session = session(connection, Session.AUTO_ACKNOWLEDGE);
        MessageConsumer consumer = session.createConsumer(queue("q"));
        send(session, queue("q"), "work");
        throwsA(JMSException.class, "has consumers", destroy);
        consumer.close();
        destroy.run();
        holds(queue("q"));
    }

    static void aKickedClientIsToldAndItsMessagesReturnUncounted() throws Exception {
        Connection connection = connect("jms.clientID=" + name);
        BlockingQueue<JMSException> errors = errorsOf(connection);
        send(automatic(), queue("q"), "work");
        gets(session(connection, Session.CLIENT_ACKNOWLEDGE).createConsumer(queue("q")), "work");
        String kicked = qctl("kick", values("client", qctl("consumers", name + ".q")).get(0));
        same(List.of("openwire:" + name, "1"), List.of(values("name", kicked).get(0), values("returned", kicked).get(0)));
        // The client reports the error and the end of the connection from different threads.
        await(true, () -> errors.stream().anyMatch(error -> error.getMessage().contains("has kicked this client")));
        await(true, ((ActiveMQConnection) connection)::isTransportFailed);
        same(List.of("0"), values("deliveries", qctl("peek", name + ".q")));
        same(true, gets(automatic("jms.clientID=" + name).createConsumer(queue("q")), "work").getJMSRedelivered());
    }

    static void whatIsNotBuiltIsRefusedByName() throws Exception {
        Session session = automatic();
        throwsA(JMSException.class, "retroactive", () -> session.createConsumer(topic("t?consumer.retroactive=true")));
        throwsA(JMSException.class, "consumer.priority", () -> session.createConsumer(queue("q?consumer.priority=5")));
        throwsA(JMSException.class, "advisory", () -> session.createConsumer(topic("t,ActiveMQ.Advisory.Queue")));
        throwsA(JMSException.class, "noLocal", () -> session.createConsumer(queue("q"), null, true));
    }
}
