# What a rewritten script calls. POSIX sh, and safe under `set -eu`.
#
# A process asks by writing its words to PID.ask and its pid to the pipe `asks`. forerun answers
# with one line of shell code in the pipe PID.reply. `__fr_at` names the span that it is in.
# Asking uses builtins only, since a fork would cost as much as a small task.

__fr_newline='
'

__fr_ask() {
    IFS= read -r __fr_stat </proc/self/stat
    __fr_me=$__fr_dir/${__fr_stat%% *}
    printf '%s\0' "$__fr_stat" "$__fr_at" "${PATH-}" "$@" >|"$__fr_me.ask"
    echo "${__fr_stat%% *}" >>"$__fr_dir/asks"
    # forerun makes the pipe within moments, unless it has to wait for our core.
    __fr_tries=0
    until [ -p "$__fr_me.reply" ]; do
        [ $((__fr_tries += 1)) -lt 60 ] || command -p mkfifo "$__fr_me.reply" || :
    done
    IFS= read -r __fr_reply <"$__fr_me.reply"
}

# forerun finds the asker's standard input and output as descriptors 8 and 9.
__fr_do() {
    { __fr_ask "$@"; } 8<&0 9>&1 2>/dev/null
    eval "$__fr_reply"
}

# SITE COMMAND...
__fr_run() {
    # An iteration that runs no commands still enters its folders, and opens files in them.
    [ -z "${__fr_dry-}" ] || [ "${2-}" = mkdir ] || return 0
    if [ -n "${__fr_quiet-}${__fr_dry-}" ]; then
        shift
        "$@"
        return
    fi
    { __fr_ask "${__fr_verb:-run}" "$@"; } 8<&0 9>&1 2>/dev/null
    shift
    __fr_status=0
    while [ -n "$__fr_reply" ]; do
        eval "$__fr_reply" && __fr_status=0 || __fr_status=$?
        { __fr_ask step "$__fr_status"; } 2>/dev/null
        case $__fr_reply in "__fr_at="*"; return "*) eval "$__fr_reply" ;; esac
    done
    "$@"
}

# For a launcher that is to run as it is.
__fr_alone() {
    __fr_verb=alone
    __fr_run "$@"
}

__fr_exec() {
    __fr_run "$@"
    exit
}

__fr_wait() {
    wait "$@" && __fr_status=0 || __fr_status=$?
    [ -n "${__fr_dry-}" ] || __fr_do waited "$#" "${1-}"
    return "$__fr_status"
}

# SITE. Starts a background job's span.
__fr_background() {
    [ -z "${__fr_dry-}" ] || exit 0
    __fr_do background "$1"
    trap '__fr_do close' EXIT
}

# SITE SEPARATOR. Takes all the lines that a `while read` loop would.
__fr_lines() {
    __fr_do lines "$@"
    cat >|"$__fr_item"
    __fr_do listed
}

# Runs tasks for a launcher until none is left.
__fr_lane() {
    while __fr_do next; do
        (eval "$__fr_item") </dev/null || :
    done
}

# A function that the script exports calls these in another Bash.
if [ -n "${BASH_VERSION-}" ]; then
    export -f __fr_ask __fr_do __fr_run __fr_exec __fr_wait __fr_background __fr_lines __fr_lane
fi
export __fr_dir __fr_at __fr_newline
