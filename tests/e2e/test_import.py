"""policy import gives each queue what it had on the source broker, and never anything harsher."""

import itertools
import random
import re

import pytest

from harness import program, run

DISCARD = "<deadLetterStrategy><discarding/></deadLetterStrategy>"
KEPT = {"dead-letter": "DLQ.{queue}", "expiry": "DLQ.{queue}"}
CLASSIC_DLQ = {"dead-letter": "ActiveMQ.DLQ", "expiry": "ActiveMQ.DLQ"}
DISCARDED = {"dead-letter": "discard", "expiry": "discard"}


def entry(queue, strategy=""):
    return f'<policyEntry queue="{queue}">{strategy}</policyEntry>'


def shared(name):
    return (f'<deadLetterStrategy><sharedDeadLetterStrategy deadLetterQueue="{name}"/>'
            "</deadLetterStrategy>")


def match(pattern, **settings):
    inside = "".join("<{0}>{1}</{0}>".format(name.replace("_", "-"), value)
                     for name, value in settings.items())
    return f'<address-setting match="{pattern}">{inside}</address-setting>'


def core(*settings, rest=""):
    return f"<core><address-settings>{''.join(settings)}</address-settings>{rest}</core>"


def factory(url="tcp://mq", inside=""):
    return ('<bean class="org.apache.activemq.ActiveMQConnectionFactory">'
            f'<property name="brokerURL" value="{url}"/>{inside}</bean>')


def waits(delay, multiplier="1", cap="none"):
    return {"retry-delay": delay, "retry-multiplier": multiplier, "retry-max-delay": cap}


def deliveries(count):
    return {"max-deliveries": str(count)}


