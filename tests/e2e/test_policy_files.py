"""policy export, apply and import."""

import pytest

from harness import program, run

INI = """\
; Retries for the shop
[orders.>]
\u00a0max-deliveries\u00a0= 3
Retry_Delay: 2s   # at first

  [ "café.*" ]  ; drinks
dead-letter = "morgue #1"
"""
INI_VALUES = {"orders.>": {"max-deliveries": "3", "retry-delay": "2s"},
              "café.*": {"dead-letter": "morgue #1"}}

CLASSIC = """\
<?xml version="1.0" encoding="UTF-8"?>
<beans xmlns="urn:beans" xmlns:amq="urn:amq">
 <amq:broker brokerName="shop">
  <amq:destinationPolicy><policyMap><policyEntries>
   <policyEntry queue="orders.>, café" memoryLimit="1mb"><deadLetterStrategy>
    <individualDeadLetterStrategy queuePrefix="Dead." processExpired="false"/>
   </deadLetterStrategy></policyEntry>
   <policyEntry queue=">"><deadLetterStrategy>
    <sharedDeadLetterStrategy processNonPersistent="true"/>
   </deadLetterStrategy></policyEntry>
   <policyEntry queue="noise"><deadLetterStrategy><discarding/></deadLetterStrategy></policyEntry>
   <policyEntry topic=">"><deadLetterStrategy><discarding/></deadLetterStrategy></policyEntry>
  </policyEntries></policyMap></amq:destinationPolicy>
  <plugins><redeliveryPlugin><redeliveryPolicyMap><redeliveryPolicyMap>
   <redeliveryPolicyEntries>
    <redeliveryPolicy queue="orders.>" maximumRedeliveries="4" initialRedeliveryDelay="500"
     useExponentialBackOff="true" maximumRedeliveryDelay="60000" useCollisionAvoidance="true"/>
   </redeliveryPolicyEntries>
   <defaultEntry><redeliveryPolicy maximumRedeliveries="-1" redeliveryDelay="3000"/></defaultEntry>
  </redeliveryPolicyMap></redeliveryPolicyMap></redeliveryPlugin></plugins>
  <transportConnectors><transportConnector name="openwire"/></transportConnectors>
 </amq:broker>
</beans>
"""
STEADY = {"retry-multiplier": "1", "retry-max-delay": "none", "retry-jitter": "0"}
DEAD = {"dead-letter": "Dead.{queue}", "expiry": "discard", "dead-letter-non-persistent": "true"}


def dead_letters(target):
    return {**DEAD, "dead-letter": target, "expiry": target}


CLASSIC_VALUES = {
    ">": {**dead_letters("ActiveMQ.DLQ"), "max-deliveries": "unlimited", "retry-delay": "3s",
          **STEADY, "retry-in-cluster": "true"},
    "orders.>": {**DEAD, "max-deliveries": "5", "retry-delay": "500ms", "retry-multiplier": "5",
                 "retry-max-delay": "1m", "retry-jitter": "0.15", "retry-in-cluster": "true"},
    "café": DEAD,
    "noise": dead_letters("discard"),
}

ARTEMIS = """\
<configuration><core>
 <id-cache-size>5000</id-cache-size>
 <address-settings>
  <address-setting match="jms.queue.orders.#">
   <dead-letter-address> jms.queue.Dead </dead-letter-address>
   <expiry-address>jms.topic.Late</expiry-address>
   <max-delivery-attempts>4</max-delivery-attempts>
   <redelivery-delay>1500</redelivery-delay>
   <redelivery-delay-multiplier>2.0</redelivery-delay-multiplier>
   <max-size-bytes>10Mb</max-size-bytes><address-full-policy>FAIL</address-full-policy>
  </address-setting>
  <address-setting match="#">
   <auto-create-dead-letter-resources>true</auto-create-dead-letter-resources>
   <expiry-delay>3600000</expiry-delay><auto-create-queues>false</auto-create-queues>
   <max-size-bytes>1000</max-size-bytes>
   <max-delivery-attempts>${attempts}</max-delivery-attempts>
  </address-setting>
  <address-setting match="a.#.b"><redelivery-delay>1</redelivery-delay></address-setting>
 </address-settings>
</core></configuration>
"""
TEN = {"max-deliveries": "10"}
EVERYWHERE = {"dedupe-size": "5000", "dedupe-window": "5m", "dead-letter": "DLQ.{queue}",
              "ttl": "1h", "auto-create": "false", "max-deliveries": "unlimited"}
ARTEMIS_VALUES = {
    ">": EVERYWHERE,
    "a.>": {**EVERYWHERE, "ttl": "none", "auto-create": "true"},
    "orders.>": {**EVERYWHERE, "expiry": "topic:Late", "max-deliveries": "4",
                 "retry-delay": "1500ms", "retry-multiplier": "2", "retry-max-delay": "15s",
                 "retry-jitter": "0", "max-bytes": "10MiB"},
}

