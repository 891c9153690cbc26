#!/usr/bin/env bash
# The work of action.yml, whose inputs come in variables so that none is ever read as code.
set -euo pipefail

tracer=$(command -v "${TRACER_ACTION_BINARY:-tracer}") || {
  if [[ -n $TRACER_ACTION_BINARY ]]; then
    echo "::error::The input 'tracer' names no program. Leave it out to have one built."
    exit 125
  fi
  cargo install --locked --path "$GITHUB_ACTION_PATH/tracer" --root "$RUNNER_TEMP/tracer-install"
  tracer=$RUNNER_TEMP/tracer-install/bin/tracer
}

folder=$(mktemp -d "$RUNNER_TEMP/tracer.XXXXXX")
echo "folder=$folder" >>"$GITHUB_OUTPUT"

command=("$tracer" run -o "$folder/trace.pftrace" --json "$folder/report.json" --junit "$folder/junit.xml")
command+=(--markdown "$folder/summary.md" --annotations "$folder/annotations.txt")
[[ -z $TRACER_ACTION_STALL ]] || command+=(--stall "$TRACER_ACTION_STALL")
[[ -z $TRACER_ACTION_TIMEOUT ]] || command+=(--timeout "$TRACER_ACTION_TIMEOUT")
read -ra more <<<"${TRACER_ACTION_ARGS//$'\n'/ }"
command+=("${more[@]}" -- bash -eo pipefail -c "$TRACER_ACTION_RUN")
if ((EUID != 0)) && sudo -n true 2>/dev/null; then
  command=(sudo -n "${command[@]}")
fi

# The runner cancels a step by signalling its first process alone. Job control keeps SIGINT alive in the background.
set -m
"${command[@]}" &
pid=$!
set +m
trap 'kill -TERM "$pid" 2>/dev/null || sudo -n kill -TERM "$pid" || true' INT TERM
status=0
while [[ -d /proc/$pid ]]; do
  wait "$pid" || true
done
wait "$pid" || status=$?

echo "status=$status" >>"$GITHUB_OUTPUT"
if [[ -e $folder/summary.md ]]; then
  cat "$folder/summary.md" >>"$GITHUB_STEP_SUMMARY"
  # The command's last line may be unfinished, and an annotation must start one.
  echo
  cat "$folder/annotations.txt"
fi
exit "$status"