# Each case is a file, and some of the values that some queues must have after its import.
CASES = {
    "classic takes one entry whole": (
        entry(">", '<deadLetterStrategy><sharedDeadLetterStrategy processExpired="false" '
              'processNonPersistent="false"/></deadLetterStrategy>')
        + entry("pay.>", shared("Failed")) + entry("feed.>", DISCARD) + entry("feed.bills"),
        {"other": {"expiry": "discard", "dead-letter-non-persistent": "false"},
         "pay.card": {"expiry": "Failed", "dead-letter-non-persistent": "true"},
         "feed.news": DISCARDED, "feed.bills": CLASSIC_DLQ}),
    "classic's order of overlapping patterns": (
        entry("a.>", DISCARD) + entry("*.b", shared("B")) + entry("x.*.c", DISCARD)
        + entry("*.y.*", shared("Y")),
        {"a.b": {"dead-letter": "B"}, "a.c": DISCARDED, "x.y.c": {"dead-letter": "Y"}}),
    "classic may choose either": (
        entry("a.*", DISCARD) + entry("a.>", shared("A")) + entry("z,b.c", DISCARD)
        + entry("b.>", shared("B")),
        {"a.b": {"dead-letter": "A"}, "b.c": {"dead-letter": "B"}, "z": DISCARDED}),
    "classic's order can run in a circle": (
        entry("b.>", DISCARD) + entry("*.b.>", DISCARD) + entry("*.*", shared("Any")),
        {"b.b": {"dead-letter": "Any"}}),
    "classic's default entry": (
        f"<policyMap><defaultEntry>{entry('ignored', DISCARD)}</defaultEntry>"
        f"<policyEntries>{entry('a')}</policyEntries></policyMap>",
        {"a": CLASSIC_DLQ, "b": DISCARDED}),
    "classic takes one redelivery policy whole": (
        '<redeliveryPolicy maximumRedeliveries="0" initialRedeliveryDelay="10" redeliveryDelay="10"'
        ' useExponentialBackOff="true" maximumRedeliveryDelay="50"/>'
        '<redeliveryPolicy queue="a" redeliveryDelay="60000"/>'
        '<redeliveryPolicy queue="b" initialRedeliveryDelay="1" maximumRedeliveries="2147483647"/>'
        '<redeliveryPolicy queue="c" redeliveryDelay="9000" maximumRedeliveryDelay="2000"/>',
        {"x": {**deliveries(1), **waits("10ms", "5", "50ms")},
         "a": {**deliveries(7), **waits("1m")}, "b": {**deliveries("unlimited"), **waits("1s")},
         "c": waits("9s")}),
    "the redelivery plugin drops only what it gave up on": (
        '<redeliveryPlugin sendToDlqIfMaxRetriesExceeded="false"><redeliveryPolicy queue="a.>"/>'
        '<redeliveryPolicy queue="a.b" maximumRedeliveries="-1"/></redeliveryPlugin>',
        {"a.x": {"dead-letter": "discard", "expiry": "ActiveMQ.DLQ"}, "a.b": CLASSIC_DLQ,
         "z": KEPT}),
    "the discarding plugin": (
        "<discardingDLQBrokerPlugin/>" + entry("a", shared("A")), {"a": DISCARDED, "b": DISCARDED}),
    "a plugin that may not discard": ('<discardingDLQBrokerPlugin dropAll="${all}"/>', {"a": KEPT}),
    "a client retries within each of the plugin's rounds": (
        '<redeliveryPlugin><redeliveryPolicy maximumRedeliveries="2" redeliveryDelay="5000"/>'
        "</redeliveryPlugin>" + factory("vm://a?jms.redeliveryPolicy.maximumRedeliveries=1"),
        {"a": {**deliveries(6), **waits("5s"), "retry-in-cluster": "true"}}),
    "options in a URL": (
        factory("failover:(tcp://a,tcp://b)?jms.redeliveryPolicy.maximumRedeliveries=20&amp;"
                "jms.redeliveryPolicy.redeliveryDelay=3000"),
        {"a": {**deliveries(21), **waits("3s")}}),
    "the client that retries most counts": (
        factory(inside='<property name="redeliveryPolicy.maximumRedeliveries" value="0"/>')
        + factory(), {"a": deliveries(7)}),
    "camel": (
        '<beans xmlns:c="http://camel.apache.org/schema/spring">'
        '<c:redeliveryPolicy maximumRedeliveries="0"/>'
        '<onException><redeliveryPolicy maximumRedeliveries="0"/></onException>'
        '<bean class="org.apache.camel.builder.DeadLetterChannelBuilder">'
        '<property name="redeliveryPolicy">'
        '<bean class="org.apache.camel.processor.RedeliveryPolicy">'
        '<property name="redeliveryDelay" value="1"/></bean></property></bean></beans>',
        {"a": {**deliveries(7), **waits("1s")}}),
    "references are followed, and unused beans are not": (
        '<beans><bean id="s" class="org.apache.activemq.IndividualDeadLetterStrategy">'
        '<property name="queuePrefix" value="Dead."/></bean>'
        f'<policyEntry id="unused" queue="u">{DISCARD}</policyEntry>'
        '<redeliveryPolicy id="r" queue="*" maximumRedeliveries="2"/>'
        '<broker><policyEntry queue="a" deadLetterStrategy="#s"/>'
        '<policyEntry queue="b"><deadLetterStrategy><ref bean="s"/></deadLetterStrategy>'
        '</policyEntry></broker>' + factory(inside='<property name="redeliveryPolicy" ref="r"/>')
        + "</beans>",
        {"a": {"dead-letter": "Dead.{queue}"}, "b": {"expiry": "Dead.{queue}"}, "u": KEPT,
         "x.y": deliveries(3)}),
    "an unread entry may exempt a queue": (
        entry(">", DISCARD) + entry("shop.${env}"), {"shop.eu": KEPT, "other": DISCARDED}),
    "so may an unread reference": (
        f'<policyEntries>{entry(">", DISCARD)}<ref bean="far"/></policyEntries>', {"a": KEPT}),
    "an entity of an external DTD": (
        '<!DOCTYPE a SYSTEM "far.dtd">' + entry("&env;orders", DISCARD), {"orders": KEPT}),
    "an include": (
        core(match("#", max_delivery_attempts=1, expiry_delay=5, dead_letter_address=""),
             '<xi:include href="more.xml"/>'),
        {"a": {**KEPT, **deliveries("unlimited"), "ttl": "none"}}),
    "an unread value inherits nothing": (
        core(match("#", max_delivery_attempts=1, expiry_delay=5, dead_letter_address=""),
             match("a", max_delivery_attempts="${n}", expiry_delay="x",
                   dead_letter_address="${d}")),
        {"a": {**KEPT, **deliveries("unlimited"), "ttl": "none"}, "b": {"ttl": "5ms"}}),
    "artemis's defaults": (
        core(match("a", max_delivery_attempts=0)),
        {"a": deliveries("unlimited"),
         "b": {**deliveries(10), "dedupe-size": "20000", "dedupe-window": "5m"}}),
    "artemis's cap follows the merged delay": (
        core(match("#", redelivery_delay=100, redelivery_delay_multiplier=2),
             match("bank#", redelivery_delay=600000)),
        {"a": waits("100ms", "2", "1s"), "bank.eu": waits("10m", "2", "100m")}),
    "artemis's order of overlapping patterns": (
        core(match("a.#", expiry_delay=1), match("*.b", expiry_delay=-1),
             match("*.longer.#", expiry_delay=7), match("c.*", expiry_delay=2)),
        {"a.x": {"ttl": "1ms"}, "a.b": {"ttl": "none"}, "a.longer": {"ttl": "7ms"},
         "c.b": {"ttl": "none"}}),
    "a repeated match": (
        core(match("a", expiry_delay=1), match("a", dead_letter_address="")),
        {"a": {**KEPT, "ttl": "none"}}),
    "only a limit that fails there refuses here": (
        core(match("#", max_size_bytes="1M", max_size_messages=5, address_full_policy="FAIL"),
             match("paged", address_full_policy="PAGE"), match("slow", address_full_policy="BLOCK"),
             match("big", max_size_bytes="2 GiB")),
        {"a": {"max-bytes": "1MiB", "max-length": "5"}, "big": {"max-bytes": "2GiB"},
         "paged": {"max-bytes": "none", "max-length": "none"}, "slow": {"max-bytes": "none"}}),
    "expiry that artemis lengthens": (
        core(match("#", expiry_delay=5, expiry_address=""), match("a", no_expiry="true"),
             match("b", expiry_delay=-1, min_expiry_delay=9000)),
        {"a": {"ttl": "none", "expiry": "DLQ.{queue}"}, "b": {"ttl": "9s", "expiry": "DLQ.{queue}"},
         "c": {"ttl": "5ms", "expiry": "discard"}}),
    "topics' settings": (
        core(match("jms.topic.#", expiry_delay=5), match("jms.queue.a", expiry_delay=6)),
        {"a": {"ttl": "6ms"}, "b": {"ttl": "none"}}),
    "a small id cache, and none": (
        core(match("a", id_cache_size=0), rest="<id-cache-size>10</id-cache-size>"),
        {"a": {"dedupe-size": "0", "dedupe-window": "0s"},
         "b": {"dedupe-size": "10", "dedupe-window": "5m"}}),
    "a queue has the settings of its address": (
        core(match("#", dead_letter_address="DLA"), match("tmp.#", expiry_delay=5),
             match("bills", max_delivery_attempts=50),
             rest='<addresses><address name="bills"><anycast><queue name="tmp.q"/></anycast>'
             '</address><address name="DLA"><anycast><queue name="morgue"/></anycast></address>'
             "</addresses>"),
        {"tmp.q": {"ttl": "none", **deliveries(50), "dead-letter": "morgue"}}),
    "queues that may be declared elsewhere": (
        core(match("#", auto_create_queues="false"), rest='<xi:include href="addresses.xml"/>'),
        {"a": {"auto-create": "true"}}),
    "names that the cluster refuses": (
        core(match("a", dead_letter_address="DLA::dead"), match("b?x=1", expiry_delay=5)),
        {"a": KEPT}),
    "other wildcards": (
        core(match("a.%", expiry_delay=5),
             rest="<wildcard-addresses><any-words>%</any-words></wildcard-addresses>"),
        {"a.b.c": {"ttl": "5ms"}}),
}


