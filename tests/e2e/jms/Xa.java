import java.util.ArrayList;
import java.util.Arrays;
import java.util.HexFormat;
import java.util.List;
import java.util.concurrent.BlockingQueue;
import javax.jms.JMSException;
import javax.jms.MessageConsumer;
import javax.jms.Session;
import javax.jms.XAConnection;
import javax.jms.XASession;
import javax.transaction.xa.XAException;
import javax.transaction.xa.XAResource;
import javax.transaction.xa.Xid;
import org.apache.activemq.ActiveMQXAConnectionFactory;

/** XA, as a transaction manager drives it. */
public class Xa extends Cases {
    record Id(int getFormatId, byte[] getGlobalTransactionId, byte[] getBranchQualifier) implements Xid {}

    static Xid xid(int branch) {
        return new Id(-7, name.getBytes(), new byte[] {(byte) branch, -1});
    }

    static XAConnection connectXa(String address) throws JMSException {
        ActiveMQXAConnectionFactory factory = new ActiveMQXAConnectionFactory(address);
        factory.getRedeliveryPolicy().setInitialRedeliveryDelay(0);
        XAConnection connection = factory.createXAConnection();
        opened(connection::close);
        connection.start();
        return connection;
    }

    /** Moves a message from "in" to "out" in a branch, and prepares that. */
    static void prepareMove(XASession session, MessageConsumer consumer, Xid xid) throws Exception {
        session.getXAResource().start(xid, XAResource.TMNOFLAGS);
        send(session, queue("out"), body(take(consumer)));
        session.getXAResource().end(xid, XAResource.TMSUCCESS);
        same(XAResource.XA_OK, session.getXAResource().prepare(xid));
    }

    static List<Xid> inDoubt(XAResource resource) throws XAException {
        return Arrays.stream(resource.recover(XAResource.TMSTARTRSCAN))
            .filter(each -> Arrays.equals(each.getGlobalTransactionId(), name.getBytes())).toList();
    }

    static void aRolledBackBranchIsRetriedAndThenCommits() throws Exception {
        send(automatic(), queue("in"), "work");
        XASession session = connectXa(url).createXASession();
        XAResource resource = session.getXAResource();
        MessageConsumer consumer = session.createConsumer(queue("in"));
        prepareMove(session, consumer, xid(1));
        resource.rollback(xid(1));
        prepareMove(session, consumer, xid(2));
        resource.commit(xid(2), false);
        holds(queue("in"));
        holds(queue("out"), "work");
        same(XAException.XAER_NOTA, throwsA(XAException.class, "", () -> resource.commit(xid(3), false)).errorCode);
        resource.start(xid(4), XAResource.TMNOFLAGS);
        resource.end(xid(4), XAResource.TMSUCCESS);
        same(XAResource.XA_RDONLY, resource.prepare(xid(4)));
    }

    /** A transaction manager joins resources that pass for the same, and ends that branch through the first. */
    static void aTransactionOverSeveralSessionsAndConnectionsIsWhole() throws Exception {
        XAConnection shared = connectXa(url);
        List<XAResource> branches = new ArrayList<>();
        for (XAConnection connection : List.of(shared, shared, connectXa(url), connectXa(otherUrl))) {
            XASession session = connection.createXASession();
            XAResource resource = session.getXAResource();
            int branch = 0;
            while (branch < branches.size() && !resource.isSameRM(branches.get(branch)))
                branch++;
            resource.start(xid(branch), branch < branches.size() ? XAResource.TMJOIN : XAResource.TMNOFLAGS);
            send(session, queue("out"), "part");
            resource.end(xid(branch), XAResource.TMSUCCESS);
            if (branch == branches.size())
                branches.add(resource);
        }
        for (int branch = 0; branch < branches.size(); branch++) {
            branches.get(branch).prepare(xid(branch));
            branches.get(branch).commit(xid(branch), false);
        }
        holds(queue("out"), "part", "part", "part", "part");
    }

    static void aBranchThatAnotherConnectionRollsBackIsNotDoneTwice() throws Exception {
        send(automatic(), queue("in"), "first", "second");
        XAConnection connection = connectXa(url);
        BlockingQueue<JMSException> errors = errorsOf(connection);
        XASession session = connection.createXASession();
        XAResource resource = session.getXAResource();
        MessageConsumer consumer = session.createConsumer(queue("in"));
        prepareMove(session, consumer, xid(1));
        connectXa(otherUrl).createXASession().getXAResource().rollback(xid(1));
        resource.start(xid(2), XAResource.TMNOFLAGS);
        gets(consumer, "first", "second");
        resource.end(xid(2), XAResource.TMSUCCESS);
        same(XAException.XA_RBROLLBACK, throwsA(XAException.class, "", () -> resource.prepare(xid(2))).errorCode);
        contains("has ended one of its XA branches", next(errors).getMessage());
        holds(queue("in"), "first", "second");
    }

