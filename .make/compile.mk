# Compiling and linking: plainly in build/, and with sanitizers in build/asan/. The shipped qnode is
# optimised as a whole, in build/whole/.

WARNINGS = -Wall -Wextra -Wshadow -Wconversion -Wstrict-prototypes -Wmissing-prototypes \
	-Wformat=2 -Wno-format-nonliteral -Wvla -Wundef
LANGUAGE = -std=c11 -D_GNU_SOURCE -D_FILE_OFFSET_BITS=64 -I. -Iclient $(file <$(LIBRAFT)/cflags)
SANITIZERS = -O1 -fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer
# GCC for x86 would clear and copy structs with `rep` instructions, which are slow to start.
NO_REP := $(shell $(CC) -mstringop-strategy=libcall -E -x c /dev/null >/dev/null 2>&1 && \
	echo -mstringop-strategy=libcall)

CLIENT_LIBS = -lssl -lcrypto
QCTL_LIBS = -ljansson -lexpat $(CLIENT_LIBS) -lm -pthread
NODE_LIBS = $(file <$(LIBRAFT)/libs) -luv -luring -lz -llz4 -lxxhash -lmicrohttpd $(QCTL_LIBS)

sources = $(sort $(wildcard $(foreach folder,$(1),$(folder)/*.c $(folder)/*/*.c \
	$(folder)/*/*/*.c)))
objects = $(patsubst %.c,$(1)/obj/%.o,$(2))

LIBRARY = $(filter-out client/examples/%,$(call sources,wire client))
QCTL = $(call sources,cli wire/base)
QNODE = $(call sources,node fsm raft) $(LIBRARY)
UNIT_TESTS = $(filter-out tests/unit/support/%,$(call sources,tests/unit))
REAL_IO = $(call sources,node/uv)
SIMULATED_IO = $(call sources,tests/sim/world)
QSIM = $(filter-out $(SIMULATED_IO),$(call sources,tests/sim))
# What a test may link. It is an archive, so each test takes only the objects that it uses.
PARTS = $(filter-out $(REAL_IO) %/main.c,$(call sources,tests/unit/support) $(SIMULATED_IO) \
	$(QNODE) $(QSIM) $(call sources,cli))

# Starts a recipe line: names the target, and shows the command only with V=1.
STEP = $(shell mkdir -p $(@D))$(if $(V),,@echo "  $@";)
LINK = $(STEP) $(CC) $(CFLAGS) $(FLAVOUR) $(LDFLAGS) -Wl,--as-needed -o $@

$(ASAN)/%: FLAVOUR = $(SANITIZERS)
$(WHOLE)/% $(BUILD)/bin/qnode: FLAVOUR = $(LTO)
# The link-time optimiser cannot see symbols that the assembler defines.
$(WHOLE)/obj/node/gateway/http/console.o: FLAVOUR = -fno-lto

define flavour
$(1)/obj/%.o: %.c | $(READY)
	$$(STEP) $$(CC) $$(LANGUAGE) $$(WARNINGS) $$(WERROR) $$(CPPFLAGS) $$(CFLAGS) $$(FLAVOUR) \
	    $$(NO_REP) $$(PIC) "-ffile-prefix-map=$$(CURDIR)=." -MMD -MP -c $$< -o $$@

$(call objects,$(1),$(LIBRARY)): PIC = -fPIC -fno-semantic-interposition

# One object in which only qc_* is global, so that our inner names cannot clash with a user's.
$(1)/lib/libqclient.a: $(call objects,$(1),$(LIBRARY))
	$$(STEP) $$(CC) -r -nostdlib $$^ -o $(1)/obj/qclient.o && \
	    $$(OBJCOPY) --wildcard --keep-global-symbol='qc_*' $(1)/obj/qclient.o && \
	    $$(AR) rcs $$@ $(1)/obj/qclient.o

$(1)/bin/qctl: $(call objects,$(1),$(QCTL)) $(1)/lib/libqclient.a
	$$(LINK) $$^ $$(QCTL_LIBS) $$(LDLIBS)

$(1)/obj/node/gateway/http/console.o: $(wildcard node/console/*)

$(1)/parts.a: $(call objects,$(1),$(PARTS))
	$$(STEP) rm -f $$@ && $$(AR) qcsT $$@ $$^

$(1)/bin/qsim: $(call objects,$(1),$(QSIM)) $(1)/parts.a
	$$(LINK) $$^ $$(NODE_LIBS) $$(LDLIBS)

$(1)/unit/%: $(1)/obj/tests/unit/%.o $(1)/parts.a
	$$(LINK) $$^ -lcmocka $$(NODE_LIBS) $$(LDLIBS)

# Tests named uv_* run on the real I/O in place of the simulator's.
$(1)/unit/node/uv_%: $(1)/obj/tests/unit/node/uv_%.o $(call objects,$(1),$(REAL_IO) $(call sources,wire) \
	    client/net/tls.c)
	$$(LINK) $$^ -lcmocka $$(NODE_LIBS) $$(LDLIBS)

-include $(if $(wildcard $(1)/obj),$(shell find $(1)/obj -name '*.d'))
endef

$(eval $(call flavour,$(BUILD)))
$(eval $(call flavour,$(ASAN)))
$(eval $(call flavour,$(WHOLE)))

$(BUILD)/bin/qnode: $(call objects,$(WHOLE),$(QNODE))
$(ASAN)/bin/qnode: $(call objects,$(ASAN),$(QNODE))
$(BUILD)/bin/qnode $(ASAN)/bin/qnode:
	$(LINK) $^ $(NODE_LIBS) $(LDLIBS)

$(BUILD)/lib/$(SONAME): $(call objects,$(BUILD),$(LIBRARY)) client/qclient.map
	$(LINK) -shared -Wl,-soname,$(SONAME),--version-script=client/qclient.map,-z,defs \
	    $(filter %.o,$^) $(CLIENT_LIBS) $(LDLIBS)
	@ln -sf $(SONAME) $(@D)/libqclient.so
