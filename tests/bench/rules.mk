BENCH_PROGRAMS = $(addprefix $(BUILD)/bench/,load relay backlog bare)

.PHONY: bench bench-peers

bench: all $(BENCH_PROGRAMS) ## Speed under many shapes of load; BENCH='--help' shows how to choose
	@RAFTQ_BUILD=$(BUILD) /usr/bin/python3 -B tests/bench/bench.py shapes $(BENCH)

bench-peers: all java $(BENCH_PROGRAMS) ## Speed beside RabbitMQ, NATS and ActiveMQ; BENCH='--help' likewise
	@RAFTQ_BUILD=$(BUILD) /usr/bin/python3 -B tests/bench/bench.py peers $(BENCH)

$(BUILD)/bench/load: $(call objects,$(BUILD),$(call sources,tests/bench/load) cli/bench/bodies.c \
	    cli/core/support.c) $(BUILD)/lib/libqclient.a
	$(LINK) $^ -lrabbitmq -lnats $(CLIENT_LIBS) -pthread $(LDLIBS)

$(BUILD)/bench/bare: $(call objects,$(BUILD),tests/bench/bare.c tests/bench/load/report.c \
	    cli/core/support.c)
	$(LINK) $^ -pthread $(LDLIBS)

$(BUILD)/bench/relay: $(call objects,$(BUILD),tests/bench/relay.c cli/core/support.c)
	$(LINK) $^ -pthread $(LDLIBS)

$(CHECKS)/e2e: $(BENCH_PROGRAMS)

.PHONY: bench-scale

bench-scale: all $(addprefix $(BUILD)/bench/,turn_probe.so backlog routing) ## Measure routing, deep backlogs, disk use and healing; SCALE=--quick for less
	@$(BUILD)/bench/routing
	@RAFTQ_BUILD=$(BUILD) /usr/bin/python3 -B tests/bench/scale.py $(SCALE)

$(BUILD)/bench/backlog: $(call objects,$(BUILD),tests/bench/backlog.c) $(BUILD)/lib/libqclient.a
	$(LINK) $^ $(CLIENT_LIBS) $(LDLIBS)

$(BUILD)/bench/turn_probe.so: tests/bench/turn_probe.c | $(READY)
	$(STEP) $(CC) $(LANGUAGE) $(WARNINGS) $(WERROR) $(CFLAGS) -fPIC -shared $< -o $@

$(BUILD)/bench/routing: $(call objects,$(BUILD),tests/bench/routing.c) $(BUILD)/parts.a
	$(LINK) $^ -lcmocka $(NODE_LIBS) $(LDLIBS)