SAVINGS = {
    "plain": lambda text: text.encode(),
    "notepad": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "powershell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "padded": lambda text: ("\n\n" + text.replace("\n", " \n\n").rstrip()).encode(),
}


@pytest.fixture(scope="module")
def one_node(make_shared_cluster):
    return make_shared_cluster(1)


@pytest.fixture
def node(one_node):
    one_node.qctl("policy", "apply", "-", "--replace", input="# none")
    return one_node


def by_pattern(rows):
    values = {}
    for row in rows:
        if "pattern" in row:
            values.setdefault(row["pattern"], {})[row["key"]] = row["value"]
    return values


def policies(node):
    return by_pattern(node.json("policy", "list"))


def dry_import(text, code=0):
    return run(program("qctl"), "policy", "import", "-", "--dry-run", "--json", input=text,
               code=code)


@pytest.mark.parametrize("saving", SAVINGS)
@pytest.mark.parametrize("verb, text, values", [
    ("apply", INI, INI_VALUES), ("import", CLASSIC, CLASSIC_VALUES),
    ("import", ARTEMIS, ARTEMIS_VALUES)], ids=["ini", "classic", "artemis"])
def test_a_file_gives_the_same_however_it_was_saved(node, tmp_path, saving, verb, text, values):
    (tmp_path / "file").write_bytes(SAVINGS[saving](text))
    assert by_pattern(node.json("policy", verb, tmp_path / "file")) == policies(node) == values


def test_an_export_applies_back_whatever_the_names(node):
    for name in ["x" * 255, "a]b]", "[a] ;b", '"quoted"', "it's # fine", "k=v:w", "a\u00a0b",
                 "#a", ";"]:
        node.qctl("policy", "set", name, f"dead-letter={name}", "ttl=90s")
    before, exported = policies(node), node.qctl("policy", "export").raw
    node.qctl("policy", "apply", "-", input="[extra]\nttl=1s")
    assert policies(node) == {**before, "extra": {"ttl": "1s"}}
    node.qctl("policy", "apply", "-", "--replace", input=exported)
    assert policies(node) == before


def test_show_says_why_a_value_does_not_apply(node):
    node.qctl("policy", "set", ">", "ttl=1h")
    notes = [row["note"] for row in node.json("policy", "show", "DLQ.a") if "note" in row]
    assert notes and all(note in node.qctl("policy", "show", "DLQ.a").stdout for note in notes)


def test_a_dry_run_changes_nothing(node):
    assert "would set 3" in node.qctl("policy", "apply", "-", "--dry-run", input=INI).stdout
    assert "would set" in node.qctl("policy", "import", "-", "--dry-run", input=ARTEMIS).stdout
    assert policies(node) == {}


@pytest.mark.parametrize("line, complaint", [
    ("max-delivries = 3", "did you mean max-deliveries"),
    ("lease = soon", "soon"),
    ("ttl = 2s", "another value"),
    ("replace = true", "not policy keys"),
    ("just words", "write KEY = VALUE"),
    ("[open", "expected ]"),
    ('expiry = "open', "quote is not closed"),
    ("<broker/>", "policy import"),
])
def test_a_bad_line_is_named_and_nothing_is_applied(node, line, complaint):
    node.qctl("policy", "set", "kept", "ttl=1m")
    text = f"[a]\nmax-length = 1\nttl = 1s\n{line}\n[b]\nttl = 1s\n"
    result = node.qctl("policy", "apply", "-", "--replace", input=text, code=1)
    assert "line 4: " in result.stderr and complaint in result.stderr
    assert policies(node) == {"kept": {"ttl": "1m"}}


@pytest.mark.parametrize("verb", ["apply", "import"])
def test_a_file_that_cannot_be_read_is_named(node, tmp_path, verb):
    (tmp_path / "binary").write_bytes(b"PK\3\4\0\0")
    (tmp_path / "cut").write_bytes("[a]".encode("utf-16")[:-1])
    (tmp_path / "empty").touch()
    for name in ("missing", "binary", "cut", "empty", ""):
        assert str(tmp_path / name) in node.qctl("policy", verb, tmp_path / name, code=1).stderr


@pytest.mark.parametrize("text, omitted", [
    (CLASSIC, [(3, "brokerName=shop"), (5, "memoryLimit=1mb"), (12, '<policyEntry topic=">">'),
               (21, "<transportConnectors>")]),
    (ARTEMIS, [(14, "ttl=1h on a.>"), (14, "auto-create=false on a.>"),
               (15, "max-size-bytes=1000"), (16, "max-delivery-attempts=${attempts}"),
               (16, "max-deliveries=10 on a.>"), (16, "max-deliveries=10 on >"),
               (18, '<address-setting match="a.#.b">')])], ids=["classic", "artemis"])
