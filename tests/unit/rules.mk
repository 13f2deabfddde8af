# This test counts the client's allocations, and makes them fail.
$(BUILD)/unit/client_memory $(ASAN)/unit/client_memory: override LDFLAGS += \
	-Wl,--wrap=malloc,--wrap=calloc,--wrap=realloc,--wrap=strdup
