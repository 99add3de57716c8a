name: CI
on:
  push: {branches: [main]}
  pull_request:
permissions: {contents: read}
jobs:
  ci:
    runs-on: ubuntu-latest
    container: python:3.11-bookworm  # .ci/run installs Debian's Chromium and PostgreSQL
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v7
      - run: .ci/run
