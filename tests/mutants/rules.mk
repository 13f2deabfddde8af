MUTANTS = $(BUILD)/mutants

.PHONY: mutants

mutants: $(BUILD)/bin/qsim ## Plant bugs one at a time, and see the tests catch each; ONLY=NAME for one
	+@$(UNLESS_DRY) /usr/bin/python3 tests/mutants/run.py "$(MAKE)" $(MUTANTS) $< $(ONLY)

$(MUTANTS)/%/mutant.o: $(MUTANTS)/%/mutant.c
	@$(CC) $(LANGUAGE) -Werror=implicit-function-declaration -Werror=incompatible-pointer-types \
	    $(CPPFLAGS) $(CFLAGS) -c $< -o $@

# The mutant defines all that its original does, so the linker leaves that one in the archive.
$(MUTANTS)/%/qsim: $(MUTANTS)/%/mutant.o $(call objects,$(BUILD),$(QSIM)) $(BUILD)/parts.a
	@$(CC) $(CFLAGS) $(LDFLAGS) -o $@ $^ $(NODE_LIBS) $(LDLIBS)

$(MUTANTS)/%/unit: $(MUTANTS)/%/mutant.o $(BUILD)/obj/tests/unit/$(UNIT).o $(BUILD)/parts.a
	@$(CC) $(CFLAGS) $(LDFLAGS) -o $@ $^ -lcmocka $(NODE_LIBS) $(LDLIBS)
