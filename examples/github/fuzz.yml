# Copy this to .github/workflows/fuzz.yml, change the step "Build the target", and set the repository variables
# KRAKEN_URL and KRAKEN_REV to Kraken's git URL and a commit of it.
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
    env:
      KRAKEN_URL: ${{ vars.KRAKEN_URL }}
      KRAKEN_REV: ${{ vars.KRAKEN_REV }}
    steps:
      - uses: actions/checkout@v4

      - name: Install clang
        run: |
          sudo apt-get update
          sudo apt-get install -y clang-19 llvm-19-dev libclang-rt-19-dev
      - id: kraken
        uses: actions/cache/restore@v4
        with:
          path: ~/.cargo/bin/kraken*
          key: kraken-${{ vars.KRAKEN_REV }}
      - name: Install Kraken
        if: steps.kraken.outputs.cache-hit != 'true'
        run: cargo install --locked --git "$KRAKEN_URL" --rev "$KRAKEN_REV" kraken-fuzz kraken-cc
      - if: steps.kraken.outputs.cache-hit != 'true'
        uses: actions/cache/save@v4
        with:
          path: ~/.cargo/bin/kraken*
          key: kraken-${{ vars.KRAKEN_REV }}

      - name: Build the target
        run: kraken-cc -g -O1 -fsanitize=fuzzer,address harness.c parser.c -o target

      # The work folder has the corpus, and the findings that are no longer new.
      - uses: actions/cache/restore@v4
        with:
          path: work
          key: fuzz-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: fuzz-
      - name: Forget the findings that are fixed
        run: |
          [ -d work ] || exit 0
          kraken findings work --recheck --target ./target --json > recheck.json || [ $? = 77 ]
          jq -r '.[] | select(.recheck == "gone") | .id' recheck.json | xargs -r -I ID rm -r work/findings/ID

      # Its exit status is 77 if there is a new finding.
      - name: Fuzz
        id: fuzz
        run: kraken fuzz ./target -o work --time 10m

      - name: Report
        id: report
        if: ${{ !cancelled() && steps.fuzz.outcome != 'skipped' }}
        run: |
          kraken findings work --sarif > findings.sarif
          kraken report work -o report.html
      - if: ${{ !cancelled() && steps.report.outcome == 'success' }}
        uses: actions/cache/save@v4
        with:
          path: work
          key: fuzz-${{ github.run_id }}-${{ github.run_attempt }}
      - if: ${{ !cancelled() && steps.report.outcome == 'success' }}
        uses: actions/upload-artifact@v4
        with:
          name: fuzzing
          path: |
            report.html
            work/findings
      - if: ${{ !cancelled() && steps.report.outcome == 'success' }}
        uses: github/codeql-action/upload-sarif@v4
        with:
          sarif_file: findings.sarif
