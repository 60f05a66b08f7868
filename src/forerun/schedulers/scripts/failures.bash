# Read by bash before a batch script that is probed. A script goes on after its program has failed,
# and often ends in success. A plan would then be made for a job that did nothing.
#
# The ERR trap sees a plain command fail. The DEBUG trap sees the rest, just before the next
# command: the start of a pipeline or of an && chain, and a job in the background.
[[ -z $BATCH_PROBE_BASH_ENV ]] || . "$BATCH_PROBE_BASH_ENV"

# STATUS COMMAND. Some fail in healthy scripts too: a folder exists, or a report is missing here.
_batch_probe_matters() {
    local program=${2%%[[:space:]]*}
    case $1 in 0 | 130 | 141 | 143) return 1 ;; esac
    case $2 in \(* | \[* | __fr_* | '"$@"'*) return 1 ;; esac
    case $program in *=\$\(* | *=\"\$\(* | *=\`*) return 1 ;; esac # Its subshell has been watched.
    case ${program##*/} in
    . | cat | chmod | cmp | command | conda | date | deactivate | df | diff | du | echo | egrep | \
        export | false | git | grep | hash | kill | let | ln | ls | lscpu | ml | mkdir | module | \
        mountpoint | nvcc | nvidia-smi | pgrep | pkill | printenv | read | return | rm | rmdir | \
        sacct | seff | shift | source | sstat | test | type | ulimit | unset | which | zgrep)
        return 1 ;;
    esac
}

# LINE. Sets `text` to the script's statement around that line, and `first` to where it starts.
_batch_probe_statement() {
    local line code number=0 IFS=$' \t'
    text='' first=1
    while read -r line || [[ $line ]]; do
        code=${line%%[[:space:]]#*} number=$((number + 1))
        [[ $code == '#'* ]] || text+=" $code"
        case $code in *\\ | *'|' | *'&&') continue ;; esac
        ((number < $1)) || return 0
        text='' first=$((number + 1))
    done <"${BASH_SOURCE[-1]}"
}

# Whether the statement in `text` deals with a failure itself.
_batch_probe_is_tested() {
    case " ${text//;/ ; } " in
    *'||'* | *' if '* | *' elif '* | *' until '* | *' ! '*) return 0 ;;
    *' while '*'read '*) return 1 ;;
    *' while '*) return 0 ;;
    esac
    return 1
}

# STATUS COMMAND LINE. Ends the script, from any of its subshells too.
_batch_probe_fail() {
    echo "$0, line $3: \`$2\` failed with status $1." >&9
    echo "If that is as it should be, add \`|| true\` to it." >&9
    [[ $BASHPID == "$$" ]] || kill -s RTMAX "$$"
    exit "$1"
}

_batch_probe_on_error() {
    local text first
    [[ ${BASH_SOURCE[1]-} == "${BASH_SOURCE[-1]}" ]] && _batch_probe_matters "$1" "$2" || return 0
    if ((BASH_SUBSHELL)); then
        _batch_probe_statement "${BASH_LINENO[0]}"
        ! _batch_probe_is_tested || return 0
    fi
    _batch_probe_fail "$1" "$2" "${BASH_LINENO[0]}"
}

