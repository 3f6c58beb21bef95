# Installs what Cargo builds, for C and libgc users. docs/install.md is the manual.
#
#     make install PREFIX=/opt/gleaner      (or: make && sudo make install)
#     make deb

PREFIX = /usr/local
DESTDIR =
PROFILE = release
CARGO = cargo
CARGO_TARGET_DIR ?= target
ZSH_COMPLETIONS = share/zsh/site-functions
DEBFULLNAME ?= $(shell id -un)
DEBEMAIL ?= $(shell id -un)@$(shell uname -n)
# Recipes read these from the environment, so that any character in them stays text.
export PREFIX DESTDIR CARGO_TARGET_DIR DEBFULLNAME DEBEMAIL

version := $(shell sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)
built := $(CARGO_TARGET_DIR)/$(if $(filter dev,$(PROFILE)),debug,$(PROFILE))
generated := $(built)/generated
deb := $(CARGO_TARGET_DIR)/deb
root = "$$DESTDIR$$PREFIX"

ifneq ($(words $(CARGO_TARGET_DIR)),1)
$(error make cannot use a CARGO_TARGET_DIR with a space in it: unset it)
endif
ifeq ($(filter /%,$(firstword $(PREFIX))),)
$(error PREFIX must be an absolute path, such as "$$HOME/.local", not "$(PREFIX)")
endif

.PHONY: all install uninstall deb
all: $(generated)/gleaner.pc

# Cargo runs only if a source is newer, since it is seldom on the path of `sudo make install`.
$(generated)/gleaner.pc: Makefile Cargo.toml Cargo.lock packaging/gleaner.pc.in $(shell find crates -type f)
	$(CARGO) build --locked --profile $(PROFILE) -p gleaner-cli -p gleaner-c -p gleaner-libgc
	rm -rf $(generated)
	$(built)/gleaner manual $(generated)
	for shell in bash zsh fish; do $(built)/gleaner completions $$shell > $(generated)/$$shell || exit; done
	sed 's/@VERSION@/$(version)/' packaging/gleaner.pc.in > $@

install: all
	install -D -t $(root)/bin $(built)/gleaner
	install -D -m 644 -t $(root)/lib $(built)/libgleaner.a $(built)/libgleaner.so
	install -D -m 644 $(built)/libgc.so $(root)/lib/gleaner/libgc.so.1
	install -D -m 644 -t $(root)/lib/gleaner $(built)/libgc.a
	install -D -m 644 -t $(root)/lib/pkgconfig $(generated)/gleaner.pc
	install -D -m 644 -t $(root)/include crates/gleaner-c/include/*.h crates/gleaner-libgc/include/gleaner-libgc.h
	install -D -m 644 -t $(root)/share/man/man1 $(generated)/*.1
	install -D -m 644 $(generated)/bash $(root)/share/bash-completion/completions/gleaner
	install -D -m 644 $(generated)/zsh $(root)/$(ZSH_COMPLETIONS)/_gleaner
	install -D -m 644 $(generated)/fish $(root)/share/fish/vendor_completions.d/gleaner.fish
	install -D -m 644 -t $(root)/share/doc/gleaner LICENSE-APACHE LICENSE-MIT

uninstall:
	cd $(root) && rm -rf lib/gleaner share/doc/gleaner && rm -f bin/gleaner lib/libgleaner.a lib/libgleaner.so \
	    lib/pkgconfig/gleaner.pc include/gleaner.h include/gleaner-events.h include/gleaner-libgc.h \
	    share/man/man1/gleaner.1 share/man/man1/gleaner-*.1 share/bash-completion/completions/gleaner \
	    $(ZSH_COMPLETIONS)/_gleaner share/fish/vendor_completions.d/gleaner.fish

deb: all
	@command -v dh > /dev/null || { echo "make deb needs debhelper: apt-get install debhelper" >&2; exit 1; }
	rm -rf $(deb)
	$(MAKE) install PREFIX=/usr DESTDIR=$(deb)/source/files ZSH_COMPLETIONS=share/zsh/vendor-completions
	cp -R packaging/debian $(deb)/source
	sed -i "2i Maintainer: $$DEBFULLNAME <$$DEBEMAIL>" $(deb)/source/debian/control
	printf 'gleaner (%s) unstable; urgency=medium\n\n  * Built from source.\n\n -- %s <%s>  %s\n' \
	    $(version) "$$DEBFULLNAME" "$$DEBEMAIL" "$$(date -R)" > $(deb)/source/debian/changelog
	cd $(deb)/source && dpkg-buildpackage --build=binary --no-sign
	@ls $(deb)/*.deb
