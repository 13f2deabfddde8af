import java.util.List;
import javax.jms.Message;
import javax.jms.MessageConsumer;
import javax.jms.Session;
import javax.jms.XASession;
import javax.transaction.xa.XAResource;
import javax.transaction.xa.Xid;

/** The JMS part of record_golden.py, and its check in test_golden.py. */
public class Golden extends Cases {
    static void record() throws Exception {
        name = ask("half");
        Session session = automatic();
        send(session, queue("jms"), Messages.oneOfEach(session).toArray());
        ask("facts", facts(session));

        send(session, queue("in"), text(session, "in doubt", "JMSXGroupID", "g"));
        XASession xa = Xa.connectXa(url).createXASession();
        Xa.prepareMove(xa, xa.createConsumer(queue("in")), Xa.xid(1));

        noLocalSubscriber().close();
        send(session, topic("news"), "kept");

        // The first is retained, and the second waits.
        qctl("policy", "set", name + ".closed", "retain=30000d");
        Message closing = text(session, "closing", "JMSXGroupID", "g", "JMSXGroupSeq", -1);
        send(session, queue("closed"), closing, closing);
        qctl("recv", name + ".closed");
    }

    static void check() throws Exception {
        name = ask("half");
        Session session = automatic();
        ask("facts", facts(session));
        // A backup has neither deliveries nor retained messages.
        boolean isRestored = Boolean.parseBoolean(ask("restored"));
        same(!isRestored, browse(session, queue("in"), null).get(0).getBooleanProperty("JMSXGroupFirstForConsumer"));
        gets(noLocalSubscriber(), "kept");
        checkClosedGroup(session, isRestored);

        XAResource resource = Xa.connectXa(url).createXASession().getXAResource();
        List<Xid> inDoubt = Xa.inDoubt(resource);
        same(1, inDoubt.size());
        resource.commit(inDoubt.get(0), false);
        holds(queue("in"));
        gets(session.createConsumer(queue("out")), "in doubt");
    }

    private static MessageConsumer noLocalSubscriber() throws Exception {
        return automatic("jms.clientID=" + name).createDurableSubscriber(topic("news"), "s", null, true);
    }

    /** A consumer that stays is given the group anew after each close. */
    private static void checkClosedGroup(Session session, boolean isRestored) throws Exception {
        MessageConsumer consumer = session.createConsumer(queue("closed"));
        gets(consumer, "closing");
        holds(queue("closed"));
        if (!isRestored) {
            String first = values("id", qctl("find", "--selector", "JMSXGroupSeq < 0", name + ".closed")).get(0);
            qctl("replay", name + ".closed", "--id", first);
            same(true, gets(consumer, "closing").getBooleanProperty("JMSXGroupFirstForConsumer"));
        }
        send(session, queue("closed"), text(session, "next", "JMSXGroupID", "g"));
        same(true, gets(consumer, "next").getBooleanProperty("JMSXGroupFirstForConsumer"));
    }

    /** All that a JMS program sees of the messages, with escapes for what is not printable ASCII. */
    private static String facts(Session session) throws Exception {
        StringBuilder text = new StringBuilder();
        for (Message each : browse(session, queue("jms"), null))
            for (char letter : Messages.facts(each).toCharArray())
                text.append(letter >= ' ' && letter <= '~' ? "" + letter : "U+%04X".formatted((int) letter));
        return text.toString();
    }
}
