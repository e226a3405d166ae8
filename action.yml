name: skill-evals
description: Evaluate agent skills, paying only for what changed, and fail if one got worse.

inputs:
  path:
    description: Skills or folders of skills, one a line.
    default: .
  target:
    description: harness[:model][+effort], or several with commas. By default, those in skill-evals.yaml.
    default: ""
  baseline:
    description: A git ref, `./PATH`, `previous` or `none`. By default, the commit that the change builds on.
    default: ${{ github.event.pull_request.base.sha || github.event.merge_group.base_sha || github.event.before }}
  max-cost:
    description: US dollars past which nothing is launched.
    default: ""
  arguments:
    description: More flags for `skill-evals run`, split at white space. Quotes are not read.
    default: ""
  cache-key:
    description: Keeps apart the stores of jobs that have the same path and target.
    default: ""

outputs:
  exit-status:
    description: 0 passed, 1 failed, 2 bad input, 3 could not measure, 4 not enough evidence.
    value: ${{ steps.evaluate.outputs.exit-status }}
  markdown:
    description: The path of the results as Markdown.
    value: ${{ steps.evaluate.outputs.markdown }}
  junit:
    description: The path of the results as JUnit XML.
    value: ${{ steps.evaluate.outputs.junit }}

# Inputs reach the scripts as variables only, so that none is ever read as shell.
runs:
  using: composite
  steps:
    - id: python
      uses: actions/setup-python@v6
      with:
        python-version: "3.12"
        update-environment: false

    - id: install
      name: Install skill-evals and its pinned harnesses
      shell: bash
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
      run: |
        "$PYTHON" -I -m venv "$RUNNER_TEMP/skill-evals/venv"
        "$RUNNER_TEMP/skill-evals/venv/bin/pip" install --quiet "${GITHUB_ACTION_PATH}[harnesses]"

    - id: sandbox
      name: Install the sandbox
      if: runner.os == 'Linux'
      shell: bash
      run: |
        as_root() { if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi; }
        if ! command -v bwrap >/dev/null || ! command -v socat >/dev/null; then
          as_root apt-get update -qq
          as_root apt-get install -y -qq bubblewrap socat
        fi
        # Ubuntu 24.04 denies user namespaces. A machine of your own is left for you to change.
        if [ "$RUNNER_ENVIRONMENT" = github-hosted ] && ! bwrap --unshare-all --ro-bind / / true; then
          as_root sysctl -w kernel.apparmor_restrict_unprivileged_userns=0
        fi

    - id: prepare
      name: Pin the harnesses and name the store
      shell: bash
      env:
        STORE: ${{ inputs.path }} ${{ inputs.target }} ${{ inputs.cache-key }}
      run: |
        # A harness's version is in every trial's key, so the runner's own must not be used.
        "$RUNNER_TEMP/skill-evals/venv/bin/python" -I - >>"$GITHUB_OUTPUT" <<'PYTHON'
        import hashlib, os
        from importlib.util import find_spec
        from pathlib import Path

        folder = Path(os.environ["RUNNER_TEMP"], "skill-evals", "harnesses")
        folder.mkdir(exist_ok=True)
        for package, path in (("claude_agent_sdk", "_bundled/claude"), ("codex_cli_bin", "bin/codex")):
            link = folder / Path(path).name
            link.unlink(missing_ok=True)
            link.symlink_to(Path(find_spec(package).origin).parent / path)
        print(f"store={hashlib.sha256(os.fsencode(os.environ['STORE'])).hexdigest()[:12]}")
        PYTHON

    - id: restore
      uses: actions/cache/restore@v5
      with:
        path: ${{ runner.temp }}/skill-evals/state/store
        # A cache cannot be changed, so each run saves a new one and restores the latest.
        key: skill-evals-${{ runner.os }}-${{ steps.prepare.outputs.store }}-${{ github.run_id }}-${{ github.run_attempt }}
        restore-keys: |
          skill-evals-${{ runner.os }}-${{ steps.prepare.outputs.store }}-
          skill-evals-${{ runner.os }}-

    - id: evaluate
      name: Evaluate
      shell: bash
      env:
        SKILL_EVALS_HOME: ${{ runner.temp }}/skill-evals/state
        SKILLS: ${{ inputs.path }}
        TARGET: ${{ inputs.target }}
        BASELINE: ${{ inputs.baseline }}
        MAX_COST: ${{ inputs.max-cost }}
        ARGUMENTS: ${{ inputs.arguments }}
      run: |
        ours="$RUNNER_TEMP/skill-evals"
        results="$(mktemp -d "$ours/results.XXXXXX")"
        command=(run --markdown "$results/summary.md" --junit "$results/junit.xml")
        if [ -n "$TARGET" ]; then command+=("--target=$TARGET"); fi
        if [ -n "$MAX_COST" ]; then command+=("--max-cost=$MAX_COST"); fi

        # The first push to a branch has a commit of zeros before it.
        if [[ "$BASELINE" =~ ^(previous$|\.{0,2}/) ]]; then
          command+=("--baseline=$BASELINE")
        elif [[ ! "$BASELINE" =~ ^(none|0*)$ ]]; then
          if ! git rev-parse --quiet --verify --end-of-options "$BASELINE^{commit}" >/dev/null; then
            fetch=(fetch --quiet --no-tags)
            if [ "$(git rev-parse --is-shallow-repository)" = true ]; then fetch+=(--depth=1); fi
            git "${fetch[@]}" -- origin "${BASELINE#origin/}"
            BASELINE="$(git rev-parse FETCH_HEAD)"
          fi
          command+=("--baseline=$BASELINE")
        fi

        set -f
        for argument in $ARGUMENTS; do command+=("$argument"); done
        command+=(--)
        while read -r skill; do
          if [ -n "$skill" ]; then command+=("$skill"); fi
        done <<<"$SKILLS"

        # What an agent wrote must not be taken for a workflow command.
        token="$(od -An -N16 -tx1 /dev/urandom | tr -d ' \n')"
        echo "::stop-commands::$token"
        status=0
        PATH="$ours/harnesses:$PATH" "$ours/venv/bin/skill-evals" "${command[@]}" 2>&1 || status=$?
        echo "::$token::"

        echo "exit-status=$status" >>"$GITHUB_OUTPUT"
        if [ -f "$results/junit.xml" ]; then
          cat "$results/summary.md" >>"$GITHUB_STEP_SUMMARY"
          printf 'markdown=%s\njunit=%s\n' "$results/summary.md" "$results/junit.xml" >>"$GITHUB_OUTPUT"
        fi
        if [ "$status" = 4 ]; then
          advice="The trials neither show a loss nor prove a pass. The reason under each skill"
          advice+=" says what it needs: more tasks, or more repeats (raise --max-runs in arguments,"
          advice+=" and leave runs unset so that rounds are added). Unless a cap ended the rounds, running the job again does not help."
          echo "::error title=Not enough evidence::$advice"
          printf '\n%s\n' "$advice" >>"$GITHUB_STEP_SUMMARY"
        fi
        "$ours/venv/bin/skill-evals" prune || true
        exit "$status"

    # Trials were paid for whether or not the gate passed.
    - id: save
      if: always() && steps.restore.outcome == 'success'
      uses: actions/cache/save@v5
      with:
        path: ${{ runner.temp }}/skill-evals/state/store
        key: ${{ steps.restore.outputs.cache-primary-key }}
