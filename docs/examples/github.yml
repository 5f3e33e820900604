name: test
on: push
jobs:
  test:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v6
      - run: cargo install --locked --path third_party/coretrace
      - run: make CC="coretrace cc gcc"
      - name: Test
        run: |
          sudo sysctl kernel.core_pattern=core.%p
          ulimit -c unlimited
          make check
      - uses: ./third_party/coretrace
        if: always()
        with:
          fail-on-crash: true
