import java.io.FileInputStream;
import java.io.InputStream;
import java.security.KeyStore;
import java.security.cert.CertificateFactory;
import javax.jms.Connection;
import javax.jms.JMSSecurityException;
import javax.jms.Session;
import javax.net.ssl.TrustManagerFactory;
import org.apache.activemq.ActiveMQSslConnectionFactory;

/** For a node with TLS, whose user "shop" may use the queues that end in ".own". */
public class Security extends Cases {
    static Session logIn(String user, String password) throws Exception {
        KeyStore store = KeyStore.getInstance(KeyStore.getDefaultType());
        store.load(null, null);
        try (InputStream pem = new FileInputStream(ask("authority"))) {
            store.setCertificateEntry("ca", CertificateFactory.getInstance("X.509").generateCertificate(pem));
        }
        TrustManagerFactory trust = TrustManagerFactory.getInstance(TrustManagerFactory.getDefaultAlgorithm());
        trust.init(store);
        ActiveMQSslConnectionFactory factory = new ActiveMQSslConnectionFactory(url.replace("tcp:", "ssl:"));
        factory.setKeyAndTrustManagers(null, trust.getTrustManagers(), null);
        Connection connection = factory.createConnection(user, password);
        opened(connection::close);
        connection.start();
        return session(connection, Session.AUTO_ACKNOWLEDGE);
    }

    static void loginsAndRightsHoldOverTls() throws Exception {
        throwsA(JMSSecurityException.class, "password", () -> logIn("shop", "wrong"));
        throwsA(JMSSecurityException.class, "", () -> logIn(null, null));
        Session session = logIn("shop", "p\u00e4ssword");
        throwsA(JMSSecurityException.class, "send", () -> send(session, queue("foreign"), "no"));
        throwsA(JMSSecurityException.class, "receive", () -> session.createConsumer(queue("foreign")));
        throwsA(JMSSecurityException.class, "browse", () -> browse(session, queue("foreign"), null));
        send(session, queue("own"), "yes");
        gets(session.createConsumer(queue("own")), "yes");
    }
}
