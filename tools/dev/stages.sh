# shellcheck shell=bash
# Prints the duration of each stage of a ./dev command to stderr.

stage_name=''

# run_stage NAME COMMAND...: a failure exits through `set -e`. Testing the command's status here
# would disable `set -e` inside it, so the EXIT trap reports the failure.
run_stage() {
  stage_name=$1 stage_start=$SECONDS
  "${@:2}"
  echo "== $stage_name: $((SECONDS - stage_start)) s (total $SECONDS s)" >&2
  stage_name=''
}

# Background stages finish first, so that they do not leave a partial installation.
report_failed_stage() {
  [[ -z $stage_name ]] || echo "== $stage_name: failed after $((SECONDS - stage_start)) s" >&2
  wait
}

trap report_failed_stage EXIT
