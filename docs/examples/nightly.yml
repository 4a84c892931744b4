# A GitHub Actions workflow for a self-hosted runner, whose user runs `racewit daemon --dir /srv/racewit`.
# From any other machine, use `submit --url` with RACEWIT_TOKEN, and fetch /api/digest.
name: soak

on:
  schedule:
    - cron: "0 1 * * *"

permissions:
  contents: read

jobs:
  soak:
    runs-on: self-hosted
    env:
      RACEWIT_DIR: /srv/racewit
    steps:
      - uses: actions/checkout@v4
      - run: make CFLAGS="-g -O2" soak-test
      - name: Record and submit
        run: |
          for seed in $(seq 100); do
            trace="$RUNNER_TEMP/$seed.trace"
            # A run that crashes is a finding, so its trace is sent too.
            racewit record -o "$trace" --max-size 200M -- ./soak-test --seed "$seed" || true
            racewit submit "$trace" --dir "$RACEWIT_DIR" --label job=soak --label "commit=$GITHUB_SHA"
            rm "$trace"
          done
      - name: Fail on a race that is new or has come back
        run: racewit triage digest --wait 2h --format markdown >> "$GITHUB_STEP_SUMMARY"
