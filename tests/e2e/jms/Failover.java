import java.io.IOException;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.net.Socket;
import java.util.List;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.FutureTask;
import java.util.concurrent.TimeUnit;
import javax.jms.Connection;
import javax.jms.Message;
import javax.jms.MessageConsumer;
import javax.jms.MessageProducer;
import javax.jms.Session;
import javax.jms.TemporaryQueue;
import javax.jms.TransactionRolledBackException;
import javax.jms.XAConnection;
import javax.jms.XASession;
import javax.transaction.xa.XAException;
import javax.transaction.xa.XAResource;
import org.apache.activemq.ActiveMQConnection;
import org.apache.activemq.ActiveMQSession;
import org.apache.activemq.TransactionContext;
import org.apache.activemq.command.SessionInfo;
import org.apache.activemq.transaction.Synchronization;
import org.apache.activemq.transport.MutexTransport;

/** Connections and nodes that are lost. These cases are given plain URLs. */
public class Failover extends Cases {
    /** A path to the first node that can drop bytes, and then break. The node is not told of that. */
    static final class Link implements AutoCloseable {
        volatile boolean dropsCommands, dropsAnswers;
        private final ServerSocket door = new ServerSocket(0, 1, InetAddress.getLoopbackAddress());
        private final List<Socket> sockets = new CopyOnWriteArrayList<>();

        Link() throws IOException {
            opened(this);
            inBackground(() -> {
                sockets.add(door.accept());
                sockets.add(new Socket(InetAddress.getLoopbackAddress(), Integer.parseInt(url.replaceAll(".*:", ""))));
                door.close();
                inBackground(() -> copy(sockets.get(1), sockets.get(0), false));
                copy(sockets.get(0), sockets.get(1), true);
            });
        }

        private void copy(Socket from, Socket to, boolean commands) throws IOException {
            byte[] bytes = new byte[8192];
            for (int size; (size = from.getInputStream().read(bytes)) > 0;)
                if (!(commands ? dropsCommands : dropsAnswers))
                    to.getOutputStream().write(bytes, 0, size);
        }

        String thenOtherNode() {
            return "failover:(tcp://127.0.0.1:" + door.getLocalPort() + "," + otherUrl + ")?randomize=false";
        }

        void cut() throws IOException {
            sockets.get(0).close();
        }

        @Override
        public void close() throws IOException {
            for (Socket socket : sockets)
                socket.close();
        }
    }

    static FutureTask<Void> inBackground(Step step) {
        FutureTask<Void> task = new FutureTask<>(() -> {
            step.run();
            return null;
        });
        new Thread(task).start();
        return task;
    }

    static void aRepeatedSendIsStoredOnce() throws Exception {
        Link link = new Link();
        Session session = session(connectTo(link.thenOtherNode(), "jms.clientID=" + name), Session.AUTO_ACKNOWLEDGE);
        MessageProducer producer = session.createProducer(queue("q"));
        link.dropsAnswers = true;
        FutureTask<Void> sending = inBackground(() -> producer.send(text(session, "once")));
        holds(queue("q"), "once");
        link.cut();
        sending.get();
        producer.send(text(session, "next"));
        gets(session.createConsumer(queue("q")), "once", "next");
    }

    static void aProducerWindowThatWasFullOpensOnTheNextNode() throws Exception {
        Link link = new Link();
        Connection connection = connectTo(link.thenOtherNode(), "jms.useAsyncSend=true", "jms.producerWindowSize=2000");
        Session session = session(connection, Session.AUTO_ACKNOWLEDGE);
        MessageProducer producer = session.createProducer(queue("q"));
        link.dropsCommands = true;
        producer.send(text(session, "unconfirmed".repeat(1000)));
        failOver(link, connection);
        inBackground(() -> producer.send(text(session, "next")));
        holds(queue("q"), "next");
    }

    static void aLostAckBringsTheMessageBackMarked() throws Exception {
        Link link = new Link();
        Session session = session(connectTo(link.thenOtherNode()), Session.AUTO_ACKNOWLEDGE);
        TemporaryQueue replies = session.createTemporaryQueue();
        MessageConsumer consumer = session.createConsumer(queue("q")), asker = session.createConsumer(replies);
        link.dropsCommands = true;
        send(automatic(), queue("q"), "work");
        gets(consumer, "work");
        link.cut();
        same(true, gets(consumer, "work").getJMSRedelivered());
        holds(queue("q"));
        send(session, replies, "reply");
        gets(asker, "reply");
    }

    static void aTransactionThatHadReceivedIsRolledBack() throws Exception {
        Link link = new Link();
        Session session = session(connectTo(link.thenOtherNode()), Session.SESSION_TRANSACTED);
        send(automatic(), queue("in"), "work");
        MessageConsumer consumer = session.createConsumer(queue("in"));
        send(session, queue("out"), gets(consumer, "work"));
        link.cut();
        await(List.of("true"), () -> values("redelivered", qctl("peek", name + ".in")));
        throwsA(TransactionRolledBackException.class, "", session::commit);
        send(session, queue("out"), gets(consumer, "work"));
        session.commit();
        holds(queue("in"));
        holds(queue("out"), "work");
    }

    /** Returns once the client is on the other node, and has replayed its transactions there. */
    private static void failOver(Link link, Connection connection) throws Exception {
        link.cut();
        await(true, () -> String.valueOf(((ActiveMQConnection) connection).getTransport().getRemoteAddress())
            .endsWith(otherUrl.replaceAll(".*:", ":")));
    }

