BUILD ?= build
CFLAGS ?= -O2 -g
WARNINGS = -Wall -Wextra -Wshadow -Wconversion -Wstrict-prototypes -Wmissing-prototypes \
	-Wformat=2 -Wno-format-nonliteral -Wvla -Wundef -Werror
RAFT_PREFIX ?= build/libraft/usr
INCLUDES = -I. -Iclient -isystem $(RAFT_PREFIX)/include
COMPILE = $(CC) -std=c11 -D_GNU_SOURCE $(INCLUDES) $(WARNINGS) $(CPPFLAGS) $(CFLAGS) -MMD -MP
LIBS = $(wildcard $(RAFT_PREFIX)/lib/*/libraft.a) -luv -llz4 -lxxhash -lssl -lcrypto -linih \
	-ljansson -lexpat -lmicrohttpd -pthread

objects = $(patsubst %.c,$(BUILD)/obj/%.o,$(wildcard $(1)))
WIRE = $(call objects,wire/*.c)
FSM = $(call objects,fsm/*.c fsm/*/*.c)
RAFT = $(call objects,raft/*.c raft/*/*.c)
CLIENT = $(call objects,client/*.c)
SERVER = $(call objects,node/server/*.c)
SIM = $(call objects,tests/sim/world/*.c)

all: $(BUILD)/bin/qnode $(BUILD)/bin/qctl

$(BUILD)/obj/%.o: %.c
	@mkdir -p $(@D)
	$(COMPILE) -c $< -o $@

$(BUILD)/parts.a: $(WIRE) $(FSM) $(RAFT) $(CLIENT) $(SERVER) $(SIM) $(call objects,tests/unit/support/*.c)
	@rm -f $@
	@$(AR) rcs $@ $^

$(BUILD)/bin/qnode: $(call objects,node/*.c node/*/*.c) $(WIRE) $(FSM) $(RAFT) $(CLIENT)
	@mkdir -p $(@D)
	@$(CC) $(CFLAGS) $(LDFLAGS) $^ $(LIBS) -o $@

$(BUILD)/bin/qctl: $(call objects,cli/*.c cli/*/*.c) $(CLIENT) $(WIRE)
	@mkdir -p $(@D)
	@$(CC) $(CFLAGS) $(LDFLAGS) $^ $(LIBS) -o $@

$(BUILD)/bin/qsim: $(call objects,tests/sim/*.c) $(BUILD)/parts.a
	@mkdir -p $(@D)
	@$(CC) $(CFLAGS) $(LDFLAGS) $^ $(LIBS) -o $@

$(BUILD)/unit/%: $(BUILD)/obj/tests/unit/%.o $(BUILD)/parts.a
	@mkdir -p $(@D)
	@$(CC) $(CFLAGS) $(LDFLAGS) $^ $(LIBS) -lcmocka -o $@

.SECONDARY:
-include $(shell find $(BUILD)/obj -name '*.d' 2>/dev/null)
