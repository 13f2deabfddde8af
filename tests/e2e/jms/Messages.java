import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.Enumeration;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;
import javax.jms.BytesMessage;
import javax.jms.Connection;
import javax.jms.DeliveryMode;
import javax.jms.InvalidDestinationException;
import javax.jms.JMSException;
import javax.jms.MapMessage;
import javax.jms.Message;
import javax.jms.MessageConsumer;
import javax.jms.MessageProducer;
import javax.jms.ObjectMessage;
import javax.jms.Queue;
import javax.jms.ResourceAllocationException;
import javax.jms.Session;
import javax.jms.StreamMessage;
import javax.jms.TextMessage;
import org.apache.activemq.broker.BrokerService;
import org.apache.activemq.command.ActiveMQQueue;

/** What a message carries, and how it is sent. */
public class Messages extends Cases {
    static final String ODD_TEXT = "n\u00e9 \u20ac \ud83c\udf0d \u0000 half \ud800";

    static List<Message> oneOfEach(Session session) throws JMSException {
        BytesMessage bytes = session.createBytesMessage(), typedBytes = session.createBytesMessage();
        bytes.writeBytes(new byte[] {0, 1, -1});
        typedBytes.writeBytes("{}".getBytes());
        typedBytes.setStringProperty("content-type", "application/json");
        MapMessage map = session.createMapMessage();
        map.setShort("size", (short) 3);
        map.setString("city", "Z\u00fcrich");
        StreamMessage stream = session.createStreamMessage();
        stream.writeChar('x');
        stream.writeFloat(0.1f);
        Message plain = session.createMessage();
        Object[] values = {(byte) 1, (short) 2, 3, 4L, 1L << 40, 0.1f, 0.5, Double.NaN, true, "", 'c', null};
        for (int i = 0; i < values.length; i++)
            plain.setObjectProperty("p" + i, values[i]);
        plain.setJMSCorrelationID("");
        plain.setJMSType("kind");
        plain.setJMSReplyTo(topic("answers"));
        plain.setStringProperty("JMSXGroupID", "g");
        plain.setIntProperty("JMSXGroupSeq", 7);
        return List.of(plain, bytes, typedBytes, map, stream, session.createObjectMessage(new ArrayList<>(List.of(1))),
                       text(session, ODD_TEXT), text(session, ""), text(session, null), session.createBytesMessage());
    }

    /** All that an application can learn of a message, which is the same wherever it has been. */
    static String facts(Message message) throws JMSException {
        List<Object> facts = new ArrayList<>(Arrays.asList(
            message.getClass(), message.getJMSMessageID(), message.getJMSTimestamp(), message.getJMSExpiration(),
            message.getJMSPriority(), message.getJMSDeliveryMode(), message.getJMSCorrelationID(),
            message.getJMSType(), message.getJMSReplyTo(), message.getStringProperty("JMSXGroupID"),
            message.getIntProperty("JMSXGroupSeq")));
        Enumeration<?> names = message.getPropertyNames();
        for (Object each : Collections.list(names).stream().map(Object::toString).sorted().toList()) {
            Object value = message.getObjectProperty((String) each);
            facts.add(each + "=" + value + (value == null ? "" : value.getClass()));
        }
        if (message instanceof TextMessage text) {
            facts.add(text.getText());
        } else if (message instanceof ObjectMessage object) {
            facts.add(object.getObject());
        } else if (message instanceof MapMessage map) {
            facts.add(map.getShort("size") + map.getString("city"));
        } else if (message instanceof StreamMessage stream) {
            stream.reset();
            facts.add(stream.readChar() + " " + stream.readFloat());
        } else if (message instanceof BytesMessage bytes) {
            bytes.reset();
            byte[] body = new byte[(int) bytes.getBodyLength()];
            bytes.readBytes(body);
            facts.add(Arrays.toString(body));
        }
        return facts.toString();
    }

    static void arrivesAsItLeftInEachWireVersionAndCompressed() throws Exception {
        String node = url.replaceAll("failover:\\((.*?)[,)].*", "$1");
        for (String option : List.of("wireFormat.version=10", "wireFormat.version=11", "jms.useCompression=true",
                                     "jms.connectionIDPrefix=shop-")) {
            Session session = session(connectTo(node, option), Session.AUTO_ACKNOWLEDGE);
            MessageConsumer consumer = session.createConsumer(queue("q"));
            MessageProducer producer = session.createProducer(queue("q"));
            for (Message sent : oneOfEach(session)) {
                producer.send(sent, DeliveryMode.PERSISTENT, 6, 3_600_000);
                Message received = take(consumer);
                same(facts(sent), facts(received));
                same(sent, received);
            }
            consumer.close();
        }
    }

