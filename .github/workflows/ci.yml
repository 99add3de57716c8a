name: CI
on:
  push: {branches: [main]}
  pull_request:
permissions: {contents: read}
jobs:
  ci:
    runs-on: ubuntu-latest
    container:
      image: python:3.11-bookworm  # .ci/run installs Debian's Chromium and PostgreSQL
      options: --cap-add SYS_ADMIN  # .ci/offline makes a network namespace, which Docker refuses by default
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v7
      - uses: mamba-org/setup-micromamba@v3
        with: {init-shell: none}
      - run: .ci/run
