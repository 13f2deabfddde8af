BENCH_PROGRAMS = $(BUILD)/bench/load $(BUILD)/bench/relay $(BUILD)/bench/backlog

.PHONY: bench

bench: all $(BENCH_PROGRAMS) ## Speed on three local nodes; BENCH='--help' shows how to choose
	@RAFTQ_BUILD=$(BUILD) /usr/bin/python3 -B tests/bench/bench.py $(BENCH)

$(BUILD)/bench/load: $(call objects,$(BUILD),$(call sources,tests/bench/load) cli/bench/bodies.c \
	    cli/core/support.c) $(BUILD)/lib/libqclient.a
	$(LINK) $^ $(CLIENT_LIBS) $(LDLIBS)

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
