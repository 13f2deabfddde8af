# This test counts the client's allocations, and makes them fail.
$(BUILD)/unit/client/memory $(ASAN)/unit/client/memory: override LDFLAGS += \
	-Wl,--wrap=malloc,--wrap=calloc,--wrap=realloc,--wrap=strdup