    static void aCommitWhoseAcksWereLostIsRolledBack() throws Exception {
        commitAfterLosingAcks(false);
    }

    static void commandsThatOvertakeACommitDoNotHideALostAck() throws Exception {
        commitAfterLosingAcks(true);
    }

    /** Sends commands as other threads would that took their ids after the commit's, but reached the socket first. */
    private static void overtake(ActiveMQConnection connection) throws Exception {
        for (int id = 1000; id < 1010; id++) {
            SessionInfo later = new SessionInfo(connection.getConnectionInfo(), id);
            later.setCommandId(id);
            connection.getTransport().narrow(MutexTransport.class).oneway(later);
        }
    }

    private static void commitAfterLosingAcks(boolean overtaken) throws Exception {
        Link link = new Link();
        Connection connection = connectTo(link.thenOtherNode());
        Session session = session(connection, Session.SESSION_TRANSACTED);
        send(automatic(), queue("in"), "work");
        MessageConsumer consumer = session.createConsumer(queue("in"));
        send(session, queue("out"), gets(consumer, "work"));
        TransactionContext transaction = ((ActiveMQSession) session).getTransactionContext();
        transaction.addSynchronization(new Synchronization() {
            @Override
            public void beforeEnd() throws Exception {
                failOver(link, connection);
                // As when the connection breaks a moment later, once the client has looked at this flag.
                await(true, transaction::isRollbackOnly);
                transaction.setRollbackOnly(false);
                if (overtaken) {
                    overtake((ActiveMQConnection) connection);
                }
            }
        });
        throwsA(TransactionRolledBackException.class, "has been taken back", session::commit);
        send(session, queue("out"), gets(consumer, "work"));
        session.commit();
        holds(queue("in"));
        holds(queue("out"), "work");
    }

    static void aBranchWhoseAcksWereLostIsNotPrepared() throws Exception {
        Link link = new Link();
        send(automatic(), queue("in"), "work");
        XAConnection connection = Xa.connectXa(link.thenOtherNode());
        XASession session = connection.createXASession();
        XAResource resource = session.getXAResource();
        MessageConsumer consumer = session.createConsumer(queue("in"));
        resource.start(Xa.xid(1), XAResource.TMNOFLAGS);
        gets(consumer, "work");
        resource.end(Xa.xid(1), XAResource.TMSUCCESS);
        failOver(link, connection);
        same(XAException.XA_RBROLLBACK, throwsA(XAException.class, "", () -> resource.prepare(Xa.xid(1))).errorCode);
        holds(queue("in"), "work");
    }

    static void aTransactionThatOnlySentIsReplayedBesideAConsumer() throws Exception {
        Link link = new Link();
        Connection connection = connectTo(link.thenOtherNode());
        Session session = session(connection, Session.SESSION_TRANSACTED);
        MessageConsumer consumer = session(connection, Session.AUTO_ACKNOWLEDGE).createConsumer(queue("q"));
        session.createProducer(queue("q")).send(text(session, "sent"));
        failOver(link, connection);
        session.commit();
        gets(consumer, "sent");
    }

    static void aPreparedBranchIsReplayedAndCommitsOnce() throws Exception {
        Link link = new Link();
        send(automatic(), queue("in"), "work");
        XASession session = Xa.connectXa(link.thenOtherNode()).createXASession();
        Xa.prepareMove(session, session.createConsumer(queue("in")), Xa.xid(1));
        link.cut();
        session.getXAResource().commit(Xa.xid(1), false);
        holds(queue("in"));
        holds(queue("out"), "work");
    }

    static void aPlainConnectionOutlastsTheLeader() throws Exception {
        Session session = session(connect(), Session.CLIENT_ACKNOWLEDGE);
        MessageConsumer consumer = session.createConsumer(queue("q"));
        send(session, queue("q"), "before");
        Message held = gets(consumer, "before");
        ask("replace_leader");
        held.acknowledge();
        send(session, queue("q"), "after");
        gets(consumer, "after").acknowledge();
        holds(queue("q"));
    }

    /** The gateway waits 30 s for the cluster, and the client has no timer of its own. */
    static void aTimedPullEndsWithoutAMajority() throws Exception {
        MessageConsumer consumer = session(connect("jms.prefetchPolicy.all=0"), Session.AUTO_ACKNOWLEDGE).createConsumer(queue("q"));
        ask("pause_others", url);
        try {
            inBackground(() -> same(null, consumer.receive(1))).get(PATIENCE_MS, TimeUnit.MILLISECONDS);
        } finally {
            ask("resume_others", url);
        }
        send(automatic(), queue("q"), "after");
        gets(consumer, "after");
    }

    static void aFailoverUrlOutlastsItsNode() throws Exception {
        Connection connection = connectTo("failover:(" + url + "," + otherUrl + ")?randomize=false");
        Session session = session(connection, Session.AUTO_ACKNOWLEDGE);
        FutureTask<Void> sending = inBackground(() -> send(session, queue("q"), numbers(400)));
        ask("restart", url);
        sending.get();
        send(session, queue("q"), "last");
        MessageConsumer consumer = session.createConsumer(queue("q"));
        gets(consumer, numbers(400));
        gets(consumer, "last");
    }
}
