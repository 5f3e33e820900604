name: coretrace
description: Explain the crashes of a job in its log, its summary and an artifact.
inputs:
  dirs:
    description: The folders with cores, bundles, ring files and binaries, one on each line.
    default: .
  out:
    description: The folder for timelines, bundles and summaries.
    default: coretrace-reports
  since:
    description: Ignore cores older than this, such as 1h.
    default: ''
  fail-on-crash:
    description: Fail this step if there is a crash that was not expected.
    default: 'false'
  expect:
    description: A file that lists expected deaths.
    default: ''
  show-strings:
    description: Put the bytes of the crashed programs' strings in the log and the artifact, and not only their lengths.
    default: 'false'
  binary:
    description: The path of a coretrace to use. Without it, one on the PATH is used, or one is built and cached.
    default: ''
  artifact:
    description: The name of the artifact to upload, which must be unique in the run. Empty uploads none.
    default: coretrace-${{ github.job }}-${{ strategy.job-index }}
runs:
  using: composite
  steps:
    - name: Find coretrace
      id: find
      shell: bash
      env:
        BINARY: ${{ inputs.binary }}
      run: |
        if ! command -v "${BINARY:-coretrace}" >/dev/null; then
          [ -z "$BINARY" ] || { echo "::error::The input 'binary' names no program." && exit 1; }
          cd "$GITHUB_ACTION_PATH"
          sources=$(find Cargo.* build.rs src recorder gdb-scripts -type f -exec sha256sum {} + | sort | sha256sum | cut -c-32)
          echo "key=coretrace-$(uname -m)-$(getconf GNU_LIBC_VERSION | tr -d ' ')-$sources" >>"$GITHUB_OUTPUT"
          echo "$RUNNER_TEMP/coretrace/bin" >>"$GITHUB_PATH"
        fi
    - name: Restore coretrace
      id: restore
      if: steps.find.outputs.key != ''
      uses: actions/cache/restore@v5
      with:
        path: ${{ runner.temp }}/coretrace
        key: ${{ steps.find.outputs.key }}
    - name: Build coretrace
      if: steps.find.outputs.key != '' && steps.restore.outputs.cache-hit != 'true'
      shell: bash
      run: cargo install --locked --path "$GITHUB_ACTION_PATH" --root "$RUNNER_TEMP/coretrace"
    # Saved at once, since a cache that waits for the job's end is not saved when the job fails.
    - name: Save coretrace
      if: steps.find.outputs.key != '' && steps.restore.outputs.cache-hit != 'true'
      uses: actions/cache/save@v5
      with:
        path: ${{ runner.temp }}/coretrace
        key: ${{ steps.find.outputs.key }}
    - name: Report
      shell: bash
      # Through the environment, so that no input becomes shell code.
      env:
        DIRS: ${{ inputs.dirs }}
        OUT: ${{ inputs.out }}
        SINCE: ${{ inputs.since }}
        EXPECT: ${{ inputs.expect }}
        BINARY: ${{ inputs.binary }}
        SHOW_STRINGS: ${{ inputs.show-strings }}
        FAIL_ON_CRASH: ${{ inputs.fail-on-crash }}
      run: |
        mapfile -t dirs < <(grep . <<<"$DIRS")
        options=("--out=$OUT")
        [ -z "$SINCE" ] || options+=("--since=$SINCE")
        [ "$FAIL_ON_CRASH" != true ] || options+=(--fail-on-crash)
        [ "$SHOW_STRINGS" != true ] || options+=(--show-strings)
        [ -z "$EXPECT" ] || options+=("--expect=$EXPECT")
        "${BINARY:-coretrace}" ci "${options[@]}" -- "${dirs[@]}"
    - name: Upload
      if: always() && inputs.artifact != ''
      uses: actions/upload-artifact@v7
      with:
        name: ${{ inputs.artifact }}
        path: ${{ inputs.out }}
