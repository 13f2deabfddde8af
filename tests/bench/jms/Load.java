import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.BitSet;
import java.util.HashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.SplittableRandom;
import java.util.concurrent.Callable;
import java.util.concurrent.FutureTask;
import java.util.concurrent.Semaphore;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.stream.LongStream;
import javax.jms.BytesMessage;
import javax.jms.Connection;
import javax.jms.JMSException;
import javax.jms.MessageConsumer;
import javax.jms.Session;
import org.apache.activemq.ActiveMQConnectionFactory;
import org.apache.activemq.ActiveMQMessageProducer;
import org.apache.activemq.ActiveMQSession;
import org.apache.activemq.AsyncCallback;

/**
 * The workloads stream, senders, latency and drain of load/workloads.h, over JMS, with the same
 * arguments and output. Each message must come once, and with its size.
 */
public final class Load {
    private static final int WINDOW = 1000;
    private static final int PATIENCE_S = 30;

    private final Map<String, String> settings = new HashMap<>(Map.of(
        "size", "1024", "producers", "1", "warm_up_ms", "0", "duration_ms", "10000"));
    private final ActiveMQConnectionFactory factory = new ActiveMQConnectionFactory(
        "tcp://" + System.getenv("QCTL_SERVERS").split(",")[0]);
    private final List<Connection> connections = new ArrayList<>();
    private final List<Sender> senders = new ArrayList<>();
    private final AtomicInteger sent = new AtomicInteger();
    private final BitSet seen = new BitSet();
    private final int size;
    private MessageConsumer consumer;
    private int received;
    private volatile int expected;

    private final class Sender {
        private final Session session = connect().createSession(false, Session.AUTO_ACKNOWLEDGE);
        private final ActiveMQMessageProducer producer =
            (ActiveMQMessageProducer) session.createProducer(session.createQueue("bench"));
        private final SplittableRandom random = new SplittableRandom();

        Sender() throws JMSException {}

        private BytesMessage nextMessage() throws JMSException {
            byte[] body = new byte[size];
            random.nextBytes(body);
            ByteBuffer.wrap(body).putLong(sent.getAndIncrement());
            BytesMessage message = session.createBytesMessage();
            message.writeBytes(body);
            return message;
        }

        /** Returns no latencies. */
        long[] sendPipelined(long untilNs) throws Exception {
            Semaphore room = new Semaphore(WINDOW);
            AsyncCallback onConfirm = new AsyncCallback() {
                @Override
                public void onSuccess() {
                    room.release();
                }

                @Override
                public void onException(JMSException error) {
                    require(false, error.toString());
                }
            };
            while (System.nanoTime() < untilNs) {
                require(room.tryAcquire(PATIENCE_S, TimeUnit.SECONDS), "a send was never confirmed");
                producer.send(nextMessage(), onConfirm);
            }
            require(room.tryAcquire(WINDOW, PATIENCE_S, TimeUnit.SECONDS), "confirms are missing");
            return new long[0];
        }

        /** Returns the latencies, in microseconds. */
        long[] sendBlocking(long untilNs) throws JMSException {
            LongStream.Builder took = LongStream.builder();
            while (System.nanoTime() < untilNs) {
                BytesMessage message = nextMessage();
                long beganNs = System.nanoTime();
                producer.send(message);
                took.add((System.nanoTime() - beganNs) / 1000);
            }
            return took.build().toArray();
        }
    }

    private Load(String[] arguments) {
        for (int i = 1; i < arguments.length; i++) {
            String[] setting = arguments[i].split("=");
            settings.put(setting[0], setting[1]);
        }
        size = setting("size");
        factory.getPrefetchPolicy().setQueuePrefetch(WINDOW);
    }

    public static void main(String[] arguments) throws Exception {
        Thread.setDefaultUncaughtExceptionHandler((thread, error) -> require(false, "" + error));
        Locale.setDefault(Locale.ROOT);
        Load load = new Load(arguments);
        System.out.println(switch (arguments[0]) {
            case "stream" -> load.send(true, true);
            case "senders" -> load.send(false, true);
            case "latency" -> load.send(false, false);
            case "drain" -> load.drain();
            default -> throw new IllegalArgumentException("unknown workload");
        });
        for (Connection connection : load.connections) {
            connection.close();
        }
    }

    private static void require(boolean holds, String complaint) {
        if (!holds) {
            System.err.println("load: " + complaint);
            Runtime.getRuntime().halt(1);
        }
    }

    private static <T> FutureTask<T> start(Callable<T> work) {
        FutureTask<T> task = new FutureTask<>(work);
        new Thread(task).start();
        return task;
    }

    private int setting(String name) {
        return Integer.parseInt(settings.get(name));
    }

    private Connection connect() throws JMSException {
        Connection connection = factory.createConnection();
        connections.add(connection);
        connection.start();
        return connection;
    }

    private void openConsumer() throws JMSException {
        Session session = connect().createSession(false, ActiveMQSession.INDIVIDUAL_ACKNOWLEDGE);
        consumer = session.createConsumer(session.createQueue("bench"));
    }

    /** Returns the time of the last ack. */
    private long consume() throws JMSException {
        long lastAckNs = System.nanoTime();
        while (received < expected) {
            require(System.nanoTime() - lastAckNs < PATIENCE_S * 1e9, "a message is missing");
            if (consumer.receive(100) instanceof BytesMessage message) {
                int number = (int) message.readLong();
                require(message.getBodyLength() == size && number < expected, "a message is damaged");
                require(!seen.get(number), "a message came twice");
                message.acknowledge();
                seen.set(number);
                received++;
                lastAckNs = System.nanoTime();
            }
        }
        return lastAckNs;
    }

    private String send(boolean pipelined, boolean consumes) throws Exception {
        for (int i = 0; i < setting("producers"); i++) {
            senders.add(new Sender());
        }
        if (consumes) {
            openConsumer();
        }
        pass(pipelined, setting("warm_up_ms"));
        System.out.println("started");
        return pass(pipelined, setting("duration_ms"));
    }

    private String pass(boolean pipelined, long durationMs) throws Exception {
        expected = Integer.MAX_VALUE;
        FutureTask<Long> lastAck = consumer == null ? null : start(this::consume);
        int before = sent.get();
        long beganNs = System.nanoTime();
        long untilNs = beganNs + durationMs * 1_000_000;
        List<FutureTask<long[]>> tasks = senders.stream().map(sender -> start(
            () -> pipelined ? sender.sendPipelined(untilNs) : sender.sendBlocking(untilNs))).toList();
        for (FutureTask<long[]> task : tasks) {
            task.get();
        }
        expected = sent.get();
        long endedNs = lastAck == null ? System.nanoTime() : lastAck.get();
        return figures(expected - before, endedNs - beganNs, tasks.get(0).get());
    }

    private String drain() throws JMSException {
        expected = setting("count");
        System.out.println("started");
        long beganNs = System.nanoTime();
        openConsumer();
        return figures(expected, consume() - beganNs, new long[0]);
    }

    private String figures(int messages, long elapsedNs, long[] latenciesUs) {
        long[] us = LongStream.of(latenciesUs).sorted().toArray();
        String percentiles = us.length == 0 ? "" : ",\"p50_us\":%d,\"p99_us\":%d".formatted(
            us[us.length / 2], us[(int) (us.length * 99L / 100)]);
        return "{\"sent\":%d,\"messages\":%d,\"msgs_per_s\":%.0f%s}".formatted(
            sent.get(), messages, messages * 1e9 / elapsedNs, percentiles);
    }
}
