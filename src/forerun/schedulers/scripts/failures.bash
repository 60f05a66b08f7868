# Read by bash before a batch script that is probed. A script goes on after its program has failed,
# and often ends in success. A plan would then be made for a job that did nothing.
[[ -z $BATCH_PROBE_BASH_ENV ]] || . "$BATCH_PROBE_BASH_ENV"

_batch_probe_failed() {
    local status=$1 command=$2
    ((${#BASH_SOURCE[@]} == 2 && status != 141)) || return 0
    # These fail in healthy scripts too: a folder exists, or a report is missing from this machine.
    local harmless='^([^ ]*/)?(\.|\[|\(\(|cat|chmod|cmp|command|conda|date|deactivate|df|diff|du|echo|'
    harmless+='export|git|grep|kill|let|ln|ls|lscpu|ml|mkdir|module|nvcc|nvidia-smi|read|return|rm|'
    harmless+='rmdir|sacct|seff|source|sstat|test|type|ulimit|unset|which)([^[:alnum:]_./-]|$)'
    [[ $command =~ $harmless ]] && return 0
    echo "${BASH_SOURCE[1]}, line ${BASH_LINENO[0]}: \`$command\` failed with status $status." >&2
    echo "If that is as it should be, add \`|| true\` to it." >&2
    exit "$status"
}

if [[ -z ${BATCH_PROBE_ENTERED-} ]]; then
    export BATCH_PROBE_ENTERED=1
    [[ -z $BATCH_PROBE_PIPEFAIL ]] || set -o pipefail
    trap '_batch_probe_failed $? "$BASH_COMMAND"' ERR
fi
