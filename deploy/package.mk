PREFIX ?= /usr/local
BINARIES ?= target/release

.PHONY: install package

## Installs under PREFIX, or stages that under DESTDIR. It builds first, except under sudo.
install: $(if $(SUDO_USER),,build)
	deploy/install.sh "$(BINARIES)" "$(PREFIX)" "$(DESTDIR)$(PREFIX)"

## Leaves a relocatable .tar.gz, a .deb, an .rpm and a wheel in target/dist/.
package: setup-build
	$(SETUP) package
	CARGO="$(CARGO)" deploy/package.sh
