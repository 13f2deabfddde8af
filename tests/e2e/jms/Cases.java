import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.lang.reflect.InvocationTargetException;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.Enumeration;
import java.util.List;
import java.util.Objects;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.Callable;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.TimeUnit;
import java.util.regex.MatchResult;
import java.util.regex.Pattern;
import javax.jms.Connection;
import javax.jms.Destination;
import javax.jms.JMSException;
import javax.jms.Message;
import javax.jms.MessageConsumer;
import javax.jms.MessageProducer;
import javax.jms.Queue;
import javax.jms.Session;
import javax.jms.TextMessage;
import org.apache.activemq.ActiveMQConnectionFactory;
import org.apache.activemq.command.ActiveMQQueue;
import org.apache.activemq.command.ActiveMQTopic;

/**
 * Runs cases for jms.py, so that they share one JVM. It reads a line "CLASS METHOD NAME URL...", and
 * ends that case with a line "passed" or "failed ...". In between, a case may ask for help.
 */
public class Cases {
    static final long PATIENCE_MS = 60_000;
    private static final BufferedReader INPUT =
        new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
    private static final PrintStream OUTPUT = System.out;
    private static final List<AutoCloseable> OPENED = new CopyOnWriteArrayList<>();
    static final List<JMSException> UNEXPECTED = new CopyOnWriteArrayList<>();

    /** A name that no other case uses, and the URLs of two nodes. */
    static String name, url, otherUrl;

    public static void main(String[] arguments) throws Exception {
        System.setOut(System.err);
        for (String line; (line = INPUT.readLine()) != null;) {
            String[] words = line.split(" ");
            name = words[2];
            url = words[3];
            otherUrl = words[4];
            UNEXPECTED.clear();
            try {
                Class.forName(words[0]).getDeclaredMethod(words[1]).invoke(null);
                same(List.of(), UNEXPECTED);
                closeAll();
                OUTPUT.println("passed");
            } catch (Throwable failure) {
                Throwable cause = failure instanceof InvocationTargetException ? failure.getCause() : failure;
                closeAll();
                OUTPUT.println(("failed " + cause + Arrays.toString(cause.getStackTrace())).replace('\n', ' '));
            }
        }
        System.exit(0);
    }

    private static void closeAll() {
        while (!OPENED.isEmpty()) {
            try {
                OPENED.remove(OPENED.size() - 1).close();
            } catch (Exception broken) {
                System.err.println("while closing: " + broken);
            }
        }
    }

    static <T extends AutoCloseable> T opened(T thing) {
        OPENED.add(thing);
        return thing;
    }

    /** Calls a method of Helper in jms.py, and gives its result. */
    static String ask(String... words) throws IOException {
        OUTPUT.println("ask\t" + String.join("\t", words));
        return INPUT.readLine();
    }

    /** The JSON that qctl prints. */
    static String qctl(String... arguments) throws IOException {
        return ask("qctl", String.join("\t", arguments));
    }

    /** Each value of this key in the JSON, without its quotes. */
    static List<String> values(String key, String json) {
        return Pattern.compile("\"" + key + "\":(?:\"([^\"]*)\"|([^,}]*))").matcher(json).results()
            .map((MatchResult found) -> found.group(found.group(1) != null ? 1 : 2)).toList();
    }

    /** Waits until the queue has these messages, in any state. */
    static void holds(Queue queue, String... bodies) throws Exception {
        List<String> wanted = Arrays.stream(bodies).sorted().toList();
        await(wanted, () -> values("body", qctl("peek", queue.getQueueName())).stream().sorted().toList());
    }

    // ---- Checks ----

    interface Step {
        void run() throws Exception;
    }

    static void same(Object wanted, Object found) {
        if (!Objects.deepEquals(wanted, found))
            throw new AssertionError("wanted " + wanted + ", found " + found);
    }

    static void contains(String part, String text) {
        if (text == null || !text.contains(part))
            throw new AssertionError("'" + part + "' is not in: " + text);
    }

    static void await(Object wanted, Callable<Object> found) throws Exception {
        long deadline = System.nanoTime() + PATIENCE_MS * 1_000_000;
        while (!wanted.equals(found.call()) && System.nanoTime() < deadline)
            Thread.sleep(20);
        same(wanted, found.call());
    }

