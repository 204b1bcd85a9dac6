# Copy this to .github/workflows/fuzz.yml. Replace OWNER and VERSION by those of Kraken's repository and release, and
# name your build script.
name: Fuzz

on:
  push:
    branches: [main]
  pull_request:
  schedule:
    - cron: "17 3 * * *"

permissions:
  actions: read
  contents: read
  security-events: write

jobs:
  fuzz:
    runs-on: ubuntu-24.04
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v4
      - uses: OWNER/kraken@VERSION
        with:
          script: build.sh
          time: 10m
          # A private repository has code scanning only with GitHub Code Security.
          upload-sarif: ${{ github.event.repository.visibility == 'public' }}
