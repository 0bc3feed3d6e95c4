# make [TARGETS=build/tests/unit/test_x]   build weft, or only some files
# make demo                                show a short tour with stock programs
# make test [TESTS='tests/e2e/test_x.py']  run the tests; TESTS is passed to pytest
# make test EXHAUSTIVE=1                   also run the many slow variations
# make lint [FILES='a.c b.py']             check format, style and layering
# make bench [ROWS=regex] [ROUNDS=5]       measure weft beside its peers
# make plot [ROUNDS=5]                     measure and draw docs/performance.svg
# make soak [MINUTES=30] [SEED=N]          run checked traffic under random faults
# make install [PREFIX=/usr/local]         install it
# make dist [ARCH=aarch64]                 make a tarball in build-dist-ARCH/
# make deb                                 make a Debian package in build/
# SANITIZE=address,undefined or SANITIZE=thread builds and tests in a directory of its own.
# Each target first installs the Debian packages that it lacks, and says which.

comma := ,
BUILD ?= build$(if $(SANITIZE),-$(subst $(comma),-,$(SANITIZE)))
PYTHON := /usr/bin/python3
JOBS ?= $(if $(TESTS),0,4)
ROUNDS ?= 5
MINUTES ?= 30
PREFIX ?= /usr/local
# Not from the environment, where toolchains leave an ARCH of their own.
ARCH := $(shell uname -m)
CROSS := $(filter-out $(shell uname -m),$(ARCH))
DIST := build-dist-$(ARCH)

export CMAKE_C_COMPILER_LAUNCHER ?= $(shell command -v ccache)
export CCACHE_BASEDIR := $(CURDIR)
export WEFT_BUILD := $(abspath $(BUILD))

.PHONY: all configure test-programs demo test fuzzers lint bench plot soak install dist deb clean
.NOTPARALLEL:

all: configure
	@ninja -C $(BUILD) $(patsubst $(BUILD)/%,%,$(TARGETS))

# Every build configures again, so that CMake finds what has been installed since the last one.
configure: packages-build
	@cmake -S . -B $(BUILD) -G Ninja -DWEFT_SANITIZE=$(SANITIZE) >/dev/null

packages-%:
	@scripts/install-packages build $*

test-programs: configure
	@ninja -C $(BUILD) all test-programs

demo: packages-demo configure
	@ninja -C $(BUILD) all examples/write_is_no_heartbeat
	@$(BUILD)/bin/weft run --private -- scripts/demo

# The fuzzers' tests would build them too, but for minutes in silence and within their time limit.
test: packages-test $(if $(EXHAUSTIVE),packages-exhaustive) test-programs $(if $(TESTS),,fuzzers)
	@$(PYTHON) -m pytest -n $(JOBS) --dist loadgroup $(if $(EXHAUSTIVE),,-m 'not exhaustive') $(TESTS)

# libFuzzer comes with clang, so the fuzzers have a build of their own.
fuzzers: packages-test
	@CC=clang $(MAKE) --no-print-directory BUILD=build-fuzz TARGETS=fuzzers \
		SANITIZE=fuzzer-no-link,address,undefined

lint: packages-lint configure
	@$(PYTHON) scripts/lint.py $(FILES)

bench: packages-bench test-programs
	@$(PYTHON) bench/run.py --rounds $(ROUNDS) --rows '$(ROWS)'

plot: packages-bench packages-plot test-programs
	@$(PYTHON) bench/plot.py --rounds $(ROUNDS) docs/performance.svg

soak: packages-test test-programs
	@WEFT_SOAK_MINUTES=$(MINUTES) WEFT_SOAK_SEED=$(SEED) \
		$(PYTHON) -m pytest -n 4 -rP tests/e2e/test_soak.py

install: packages-install all
	@cmake --install $(BUILD) --prefix '$(PREFIX)'

# The man pages are made by running weft, so a build for another architecture needs an ordinary one.
dist: packages-install packages-dist $(DIST)/sysroot/glibc \
		$(if $(CROSS),packages-cross-$(subst _,-,$(ARCH)) all)
	@cmake -S . -B $(DIST) -G Ninja -DCMAKE_TOOLCHAIN_FILE=packaging/dist/toolchain.cmake \
		--no-warn-unused-cli -DWEFT_ARCH=$(ARCH) -DWEFT_SYSROOT=$(abspath $(DIST))/sysroot \
		-DWEFT_FOR_MAN_PAGES=$(abspath $(if $(CROSS),$(BUILD),$(DIST)))/bin/weft >/dev/null
	@ninja -C $(DIST) all
	@ninja -C $(DIST) tarball

$(DIST)/sysroot/glibc: packaging/dist/make-sysroot packaging/dist/sysroot.txt
	$(if $(filter x86_64 aarch64,$(ARCH)),,$(error ARCH is $(ARCH): give x86_64 or aarch64))
	@rm -rf $(DIST)
	@packaging/dist/make-sysroot $(ARCH) $(@D)
	@touch $@

deb: packages-install all
	@cd $(BUILD) && cpack

clean:
	rm -rf build build-*