    static void arrivesAsItLeftAfterDeathBackupAndRedrive() throws Exception {
        Session session = transacted(redeliveries(0));
        Map<String, String> sent = new HashMap<>();
        for (Message each : oneOfEach(session)) {
            send(session, queue("q"), each);
            sent.put(each.getJMSMessageID(), facts(each));
        }
        session.commit();
        MessageConsumer consumer = session.createConsumer(queue("q"));
        for (int i = 0; i < sent.size(); i++) {
            take(consumer);
            session.rollback();
        }
        await(sent.size(), () -> values("dead_since", qctl("peek", "DLQ." + name + ".q")).size());
        Session restored = session(connectTo(ask("restore_and_redrive", "DLQ." + name + ".q")), Session.AUTO_ACKNOWLEDGE);
        consumer = restored.createConsumer(queue("q"));
        while (!sent.isEmpty()) {
            Message message = take(consumer);
            same(sent.remove(message.getJMSMessageID()), facts(message));
        }
    }

    static void moveBringsThemFromActiveMqAndBack() throws Exception {
        BrokerService broker = new BrokerService();
        broker.setPersistent(false);
        broker.setUseJmx(false);
        broker.setUseShutdownHook(false);
        broker.start();
        opened(broker::stop);
        String old = broker.getVmConnectorURI().toString();
        Session session = session(connectTo(old), Session.AUTO_ACKNOWLEDGE);
        List<Message> sent = oneOfEach(session);
        send(session, queue("q"), sent.toArray());
        Move.main(new String[] {old, url, name + ".q"});
        same(sent.size(), browse(automatic(), queue("q"), null).size());
        Move.main(new String[] {url, old, name + ".q"});
        MessageConsumer consumer = session.createConsumer(queue("q"));
        for (Message each : sent) {
            String changes = "ID:[^,]*, [0-9]*|_AMQ_DUPL_ID=[^,]*, |, _AMQ_DUPL_ID=[^,\\]]*";
            same(facts(each).replaceAll(changes, ""), facts(take(consumer)).replaceAll(changes, ""));
        }
    }

    static void textIsTextInEveryProtocol() throws Exception {
        Session session = automatic();
        send(session, queue("out"), text(session, "caf\u00e9 \ud83c\udf0d", "count", 5));
        contains("\"body\":\"caf\u00e9 \ud83c\udf0d\",\"properties\":{\"count\":5}", qctl("recv", name + ".out"));
        qctl("send", name + ".in", "\ud83c\udf0d", "-p", "count:=5", "--reply-to", "back");
        qctl("send", name + ".in", "{}", "--content-type", "application/json");
        qctl("send", name + ".in", "raw", "--content-type", "image/png");
        String first = browse(session, queue("in"), null).get(0).getJMSMessageID();
        Message message = gets(session.createConsumer(queue("in"), "JMSMessageID = '" + first + "'"), "\ud83c\udf0d");
        same(5, message.getObjectProperty("count"));
        same(new ActiveMQQueue("back"), message.getJMSReplyTo());
        MessageConsumer consumer = session.createConsumer(queue("in"));
        send(session, queue("out"), gets(consumer, "{}"));
        same(List.of("application/json"), values("content_type", qctl("recv", name + ".out")));
        same(3L, ((BytesMessage) take(consumer)).getBodyLength());
    }

    static void textCrossesToStompAndHttpAndBack() throws Exception {
        String text = "caf\u00e9 \ud83c\udf0d", queues = "/v1/queues/" + name;
        Session session = automatic();
        MessageConsumer consumer = session.createConsumer(queue("back"));
        send(session, new ActiveMQQueue(name + ".stomp," + name + ".http"), text);
        same("text/plain;charset=utf-8 " + text, ask("echo_by_stomp", name + ".stomp", name + ".back"));
        gets(consumer, text);
        same(List.of(text), values("body", ask("http", "POST", queues + ".http/receive")));
        ask("http", "POST", queues + ".back/messages", text);
        gets(consumer, text);
    }