    static <T extends Exception> T throwsA(Class<T> kind, String part, Step step) throws Exception {
        try {
            step.run();
        } catch (Exception thrown) {
            if (thrown.getClass() != kind)
                throw thrown;
            contains(part, thrown.getMessage());
            return kind.cast(thrown);
        }
        throw new AssertionError("no " + kind.getSimpleName());
    }

    static <T> T next(BlockingQueue<T> events) throws InterruptedException {
        return Objects.requireNonNull(events.poll(PATIENCE_MS, TimeUnit.MILLISECONDS), "nothing came");
    }

    // ---- JMS ----

    static Queue queue(String suffix) {
        return new ActiveMQQueue(name + "." + suffix);
    }

    static ActiveMQTopic topic(String suffix) {
        return new ActiveMQTopic(name + "." + suffix);
    }

    static Queue deadLetters(Queue queue) throws JMSException {
        return new ActiveMQQueue("DLQ." + queue.getQueueName());
    }

    /** Options are those of the URL, such as "jms.clientID=me". */
    static ActiveMQConnectionFactory factory(String address, String... options) {
        String query = options.length == 0 ? "" : (address.contains("?") ? "&" : "?") + String.join("&", options);
        ActiveMQConnectionFactory factory = new ActiveMQConnectionFactory(address + query);
        factory.setTrustedPackages(List.of("java"));
        factory.getRedeliveryPolicy().setInitialRedeliveryDelay(0);
        factory.getRedeliveryPolicy().setRedeliveryDelay(0);
        return factory;
    }

    static String redeliveries(int most) {
        return "jms.redeliveryPolicy.maximumRedeliveries=" + most;
    }

    /** An error that reaches its exception listener fails the case. */
    static Connection connectTo(String address, String... options) throws JMSException {
        Connection connection = factory(address, options).createConnection();
        opened(connection::close);
        connection.setExceptionListener(UNEXPECTED::add);
        connection.start();
        return connection;
    }

    /** From now on the connection's errors are expected. */
    static BlockingQueue<JMSException> errorsOf(Connection connection) throws JMSException {
        BlockingQueue<JMSException> errors = new LinkedBlockingQueue<>();
        connection.setExceptionListener(errors::add);
        return errors;
    }

    static Connection connect(String... options) throws JMSException {
        return connectTo(url, options);
    }

    static Session session(Connection connection, int mode) throws JMSException {
        return connection.createSession(mode == Session.SESSION_TRANSACTED, mode);
    }

    static Session automatic(String... options) throws JMSException {
        return session(connect(options), Session.AUTO_ACKNOWLEDGE);
    }

    static Session transacted(String... options) throws JMSException {
        return session(connect(options), Session.SESSION_TRANSACTED);
    }

    static TextMessage text(Session session, String body, Object... properties) throws JMSException {
        TextMessage message = session.createTextMessage(body);
        for (int i = 0; i < properties.length; i += 2)
            message.setObjectProperty((String) properties[i], properties[i + 1]);
        return message;
    }

    /** Each message is a Message, or the text of one. */
    static void send(Session session, Destination to, Object... messages) throws JMSException {
        MessageProducer producer = session.createProducer(to);
        for (Object each : messages)
            producer.send(each instanceof Message message ? message : text(session, each.toString()));
        producer.close();
    }

    static Object[] numbers(int count) {
        Object[] numbers = new Object[count];
        Arrays.setAll(numbers, Integer::toString);
        return numbers;
    }

    static Message take(MessageConsumer consumer) throws JMSException {
        return Objects.requireNonNull(consumer.receive(PATIENCE_MS), "no message came");
    }

    static String body(Message message) throws JMSException {
        return ((TextMessage) message).getText();
    }

    /** The next messages have these texts. Gives the last. */
    static Message gets(MessageConsumer consumer, Object... bodies) throws JMSException {
        Message message = null;
        for (Object wanted : bodies)
            same(wanted, body(message = take(consumer)));
        return message;
    }

    static List<Message> browse(Session session, Queue queue, String selector) throws JMSException {
        Enumeration<?> all = session.createBrowser(queue, selector).getEnumeration();
        List<Message> found = new ArrayList<>();
        for (Object each : Collections.list(all))
            if (each != null)
                found.add((Message) each);
        return found;
    }
}
