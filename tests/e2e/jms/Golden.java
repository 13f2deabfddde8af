import java.util.List;
import javax.jms.Message;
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

        send(session, queue("in"), "in doubt");
        XASession xa = Xa.connectXa(url).createXASession();
        Xa.prepareMove(xa, xa.createConsumer(queue("in")), Xa.xid(1));
    }

    static void check() throws Exception {
        name = ask("half");
        Session session = automatic();
        ask("facts", facts(session));

        XAResource resource = Xa.connectXa(url).createXASession().getXAResource();
        List<Xid> inDoubt = Xa.inDoubt(resource);
        same(1, inDoubt.size());
        resource.commit(inDoubt.get(0), false);
        holds(queue("in"));
        gets(session.createConsumer(queue("out")), "in doubt");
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
