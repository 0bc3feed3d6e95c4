# make [TARGETS=build/tests/unit/test_x]   build weft, or only some files
# make demo                                run perftest between two hosts
# make test [TESTS='tests/e2e/test_x.py']  run the tests; TESTS is passed to pytest
# make lint [FILES='a.c b.py']             check format, style and layering
# make bench [ROWS=regex]                  measure weft beside its peers
# SANITIZE=address,undefined or SANITIZE=thread builds and tests in a directory of its own.
# Each target first installs the Debian packages that it lacks, and says which.

comma := ,
BUILD ?= build$(if $(SANITIZE),-$(subst $(comma),-,$(SANITIZE)))
PYTHON := /usr/bin/python3
JOBS ?= $(if $(TESTS),0,2)

export CMAKE_C_COMPILER_LAUNCHER ?= $(shell command -v ccache)
export CCACHE_BASEDIR := $(CURDIR)
export WEFT_BUILD := $(abspath $(BUILD))

.PHONY: all test-programs demo test fuzzers lint bench clean
.NOTPARALLEL:

all: $(BUILD)/build.ninja
	@ninja -C $(BUILD) $(patsubst $(BUILD)/%,%,$(TARGETS))

$(BUILD)/build.ninja:
	@scripts/install-packages build
	@cmake -S . -B $(BUILD) -G Ninja -DWEFT_SANITIZE=$(SANITIZE) --log-level=WARNING

packages-%:
	@scripts/install-packages build $*

test-programs: $(BUILD)/build.ninja
	@ninja -C $(BUILD) all test-programs

test: packages-test test-programs
	@$(PYTHON) -m pytest -n $(JOBS) $(TESTS)

# libFuzzer comes with clang, so the fuzzers have a build of their own.
fuzzers:
	@CC=clang $(MAKE) --no-print-directory BUILD=build-fuzz TARGETS=fuzzers \
		SANITIZE=fuzzer-no-link,address,undefined

lint: packages-lint $(BUILD)/build.ninja
	@ninja -C $(BUILD) build.ninja >/dev/null
	@$(PYTHON) scripts/lint.py $(FILES)

clean:
	rm -rf build build-*