    static void peekAndHttpShowAMapAsJson() throws Exception {
        Session session = automatic();
        MapMessage map = session.createMapMessage();
        map.setString("city", "Z\u00fcrich");
        send(session, queue("q"), map);
        String json = qctl("peek", name + ".q");
        contains("\"map\":{\"city\":\"Z\u00fcrich\"}", json);
        same(List.of(map.getJMSMessageID()), values("jms_message_id", json));
        contains("{\"city\":\"Z\u00fcrich\"}", ask("table", "peek", name + ".q"));
        send(session, queue("q"), oneOfEach(session).toArray());
        String forTheConsole = ask("http", "GET", "/v1/queues/" + name + ".q/messages");
        contains("\"map\":{\"city\":\"Z\u00fcrich\"}", forTheConsole);
        contains("\"stream\":[\"x\",0.1", forTheConsole);
    }

    static void selectorsSeeTheProducersIdAndTime() throws Exception {
        Session session = automatic();
        Message wanted = text(session, "wanted", "number", "5");
        send(session, queue("q"), text(session, "other", "number", 5), wanted);
        gets(session.createConsumer(queue("q"), "JMSMessageID = '" + wanted.getJMSMessageID()
            + "' AND JMSTimestamp = " + wanted.getJMSTimestamp() + " AND NOT number = 5"), "wanted");
        throwsA(javax.jms.InvalidSelectorException.class, "JMSRedelivered",
                () -> session.createConsumer(queue("q"), "JMSRedelivered = TRUE"));
    }

    static void priorityDelayAndDuplicateIds() throws Exception {
        Session session = automatic();
        send(session, queue("q"), text(session, "in an hour", "AMQ_SCHEDULED_DELAY", 3_600_000L),
             text(session, "soon", "AMQ_SCHEDULED_DELAY", "50"), text(session, "once", "_AMQ_DUPL_ID", "k"),
             text(session, "twice", "_HQ_DUPL_ID", "k"));
        session.createProducer(queue("q")).send(text(session, "urgent"), DeliveryMode.PERSISTENT, 9, 0);
        await(3, () -> browse(session, queue("q"), null).size());
        MessageConsumer consumer = session.createConsumer(queue("q"));
        gets(consumer, "urgent");
        same(false, take(consumer).propertyExists("AMQ_SCHEDULED_DELAY") || take(consumer).propertyExists("AMQ_SCHEDULED_DELAY"));
        holds(queue("q"), "in an hour");
    }

    static void aProducerWindowKeepsOpening() throws Exception {
        Session session = automatic("jms.useAsyncSend=true", "jms.producerWindowSize=8000");
        send(session, queue("q"), numbers(300));
        gets(session.createConsumer(queue("q")), numbers(300));
    }

    static void aRefusedSendLeavesTheConnectionUsable() throws Exception {
        qctl("policy", "set", name + ".full", "max-length=1");
        Connection connection = connect();
        BlockingQueue<JMSException> errors = new LinkedBlockingQueue<>();
        connection.setExceptionListener(errors::add);
        Session session = session(connection, Session.AUTO_ACKNOWLEDGE);
        throwsA(ResourceAllocationException.class, "is full", () -> send(session, queue("full"), "a", "b"));
        throwsA(JMSException.class, "AMQ_SCHEDULED_CRON",
                () -> send(session, queue("q"), text(session, "", "AMQ_SCHEDULED_CRON", "0 * * * *")));
        throwsA(JMSException.class, "16 MiB", () -> send(session, queue("q"), "x".repeat((16 << 20) + 1)));
        throwsA(InvalidDestinationException.class, "wildcard", () -> send(session, queue("*"), "a"));
        throwsA(InvalidDestinationException.class, "address::queue", () -> send(session, topic("t::q"), "a"));
        session.createProducer(queue("full")).send(text(session, "c"), DeliveryMode.NON_PERSISTENT, 4, 0);
        contains("is full", next(errors).getMessage());
        send(session, queue("q"), "fine");
        holds(queue("q"), "fine");
    }

    static void aCompositeSendIsWholeOrNothing() throws Exception {
        qctl("policy", "set", name + ".b", "max-length=1");
        Session session = automatic();
        MessageConsumer subscriber = session.createConsumer(topic("t"));
        Queue all = new ActiveMQQueue(name + ".a, " + name + ".b,topic://" + name + ".t");
        throwsA(ResourceAllocationException.class, "is full", () -> send(session, all, "first", "second"));
        send(session, topic("t"), "last");
        gets(subscriber, "first", "last");
        holds(queue("a"), "first");
    }
}