    /** Unlike a connection in the same JVM, an operator ends a branch without the client's knowledge. */
    static void aBranchThatAnOperatorEndsIsNeitherLostNorDoneTwice() throws Exception {
        qctl("policy", "set", name + ".in", "retry-delay=0s");
        for (String ending : List.of("rollback", "commit")) {
            send(automatic(), queue("in"), "first", "second");
            XAConnection connection = connectXa(url);
            BlockingQueue<JMSException> errors = errorsOf(connection);
            XASession session = connection.createXASession();
            XAResource resource = session.getXAResource();
            MessageConsumer consumer = session.createConsumer(queue("in"));
            int branch = ending.equals("rollback") ? 10 : 20;
            prepareMove(session, consumer, xid(branch));
            qctl("xa", ending, "--force", "--", "-7:%s:%02xff".formatted(HexFormat.of().formatHex(name.getBytes()), branch));
            same(XAException.XA_RBROLLBACK,
                 throwsA(XAException.class, "", () -> prepareMove(session, consumer, xid(branch + 1))).errorCode);
            contains("has ended one of its XA branches", next(errors).getMessage());
            await(List.of(), () -> values("client", qctl("consumers", name + ".in")));
            same(ending.equals("rollback") ? List.of("1", "0") : List.of("0"), values("deliveries", qctl("peek", name + ".in")));

            MessageConsumer fresh = session.createConsumer(queue("in"));
            for (int left = ending.equals("rollback") ? 2 : 1; left > 0; left--) {
                prepareMove(session, fresh, xid(branch + 1 + left));
                resource.commit(xid(branch + 1 + left), false);
            }
            holds(queue("in"));
            holds(queue("out"), "first", "second");
            connection.close();
            qctl("queue", "purge", name + ".out", "--force");
        }
    }

    static void aConsumerGoesOnWhileItsEarlierBranchIsPrepared() throws Exception {
        send(automatic(), queue("in"), "first", "second");
        XASession session = connectXa(url).createXASession();
        MessageConsumer consumer = session.createConsumer(queue("in"));
        prepareMove(session, consumer, xid(1));
        prepareMove(session, consumer, xid(2));
        session.getXAResource().commit(xid(2), false);
        session.getXAResource().commit(xid(1), false);
        holds(queue("in"));
        holds(queue("out"), "first", "second");
    }

    static void aDurableSubscriptionOutlastsAPreparedPublication() throws Exception {
        Session subscriber = automatic("jms.clientID=" + name);
        subscriber.createDurableSubscriber(topic("t"), "s").close();
        XASession session = connectXa(url).createXASession();
        XAResource resource = session.getXAResource();
        resource.start(xid(1), XAResource.TMNOFLAGS);
        send(session, topic("t"), "paid");
        resource.end(xid(1), XAResource.TMSUCCESS);
        resource.prepare(xid(1));
        throwsA(JMSException.class, "prepared transaction", () -> subscriber.unsubscribe("s"));
        throwsA(JMSException.class, "prepared transaction", () -> subscriber.createDurableSubscriber(topic("other"), "s"));
        resource.commit(xid(1), false);
        gets(subscriber.createDurableSubscriber(topic("t"), "s"), "paid");
    }

    static void aPreparedBranchOutlastsItsConnection() throws Exception {
        send(automatic(), queue("in"), "work");
        XAConnection connection = connectXa(url);
        XASession session = connection.createXASession();
        prepareMove(session, session.createConsumer(queue("in")), xid(1));
        connection.close();
        same(0, browse(automatic(), queue("out"), null).size());
        XAResource recovery = connectXa(otherUrl).createXASession().getXAResource();
        List<Xid> found = inDoubt(recovery);
        same(1, found.size());
        same(xid(1).getBranchQualifier(), found.get(0).getBranchQualifier());
        recovery.commit(found.get(0), false);
        holds(queue("in"));
        holds(queue("out"), "work");
        same(List.of(), inDoubt(recovery));
    }
}
