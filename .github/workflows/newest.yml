name: Newest releases

# The fast paths rest on the code of transformers and peft. This shows when a release has changed it.
on:
  schedule:
    - cron: "17 4 * * 1"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-latest
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.14"
      - run: make install CONSTRAINTS=
      - run: .venv/bin/python -m pip freeze
      - run: make test
      - run: .venv/bin/pytest -n 2 -m slow tests/models/test_survey.py
        if: ${{ !cancelled() }}
