# Programs that the end-to-end tests run.

asan: $(ASAN)/e2e/transact

$(ASAN)/e2e/transact: $(ASAN)/obj/tests/e2e/transact.o $(ASAN)/lib/libqclient.a
	$(LINK) $^ $(CLIENT_LIBS) $(LDLIBS)

# The last release, built from this repository's history, for the tests of upgrades.
OLD_RELEASE = $(BUILD)/release-1.0.0
OLD_COMMIT = 578492bbb1442150b1cdd3efad5b33721f84ff99

$(OLD_RELEASE)/built: | $(READY)
	@git cat-file -e $(OLD_COMMIT) || { echo "The tests of upgrades build 1.0.0 from commit" \
	    "$(OLD_COMMIT), which is missing. Use a full clone, or run: git fetch --unshallow" >&2; exit 1; }
	@rm -rf $(@D) && mkdir -p $(@D) && git archive $(OLD_COMMIT) | tar -x -C $(@D)
	@$(MAKE) -s $(PARALLEL) -C $(@D) BUILD=build CFLAGS=-O0 LTO= WERROR= \
	    RAFT_PREFIX=$(abspath $(or $(RAFT_PREFIX),$(wildcard $(LIBRAFT)/usr))) \
	    build/bin/qnode build/bin/qctl build/lib/libqclient.so.1 >/dev/null
	@touch $@

# The JMS cases, the Java example and the benchmark's Java. Debian's jars name others that are not
# installed, hence -path.
JAVA_SOURCES = $(wildcard tests/e2e/jms/*.java client/examples/java/*.java tests/bench/jms/*.java)
JAVA_JARS = activemq-client activemq-broker geronimo-jms_1.1_spec geronimo-j2ee-management-1.1-spec \
	$(addprefix spring3-,core beans context transaction jms)

lint-checks: $(CHECKS)/javac
$(CHECKS)/e2e $(CHECKS)/docker/compose: java

$(CHECKS)/javac:
	$(CHECK) $(MAKE) --no-print-directory java

.PHONY: java
java: $(BUILD)/java/built ## Compile all Java sources, with every warning an error

$(BUILD)/java/built: $(JAVA_SOURCES) | $(READY)
	$(STEP) javac -J-XX:TieredStopAtLevel=1 -J-XX:+UseSerialGC -Xlint:all,-path -Werror -proc:none \
	    -cp $(subst $() ,:,$(JAVA_JARS:%=/usr/share/java/%.jar)) -d $(@D) $^ && touch $@
