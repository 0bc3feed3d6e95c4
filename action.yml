name: Set up weft
description: Installs weft, on which a job's RDMA tests run with no adapter
inputs:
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
      name: Build and install weft
      shell: bash
      env:
        PREFIX: ${{ steps.place.outputs.prefix }}
      # The job's own compiler and flags are meant for its own code.
      run: |
        unset CC CFLAGS CPPFLAGS LDFLAGS SANITIZE TARGETS DESTDIR
        make -C "$GITHUB_ACTION_PATH" install BUILD="$RUNNER_TEMP/weft-build"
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