@pytest.fixture(scope="module")
def one_node(make_shared_cluster):
    return make_shared_cluster(1)


@pytest.fixture
def node(one_node):
    one_node.qctl("policy", "apply", "-", "--replace", input="# none")
    return one_node


def values_of(node, queue, keys):
    return {row["key"]: row["value"] for row in node.json("policy", "show", queue)
            if row["key"] in keys}


def dry_import(text, code=0):
    return run(program("qctl"), "policy", "import", "-", "--dry-run", "--json", input=text,
               code=code)


@pytest.mark.parametrize("case", CASES)
def test_each_queue_gets_its_effective_settings(node, case):
    text, expected = CASES[case]
    node.qctl("policy", "import", "-", input=text)
    assert {queue: values_of(node, queue, keys) for queue, keys in expected.items()} == expected


def matches(pattern, name):
    return re.fullmatch(pattern.replace(".", r"\.").replace("*", "[^.]+")
                        .replace(r"\.>", r"(\..+)?").replace(">", ".+"), name)


@pytest.mark.parametrize("seed", range(10))
def test_random_matches_give_the_longest_ttl_that_artemis_could(seed):
    generator = random.Random(seed)
    patterns = {".".join([*generator.choices(["a", "bb", "*"], k=generator.randrange(3)),
                          generator.choice(["a", "bb", "*", ">"])]) for _ in range(12)}
    ttls = {pattern: generator.randrange(1, 999) for pattern in sorted(patterns)}
    rows = dry_import(core(*(match(p.replace(">", "#"), expiry_delay=ttl)
                             for p, ttl in ttls.items()))).rows
    written = {row["pattern"]: row["value"] for row in rows if row.get("key") == "ttl"}
    for size in range(1, 5):
        for name in map(".".join, itertools.product(["a", "bb", "c"], repeat=size)):
            there = max(((len(p) if ">" in p else 100 if "*" in p else 101, f"{ttl:03}")
                         for p, ttl in ttls.items() if matches(p, name)), default=None)
            here = min((p for p in written if matches(p, name)), default=None,
                       key=lambda p: [(s == "*") + 2 * (s == ">") for s in p.split(".")])
            assert written.get(here) == (there and f"{int(there[1])}ms"), name