# STATUSES. Those of a pipeline, whose commands are the last that were noted.
_batch_probe_judge() {
    local IFS=' ' text first at command
    local statuses=($1) count=$_batch_probe_count
    local start=$((count - ${#statuses[@]})) judged=$((${#statuses[@]} - 1))
    ((start >= 0)) || return 0
    # A test that says no is common in loops, and must not cost a reading of the script.
    command=${_batch_probe_commands[start % 16]}
    ((judged)) || _batch_probe_matters "$1" "${command#__fr_run * }" || return 0
    _batch_probe_statement "${_batch_probe_lines[(count - 1) % 16]}"
    ! _batch_probe_is_tested && ((${_batch_probe_lines[start % 16]} >= first)) || return 0
    case $text in
    *'|'*head* | *'|'*'grep -'[qm]*) return 0 ;; # The reader stops early.
    *'&& continue'* | *'&& break'* | *'&& return'* | *'&& exit'*) ;;
    *'&&'*) judged=$((judged + 1)) ;;
    esac
    for ((at = 0; at < judged; at++)); do
        command=${_batch_probe_commands[(start + at) % 16]}
        # A script that is sampled has its commands wrapped, and only a chain's failure is missed.
        [[ $text != *'&&'* ]] || command=${command#__fr_run * }
        if _batch_probe_matters "${statuses[at]}" "$command"; then
            _batch_probe_fail "${statuses[at]}" "$command" "${_batch_probe_lines[(start + at) % 16]}"
        fi
    done
}

# Bash forgets the statuses of background jobs at a bare `wait`, so they are taken just before.
_batch_probe_wait() {
    local pid text first status noted
    for pid in "${!_batch_probe_jobs[@]}"; do
        noted=${_batch_probe_jobs[pid]}
        unset "_batch_probe_jobs[pid]"
        _batch_probe_statement "${noted%% *}"
        # $! is also set by `>(...)`, whose process may outlast the script.
        case "$text " in *[^'&']'& '*) ;; *) continue ;; esac
        wait "$pid" && continue || status=$?
        if ((status != 137)) && _batch_probe_matters "$status" "${noted#* }"; then
            _batch_probe_is_tested || _batch_probe_fail "$status" "${noted#* }" "${noted%% *}"
        fi
    done
}

# STATUSES COMMAND. The statuses stay until a command has ended, so only a change is news.
_batch_probe_on_command() {
    [[ ${BASH_SOURCE[1]-} == "${BASH_SOURCE[-1]}" ]] || return 0
    local last=$(((_batch_probe_count + 15) % 16))
    if [[ $1 != "$_batch_probe_statuses" ]]; then
        _batch_probe_statuses=$1
        [[ $1 != *[1-9]* ]] || _batch_probe_judge "$1"
    fi
    if [[ ${!:-} != "$_batch_probe_job" ]]; then
        _batch_probe_job=$!
        _batch_probe_jobs[$!]="${_batch_probe_lines[last]-0} ${_batch_probe_commands[last]-}"
    fi
    [[ $2 != wait || $BASHPID != "$$" ]] || _batch_probe_wait
    [[ $2 != 'wait '* ]] || _batch_probe_jobs=() # The script takes their statuses itself.
    _batch_probe_commands[(last + 1) % 16]=$2 _batch_probe_lines[(last + 1) % 16]=${BASH_LINENO[0]}
    _batch_probe_count=$((_batch_probe_count + 1))
}

# The batch script, and the user's own scripts near it. A tool's scripts know their own failures.
_batch_probe_is_watched() {
    [[ ${BATCH_PROBE_ENTERED-} ]] || return 0
    local path=$0
    [[ $path == /* ]] || path=$PWD/${path#./}
    [[ -f $path && $path == "$BATCH_PROBE_FOLDER"/* ]] || return 1
    case ${path#"$BATCH_PROBE_FOLDER"/} in bin/* | */*/*) return 1 ;; *.sh | *.bash) return 0 ;; esac
    return 1
}

if _batch_probe_is_watched; then
    export BATCH_PROBE_ENTERED=1
    _batch_probe_count=0 _batch_probe_statuses=0 _batch_probe_job=''
    _batch_probe_commands=() _batch_probe_lines=() _batch_probe_jobs=()
    # It would slow a script that computes in the shell itself, so it rests after 5,000 commands.
    # "$_" comes last so that it keeps its value, and standard error is hidden from `set -x`.
    _batch_probe_hook='case $((_batch_probe_count < 5000)) in 1) { _batch_probe_on_command '
    _batch_probe_hook+='"${PIPESTATUS[*]-}" "$BASH_COMMAND" "$_"; } 9>&2 2>/dev/null; esac'
    set -E -T
    trap 'exit 1' RTMAX
    trap : EXIT # a next command, for the last one
    trap '{ _batch_probe_on_error $? "$BASH_COMMAND" "$_"; } 9>&2 2>/dev/null' ERR
    if [[ $BASH_ENV == "$BASH_SOURCE" ]]; then
        trap "$_batch_probe_hook" DEBUG
    else
        # The probe's own start-up file has read this one, and sets a DEBUG trap next. Keep both.
        trap() {
            unset -f trap
            builtin trap "$_batch_probe_hook; $1" DEBUG
        }
    fi
fi
