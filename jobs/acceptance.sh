#!/usr/bin/env bash
# Accepts or rejects a partition: checks the set-up, sweeps every node, and tests the suspects again.
#
#   jobs/acceptance.sh PARTITION [flags for `hpcbench submit`, such as --reservation new-rack]
#
# It exits as `hpcbench check` does: 0 accepted, 1 rejected, 2 could not start. The verdict is the first
# sweep's. The second shows whether a suspect is slow every time.
set -euo pipefail

partition=${1:?usage: $0 PARTITION [submit flags]}
shift
run=${RUN_NAME:-acceptance-$partition-$(date +%Y%m%d-%H%M%S)}

# `doctor` and `check` take some of submit's flags. A retest needs all but the node list.
site=() base=() again=()
arguments=("$@")
while (($#)); do
  flag=("$1")
  case $1 in
    --account | --qos | --reservation | --constraint | --policy | --container | --system | --device | --gpus | \
      --base | --nodelist | -w)
      flag+=("${2:?$1 needs a value}")
      shift
      ;;
  esac
  shift
  case ${flag[0]%%=*} in
    --nodelist | -w) site+=("${flag[@]}") && continue ;;
    --base) base+=("${flag[@]}") ;;
    --account | --qos | --reservation | --constraint | --policy | --container | --system | --device | --gpus | \
      --no-exclusive) site+=("${flag[@]}") ;;
  esac
  again+=("${flag[@]}")
done

hpcbench doctor --partition "$partition" "${site[@]}" "${base[@]}" || exit 2
# A failed benchmark (1) is for `check` to report.
hpcbench submit --each-node --wait --partition "$partition" --run-name "$run" "${arguments[@]}" || (($? == 1)) || exit 2

verdict=0
hpcbench check "$run" --junit "$run.xml" "${base[@]}" || verdict=$?
suspects=$({ hpcbench check "$run" --json "${base[@]}" || true; } | sed -n 's/^  "hostlist": "\(.*\)".*/\1/p')

if [[ -n $suspects ]]; then
  echo "Testing $suspects again." >&2
  hpcbench submit --each-node --wait --partition "$partition" --run-name "$run-retest" "${again[@]}" \
    --nodelist "$suspects" || true
  hpcbench check "$run-retest" --reference "$run" "${base[@]}" || true
fi
exit "$verdict"
