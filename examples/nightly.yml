# The nightly job for a repository whose tests have `diffharness.suite`s.
# Copy it to .github/workflows/, and change the line that installs your project.
name: nightly

on:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:

permissions:
  contents: read

# One night at a time, since each is the next one's baseline.
concurrency: nightly

jobs:
  check:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: pip install --editable '.[test]'
      - name: Last night's results
        uses: actions/cache/restore@v5
        with:
          path: diffharness-out
          key: night-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: night-
      # If tonight's run cannot start, last night's pass must not be shown.
      - run: rm -f diffharness-out/summary.md diffharness-out/report.html diffharness-out/junit.xml
      # Once you have accepted a finding, add --diffharness-known=known.toml.
      - run: >-
          pytest --diffharness-tier=nightly --diffharness-seed=${{ github.run_id }}
          --diffharness-budget=1800 --diffharness-baseline=diffharness-out
      - if: ${{ !cancelled() && hashFiles('diffharness-out/summary.md') != '' }}
        run: cat diffharness-out/summary.md >> "$GITHUB_STEP_SUMMARY"
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v7
        with:
          name: report
          path: diffharness-out
          include-hidden-files: true
          overwrite: true
      - name: Tomorrow's baseline
        if: ${{ !cancelled() && hashFiles('diffharness-out/run.json') != '' }}
        uses: actions/cache/save@v5
        with:
          path: diffharness-out
          key: night-${{ github.run_id }}-${{ github.run_attempt }}
