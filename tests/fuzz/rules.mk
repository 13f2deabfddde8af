# Fuzzing and coverage. Each is a build of its own, in a folder under build/.

FUZZ = $(BUILD)/fuzz
FUZZ_FLAGS = -O1 -gline-tables-only -fsanitize=fuzzer-no-link,address,undefined \
	-fno-sanitize-recover=all
FUZZ_TARGETS = $(filter-out %/libfuzzer.c %/replay.c,$(wildcard tests/fuzz/*.c))
FUZZ_PARTS = $(call sources,fsm raft node/server node/admin node/gateway/stomp \
	node/gateway/openwire) \
	$(wildcard node/gateway/*.c) $(LIBRARY) $(SIMULATED_IO) \
	$(addprefix tests/unit/support/,consistency.c fsm_fixture.c steps.c mock_transport.c store_fixture.c)
# See tests/fuzz/target.h.
FUZZ_WRAP = -Wl,--wrap=XXH3_64bits_withSeed
COVERAGE = $(BUILD)/coverage

.PHONY: fuzz coverage

fuzz: | $(READY) ## Fuzz each parser for SECONDS (30); ONLY=NAME for one
	+@$(MAKE) $(PARALLEL) BUILD=$(FUZZ) CC=clang WERROR= CFLAGS='$(FUZZ_FLAGS)' \
	    $(FUZZ)/fuzzer $(FUZZ)/replay
	@tests/fuzz/run.sh $(FUZZ) $(or $(SECONDS),30) $(ONLY)

$(BUILD)/fuzzer: $(call objects,$(BUILD),tests/fuzz/libfuzzer.c $(FUZZ_TARGETS) $(FUZZ_PARTS))
	$(LINK) -fsanitize=fuzzer $(FUZZ_WRAP) $^ -lcmocka $(NODE_LIBS) $(LDLIBS)

$(BUILD)/replay: $(call objects,$(BUILD),tests/fuzz/replay.c $(FUZZ_TARGETS) $(FUZZ_PARTS))
	$(LINK) $(FUZZ_WRAP) $^ -lcmocka $(NODE_LIBS) $(LDLIBS)

$(ASAN)/replay: $(call objects,$(ASAN),tests/fuzz/replay.c $(FUZZ_TARGETS) $(FUZZ_PARTS))
	$(LINK) $(FUZZ_WRAP) $^ -lcmocka $(NODE_LIBS) $(LDLIBS)

unit-checks: $(CHECKS)/fuzz-corpus

$(CHECKS)/fuzz-corpus: $(ASAN)/replay
	$(CHECK) timeout 300 $<

coverage: | $(READY) ## Which lines of fsm/, raft/ and wire/ the unit tests and SEEDS simulations run
	@mkdir -p $(COVERAGE) && find $(COVERAGE) -name '*.gcda' -delete
	+@$(MAKE) $(PARALLEL) BUILD=$(COVERAGE) WERROR= CFLAGS='-O0 --coverage' sim \
	    $(patsubst tests/unit/%.c,$(COVERAGE)/run/%,$(UNIT_TESTS))
	@/usr/bin/python3 tests/fuzz/coverage.py $(COVERAGE)

$(BUILD)/run/%: $(BUILD)/unit/%
	$(STEP) timeout 900 $< >$@.log 2>&1 || { cat $@.log; exit 1; }