def test_import_names_what_it_could_not_carry_over(text, omitted):
    assert [(row["line"], row["not_carried"]) for row in dry_import(text).rows
            if "not_carried" in row] == omitted


@pytest.mark.parametrize("text, values", [
    ('<address-setting name="jms.queue.a" max-delivery-attempts="2"/>\n'
     '<address-setting match="b.*"><dead-letter-address/></address-setting>',
     {"a": {"max-deliveries": "2"}, "b.*": {**TEN, "dead-letter": "discard"}}),
    ('<address-setting match="jms.queue.#" redelivery-delay="1"/>'
     '<address-setting match="jms.topic.#" redelivery-delay="2"/>',
     {">": {**TEN, **STEADY, "retry-delay": "1ms"}}),
    ('<bean id="p" class="org.apache.activemq.RedeliveryPolicy">'
     '<property name="maximumRedeliveries" value="0"/></bean>',
     {">": {**STEADY, "max-deliveries": "1", "retry-delay": "1s"}}),
    ('<amq:policyEntry queue="a"><deadLetterStrategy><sharedDeadLetterStrategy><deadLetterQueue>'
     '<queue physicalName="Dead"/></deadLetterQueue></sharedDeadLetterStrategy>'
     '</deadLetterStrategy></amq:policyEntry>', {"a": dead_letters("Dead")}),
    ('<individualDeadLetterStrategy queuePrefix="" queueSuffix=".dead" '
     'useQueueForQueueMessages="false"/>', {">": dead_letters("topic:{queue}.dead")}),
    ('<address-setting match="a" dead-letter-address="discard"/>',
     {"a": {**TEN, "dead-letter": "DLQ.{queue}"}}),
    ('<?xml version="1.0" encoding="windows-1252"?><address-setting match="€" expiry-delay="1"/>'
     .encode("cp1252"), {"€": {**TEN, "ttl": "1ms"}}),
], ids=["wildfly", "queue-over-topic", "spring", "shared", "suffix", "named-discard", "ansi"])
def test_import_takes_a_pasted_fragment(text, values):
    assert by_pattern(dry_import(text).rows) == values


@pytest.mark.parametrize("text, complaint", [
    ("<a>\n<b></a>", "line 2, column 6: mismatched tag"),
    ("", "not XML"),
    (INI, "policy apply"),
    ("<a>" * 100, "limit of 64"),
    ('<!DOCTYPE a [<!ENTITY % p SYSTEM "other">%p;]><a/>', "parameter entities"),
    (f'<!DOCTYPE a [<!ENTITY e "{"x" * (1 << 20)}">]><a>{"&e;" * 17}</a>', "limit of 16 MiB"),
], ids=["mismatched", "empty", "ini", "deep", "parameter", "expanded"])
def test_import_refuses_what_is_not_xml(text, complaint):
    result = dry_import(text, code=1)
    assert complaint in result.stderr and result.stdout == ""


def test_import_expands_the_entities_that_the_file_defines():
    result = dry_import('<!DOCTYPE a [<!ENTITY q "orders"><!ENTITY dead "&q;.dead">]>'
                        '<address-setting match="&q;"><expiry-address>&dead;</expiry-address>'
                        '</address-setting>')
    assert by_pattern(result.rows) == {"orders": {**TEN, "expiry": "orders.dead"}}


@pytest.mark.parametrize("doctype", ['[<!ENTITY e SYSTEM "file://{}">]', 'SYSTEM "file://{}"'],
                         ids=["entity", "dtd"])
def test_import_names_an_entity_from_another_file_and_never_reads_it(tmp_path, doctype):
    (tmp_path / "other").write_text('<!ENTITY e "unseen">' if doctype[0] == "S" else "unseen")
    result = dry_import(f'<!DOCTYPE a {doctype.format(tmp_path / "other")}>\n'
                        '<address-setting match="a" expiry-delay="1">\n'
                        '<expiry-address>&e;</expiry-address></address-setting>\n'
                        '<address-setting match="b" expiry-delay="1">&e;</address-setting>')
    assert by_pattern(result.rows) == {"a": {**TEN, "ttl": "1ms", "expiry": "DLQ.{queue}"}}
    assert [row["line"] for row in result.rows if "not_carried" in row] == [3, 4]
    assert "unseen" not in result.stdout + result.stderr


@pytest.mark.parametrize("element", ["<a>&e9;</a>", '<a b="&e9;"/>'], ids=["text", "attribute"])
def test_import_refuses_entities_that_multiply(element):
    entities = "".join(f'<!ENTITY e{level + 1} "{f"&e{level};" * 10}">' for level in range(9))
    result = dry_import(f'<!DOCTYPE a [<!ENTITY e0 "{"x" * 999}">{entities}]>{element}', code=1)
    assert "limit" in result.stderr and result.stdout == ""
