# Programs that the end-to-end tests run.

asan: $(ASAN)/e2e/transact

$(ASAN)/e2e/transact: $(ASAN)/obj/tests/e2e/transact.o $(ASAN)/lib/libqclient.a
	$(LINK) $^ $(CLIENT_LIBS) $(LDLIBS)
