# What the goals need from the system, fetched once before anything is compiled. The needs are
# gathered first so that a user without root is given one command to run, not several.

GOALS = $(or $(MAKECMDGOALS),all)
CLIENT_GOALS = client install-client %/qctl $(BUILD)/lib/%
PRODUCT_GOALS = $(CLIENT_GOALS) all asan install demo deb golden bench bench-peers %/qnode
# Any other goal may compile the tests' support, which uses cmocka.
NEEDS := client \
	$(if $(filter-out $(CLIENT_GOALS),$(GOALS)),node) \
	$(if $(filter-out $(PRODUCT_GOALS),$(GOALS)),unit) \
	$(if $(filter fuzz,$(GOALS)),fuzz) \
	$(if $(filter bench bench-peers bench-scale mutants coverage golden,$(GOALS)),python) \
	$(if $(filter bench bench-peers test test-e2e lint setup %/bench/load,$(GOALS)),load) \
	$(if $(filter bench-peers,$(GOALS)),peers java) \
	$(if $(filter test test-e2e test-docker test-kubernetes test-deb chaos setup,$(GOALS)),python e2e) \
	$(if $(filter test lint format setup,$(GOALS)),python lint) \
	$(if $(filter test-docker test-kubernetes test-deb chaos,$(GOALS)),docker) \
	$(if $(filter test test-e2e test-docker chaos lint java golden setup,$(GOALS)),java) \
	$(if $(filter deb test-deb,$(GOALS)),deb)

PACKAGES = $(addprefix $(BUILD)/setup/,$(sort $(NEEDS)))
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
