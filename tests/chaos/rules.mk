.PHONY: chaos

chaos: SECONDS ?= 60
chaos: $(BUILD)/bin/qctl java ## Kill, pause, cut off and wipe the compose cluster under load, for SECONDS
	RAFTQ_BUILD=$(BUILD) PYTHONPATH=tests/e2e:tests/docker CHAOS_SECONDS=$(SECONDS) \
	    CHAOS_SEED=$(SEED) $(PYTEST) -q --tb=short tests/chaos
