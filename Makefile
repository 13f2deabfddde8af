# `make help` lists the targets. Sources are found by wildcard; .make/ holds the scripts.

BUILD ?= build
PREFIX ?= /usr/local
BINDIR ?= $(PREFIX)/bin
LIBDIR ?= $(PREFIX)/lib
INCLUDEDIR ?= $(PREFIX)/include
DATADIR ?= $(PREFIX)/share
CFLAGS ?= -O2 -g
LTO ?= -flto=auto
# A newer library that deprecates a call must not break the build.
WERROR ?= -Werror -Wno-error=deprecated-declarations
OBJCOPY ?= objcopy
JOBS ?= $(shell nproc)
export CC CPPFLAGS RAFT_PREFIX

VERSION = $(shell sed -n 's/^.define QC_VERSION "\(.*\)".*/\1/p' client/qclient.h)
SONAME = libqclient.so.1
ASAN = $(BUILD)/asan
WHOLE = $(BUILD)/whole
# A sub-make that uses every core, unless the caller chose a -j.
PARALLEL = --no-print-directory $(if $(filter -j%,$(MAKEFLAGS)),,-j$(JOBS))
# `make -n` runs the lines that call make. This skips a script on such a line.
UNLESS_DRY = $(if $(findstring n,$(firstword -$(MAKEFLAGS))),:)

MAKEFLAGS += --no-builtin-rules
.DELETE_ON_ERROR:
.SECONDARY:
.PHONY: all client asan install install-client clean help

all: $(BUILD)/bin/qnode $(BUILD)/man/qnode.1 client ## Build qnode and qctl in build/bin/, and libqclient in build/lib/

client: $(BUILD)/bin/qctl $(BUILD)/man/qctl.1 $(BUILD)/man/qclient.3 $(BUILD)/lib/$(SONAME) ## Only qctl and libqclient: no libraft or libuv

asan: $(ASAN)/bin/qnode $(ASAN)/bin/qctl ## The programs under ASan and UBSan, in build/asan/bin/

include .make/setup.mk .make/compile.mk .make/test.mk .make/ship.mk
include $(wildcard tests/*/rules.mk)

install: all install-client ## Install everything under PREFIX (and DESTDIR)
	install -D -t "$(DESTDIR)$(BINDIR)" $(BUILD)/bin/qnode
	install -D -m 644 -t "$(DESTDIR)$(DATADIR)/man/man1" $(BUILD)/man/qnode.1
	ln -sf qctl "$(DESTDIR)$(DATADIR)/bash-completion/completions/qnode"

install-client: client ## Install qctl, qclient.h, both libraries, and their pkg-config and CMake files
	install -D -t "$(DESTDIR)$(BINDIR)" $(BUILD)/bin/qctl
	install -D -m 644 -t "$(DESTDIR)$(DATADIR)/man/man1" $(BUILD)/man/qctl.1
	install -D -m 644 cli/completion.bash "$(DESTDIR)$(DATADIR)/bash-completion/completions/qctl"
	install -D -m 644 -t "$(DESTDIR)$(INCLUDEDIR)" client/qclient.h
	install -D -m 644 -t "$(DESTDIR)$(LIBDIR)" $(BUILD)/lib/libqclient.a $(BUILD)/lib/$(SONAME)
	ln -sf $(SONAME) "$(DESTDIR)$(LIBDIR)/libqclient.so"
	install -D -m 644 -t "$(DESTDIR)$(DATADIR)/man/man3" $(BUILD)/man/qclient.3
	.make/cmake-package.sh "$(DESTDIR)$(LIBDIR)/cmake/qclient" $(VERSION) "$(LIBDIR)" "$(INCLUDEDIR)"
	install -d "$(DESTDIR)$(LIBDIR)/pkgconfig"
	.make/pkg-config.sh $(VERSION) "$(LIBDIR)" "$(INCLUDEDIR)" \
	    >"$(DESTDIR)$(LIBDIR)/pkgconfig/qclient.pc"
	@if [ -z "$(DESTDIR)" ] && [ "$$(id -u)" = 0 ]; then PATH="$$PATH:/sbin" ldconfig || true; fi

clean: ## Remove build/
	rm -rf $(BUILD)

help: ## List the targets
	@sed -n 's/^\([a-z0-9-]*\):.* ## /\1\t/p' $(filter-out %.d,$(MAKEFILE_LIST)) | \
	    awk -F '\t' '{ printf "  make %-15s %s\n", $$1, $$2 }'
	@echo
	@echo 'Variables: PREFIX, DESTDIR, CC, CFLAGS, CPPFLAGS, LDFLAGS, LDLIBS, JOBS, V=1 (show'
	@echo 'commands), LTO= (no link-time optimisation) and RAFT_PREFIX (where libraft 0.22.1 is).'
