name: Set up weft
description: Installs weft, on which a job's RDMA tests run with no adapter
inputs:
  tarball:
    description: >-
      The path or URL of a weft-VERSION-ARCH.tar.gz from `make dist`. Without one, weft is built
      from the action's checkout, which takes a minute or two
    required: false
    default: ""
  prefix:
    description: Where to install it. The default is in the runner's temporary directory
    required: false
    default: ""
outputs:
  prefix:
    description: Where it is installed
    value: ${{ steps.place.outputs.prefix }}
runs:
  using: composite
  steps:
    - id: place
      name: Choose where weft goes
      shell: bash
      env:
        PREFIX: ${{ inputs.prefix }}
      run: echo "prefix=$(realpath -m -- "${PREFIX:-$RUNNER_TEMP/weft}")" >>"$GITHUB_OUTPUT"
    - id: install
      name: Install weft
      shell: bash
      env:
        PREFIX: ${{ steps.place.outputs.prefix }}
        TARBALL: ${{ inputs.tarball }}
      run: |
        if [[ -z $TARBALL ]]; then
          # The job's own compiler and flags are meant for its own code.
          unset CC CFLAGS CPPFLAGS LDFLAGS SANITIZE TARGETS DESTDIR
          exec make -C "$GITHUB_ACTION_PATH" install BUILD="$RUNNER_TEMP/weft-build"
        fi
        if [[ $TARBALL == *://* ]]; then
          curl --fail --silent --show-error --location --retry 3 \
            --output "$RUNNER_TEMP/weft-download" "$TARBALL"
          TARBALL=$RUNNER_TEMP/weft-download
        fi
        mkdir -p "$PREFIX"
        tar -xz --strip-components=1 -C "$PREFIX" <"$TARBALL"
        "$GITHUB_ACTION_PATH/scripts/install-packages" run
    - id: publish
      name: Let later steps find weft
      shell: bash
      env:
        PREFIX: ${{ steps.place.outputs.prefix }}
      run: |
        echo "$PREFIX/bin" >>"$GITHUB_PATH"
        {
          echo "PYTHONPATH=$PREFIX/lib/python3/dist-packages${PYTHONPATH:+:$PYTHONPATH}"
          echo "PKG_CONFIG_PATH=$PREFIX/lib/pkgconfig${PKG_CONFIG_PATH:+:$PKG_CONFIG_PATH}"
        } >>"$GITHUB_ENV"
    - id: doctor
      name: Check that weft works here
      shell: bash
      run: weft doctor
