# For your own repository, as .github/workflows/regression.yml. It expects requirements.txt to pin cloakbench,
# your method in mine.py, and a committed baseline.json from the same command with --save-baseline.
name: Regression check
on: [push, pull_request]
permissions:
  contents: read
jobs:
  regression:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
          cache: pip
      - run: sudo apt-get update && sudo apt-get install -y libgl1
      # The CPU build of torch is gigabytes smaller.
      - run: pip install -r requirements.txt --extra-index-url https://download.pytorch.org/whl/cpu
      - run: >-
          cloakbench run --method-file=mine.py --method upstart --budget 8 --subjects 1 --until protect
          --metrics psnr,loss_gain,latent_shift --baseline=baseline.json
      - uses: actions/upload-artifact@v4
        if: failure()
        with:
          name: report
          path: reports/pocket
