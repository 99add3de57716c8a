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

  oracle:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    services:
      oracle:
        image: gvenzl/oracle-free:23-slim-faststart
        env: {ORACLE_PASSWORD: only_for_this_job}
        ports: ["1521:1521"]
        options: --health-cmd healthcheck.sh --health-interval 10s --health-timeout 5s --health-retries 30
    env:
      TEST_ORACLE_HOST: localhost
      TEST_ORACLE_SERVICE: FREEPDB1
      TEST_ORACLE_USER: system
      TEST_ORACLE_PASSWORD: only_for_this_job
    steps:
      - uses: actions/checkout@v7
      - run: make oracle
