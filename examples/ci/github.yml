# A workflow that runs a test suite under tracer. In your own repository, `uses` names this one: OWNER/tracer@TAG.
name: tests
on: [push, pull_request]
permissions:
  contents: read
jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: pip install pytest
      - id: tests
        uses: ./
        with:
          run: pytest tests
          stall: 2m
          timeout: 30m
          args: --fail-on blocking_under_gil,profiler --max-gil-wait 20%
      - if: ${{ failure() && steps.tests.outputs.status == '123' }}
        run: jq -r '.findings[0].test' "$FOLDER/report.json"
        env:
          FOLDER: ${{ steps.tests.outputs.folder }}