def test_artemis_queues_are_created_and_subscribed(node):
    node.qctl("policy", "import", "-", input=core(
        match("#", auto_create_queues="false"), rest="""<addresses>
        <address name="orders"><anycast><queue name="orders"/></anycast></address>
        <address name="prices"><multicast><queue name="all"/>
         <queue name="eu"><filter string="region = 'eu'"/></queue></multicast></address>
        </addresses><jms-queue name="older"/>"""))
    node.qctl("send", "orders", "x")
    node.qctl("send", "older", "x")
    node.qctl("send", "undeclared", "x", code=1)
    node.qctl("publish", "prices", "y", "-p", "region=us")
    assert [node.qctl("peek", queue, "--json", code=None).stdout.count('"y"')
            for queue in ("all", "eu")] == [1, 0]


def test_composite_and_virtual_topics_become_subscriptions(node):
    text = """<broker><destinations><queue physicalName="Sub.a.News.uk, plain"/></destinations>
        <virtualDestinations><virtualTopic name="News.>" prefix="Sub.*."/>
         <compositeTopic name="events"><forwardTo><queue physicalName="audit"/>
          <filteredDestination selector="n = 1" queue="some"/>
          <filteredDestination selector="n = 2" queue="some"/><topic physicalName="far"/>
        </forwardTo></compositeTopic></virtualDestinations></broker>"""
    rows = node.json("policy", "import", "-", input=text)
    assert [row["not_carried"] for row in rows if "not_carried" in row] == [
        "undeclared queues of Sub.*.News.>", '<topic physicalName="far">']
    assert {(row["topic"], row["queue"], row.get("selector"))
            for row in node.json("subscriptions")} >= {
        ("News.uk", "Sub.a.News.uk", None), ("events", "audit", None),
        ("events", "some", "(n = 1) OR (n = 2)")}
    node.qctl("queue", "show", "plain")


def test_a_refused_subscription_stops_the_import_before_any_policy(node):
    result = node.qctl("policy", "import", "-", code=1, input=entry(">", DISCARD) + """
        <compositeTopic name="t"><forwardTo><filteredDestination selector="((" queue="q"/>
        </forwardTo></compositeTopic>""")
    assert "line 2" in result.stderr and node.json("policy", "list") == []


def test_a_value_in_doubt_is_named():
    rows = dry_import(entry(">", DISCARD) + "\n" + entry("${env}")).rows
    assert {"not_carried": "dead-letter=discard on >", "line": 1,
            "why": "what is left out at line 2 may change it, so DLQ.{queue} is set"} in rows


@pytest.mark.parametrize("text, complaint", [
    ("<broker/><broker/>", "several brokers"),
    (entry("a") + match("a"), "several brokers"),
    ("".join(match(f"a{i}.*") + match(f"*.b{i}") for i in range(50)), "limit of 2,000"),
    (entry("a") * 101, "limit of 100"),
    ("".join(f'<list id="l{i}"><ref bean="l{i + 1}"/><ref bean="l{i + 1}"/></list>'
             for i in range(30)), "limit of 200,000"),
], ids=["brokers", "families", "overlaps", "repeats", "references"])
def test_a_file_that_cannot_be_carried_over_is_refused_whole(text, complaint):
    result = dry_import(text, code=1)
    assert complaint in result.stderr and result.stdout == ""
