# What the goals need from the system, fetched once before anything is compiled. The needs are
# gathered first so that a user without root is given one command to run, not several.

GOALS = $(or $(MAKECMDGOALS),all)
CLIENT_GOALS = client install-client %/qctl $(BUILD)/lib/%
NEEDS := client \
	$(if $(filter-out $(CLIENT_GOALS),$(GOALS)),node) \
	$(if $(filter $(BUILD)/unit/% $(ASAN)/unit/% test% lint format fuzz coverage setup,$(GOALS)),unit) \
	$(if $(filter fuzz,$(GOALS)),fuzz) \
	$(if $(filter test test-e2e test-docker test-deb setup,$(GOALS)),e2e) \
	$(if $(filter test lint format setup,$(GOALS)),lint) \
	$(if $(filter test-docker test-deb,$(GOALS)),docker) \
	$(if $(filter deb test-deb,$(GOALS)),deb)

PACKAGES = $(addprefix $(BUILD)/setup/,$(NEEDS))
LIBRAFT = $(BUILD)/libraft
READY = $(PACKAGES) $(if $(filter node,$(NEEDS)),$(LIBRAFT)/libs)

.PHONY: setup
setup: $(READY) ## Install what building and testing need (other targets do so by themselves)

$(PACKAGES) &: .make/packages.sh
	@.make/packages.sh $(NEEDS)
	@mkdir -p $(BUILD)/setup && touch $(PACKAGES)

$(LIBRAFT)/libs: .make/libraft.sh | $(PACKAGES)
	@.make/libraft.sh $(LIBRAFT)

ifneq ($(RAFT_PREFIX),)
ifneq ($(RAFT_PREFIX),$(file <$(LIBRAFT)/prefix))
.PHONY: $(LIBRAFT)/libs
endif
endif
